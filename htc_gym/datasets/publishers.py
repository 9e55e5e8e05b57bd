"""Helpers for the data sets that are read from their publishers' own files."""

import hashlib
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from htc_gym.corpus import Documents, Split
from htc_gym.io.text import READ_ERRORS, check_unpacked
from htc_gym.taxonomy import Taxonomy, indicator
from htc_gym.utils.errors import InputError, is_out_of_memory

_LARGEST_XML = 64 * 2**20


class Item(NamedTuple):
    """One document with its labels."""

    id: str
    text: str
    labels: Sequence[str]
    text_pair: str = ""


def split_of(items: Sequence[Item], taxonomy: Taxonomy) -> Split:
    documents = Documents.of_texts(
        ids=[item.id for item in items],
        texts=[item.text for item in items],
        pairs=[item.text_pair for item in items],
    )
    gold = indicator([map(taxonomy.find, item.labels) for item in items], len(taxonomy))
    return Split(documents, gold)


def restrict_taxonomy(whole: Taxonomy, kept: set[str]) -> Taxonomy:
    """The taxonomy of the `kept` labels alone, which must include their ancestors."""
    return whole.with_edges((parent, child) for parent, child in whole.edges if child in kept)


def shuffle_key(name: str, purpose: str) -> bytes:
    """A sort key that shuffles documents by nothing but their ids. Each `purpose` gives another order."""
    return hashlib.sha256(f"{purpose}:{name}".encode()).digest()


def train_and_test(
    items: Sequence[Item], test_share: float, split_seed: int, taxonomy: Taxonomy
) -> tuple[Split, Split]:
    shuffled = sorted(items, key=lambda item: shuffle_key(item.id, f"split {split_seed}"))
    test_size = round(test_share * len(items))
    return split_of(shuffled[test_size:], taxonomy), split_of(shuffled[:test_size], taxonomy)


def find(folder: Path, *patterns: str) -> list[Path]:
    """The files that match the first pattern with any, in the folder or in the one that an archive unpacks to."""
    for pattern in patterns:
        paths = [*folder.glob(pattern), *folder.glob(f"*/{pattern}")]
        files = sorted(path for path in paths if path.is_file() and not path.name.startswith("."))
        if files:
            return files
    return []


def xml_files(folder: Path) -> Iterator[tuple[str, bytes]]:
    """The name and content of every XML file below `folder`, and of those in its zip and tar archives."""
    for entry in sorted(folder.iterdir()):
        name = entry.name.lower()
        if name.startswith((".", "__macosx")):
            continue
        with _reading(entry):
            if entry.is_dir():
                is_loop = entry.is_symlink() and folder.resolve().is_relative_to(entry.resolve())
                if not is_loop:
                    yield from xml_files(entry)
            elif name.endswith(".xml"):
                _check_size(str(entry), entry.stat().st_size)
                yield str(entry), entry.read_bytes()
            # Archives are read in memory, so the names in them never become paths on disk.
            elif name.endswith(".zip"):
                yield from _xml_in_zip(entry)
            elif name.endswith((".tgz", ".tar.gz", ".tar.xz", ".tar")):
                yield from tar_members(entry, ".xml")


def tar_members(path: Path, suffix: str) -> Iterator[tuple[str, bytes]]:
    """The name and content of each file in a tar archive that has this suffix."""
    with _reading(path), tarfile.open(path) as archive:
        for member in archive:
            check_unpacked(path, member.offset_data + member.size)
            if member.isfile() and _has_suffix(member.name, suffix):
                name = f"{path}/{member.name}"
                _check_size(name, member.size)
                file = archive.extractfile(member)
                assert file is not None
                yield name, file.read()


def parse_xml(name: str, content: bytes) -> Element:
    try:
        return ElementTree.fromstring(content)
    except DefusedXmlException:
        raise InputError(f"{name}: it declares XML entities, which are never expanded") from None
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{name}: not valid XML: {error}") from None


def text_of(elements: Sequence[Element]) -> str:
    """A line for each element that holds any text, with single spaces between its words."""
    lines = []
    for element in elements:
        words = "".join(element.itertext()).split()
        if words:
            lines.append(" ".join(words))
    return "\n".join(lines)


def _xml_in_zip(path: Path) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(path) as archive:
        check_unpacked(path, sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            if _has_suffix(member.filename, ".xml"):
                name = f"{path}/{member.filename}"
                _check_size(name, member.file_size)
                yield name, archive.read(member)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Report a damaged archive as bad input."""
    try:
        yield
    except (*READ_ERRORS, tarfile.TarError) as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"{path}: cannot be read: {error}") from None


def _has_suffix(name: str, suffix: str) -> bool:
    return name.lower().endswith(suffix) and not name.rpartition("/")[2].startswith(".")


def _check_size(name: str, size: int) -> None:
    if size > _LARGEST_XML:
        raise InputError(
            f"{name}: it is larger than {_LARGEST_XML:,} bytes, which is the limit for one file of a release"
        )
