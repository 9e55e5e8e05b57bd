"""Reading feedback: a person's labels or yes/no answers about documents, or a language model's choices."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from htc_gym.corpus import Documents
from htc_gym.io.detect.columns import holds_answers
from htc_gym.io.detect.separators import survey
from htc_gym.io.documents.feedback import read_answers
from htc_gym.io.documents.in_memory import rows_from
from htc_gym.io.documents.rows import Rows
from htc_gym.io.documents.stream import RowStream
from htc_gym.io.options import LABEL_SPELLING, ReadOptions
from htc_gym.io.tables.table import Table
from htc_gym.io.text import line_error
from htc_gym.model.llm_answers import Answer, LLMFeedback
from htc_gym.model.model import Model
from htc_gym.model.record import LLM, MODEL, PERSON
from htc_gym.taxonomy import Label, Taxonomy, UnknownLabel, find_all, without_parents
from htc_gym.training.llm_lines import read_entries
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log


@dataclass(frozen=True)
class Feedback:
    """N documents, each with its labels, with answers, with both, or with neither if it is not labelled yet.

    Attributes:
        labels: All of a document's labels, as ids, names or paths, or None if they are not given.
        answers: For each document, whether single labels apply. None is "don't know". It may be left empty.
        by: The name of the person who gave them, if it is known.
        is_chosen: Whether the documents are known to be no fair sample, as those that waited for review are not.
        llm: A language model's answers. They are never among `labels` or `answers`.
    """

    documents: Documents
    labels: Sequence[Sequence[Label] | None]
    answers: Sequence[Mapping[str, bool | None]] = field(default_factory=list)
    by: str = ""
    is_chosen: bool = False
    llm: LLMFeedback | None = None


def feedback_in_file(
    path: Path, options: ReadOptions, model: Model, taxonomy: Taxonomy | None, by: str = ""
) -> Feedback:
    """Read labelled documents, or answers, in the labels of `taxonomy` or else of the model. `by` is who gave them."""
    taxonomy = taxonomy or model.taxonomy
    config = model.config
    stream = RowStream(path, options, True, model.text_columns, True, taxonomy, config.reading(), may_lack_labels=True)
    table = stream.first_table()
    names_label_columns = options.label_column or options.verdict_column is not None
    if table is None or names_label_columns or not holds_answers(table):
        spelling = {key: getattr(options, key) or getattr(config, key) for key in LABEL_SPELLING}
        rows = stream.first_batch
        feedback = _feedback_in_rows(rows, options.model_copy(update=spelling), taxonomy)
        sources = None if table is None else _sources_in(table, rows)
        if sources is None:
            return replace(feedback, by=by)
        log.info("%s: only the rows whose source is blank or `person` count as a person's", path)
        return _by_source(feedback, sources, by, taxonomy)

    documents, answers, lines = read_answers(table, stream.request)
    column = table.first(["llm"])
    llm = None if column is None else read_entries(path, lines, table.column(column), documents, taxonomy)
    content = "yes/no answers about single labels" if llm is None else f"the choices of {llm.name}"
    log.info("%s: reading %s", path, content)
    for line, replies in zip(lines, answers, strict=True):
        try:
            for label in replies:
                taxonomy.find(label)
        except InputError as error:
            raise line_error(path, line, error) from None
    return Feedback(documents, [None] * len(documents), answers, by, llm=llm)


def feedback_in_memory(
    X: Any, y: Any, answers: Any, by: str, source: str, model: Model, taxonomy: Taxonomy | None, levels: bool | None
) -> Feedback | None:
    """Read the arguments of `HTCClassifier.update`."""
    if source not in (PERSON, LLM):
        raise InputError(f"source is {PERSON!r} or {LLM!r}, not {source!r:.100}")
    if source == LLM and answers is not None:
        raise InputError("a language model gives all of a document's labels in y, and no yes/no answers")
    if X is None:
        if y is not None or answers is not None:
            raise InputError("labels and answers need the documents that they are about")
        return None
    taxonomy = taxonomy or model.taxonomy
    # However the run's own data was read, a blank here is not labelled yet.
    config = model.config.model_copy(update={"blank_means_none": False})
    rows = rows_from(X, y, config, taxonomy, levels, model.text_columns, model.data_info.indicator_columns)
    feedback = _feedback_in_rows(rows, config, taxonomy)
    if source == LLM:
        return _by_source(feedback, [LLM] * len(feedback.documents), by, taxonomy)
    if answers is None:
        return replace(feedback, by=by)
    return replace(feedback, answers=_checked_answers(answers, len(feedback.documents)), by=by)


def _sources_in(table: Table, rows: Rows) -> list[str] | None:
    """Return who each row's labels are from, if the table says that some are a language model's."""
    for name in ("predictedsource", "source"):
        column = table.first([name])
        if column is None:
            continue
        # Rows of joined sheets may share a number, but not its text, which names the sheet.
        by_line = {str(line): str(cells[column] or PERSON).lower() for line, cells in table.rows}
        sources = [by_line.get(str(line), PERSON) for line in rows.lines]
        # In a returned sheet the column speaks of the predicted labels alone, and the user's own may be the ones read.
        is_about_labels = name == "source" or any("predicted" in title for title in rows.label_columns.label_column)
        if not is_about_labels or LLM not in sources:
            continue
        for line, source in zip(rows.lines, sources, strict=True):
            if source not in (PERSON, LLM, MODEL):
                raise line_error(
                    rows.path,
                    line,
                    f"{table.shown([column])} is {source[:60]!r}, and in other rows 'llm'. If it says who gave the "
                    "labels, write person, llm or model. If it means something else, rename the column",
                )
        return sources
    return None


def _by_source(feedback: Feedback, sources: list[str], by: str, taxonomy: Taxonomy) -> Feedback:
    """Move a language model's labels to where they are weighed, and drop the model's own. `by` names the former."""
    now = int(time.time())
    answers = []
    for key, labels, source in zip(feedback.documents.hashes().tolist(), feedback.labels, sources, strict=True):
        if source == LLM and labels is not None:
            ids = [taxonomy.labels[position] for label in labels for position in find_all(taxonomy, label)]
            answers.append(Answer(key, [], [taxonomy.labels[label] for label in without_parents(taxonomy, ids)], now))
    of_people = [labels if source == PERSON else None for labels, source in zip(feedback.labels, sources, strict=True)]
    return Feedback(feedback.documents, of_people, llm=LLMFeedback(by, answers))


def check_reply(reply: Any) -> None:
    is_yes_or_no = isinstance(reply, int | np.integer | np.bool) and reply in (0, 1)
    if reply is not None and not is_yes_or_no:
        raise InputError(f"an answer must be True, False or None, not {reply!r:.200}")


def _checked_answers(answers: Any, document_count: int) -> list[Mapping[str, bool | None]]:
    rows: list[Any] = []
    if not isinstance(answers, str | Mapping):
        rows = [{} if replies is None else replies for replies in answers]
    if len(rows) != document_count or not all(isinstance(replies, Mapping) for replies in rows):
        raise InputError(f"answers must hold a dict of labels for each of the {document_count} document(s)")
    for replies in rows:
        for reply in replies.values():
            check_reply(reply)
    return rows


def _feedback_in_rows(rows: Rows, options: ReadOptions, taxonomy: Taxonomy) -> Feedback:
    separators, _ = survey([[rows]], options, taxonomy)
    rows = rows.split_label_cells(separators)
    unlabelled = set(rows.unlabelled())
    # A taxonomy that was derived from labels may gain new ones. Any other must hold them all.
    if options.skip_unknown_labels or not taxonomy.derived:
        unlabelled |= _rows_with_unknown_labels(rows, taxonomy, options.skip_unknown_labels)
    return Feedback(rows.documents, [None if row in unlabelled else labels for row, labels in enumerate(rows.labels)])


def _rows_with_unknown_labels(rows: Rows, taxonomy: Taxonomy, may_skip: bool) -> set[int]:
    """Return the rows to skip. Unless they may be skipped, the first is an error."""
    skipped = set()
    for row, labels in enumerate(rows.labels):
        try:
            for label in labels:
                taxonomy.find(label)
        except InputError as error:
            if not (may_skip and isinstance(error, UnknownLabel)):
                raise line_error(rows.path, rows.lines[row], error) from None
            skipped.add(row)
    if skipped:
        log.warning("%s: skipped %d row(s) with a label outside the taxonomy", rows.path, len(skipped))
    return skipped
