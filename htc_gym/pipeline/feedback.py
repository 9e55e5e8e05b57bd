"""What a person has said about documents: all their labels, or single yes/no answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from htc_gym.corpus import Documents
from htc_gym.io.detect.separators import survey
from htc_gym.io.detect.verdict_column import holds_answers
from htc_gym.io.documents.answers import read_answers
from htc_gym.io.documents.in_memory import rows_from
from htc_gym.io.documents.rows import Rows
from htc_gym.io.documents.stream import RowStream
from htc_gym.io.options import LABEL_SPELLING, ReadOptions
from htc_gym.io.text import line_error
from htc_gym.pipeline.model import Model
from htc_gym.taxonomy import Label, Taxonomy, UnknownLabel
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log


@dataclass(frozen=True)
class Feedback:
    """N documents, each with its labels, with answers, with both, or with neither if it is not labelled yet.

    Attributes:
        labels: All of a document's labels, as ids, names or paths, or None if they are not given.
        answers: For each document, whether single labels apply. None is "don't know". It may be left empty.
    """

    documents: Documents
    labels: Sequence[Sequence[Label] | None]
    answers: Sequence[Mapping[str, bool | None]] = field(default_factory=list)


def feedback_in_file(path: Path, options: ReadOptions, model: Model, taxonomy: Taxonomy | None) -> Feedback:
    """Read labelled documents, or answers, in the labels of `taxonomy` or else of the model."""
    taxonomy, config = taxonomy or model.taxonomy, model.agent.config
    stream = RowStream(path, options, True, model.text_columns, True, taxonomy, config.reading(), may_lack_labels=True)
    table = stream.first_table()
    if table is None or options.label_column or options.verdict_column is not None or not holds_answers(table):
        kept = {key: getattr(options, key) or getattr(config, key) for key in LABEL_SPELLING}
        return _of_rows(stream.first_batch, options.model_copy(update=kept), taxonomy)
    documents, answers, lines = read_answers(table, stream.request)
    log.info("%s: reading yes/no answers about single labels", path)
    for line, given in zip(lines, answers, strict=True):
        try:
            for label in given:
                taxonomy.find(label)
        except InputError as error:
            raise line_error(path, line, error) from None
    return Feedback(documents, [None] * len(documents), answers)


def feedback_in_memory(
    X: Any, y: Any, answers: Any, model: Model, taxonomy: Taxonomy | None, levels: bool | None, columns: Sequence[str]
) -> Feedback | None:
    """Read the arguments of `HTCClassifier.update`."""
    if X is None:
        if y is not None or answers is not None:
            raise InputError("labels and answers need the documents that they are about")
        return None
    # However the run's own data was read, a blank here is not labelled yet.
    taxonomy, config = taxonomy or model.taxonomy, model.agent.config.model_copy(update={"blank_means_none": False})
    found = _of_rows(rows_from(X, y, config, taxonomy, levels, model.text_columns, columns), config, taxonomy)
    if answers is None:
        return found
    answers = [] if isinstance(answers, str | Mapping) else [{} if given is None else given for given in answers]
    if len(answers) != len(found.documents) or not all(isinstance(given, Mapping) for given in answers):
        raise InputError(f"answers must hold a dict of labels for each of the {len(found.documents)} document(s)")
    for reply in (reply for given in answers for reply in given.values()):
        check_reply(reply)
    return Feedback(found.documents, found.labels, answers)


def check_reply(reply: Any) -> None:
    if not (reply is None or (isinstance(reply, int | np.integer | np.bool) and reply in (0, 1))):
        raise InputError(f"an answer must be True, False or None, not {reply!r:.200}")


def _of_rows(rows: Rows, options: ReadOptions, taxonomy: Taxonomy) -> Feedback:
    """A taxonomy that was derived from labels may gain new ones. Any other must hold them all."""
    rows = rows.split_label_cells(survey([[rows]], options, taxonomy)[0])
    blank, skipped = set(rows.unlabelled()), set()
    for row, labels in enumerate(rows.labels):
        try:
            for label in labels if options.skip_unknown_labels or not taxonomy.derived else []:
                taxonomy.find(label)
        except InputError as error:
            if not (isinstance(error, UnknownLabel) and options.skip_unknown_labels):
                raise line_error(rows.path, rows.lines[row], error) from None
            skipped.add(row)
    if skipped:
        log.warning("%s: skipped %d row(s) with a label outside the taxonomy", rows.path, len(skipped))
    blank |= skipped
    return Feedback(rows.documents, [None if row in blank else one for row, one in enumerate(rows.labels)])
