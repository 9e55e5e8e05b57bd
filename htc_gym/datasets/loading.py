"""Loading the corpus that a task's settings name."""

import codecs
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, InstanceOf, PositiveInt, ValidationInfo, field_serializer, field_validator

from htc_gym.corpus import SPLITS, Corpus, Split
from htc_gym.datasets import clinc150, eisen_go, goemotions, hpo, naics, nyt, rcv1, reuters, synthetic, xnli, yelp
from htc_gym.datasets.downloads import download, release_files
from htc_gym.datasets.home import advice, data_home
from htc_gym.io.detect.readings import Flags
from htc_gym.io.documents.arff import check_same_features
from htc_gym.io.documents.corpus_files import is_folder_of_texts, read_corpus, split_files, stream_split, taxonomy_file
from htc_gym.io.options import ReadOptions
from htc_gym.io.taxonomies import as_taxonomy, listed_files
from htc_gym.io.taxonomies.options import TaxonomyOptions, TaxonomySettings, own_flags
from htc_gym.levels import corpus_at_level
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log
from htc_gym.utils.validation import Settings, validate

# Each module has `holds`, which recognises a folder of its publisher's files, `read`, and an `Options` class.
_PUBLISHED: dict[str, Any] = {"rcv1": rcv1, "xnli": xnli, "yelp": yelp, "nyt": nyt}
# Each module has `DOWNLOADS`, its `CREDIT`, the patterns of the `FILES` that it needs, and `read`.
_DOWNLOADABLE: dict[str, Any] = {
    "clinc150": clinc150,
    "goemotions": goemotions,
    "reuters": reuters,
    "naics": naics,
    "eisengo": eisen_go,
}
_Dataset = Literal[
    "hpo", "clinc150", "goemotions", "reuters", "naics", "eisengo", "rcv1", "nyt", "yelp", "xnli", "synthetic"
]

_TaxonomySource = Path | tuple[Path, ...] | Taxonomy | None


class CorpusConfig(TaxonomySettings, ReadOptions):
    """The settings that say which documents and taxonomy to load, and how to read and split them."""

    internal = ReadOptions.internal | {"sorts_topics"}

    dataset: _Dataset | None = None
    data: Path | None = None
    taxonomy: Path | tuple[Path, ...] | InstanceOf[Taxonomy] | None = None
    language: str | None = None
    data_options: dict[str, Any] = Field(default_factory=dict)
    split_seed: int = 0
    ordered: bool = False
    level: PositiveInt | None = None
    sorts_topics: bool = True  # Whether RCV1's labels go by their codes, and not as a file lists them

    @field_validator("taxonomy", mode="before")
    @classmethod
    def _file_or_hierarchy(cls, given: Any, info: ValidationInfo) -> Any:
        if given is None:
            return None
        if isinstance(given, str | os.PathLike):
            return Path(given).expanduser()
        files = listed_files(given)
        if files:
            return files if len(files) > 1 else files[0]
        return as_taxonomy(given, TaxonomyOptions(flags=own_flags(info.data)))

    @field_serializer("taxonomy", when_used="json")
    def _serialise_paths_only(self, taxonomy: Any) -> str | list[str] | None:
        if isinstance(taxonomy, tuple):
            return [str(file.absolute()) for file in taxonomy]
        return str(taxonomy) if isinstance(taxonomy, Path) else None

    def taxonomy_options(self) -> TaxonomyOptions:
        """The settings that apply to taxonomy files. `sheet` does unless the documents may need it for themselves."""
        documents_have_sheets = self.data is not None and (self.data.is_dir() or ".xls" in self.data.name.lower())
        # That the documents are Unicode says nothing about a taxonomy that is not.
        codec = codecs.lookup((self.encoding or "").removesuffix(":replace") or "utf-8")
        documents_are_unicode = self.data is not None and codec.name.startswith("utf")
        sheet = () if documents_have_sheets else self.sheet
        encoding = None if documents_are_unicode else self.encoding
        documents = ReadOptions(
            path_separator=self.path_separator, sheet=sheet, encoding=encoding, delimiter=self.delimiter
        )
        return TaxonomyOptions(self.language, own_flags(dict(self)), documents)


def read_new_taxonomy(given: Any, stored: TaxonomyOptions, flags: Flags = ()) -> Taxonomy:
    """Read the taxonomy that a trained run is to follow. With no `flags` of its own, it is read as the run's was.

    The new file may be laid out another way. So the `stored` flags come first only if they name columns by their
    titles, which shows whether they suit it. Otherwise they serve only where detection fails.
    """
    detecting = replace(stored, flags=tuple(flags))
    if flags or not stored.flags:
        return as_taxonomy(given, detecting)
    has_titles = any(not title.isdecimal() for title in stored.column_titles())
    attempts = (stored, detecting) if has_titles else (detecting, stored)
    errors = {}
    for options in attempts:
        try:
            return as_taxonomy(given, options)
        except InputError as error:
            errors[options] = error
    raise errors[detecting]


def load_corpus(config: CorpusConfig, remembered: Sequence[str] = ()) -> Corpus:
    """Read `config.data` if there is one, else the named data set. Envs over unchanged files share one corpus."""
    corpus = corpus_at_level(_load(config, tuple(remembered)), config.level)
    for name in SPLITS:
        _check_scale(corpus.split(name), corpus.taxonomy, config)
    return corpus


def load_split(
    config: CorpusConfig, name: str, remembered: Sequence[str] = ()
) -> tuple[Taxonomy, set[str], Iterator[Split]]:
    """Return the taxonomy, the ids of the labels that a split uses (with their ancestors), and the split's batches.

    The dev or test file of a corpus folder is streamed. Any other split is held whole. `remembered` is the text
    columns of the model that the split is for, whose features it must have.
    """
    data = None if config.data is None else config.data.expanduser()
    if data is not None and _can_stream(data, name, config):
        given = _given_taxonomy(data, config.taxonomy, config.taxonomy_options(), config.dataset)
        taxonomy, listed, parts = stream_split(data, name, given, config.reading(), remembered)
    else:
        corpus = load_corpus(config, remembered)
        check_same_features(data, corpus.text_columns, remembered)
        split = corpus.require(name)
        taxonomy = corpus.taxonomy
        listed = list(set(split.gold.indices))
        parts = iter([split])
    used = {taxonomy.labels[label] for label in taxonomy.lineage[listed].indices}
    return taxonomy, used, (_check_scale(part, taxonomy, config) for part in parts)


def _can_stream(data: Path, split: str, config: CorpusConfig) -> bool:
    """Whether the split has a file of its own in an ordinary corpus folder."""
    if split == "train" or config.data_options or config.level or not data.is_dir():
        return False
    if config.dataset in _DOWNLOADABLE or config.dataset == "rcv1":
        return False
    return split in split_files(data) and not _publisher(data, config.dataset)


def _check_scale(split: Split, taxonomy: Taxonomy, config: CorpusConfig) -> Split:
    """Return the split, after checking that its labels can form a scale if `ordered` is set."""
    if config.ordered and taxonomy.depth > 1:
        raise InputError("ordered=true makes the labels a scale, so the taxonomy must be flat")
    if config.ordered and (split.gold.sum(axis=1) > 1).any():
        raise InputError("ordered=true makes the labels a scale, so a document may have only one")
    return split


def _load(config: CorpusConfig, remembered: tuple[str, ...]) -> Corpus:
    dataset = config.dataset
    if dataset in _DOWNLOADABLE:
        return _load_downloadable(dataset, config, remembered)
    if config.data is not None:
        return _load_files(config.data.expanduser(), config, remembered)
    if dataset is None:
        if config.taxonomy is None:
            raise InputError("no data: give a corpus folder or a file as `data`")
        return Corpus.of_taxonomy(as_taxonomy(config.taxonomy, config.taxonomy_options()))
    if dataset in _PUBLISHED:
        if _holds_users_files(data_home() / dataset):
            return _load_files(data_home() / dataset, config, remembered)
        if dataset != "rcv1":
            raise InputError(advice(dataset, _PUBLISHED[dataset].WHERE))
    if config.taxonomy is not None:
        raise InputError(f"the {dataset} data set has its own taxonomy: `taxonomy` goes only with `data`")
    options_type = synthetic.Shape if dataset == "synthetic" else Settings
    options = validate(options_type, config.data_options, "data_options")
    if dataset == "rcv1":
        return rcv1.download(config.split_seed)
    return _build_dataset(dataset, options, config.split_seed)


def _load_downloadable(dataset: str, config: CorpusConfig, remembered: tuple[str, ...]) -> Corpus:
    """Read the publisher's files from `data`, or else from the data home, or else download them."""
    module = _DOWNLOADABLE[dataset]
    if config.data is not None:
        folder = config.data.expanduser()
    elif _holds_users_files(data_home() / dataset):
        folder = data_home() / dataset
    else:
        folder = download(dataset, module.DOWNLOADS, module.CREDIT)
    try:
        files = release_files(folder, module.FILES)
    except InputError:
        if folder.is_dir() and "train" in split_files(folder) and taxonomy_file(folder):
            return _load_files(folder, config, remembered)  # An ordinary corpus folder
        raise
    if config.taxonomy is not None:
        raise InputError(f"the {dataset} data set has its own taxonomy, so `taxonomy` cannot go with it")
    validate(Settings, config.data_options, "data_options")
    return _read_release(dataset, tuple(files), config.split_seed, _versions(files[0].parent, *files))


@lru_cache(maxsize=2)
def _read_release(dataset: str, files: tuple[Path, ...], split_seed: int, version: object) -> Corpus:
    """`version` is only part of the cache key, so that changed files are read again."""
    for file in files:
        if not file.stat().st_size:  # As a download by hand that failed leaves it
            raise InputError(f"{file} is empty. Fetch it again")
    return _DOWNLOADABLE[dataset].read(list(files), split_seed)


def _load_files(data: Path, config: CorpusConfig, remembered: tuple[str, ...]) -> Corpus:
    reading = config.reading()
    if config.dataset in _PUBLISHED or config.dataset in _DOWNLOADABLE:
        # A benchmark's env id must give the same splits in every version.
        reading = reading.model_copy(update={"split_by": "row"})
    taxonomy_files = listed_files(config.taxonomy) or [config.taxonomy]
    return _read(
        data=data,
        taxonomy=config.taxonomy,
        taxonomy_options=config.taxonomy_options(),
        dataset=config.dataset,
        options=json.dumps(config.data_options, sort_keys=True, default=str),
        reading=reading,
        split_seed=config.split_seed,
        sorts_topics=config.sorts_topics,
        remembered=remembered,
        version=_versions(data, *taxonomy_files),
    )


def _holds_users_files(folder: Path) -> bool:
    """Hidden files do not count, since macOS leaves a .DS_Store in a folder that has only been looked at."""
    return any(not file.name.startswith(".") and not rcv1.is_downloaded(file) for file in folder.glob("*"))


@lru_cache(maxsize=2)
def _build_dataset(dataset: str, shape: Any, split_seed: int) -> Corpus:
    if dataset == "hpo":
        return hpo.load(split_seed)
    return synthetic.load(shape, split_seed)


@lru_cache(maxsize=2)
def _read(
    data: Path,
    taxonomy: _TaxonomySource,
    taxonomy_options: TaxonomyOptions,
    dataset: str | None,
    options: str,
    reading: ReadOptions,
    split_seed: int,
    sorts_topics: bool,
    remembered: tuple[str, ...],
    version: object,
) -> Corpus:
    """Read a corpus from disk. `version` is only part of the cache key, so that changed files are read again."""
    publisher = _publisher(data, dataset) if data.is_dir() else None
    if publisher is not None:
        if taxonomy is not None:
            raise InputError(f"{data} holds a published data set, which has its own taxonomy")
        corpus = publisher.read(data, validate(publisher.Options, json.loads(options), "data_options"), split_seed)
    elif json.loads(options):
        raise InputError("data_options shape a generated corpus or a publisher's own files, and apply to no other data")
    else:
        given = _given_taxonomy(data, taxonomy, taxonomy_options, dataset)
        corpus = read_corpus(data, given, split_seed, reading, remembered)
    if dataset != "rcv1":
        return corpus
    if corpus.train.documents.kind == "vectors":
        log.warning("%s holds only vectors. %s", data, rcv1.WHERE_THE_TOKENS_ARE)
    return rcv1.in_order_of_codes(corpus) if sorts_topics else corpus


def _given_taxonomy(
    data: Path, taxonomy: _TaxonomySource, options: TaxonomyOptions, dataset: str | None
) -> Taxonomy | None:
    """Return the taxonomy that the settings name, else the one in the corpus folder, else the data set's own."""
    if taxonomy is None and data.is_dir():
        taxonomy = taxonomy_file(data)
    if taxonomy is not None:
        return as_taxonomy(taxonomy, options)
    if options.flags:
        raise InputError(
            f"{options.flags[0][0]} says how to read a taxonomy's file, but there is none. Give --taxonomy"
        )
    return xnli.taxonomy() if dataset == "xnli" else None


def _publisher(folder: Path, dataset: str | None) -> Any:
    """Return the module that reads a folder of a publisher's own files, or None for an ordinary corpus folder."""
    train = split_files(folder).get("train")
    if train and not train.name.startswith(("lyrl2004", "multinli")):
        return None
    for module in _PUBLISHED.values():
        if module.holds(folder):
            return module
    if dataset in _PUBLISHED:
        raise InputError(f"{folder} holds none of the files. {advice(str(dataset), _PUBLISHED[str(dataset)].WHERE)}")
    return None


def is_unsplit(data: Path) -> bool:
    """Whether DATA is one file, or one folder of text files, and so has no splits of its own."""
    return data.is_file() or (data.is_dir() and is_folder_of_texts(data) and not _publisher(data, None))


def _files_of(folder: Path) -> list[Path]:
    """Only a folder of texts has its data in subfolders. A publisher's may have millions of files there."""
    has_texts = is_unsplit(folder) or any(map(Path.is_dir, split_files(folder).values()))
    if has_texts:
        return sorted(folder.rglob("*"))
    return sorted(folder.iterdir())


def _versions(*paths: object) -> object:
    """Return a cache key that changes whenever one of the files, or a file of one of the folders, changes."""
    files = []
    for path in paths:
        if isinstance(path, Path):
            files += _files_of(path) if path.is_dir() else [path]
    return tuple((file.absolute(), file.stat().st_ctime_ns, file.stat().st_size) for file in files if file.exists())
