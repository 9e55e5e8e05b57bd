"""Text files that are read a line at a time: fastText's, LibMultiLabel's, Annif's, RCV1-v2's, and bare texts."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from htc_gym.io.batches import batches
from htc_gym.io.documents.label_cells import as_uris
from htc_gym.io.tables.table import Row, Table
from htc_gym.io.text import filled_lines, line_error, stream_lines
from htc_gym.utils.errors import InputError

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")


def read_fasttext(path: Path, chunks: Iterable[str], size: int | None) -> Iterator[Table]:
    """Read lines such as `__label__A __label__B the text`."""

    def rows() -> Iterator[Row]:
        for line, content in filled_lines(path, chunks):
            text = FASTTEXT_LABEL.sub("", content).strip()
            labels = FASTTEXT_LABEL.findall(content)
            yield line, [text, labels or None]

    return _tables(path, ["text", "labels"], rows(), size)


def read_libmultilabel(path: Path, chunks: Iterable[str], size: int | None) -> Iterator[Table]:
    """Read lines of an optional id, labels with spaces between them, and the text, with tabs between the three."""

    def rows() -> Iterator[Row]:
        has_ids = None  # The first line decides.
        for line, content in filled_lines(path, chunks, keep_tabs=True):
            cells = content.split("\t")
            if has_ids is None:
                has_ids = len(cells) >= 3
            name = cells.pop(0) if has_ids else ""
            if len(cells) < 2:
                expected = "an id, labels and a text" if has_ids else "labels and a text"
                raise line_error(path, line, f"expected {expected}, with tabs between them")
            labels = cells[0].split()
            text = "\t".join(cells[1:])
            yield line, [name.strip(), text.strip(), labels or None]

    return _tables(path, ["id", "text", "labels"], rows(), size)


def read_annif(path: Path, chunks: Iterable[str], size: int | None) -> Iterator[Table]:
    """Read Annif's short-text corpus: a text, a tab, and the URIs of its subjects. Nothing in it is quoted."""

    def rows() -> Iterator[Row]:
        for line, content in filled_lines(path, chunks, keep_tabs=True):
            cells = content.rstrip().split("\t")
            subjects = _pop_subjects(cells)
            if len(cells) > 1 and not subjects:
                cause = f"expected URIs such as <http://...> after the tab, not {cells[-1][:60]!r}"
                raise line_error(path, line, cause)
            yield line, ["\t".join(cells).strip(), subjects or None]

    return _tables(path, ["text", "labels"], rows(), size)


def _pop_subjects(cells: list[str]) -> list[str]:
    """Remove the last cells while they are blank or hold URIs, and return the URIs. The first cell always stays."""
    groups = []
    while len(cells) > 1:
        cell = cells[-1].strip()
        uris = as_uris(cell) if cell else []
        if uris is None:
            break
        groups.append(uris)
        cells.pop()
    return [uri for uris in reversed(groups) for uri in uris]


def read_bare(path: Path, chunks: Iterable[str], size: int | None) -> Iterator[Table]:
    """Read one text a line. An empty line before the last text is a document, so predictions line up with the file."""

    def rows() -> Iterator[Row]:
        last_line = 0
        for line, text in filled_lines(path, chunks):
            for blank_line in range(last_line + 1, line):
                yield blank_line, [""]
            yield line, [text]
            last_line = line

    return _tables(path, ["text"], rows(), size)


class TokenDocument(NamedTuple):
    line: int
    id: str
    text: str


def read_tokens(path: Path) -> Iterator[TokenDocument]:
    """The documents of one of RCV1-v2's token files. Each is `.I ID`, `.W`, and lines of words."""
    first_line = 0
    name = ""
    words: list[str] = []
    for line, content in stream_lines(path):
        if content.split()[0] == ".I":
            if first_line:
                yield TokenDocument(first_line, name, " ".join(words))
            first_line = line
            name = content[2:].strip()
            words = []
        elif not first_line:
            raise line_error(path, line, f"expected `.I` and a document's id, but found {content[:60]!r}")
        elif content != ".W":
            words += content.split()
    if first_line:
        yield TokenDocument(first_line, name, " ".join(words))


def read_qrels(path: Path) -> dict[str, list[str]]:
    """Each document's codes, from lines of `CODE ID 1`."""
    codes = defaultdict(list)
    for line, content in stream_lines(path):
        parts = content.split()
        if len(parts) != 3:
            raise line_error(path, line, f"expected a code, a document's id and 1, but found {content[:60]!r}")
        code, name, relevance = parts
        if relevance != "0":
            codes[name].append(code)
    return dict(codes)


def find_qrels(folder: Path) -> Path | None:
    """The file of topic assignments. RCV1 also has such files for regions and industries, which are passed over."""
    files = sorted(folder.glob("[!.]*.qrels*"))
    candidates = [file for file in files if "region" not in file.name.lower() and "industr" not in file.name.lower()]
    for file in files:
        if "topic" in file.name.lower() or candidates == [file]:
            return file
    return None


def read_lyrl2004(path: Path, labelled: bool, size: int | None) -> Iterator[Table]:
    """Read RCV1-v2's token files and topic assignments (Lewis, Yang, Rose and Li 2004, on-line appendices 12 and 8).

    `path` names either one, and the other is found beside it.
    """
    qrels: Path | None
    if ".qrels" in path.name.lower():
        token_files = sorted(path.parent.glob("*.dat*"))
        qrels = path
    else:
        token_files = [path]
        qrels = find_qrels(path.parent)
    if not token_files or (labelled and qrels is None):
        raise InputError(f"{path}: the token files (*.dat) and rcv1-v2.topics.qrels must be in one folder")
    codes = read_qrels(qrels) if labelled and qrels else {}

    def rows() -> Iterator[Row]:
        for file in token_files:
            for document in read_tokens(file):
                # A qrels file lists every assignment, so a document that it does not mention has no label.
                yield document.line, [document.id, document.text, codes.get(document.id, [])]

    return _tables(path, ["id", "text", "labels"], rows(), size)


def _tables(path: Path, titles: list[str], rows: Iterable[Row], size: int | None) -> Iterator[Table]:
    for batch in batches(rows, size):
        yield Table(path, titles, batch)
