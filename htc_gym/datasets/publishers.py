"""Helpers for the data sets that are read from their publishers' own files."""

import hashlib
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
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
    id: str
    text: str
    labels: Sequence[str]
    text_pair: str = ""


def split_of(items: Sequence[Item], taxonomy: Taxonomy) -> Split:
    pairs = [item.text_pair for item in items]
    documents = Documents([item.id for item in items], [item.text for item in items], pairs if any(pairs) else None)
    return Split(documents, indicator([map(taxonomy.find, item.labels) for item in items], len(taxonomy)))


def restrict_taxonomy(whole: Taxonomy, kept: set[str]) -> Taxonomy:
    """The taxonomy of these labels alone, which must hold their own ancestors."""
    return whole.with_edges(edge for edge in whole.edges if edge[1] in kept)


def draw(name: str, purpose: str) -> bytes:
    """A document's place in a shuffle that depends on nothing but its id."""
    return hashlib.sha256(f"{purpose}:{name}".encode()).digest()


def train_and_test(
    items: Sequence[Item], test_share: float, split_seed: int, taxonomy: Taxonomy
) -> tuple[Split, Split]:
    ordered, cut = sorted(items, key=lambda item: draw(item.id, f"split {split_seed}")), round(test_share * len(items))
    return split_of(ordered[cut:], taxonomy), split_of(ordered[:cut], taxonomy)


def find(folder: Path, *patterns: str) -> list[Path]:
    """The files that match the first pattern with any, in the folder or in the one that an archive unpacks to."""
    for pattern in patterns:
        found = [*folder.glob(pattern), *folder.glob(f"*/{pattern}")]
        if files := sorted(path for path in found if path.is_file() and not path.name.startswith(".")):
            return files
    return []


def xml_files(folder: Path) -> Iterator[tuple[str, bytes]]:
    """The name and content of every XML file below `folder`, and of those in its zip and tar archives."""
    for entry in sorted(folder.iterdir()):
        name = entry.name.lower()
        try:
            if name.startswith((".", "__macosx")):
                continue
            if entry.is_dir():
                yield from (
                    () if entry.is_symlink() and folder.resolve().is_relative_to(entry.resolve()) else xml_files(entry)
                )
            elif name.endswith(".xml"):
                _check_size(str(entry), entry.stat().st_size)
                yield str(entry), entry.read_bytes()
            elif name.endswith((".zip", ".tgz", ".tar.gz", ".tar.xz", ".tar")):
                yield from _archived(entry)
        except (*READ_ERRORS, tarfile.TarError) as error:
            if is_out_of_memory(error):
                raise
            raise InputError(f"{entry}: cannot be read: {error}") from None


def parse_xml(name: str, content: bytes) -> Element:
    try:
        return ElementTree.fromstring(content)
    except DefusedXmlException:
        raise InputError(f"{name}: it declares XML entities, which are never expanded") from None
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{name}: not valid XML: {error}") from None


def text_of(elements: Sequence[Element]) -> str:
    return "\n".join(filter(None, (" ".join("".join(element.itertext()).split()) for element in elements)))


def _archived(path: Path) -> Iterator[tuple[str, bytes]]:
    """The XML files in an archive. They are read in memory, so their names never become paths on disk."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zipped:
            check_unpacked(path, sum(member.file_size for member in zipped.infolist()))
            for member in zipped.infolist():
                if _is_xml(member.filename):
                    _check_size(name := f"{path}/{member.filename}", member.file_size)
                    yield name, zipped.read(member)
        return
    with tarfile.open(path) as archive:
        for entry in archive:
            check_unpacked(path, entry.offset_data + entry.size)
            if entry.isfile() and _is_xml(entry.name) and (file := archive.extractfile(entry)):
                _check_size(name := f"{path}/{entry.name}", entry.size)
                yield name, file.read()


def _is_xml(name: str) -> bool:
    return name.lower().endswith(".xml") and not name.rpartition("/")[2].startswith(".")


def _check_size(name: str, size: int) -> None:
    if size > _LARGEST_XML:
        raise InputError(f"{name}: it is larger than {_LARGEST_XML:,} bytes, which is the limit for one XML document")
