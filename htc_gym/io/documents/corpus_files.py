"""Reading a corpus from a folder of split files, or from one file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from htc_gym.corpus import Corpus, Documents, Split
from htc_gym.io.detect.separators import survey
from htc_gym.io.documents.arff import check_same_features
from htc_gym.io.documents.plain_text import is_hidden
from htc_gym.io.documents.rows import Rows, labelled_batches
from htc_gym.io.documents.stream import SUFFIXES, RowStream
from htc_gym.io.options import ReadOptions
from htc_gym.io.taxonomies import read_taxonomy
from htc_gym.io.text import plain_name
from htc_gym.taxonomy import Label, Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

_SPLIT_OF = {"train": "train", "test": "test", "dev": "dev", "val": "dev", "valid": "dev", "validation": "dev"}
# Clus has a name for train and dev in one file, which serves where there is no train file.
_JOINED_SPLIT_OF = {"trainvalid": "train", "test": "test"}
# What may stand before the split in a file's name: nothing, or else something like `rcv1_`
_NAME_PREFIXES = ("", r".+[_.-]")


class StreamedSplit(NamedTuple):
    taxonomy: Taxonomy  # The one that `read_corpus` would find
    labels: list[int]  # The positions of the labels that the split lists
    batches: Iterator[Split]


def read_corpus(
    path: Path,
    taxonomy: Taxonomy | None = None,
    split_seed: int = 0,
    options: ReadOptions | None = None,
    remembered: Sequence[str] = (),
) -> Corpus:
    """Read a corpus folder or one file. With no taxonomy given or in the folder, the labels' paths make one.

    `remembered` names the text columns of the model that the corpus is read for.
    """
    files, taxonomy = _find_files(path, taxonomy)
    return read_split_files(files, taxonomy, split_seed, options, remembered, path)


def read_split_files(
    files: Mapping[str, Path],
    taxonomy: Taxonomy | None = None,
    split_seed: int = 0,
    options: ReadOptions | None = None,
    remembered: Sequence[str] = (),
    source: Path | None = None,
) -> Corpus:
    """As `read_corpus`, given the file of each split. `source` is what the user named."""
    options = options or ReadOptions()
    streams = _open_splits(files, options, taxonomy, remembered, whole=True)
    rows = {name: stream.first_batch for name, stream in streams.items()}
    if taxonomy is None:
        taxonomy = rows["train"].taxonomy
    return corpus_from_rows(rows, taxonomy, split_seed, options, source)


def corpus_from_rows(
    rows: Mapping[str, Rows],
    taxonomy: Taxonomy | None,
    split_seed: int,
    options: ReadOptions,
    source: Path | None = None,
    has_test: bool = True,
) -> Corpus:
    """Build a corpus from the rows of each split.

    Without `has_test`, no test split is held out. If a taxonomy is given, no document needs to have a label.
    """
    first = rows[_leading_split(rows)]
    separators, labels_by_file = survey([[part] for part in rows.values()], options, taxonomy)
    if taxonomy is None:
        taxonomy = _taxonomy_from_labels(source or first.path, labels_by_file)
    rows = {name: part.split_label_cells(separators) for name, part in rows.items()}
    has_labels = "train" in rows and len(first.unlabelled()) < len(first.documents)
    splits = {}
    for name, part in rows.items():
        if has_labels or name != "train":
            splits[name] = part.to_split(taxonomy, options.skip_unknown_labels)

    if has_labels:
        if not has_test:
            splits["test"] = splits["train"].take(np.arange(0))
        by_text = options.split_by == "text"
        corpus = Corpus.from_splits(
            taxonomy, splits["train"], splits.get("dev"), splits.get("test"), split_seed, by_text
        )
    elif taxonomy.derived or first.documents.kind != "texts":
        raise InputError(f"{first.path}: no document has a label. Starting without any needs texts and a taxonomy")
    else:
        empty = Corpus.of_taxonomy(taxonomy)
        corpus = replace(empty, dev=splits.get("dev", empty.dev), test=splits.get("test", empty.test))
        if "train" in rows and len(first.documents) and source is not None:
            log.warning(
                "%s: none of its %d document(s) has a label. If a column holds labels, give --label-column",
                first.path,
                len(first.documents),
            )
    return replace(corpus, text_columns=first.text_columns, unlabelled_documents=_unlabelled_documents(rows))


def stream_split(
    folder: Path, name: str, taxonomy: Taxonomy | None, options: ReadOptions, remembered: Sequence[str] = ()
) -> StreamedSplit:
    """Stream one split of a corpus folder, which must have a file of its own."""
    files, taxonomy = _find_files(folder, taxonomy)
    streams = _open_splits(files, options, taxonomy, remembered, whole=False)
    check_same_features(files[name], streams[name].first_batch.text_columns, remembered)
    if taxonomy is None:
        taxonomy = streams["train"].first_batch.taxonomy
    separators, labels_by_file = survey(streams.values(), options, taxonomy)
    if taxonomy is None:
        taxonomy = _taxonomy_from_labels(folder, labels_by_file)
    labels = labels_by_file[list(streams).index(name)]
    positions = [position for label in labels for position in taxonomy.matches(label)]
    batches = labelled_batches(streams[name], separators, labels, taxonomy, options.skip_unknown_labels)
    return StreamedSplit(taxonomy, positions, batches)


def _leading_split(splits: Mapping[str, object]) -> str:
    """The split whose file shows how to read the others."""
    return "train" if "train" in splits else next(iter(splits))


def _unlabelled_documents(rows: Mapping[str, Rows]) -> Documents | None:
    parts = []
    for part in rows.values():
        unlabelled = part.unlabelled()
        if unlabelled:
            parts.append(part.documents.take(unlabelled))
    return Documents.join(parts) if parts else None


def _open_splits(
    files: Mapping[str, Path], options: ReadOptions, taxonomy: Taxonomy | None, remembered: Sequence[str], whole: bool
) -> dict[str, RowStream]:
    """A stream for each file. A small file may not show how to read it, so all are read as the training file is."""
    streams = {}
    for name, file in files.items():
        may_lack_labels = name == "train" and taxonomy is not None
        streams[name] = RowStream(file, options, whole=whole, taxonomy=taxonomy, may_lack_labels=may_lack_labels)
    leader = streams[_leading_split(streams)]
    leader.counts_from_zero = any(stream.counts_from_zero for stream in streams.values())
    if leader.kind != "svmlight":  # The files of a corpus show for themselves where they count from.
        leader.request = leader.request._replace(remembered=remembered)
    train = leader.first_batch
    for stream in streams.values():
        if stream is not leader:
            stream.request = stream.request._replace(remembered=train.text_columns, earlier=train.label_columns)
    return streams


def _find_files(path: Path, taxonomy: Taxonomy | None) -> tuple[dict[str, Path], Taxonomy | None]:
    """The file of each split, and the given taxonomy or else the folder's own."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    has_splits = path.is_dir() and not is_folder_of_texts(path)
    files = split_files(path) if has_splits else {"train": path}
    if taxonomy is None and path.is_dir():
        own_file = taxonomy_file(path)
        if own_file is not None:
            taxonomy = read_taxonomy(own_file)
    if "train" not in files and (taxonomy is None or not files):
        raise InputError(f"{path}: a corpus folder needs a train file, such as train.csv, or subfolders of texts")
    if "train" not in files:
        log.warning("%s has no train file, so no labelled document is trained on", path)
    return files, taxonomy


def _taxonomy_from_labels(path: Path, labels_by_file: list[set[Label]]) -> Taxonomy:
    labels = [label for own_labels in labels_by_file for label in own_labels]
    if not labels:
        raise InputError(f"{path}: no document has a label")
    try:
        return Taxonomy.from_paths(labels)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def is_folder_of_texts(folder: Path) -> bool:
    """Whether a folder has no splits, and holds a document in each file. Its subfolders are then labels."""
    if split_files(folder):
        return False
    others = set(_entries(folder)) - set(_possible_taxonomies(folder))
    return any(entry.is_dir() or entry.suffix.lower() == ".txt" for entry in others)


def split_files(folder: Path) -> dict[str, Path]:
    """Each split's file or subfolder. A name like `train.csv` comes before `rcv1_train.json` or `a.train`."""
    files = _splits_among(_files(folder))
    if "train" in files:
        return files
    subfolders = _splits_among(_subfolders(folder))
    # A label may be called `test`, or even `train`. The subfolder of a split has those of labels inside it.
    if "train" in subfolders and _subfolders(subfolders["train"]):
        return subfolders | files
    return files


def _splits_among(entries: list[Path]) -> dict[str, Path]:
    """The splits under the first way of naming them that finds a train split, or else the first that finds any."""
    held_out: dict[str, Path] = {}
    for split_of, prefix in product((_SPLIT_OF, _JOINED_SPLIT_OF), _NAME_PREFIXES):
        files = _splits_named(entries, split_of, prefix)
        if "train" in files:
            return files
        if not held_out:
            held_out = files
    return held_out


def _splits_named(entries: list[Path], split_of: dict[str, str], prefix: str) -> dict[str, Path]:
    pattern = re.compile(rf"{prefix}({'|'.join(split_of)})(\.\w+)?")
    files: dict[str, Path] = {}
    for file in entries:
        match = pattern.fullmatch(_uncompressed_name(file))
        if match is None:
            continue
        word, suffix = match.groups(default="")
        if suffix not in SUFFIXES:
            continue
        split = split_of[word]
        if split in files:
            raise InputError(f"{file.parent}: both {files[split].name} and {file.name} could be the {split} split")
        files[split] = file
    return files


def taxonomy_file(folder: Path) -> Path | None:
    files = _possible_taxonomies(folder)
    if len(files) > 1:
        raise InputError(f"{folder}: both {files[0].name} and {files[1].name} could be the taxonomy. Give --taxonomy")
    return files[0] if files else None


def _possible_taxonomies(folder: Path) -> list[Path]:
    files = _files(folder)
    for pattern in (r"taxonomy\.tsv", r"(taxonomy|hierarchy)\.\w+|.+\.taxonomy"):
        matching = [file for file in files if re.fullmatch(pattern, _uncompressed_name(file))]
        if matching:
            return matching
    return []


def _uncompressed_name(file: Path) -> str:
    if file.suffix.lower() == ".zip":  # `plain_name` would open it.
        return file.name.lower().removesuffix(".zip")
    return plain_name(file).name


def _files(folder: Path) -> list[Path]:
    return [entry for entry in _entries(folder) if entry.is_file()]


def _subfolders(folder: Path) -> list[Path]:
    return [entry for entry in _entries(folder) if entry.is_dir()]


def _entries(folder: Path) -> list[Path]:
    return [file for file in sorted(folder.iterdir()) if not is_hidden(file.name)]
