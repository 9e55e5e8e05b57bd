"""Reading a corpus from a folder of split files, or from one file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, product
from pathlib import Path

import numpy as np

from htc_gym.corpus import Corpus, Documents, Split
from htc_gym.io.detect.separators import survey
from htc_gym.io.documents.arff import check_same_features
from htc_gym.io.documents.folders import is_hidden
from htc_gym.io.documents.rows import Rows, labelled_batches
from htc_gym.io.documents.stream import SUFFIXES, RowStream
from htc_gym.io.options import ReadOptions
from htc_gym.io.taxonomies import read_taxonomy
from htc_gym.io.text import plain_name
from htc_gym.taxonomy import Label, Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

_SPLIT_OF = {"train": "train", "test": "test"} | dict.fromkeys(["dev", "val", "valid", "validation"], "dev")
# Clus has a name for train and dev in one file, which serves where there is no train file.
_JOINED_SPLIT_OF = {"trainvalid": "train", "test": "test"}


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
    options = options or ReadOptions()
    files, taxonomy = _find_files(path, taxonomy)
    streams = _open_splits(files, options, taxonomy, remembered, whole=True)
    rows = {name: stream.first_batch for name, stream in streams.items()}
    return corpus_from_rows(rows, taxonomy or rows["train"].taxonomy, split_seed, options, path)


def corpus_from_rows(
    rows: Mapping[str, Rows],
    taxonomy: Taxonomy | None,
    split_seed: int,
    options: ReadOptions,
    source: Path | None = None,
    has_test: bool = True,
) -> Corpus:
    """The corpus of each split's rows. Without `has_test`, no test split is cut. A taxonomy can do without labels."""
    first = rows.get("train") or next(iter(rows.values()))
    separators, found = survey([[part] for part in rows.values()], options, taxonomy)
    taxonomy = taxonomy or _taxonomy_from_labels(source or first.path, found)
    rows = {name: part.split_label_cells(separators) for name, part in rows.items()}
    has_labels = "train" in rows and len(first.unlabelled()) < len(first.documents)
    converted = [name for name in rows if has_labels or name != "train"]
    splits = {name: rows[name].to_split(taxonomy, options.skip_unknown_labels) for name in converted}
    if has_labels:
        test = splits.get("test") if has_test else splits["train"].take(np.arange(0))
        by_text = options.split_by == "text"
        corpus = Corpus.from_splits(taxonomy, splits["train"], splits.get("dev"), test, split_seed, by_text)
    elif taxonomy.derived or first.documents.kind != "texts":
        raise InputError(f"{first.path}: no document has a label. Starting without any needs texts and a taxonomy")
    else:
        corpus = replace(Corpus.of_taxonomy(taxonomy), **splits)  # type: ignore[arg-type]
        if "train" in rows and len(first.documents) and source is not None:
            log.warning(
                "%s: none of its %d document(s) has a label. If a column holds labels, give --label-column",
                first.path,
                len(first.documents),
            )
    unlabelled = [part.documents.take(blank) for part in rows.values() if (blank := part.unlabelled())]
    return replace(
        corpus,
        text_columns=first.text_columns,
        unlabelled_documents=Documents.join(unlabelled) if unlabelled else None,
    )


def stream_split(
    folder: Path, name: str, taxonomy: Taxonomy | None, options: ReadOptions, remembered: Sequence[str] = ()
) -> tuple[Taxonomy, list[int], Iterator[Split]]:
    """Stream one split of a corpus folder, which must have a file of its own.

    Returns the taxonomy that `read_corpus` would find, the positions of the split's labels, and its batches.
    """
    files, taxonomy = _find_files(folder, taxonomy)
    streams = _open_splits(files, options, taxonomy, remembered, whole=False)
    check_same_features(files[name], streams[name].first_batch.text_columns, remembered)
    taxonomy = taxonomy or streams["train"].first_batch.taxonomy
    separators, found = survey(streams.values(), options, taxonomy)
    taxonomy, labels = taxonomy or _taxonomy_from_labels(folder, found), found[list(streams).index(name)]
    batches = labelled_batches(streams[name], separators, labels, taxonomy, options.skip_unknown_labels)
    return taxonomy, [position for label in labels for position in taxonomy.matches(label)], batches


def _open_splits(
    files: Mapping[str, Path], options: ReadOptions, taxonomy: Taxonomy | None, remembered: Sequence[str], whole: bool
) -> dict[str, RowStream]:
    """A stream for each file. A small file may not show how to read it, so all are read as the training file is."""
    streams = {
        name: RowStream(
            file, options, whole=whole, taxonomy=taxonomy, may_lack_labels=name == "train" and taxonomy is not None
        )
        for name, file in files.items()
    }
    leader = "train" if "train" in streams else next(iter(streams))
    streams[leader].counts_from_zero = any(stream.counts_from_zero for stream in streams.values())
    if streams[leader].kind != "svmlight":  # The files of a corpus show for themselves where they count from.
        streams[leader].request = streams[leader].request._replace(remembered=remembered)
    train = streams[leader].first_batch
    for name in streams.keys() - {leader}:
        streams[name].request = streams[name].request._replace(
            remembered=train.text_columns, earlier=train.label_columns
        )
    return streams


def _find_files(path: Path, taxonomy: Taxonomy | None) -> tuple[dict[str, Path], Taxonomy | None]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    files = split_files(path) if path.is_dir() and not is_folder_of_texts(path) else {"train": path}
    if taxonomy is None and path.is_dir() and (found := taxonomy_file(path)):
        taxonomy = read_taxonomy(found)
    if "train" not in files and (taxonomy is None or not files):
        raise InputError(f"{path}: a corpus folder needs a train file, such as train.csv, or subfolders of texts")
    if "train" not in files:
        log.warning("%s has no train file, so no labelled document is trained on", path)
    return files, taxonomy


def _taxonomy_from_labels(path: Path, found: list[set[Label]]) -> Taxonomy:
    if not any(found):
        raise InputError(f"{path}: no document has a label")
    try:
        return Taxonomy.from_paths(chain(*found))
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
    files = _splits_among(list(filter(Path.is_file, _entries(folder))))
    if "train" in files:
        return files
    subfolders = _splits_among(list(filter(Path.is_dir, _entries(folder))))
    # A label may be called `test`, or even `train`. The subfolder of a split has those of labels inside it.
    has_labels = "train" in subfolders and any(map(Path.is_dir, _entries(subfolders["train"])))
    return subfolders | files if has_labels else files


def _splits_among(entries: list[Path]) -> dict[str, Path]:
    held_out: dict[str, Path] = {}
    for split_of, pattern in product((_SPLIT_OF, _JOINED_SPLIT_OF), (r"({})(\.\w+)?", r".+[_.-]({})(\.\w+)?")):
        files: dict[str, Path] = {}
        for file in entries:
            match = re.fullmatch(pattern.format("|".join(split_of)), _uncompressed_name(file))
            if match and (match[2] or "") in SUFFIXES:
                if (split := split_of[match[1]]) in files:
                    both = f"{files[split].name} and {file.name}"
                    raise InputError(f"{file.parent}: both {both} could be the {split} split")
                files[split] = file
        if "train" in files:
            return files
        held_out = held_out or files
    return held_out


def taxonomy_file(folder: Path) -> Path | None:
    found = _possible_taxonomies(folder)
    if len(found) > 1:
        raise InputError(f"{folder}: both {found[0].name} and {found[1].name} could be the taxonomy. Give --taxonomy")
    return found[0] if found else None


def _possible_taxonomies(folder: Path) -> list[Path]:
    files = list(filter(Path.is_file, _entries(folder)))
    for pattern in (r"taxonomy\.tsv", r"(taxonomy|hierarchy)\.\w+|.+\.taxonomy"):
        found = [file for file in files if re.fullmatch(pattern, _uncompressed_name(file))]
        if found:
            return found
    return []


def _uncompressed_name(file: Path) -> str:
    return file.name.lower().removesuffix(".zip") if file.suffix.lower() == ".zip" else plain_name(file).name


def _entries(folder: Path) -> list[Path]:
    return [file for file in sorted(folder.iterdir()) if not is_hidden(file.name)]
