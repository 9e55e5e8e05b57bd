"""The documents to score a trained model on, which may have labels that training never saw."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from htc_gym.config.definitions import settings_for
from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import Split
from htc_gym.datasets.loading import CorpusConfig, load_split
from htc_gym.formats.documents import RowStream
from htc_gym.formats.options import ReadOptions
from htc_gym.formats.rows import Rows, labelled_batches, survey
from htc_gym.pipeline.health import warn_of_unseen
from htc_gym.taxonomy import Taxonomy, indicator
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import validate


def held_out(
    config: TrainConfig,
    taxonomy: Taxonomy,
    text_columns: Sequence[str],
    data: str | None,
    split: str | None,
    flags: Mapping[str, Any],
) -> tuple[str, Iterator[Split], Taxonomy]:
    """Open a split of `data`, or of the run's own data if that is None. The split is test by default.

    A single file that the run was not trained on is taken whole.

    Returns:
        The split's name, its batches, and the taxonomy that the columns of their gold labels follow. That is the run's
        taxonomy, with any new labels after its own.
    """
    own = config.model_dump(include=set(CorpusConfig.model_fields))
    if data is None:
        if config.dataset is None and not (config.data and config.data.exists()):
            where = f"is no longer at {config.data}" if config.data else "came from Python"
            raise InputError(f"the data of this run {where}: give DATA to score it on")
        source = validate(TrainConfig, own | dict(flags))
    else:
        settings = settings_for(data) | dict(flags)
        kept = {key: own[key] for key in ("split_seed", "label_separator", "path_separator")}
        source = validate(TrainConfig, kept | settings)
        if (source.dataset, source.data) == (config.dataset, config.data):
            source = validate(TrainConfig, own | settings)
        elif split is None and source.data is not None and source.data.is_file():
            return "all", *labelled_for(taxonomy, _open_file(source.data, source, config, text_columns), source)

    theirs, used, parts = load_split(source, name := split or "test")
    wider = _extended(taxonomy, [edge for edge in theirs.edges if edge[1] in used and not taxonomy.matches(edge[1])])
    columns = indicator([[wider.find(label)] if label in used else [] for label in theirs.labels], len(wider))
    return name, (Split(part.documents, part.gold @ columns) for part in parts), wider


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


def _open_file(path: Path, source: ReadOptions, trained: ReadOptions, text_columns: Sequence[str]) -> RowStream:
    """Open a file with the label columns that were named for training, if it has them and the flags name no others."""
    trained_columns = {"label_column": trained.label_column, "level_column": trained.level_column}
    if any(trained_columns.values()) and not (source.label_column or source.level_column):
        with suppress(InputError):
            next(iter(stream := RowStream(path, source.model_copy(update=trained_columns), remembered=text_columns)))
            return stream
    return RowStream(path, source, remembered=text_columns)


def _extended(taxonomy: Taxonomy, edges: Sequence[tuple[str, str]]) -> Taxonomy:
    """The taxonomy with these edges added. New labels go last, so that the existing ones keep their positions."""
    if not (added := [edge for edge in edges if edge[1] not in taxonomy.index]):
        return taxonomy
    new = list(dict.fromkeys(child for _, child in added))
    warn_of_unseen(new)
    known = [(taxonomy.labels[found[0]] if (found := taxonomy.matches(up)) else up, down) for up, down in added]
    return Taxonomy(
        [*taxonomy.edges, *known], dict(zip(taxonomy.labels, taxonomy.names, strict=True)), taxonomy.aliases
    )
