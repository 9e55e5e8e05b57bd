"""A corpus from a folder or from one file, each file read as its name says."""

from pathlib import Path

from htc_gym.corpus import SPLITS, Corpus
from htc_gym.errors import InputError
from htc_gym.formats.delimited import read_delimited
from htc_gym.formats.jsonl import read_jsonl
from htc_gym.formats.plain import read_plain
from htc_gym.formats.rows import Rows
from htc_gym.formats.svmlight import read_svmlight
from htc_gym.formats.taxonomy_tsv import read_taxonomy
from htc_gym.formats.text import plain_name
from htc_gym.taxonomy import Taxonomy

_READERS = {
    ".jsonl": read_jsonl,
    ".ndjson": read_jsonl,
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".svm": read_svmlight,
    ".txt": read_plain,
}


def read_rows(path: Path, labelled: bool = True) -> Rows:
    if not path.is_file():
        raise InputError(f"{path}: {'expected a file, but this is a folder' if path.is_dir() else 'no such file'}")
    reader = _READERS.get(plain_name(path).suffix)
    if reader is None:
        raise InputError(
            f"{path}: unknown format. The name must end in {', '.join(_READERS)}, then .gz, .bz2 or .xz if compressed"
        )
    rows = reader(path, labelled)
    if labelled and not len(rows.documents):
        raise InputError(f"{path}: the file is empty: it holds no documents")
    return rows


def read_corpus(path: Path, taxonomy: Taxonomy | None = None, split_seed: int = 0) -> Corpus:
    """Read a corpus folder or one file. With no taxonomy given or in the folder, the labels' paths make one."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    files = _split_files(path) if path.is_dir() else {"train": path}
    if taxonomy is None and (path / "taxonomy.tsv").exists():
        taxonomy = read_taxonomy(path / "taxonomy.tsv")
    rows = {name: read_rows(file) for name, file in files.items()}
    if taxonomy is None:
        paths = {label for part in rows.values() for labels in part.labels for label in labels}
        if not paths:
            raise InputError(f"{path}: no document has a label")
        taxonomy = Taxonomy.from_paths(paths)
    splits = {name: part.to_split(taxonomy) for name, part in rows.items()}
    return Corpus.from_splits(taxonomy, splits["train"], splits.get("dev"), splits.get("test"), split_seed)


def _split_files(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in sorted(folder.iterdir()):
        name = plain_name(file)
        if name.stem in SPLITS and name.suffix in _READERS:
            if name.stem in files:
                raise InputError(
                    f"{folder}: both {files[name.stem].name} and {file.name} could be the {name.stem} split"
                )
            files[name.stem] = file
    if "train" not in files:
        raise InputError(f"{folder}: a corpus folder needs a train file, such as train.jsonl or train.svm")
    return files
