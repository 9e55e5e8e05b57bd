"""The documents to score a trained model on, which may have labels that training never saw."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from htc_gym.config.definitions import settings_for
from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import Documents, Split
from htc_gym.datasets.loading import CorpusConfig, is_unsplit, load_split
from htc_gym.io.detect.readings import Ambiguous
from htc_gym.io.detect.separators import survey
from htc_gym.io.documents.rows import Rows, labelled_batches
from htc_gym.io.documents.stream import RowStream
from htc_gym.io.documents.svmlight import remembered_first_index
from htc_gym.io.options import LABEL_SPELLING, ReadOptions
from htc_gym.model.model import Model
from htc_gym.model.sources import read_training_corpus
from htc_gym.taxonomy import Taxonomy, indicator
from htc_gym.training.health import warn_of_unseen
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log
from htc_gym.utils.validation import validate


def split_to_score(
    model: Model, data: str | None, split: str | None, flags: Mapping[str, Any]
) -> tuple[str, Iterator[Split], Taxonomy]:
    """As `held_out`, for a model. Its kept documents stand for its own data if it was updated, or if that is gone."""
    config = model.agent.config
    name = split or "test"
    is_gone = config.dataset is None and not (config.data and config.data.exists())
    if data is None and model.documents is not None and (is_gone or model.results.update is not None):
        if flags:
            raise InputError("this run is scored on the documents that it keeps, so flags for reading a file need DATA")
        return name, iter([model.documents.corpus.require(name)]), model.taxonomy
    is_own = not flags and (data is None or Path(data).resolve() == config.data)
    if is_own and config.data is not None and config.data.is_file():
        # Its splits are cut by its texts, so it must be read exactly as it was, even by an earlier release.
        corpus = read_training_corpus(config, model.data_info, model.taxonomy).corpus
        if corpus is not None:
            return name, iter([corpus.require(name)]), model.taxonomy
    try:
        return held_out(config, model.taxonomy, model.text_columns, data, split, flags)
    except InputError as error:
        # An earlier release may have guessed, or have had no limit, and the run shows what it read.
        corpus = model.find_training_corpus().corpus if is_own else None
        if corpus is None:
            raise
        log.warning("Scoring the documents that the run was given, since its data is now refused: %s", error.args[0])
        return name, iter([corpus.require(name)]), model.taxonomy


def held_out(
    config: TrainConfig,
    taxonomy: Taxonomy,
    text_columns: Sequence[str],
    data: str | None,
    split: str | None,
    flags: Mapping[str, Any],
) -> tuple[str, Iterator[Split], Taxonomy]:
    """Open a split of `data`, or of the run's own data if that is None. The split is test by default.

    A single file or folder of texts that the run was not trained on is taken whole.

    Returns:
        The split's name, its batches, and the taxonomy that the columns of their gold labels follow. That is the run's
        taxonomy, with any new labels after its own.
    """
    own = config.model_dump(include=set(CorpusConfig.model_fields))
    is_own_data = data is None
    if data is None:
        if config.dataset is None and not (config.data and config.data.exists()):
            where = f"is no longer at {config.data}" if config.data else "came from Python"
            raise InputError(f"the data of this run {where}: give DATA to score it on")
        source = validate(TrainConfig, own | dict(flags), stored=True)
    else:
        settings = settings_for(data) | dict(flags)
        validate(TrainConfig, settings)  # These are the user's, so they may hold nothing internal.
        kept = {key: own[key] for key in ("split_seed", "split_by", "language", *LABEL_SPELLING)}
        source = validate(TrainConfig, kept | settings, stored=True)
        if is_own_data := (source.dataset, source.data) == (config.dataset, config.data):
            source = validate(TrainConfig, own | settings, stored=True)
        elif split is None and source.data is not None and is_unsplit(source.data):
            stream = RowStream(source.data, source, remembered=text_columns, taxonomy=taxonomy, earlier=config)
            return "all", *labelled_for(taxonomy, stream, source)
        else:
            # This may be the run's own data in a new place, which must then be cut as it was for training.
            kept |= {key: own[key] for key in ("blank_means_none", "fill_down", "join_sheets", "verdict_column")}
            source = validate(
                TrainConfig, kept | {"first_index": remembered_first_index(text_columns)} | settings, stored=True
            )

    name = split or "test"
    # Detection changes between versions, and might find other columns, signs or ids than training did.
    found = _in_own_labels(source, name, taxonomy, text_columns) if is_own_data and source.data else None
    try:
        theirs, used, parts = found or load_split(source, name, text_columns)
    except Ambiguous:
        # A copy of the run's folder may hold a taxonomy that needs flags, and the run has that taxonomy already.
        found = _in_own_labels(source, name, taxonomy, text_columns)
        if found is None:
            raise
        theirs, used, parts = found
    if not taxonomy.derived and not theirs.derived and not all(map(taxonomy.matches, used)):
        strict = source.model_copy(update={"skip_unknown_labels": False})
        theirs, used, parts = _in_own_labels(strict, name, taxonomy, text_columns) or (theirs, used, parts)
    gold_taxonomy = _extended(
        taxonomy, [edge for edge in theirs.edges if edge[1] in used and not taxonomy.matches(edge[1])]
    )
    columns = indicator(
        [[gold_taxonomy.find(label)] if label in used else [] for label in theirs.labels], len(gold_taxonomy)
    )
    return name, (Split(part.documents, part.gold @ columns) for part in parts), gold_taxonomy


def labelled_for(taxonomy: Taxonomy, parts: Iterable[Rows], options: ReadOptions) -> tuple[Iterator[Split], Taxonomy]:
    """Convert a file's batches to splits, and return them with the taxonomy that their gold labels follow.

    A label outside a taxonomy that the user gave is an error. One outside a taxonomy that was derived from the training
    labels is added to it. `parts` is iterated twice, since even the first batch must be scored over all the labels.
    """
    separators, (labels,) = survey([parts], options, taxonomy)
    new = {label for label in labels if not taxonomy.matches(label)}
    if new and taxonomy.derived and not options.skip_unknown_labels:
        taxonomy = _extended(taxonomy, Taxonomy.from_paths(new).edges)
    return labelled_batches(parts, separators, labels, taxonomy, options.skip_unknown_labels), taxonomy


class TrainingOverlap:
    """Counts the scored documents that a run was trained on, since those flatter its scores."""

    def __init__(self, model: Model) -> None:
        self._trained = model.trained_on
        self._seen = self._total = 0

    def add(self, documents: Documents) -> None:
        self._total += len(documents)
        if self._trained is not None:
            self._seen += int(np.isin(documents.hashes(), self._trained).sum())

    def scores(self) -> dict[str, int]:
        """Return the count as `trained_on` unless it is 0, so that a program which reads no warnings learns it too."""
        return {"trained_on": self._seen} if self._seen else {}

    def report(self, is_own_data: bool) -> None:
        """A split of the run's own data is mentioned only if it overlaps."""
        if self._seen:
            log.warning(
                "The run was trained on %d of these %d documents, which flatters the scores", self._seen, self._total
            )
        elif self._trained is not None and not is_own_data:
            log.info("The run was trained on 0 of these %d documents", self._total)
        elif not is_own_data:
            log.warning(
                "This run has no record of its training documents, so it cannot tell if these are among them. "
                "A run of format 1 has none, and nor has one with keep_documents=false"
            )


def _in_own_labels(
    source: TrainConfig, name: str, own: Taxonomy, remembered: Sequence[str]
) -> tuple[Taxonomy, set[str], Iterator[Split]] | None:
    """The split in the run's own taxonomy, or None if its documents have labels that the run lacks.

    A taxonomy's file may give other ids than it gave to the version that trained the run, such as `a > b` for `a/b`.
    """
    try:
        theirs, used, parts = load_split(source.model_copy(update={"taxonomy": own}), name, remembered)
        return theirs, used, chain([next(parts)], parts)  # A stream refuses unknown labels before its first batch.
    except InputError:
        return None


def _extended(taxonomy: Taxonomy, edges: Sequence[tuple[str, str]]) -> Taxonomy:
    """The taxonomy with these edges added. New labels go last, so that the existing ones keep their positions."""
    if not (added := [edge for edge in edges if edge[1] not in taxonomy.index]):
        return taxonomy
    new = list(dict.fromkeys(child for _, child in added))
    warn_of_unseen(new)
    known = [(taxonomy.labels[found[0]] if (found := taxonomy.matches(up)) else up, down) for up, down in added]
    return taxonomy.with_edges([*taxonomy.edges, *known])
