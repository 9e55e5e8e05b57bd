"""The documents to score a trained model on, which may have labels that training never saw."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from htc_gym.config.layering import settings_for
from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import Corpus, Documents, Split
from htc_gym.datasets.loading import CorpusConfig, is_unsplit, load_split
from htc_gym.io.detect.readings import Ambiguous
from htc_gym.io.detect.separators import survey
from htc_gym.io.documents.rows import Rows, labelled_batches
from htc_gym.io.documents.stream import RowStream
from htc_gym.io.documents.svmlight import remembered_first_index
from htc_gym.io.options import LABEL_SPELLING, ReadOptions
from htc_gym.levels import taxonomy_at_level
from htc_gym.model.model import Model
from htc_gym.model.sources import read_training_corpus
from htc_gym.taxonomy import Taxonomy, indicator
from htc_gym.training.health import warn_of_unseen
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log
from htc_gym.utils.validation import validate

# The run's settings that any other data is read with, unless the user gives them.
_ALWAYS_INHERITED = ("split_seed", "split_by", "language", "level", *LABEL_SPELLING)
# Those that it also takes to cut a copy of the run's own data into the same splits.
_INHERITED_FOR_SPLITS = ("blank_means_none", "fill_down", "join_sheets", "verdict_column")


class HeldOut(NamedTuple):
    """Labelled documents to score a model on."""

    name: str  # The split's, or "all" for a file that is taken whole
    batches: Iterator[Split]
    gold_taxonomy: Taxonomy  # What the columns of the gold follow: the run's labels, and then any new ones


class _LoadedSplit(NamedTuple):
    """A split in the taxonomy that it was read with."""

    taxonomy: Taxonomy
    used_labels: set[str]
    batches: Iterator[Split]


def split_to_score(model: Model, data: str | None, split: str | None, flags: Mapping[str, Any]) -> HeldOut:
    """Open a split of `data`, or of the model's own data if that is None. The first case that fits decides.

    1. No data is named, and the run was updated or its files are gone: the documents that it keeps.
    2. The data is the one file that it was trained on, unchanged: that file, read exactly as in training.
    3. The data can be read: what `held_out` opens.
    4. The data is its own, and is refused: the corpus that it was trained on, if that can be had.
    """
    config = model.config
    files_are_outdated = _is_gone(config) or model.results.update is not None
    if data is None and model.documents is not None and files_are_outdated:
        if flags:
            raise InputError("this run is scored on the documents that it keeps, so flags for reading a file need DATA")
        return _split_of(model.documents.corpus, split, model.taxonomy)

    is_own_data = not flags and (data is None or Path(data).resolve() == config.data)
    if is_own_data and config.data is not None and config.data.is_file():
        # A file is cut into splits by its texts, so any other reading of it would give other splits.
        corpus = read_training_corpus(config, model.data_info, model.taxonomy).corpus
        if corpus is not None:
            return _split_of(corpus, split, model.taxonomy)

    try:
        return held_out(config, model.taxonomy, model.text_columns, data, split, flags)
    except InputError as error:
        if not is_own_data:
            raise
        # The run shows how its data was read, even if that data is ambiguous or over a limit.
        corpus = model.find_training_corpus().corpus
        if corpus is None:
            raise
        log.warning("Scoring the documents that the run was given, since its data is now refused: %s", error.args[0])
        return _split_of(corpus, split, model.taxonomy)


def held_out(
    config: TrainConfig,
    taxonomy: Taxonomy,
    text_columns: Sequence[str],
    data: str | None,
    split: str | None,
    flags: Mapping[str, Any],
) -> HeldOut:
    """Read a split of `data`, or of the run's own data if that is None. The split is test by default.

    A single file or folder of texts that the run was not trained on is taken whole, unless a split is named.
    """
    run_settings = config.model_dump(include=set(CorpusConfig.model_fields))
    if data is None:
        _require_own_data(config)
        return _own_split(run_settings | dict(flags), split, taxonomy, text_columns)

    user_settings = settings_for(data) | dict(flags)
    validate(TrainConfig, user_settings)  # These may hold nothing internal.
    inherited = {key: run_settings[key] for key in _ALWAYS_INHERITED}
    source = validate(TrainConfig, inherited | user_settings, stored=True)
    if source.dataset == config.dataset and source.data == config.data:
        return _own_split(run_settings | user_settings, split, taxonomy, text_columns)

    if split is None and source.data is not None and is_unsplit(source.data):
        stream = RowStream(source.data, source, remembered=text_columns, taxonomy=taxonomy, earlier=config)
        batches, gold_taxonomy = labelled_for(taxonomy, stream, source)
        return HeldOut("all", batches, gold_taxonomy)

    # This may be the run's own data in a new place, which must then be cut as it was for training.
    inherited |= {key: run_settings[key] for key in _INHERITED_FOR_SPLITS}
    inherited["first_index"] = remembered_first_index(text_columns)
    source = validate(TrainConfig, inherited | user_settings, stored=True)
    name = split or "test"
    loaded = _load_in_its_taxonomy(source, name, taxonomy, text_columns)
    return _for_run(loaded, source, name, taxonomy, text_columns)


def labelled_for(taxonomy: Taxonomy, parts: Iterable[Rows], options: ReadOptions) -> tuple[Iterator[Split], Taxonomy]:
    """Convert a file's batches to splits, and return them with the taxonomy that their gold labels follow.

    A label outside a taxonomy that the user gave is an error. One outside a taxonomy that was derived from the training
    labels is added to it. `parts` is iterated twice, since even the first batch must be scored over all the labels.
    """
    separators, (labels,) = survey([parts], options, taxonomy)
    new_labels = {label for label in labels if not taxonomy.matches(label)}
    if new_labels and taxonomy.derived and not options.skip_unknown_labels:
        level = taxonomy.depth if taxonomy.deeper else None
        taxonomy = _extended(taxonomy, taxonomy_at_level(Taxonomy.from_paths(new_labels), level).edges)
    return labelled_batches(parts, separators, labels, taxonomy, options.skip_unknown_labels), taxonomy


class TrainingOverlap:
    """Counts the scored documents that a run was trained on, since those flatter its scores."""

    def __init__(self, model: Model) -> None:
        self._trained_on = model.trained_on
        self._seen = 0
        self._total = 0

    def add(self, documents: Documents) -> None:
        self._total += len(documents)
        if self._trained_on is not None:
            self._seen += int(np.isin(documents.hashes(), self._trained_on).sum())

    def scores(self) -> dict[str, int]:
        """Return the count as `trained_on` unless it is 0, so that a program which reads no warnings learns it too."""
        return {"trained_on": self._seen} if self._seen else {}

    def report(self, is_own_data: bool) -> None:
        """Log the count. A split of the run's own data is mentioned only if it overlaps."""
        if self._seen:
            log.warning(
                "The run was trained on %d of these %d documents, which flatters the scores", self._seen, self._total
            )
        elif is_own_data:
            return
        elif self._trained_on is not None:
            log.info("The run was trained on 0 of these %d documents", self._total)
        else:
            log.warning(
                "This run has no record of its training documents, so it cannot tell if these are among them. "
                "Training it again with keep_documents=true gives it one"
            )


def _is_gone(config: TrainConfig) -> bool:
    """Return whether the run's data is neither a named dataset nor a path that exists."""
    if config.dataset is not None:
        return False
    return config.data is None or not config.data.exists()


def _require_own_data(config: TrainConfig) -> None:
    if _is_gone(config):
        where = f"is no longer at {config.data}" if config.data else "came from Python"
        raise InputError(f"the data of this run {where}: give DATA to score it on")


def _split_of(corpus: Corpus, split: str | None, taxonomy: Taxonomy) -> HeldOut:
    name = split or "test"
    return HeldOut(name, iter([corpus.require(name)]), taxonomy)


def _own_split(settings: dict[str, Any], split: str | None, taxonomy: Taxonomy, text_columns: Sequence[str]) -> HeldOut:
    """Read a split of the data that the run was trained on."""
    source = validate(TrainConfig, settings, stored=True)
    name = split or "test"
    loaded = None
    if source.data is not None:
        # The run's taxonomy comes first, since detection alone might find other columns, signs or ids than it has.
        loaded = _load_in_run_taxonomy(source, name, taxonomy, text_columns)
    if loaded is None:
        loaded = _load_in_its_taxonomy(source, name, taxonomy, text_columns)
    return _for_run(loaded, source, name, taxonomy, text_columns)


def _load_in_run_taxonomy(
    source: TrainConfig, name: str, taxonomy: Taxonomy, text_columns: Sequence[str]
) -> _LoadedSplit | None:
    """Load a split with the run's taxonomy. Return None if that fails, as it does on a label that the run lacks."""
    try:
        loaded = _LoadedSplit(*load_split(source.model_copy(update={"taxonomy": taxonomy}), name, text_columns))
        first_batch = next(loaded.batches)  # A stream refuses unknown labels before its first batch.
    except InputError:
        return None
    return loaded._replace(batches=chain([first_batch], loaded.batches))


def _load_in_its_taxonomy(
    source: TrainConfig, name: str, taxonomy: Taxonomy, text_columns: Sequence[str]
) -> _LoadedSplit:
    """Load a split with the data's own taxonomy, or with the run's if the data is ambiguous without it."""
    try:
        return _LoadedSplit(*load_split(source, name, text_columns))
    except Ambiguous:
        # A copy of the run's folder may hold a taxonomy that needs flags, and the run has that taxonomy already.
        loaded = _load_in_run_taxonomy(source, name, taxonomy, text_columns)
        if loaded is None:
            raise
        return loaded


def _for_run(
    loaded: _LoadedSplit, source: TrainConfig, name: str, taxonomy: Taxonomy, text_columns: Sequence[str]
) -> HeldOut:
    """Give a split's gold the columns of the run's taxonomy, followed by those of the labels that the run lacks."""
    both_were_given = not taxonomy.derived and not loaded.taxonomy.derived
    if both_were_given and not all(taxonomy.matches(label) for label in loaded.used_labels):
        # The labels may not be new: the run may hold them under other ids, such as `a/b` for `a > b`.
        strict = source.model_copy(update={"skip_unknown_labels": False})
        reloaded = _load_in_run_taxonomy(strict, name, taxonomy, text_columns)
        if reloaded is not None:
            loaded = reloaded

    new_edges = []
    for parent, child in loaded.taxonomy.edges:
        if child in loaded.used_labels and not taxonomy.matches(child):
            new_edges.append((parent, child))
    gold_taxonomy = _extended(taxonomy, new_edges)

    gold_columns: list[list[int]] = [[] for _ in loaded.taxonomy.labels]
    for position, label in enumerate(loaded.taxonomy.labels):
        if label in loaded.used_labels:
            gold_columns[position] = [gold_taxonomy.find(label)]
    to_gold_columns = indicator(gold_columns, len(gold_taxonomy))
    batches = (Split(batch.documents, batch.gold @ to_gold_columns) for batch in loaded.batches)
    return HeldOut(name, batches, gold_taxonomy)


def _extended(taxonomy: Taxonomy, edges: Sequence[tuple[str, str]]) -> Taxonomy:
    """Return the taxonomy with these edges added. New labels go last, so that the others keep their positions."""
    new_edges = []
    for parent, child in edges:
        if child in taxonomy.index:
            continue
        known_parents = taxonomy.matches(parent)
        if known_parents:
            parent = taxonomy.labels[known_parents[0]]
        new_edges.append((parent, child))
    if not new_edges:
        return taxonomy
    warn_of_unseen(list(dict.fromkeys(child for _, child in new_edges)))
    return taxonomy.with_edges([*taxonomy.edges, *new_edges])
