"""Documents in text with no columns: fastText's, LibMultiLabel's, Annif's, RCV1-v2's, bare lines, and folders."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

from htc_gym.io.detect.readings import Reading, ask
from htc_gym.io.documents.label_cells import as_uris
from htc_gym.io.options import Request
from htc_gym.io.tables.table import Row, Table, batches
from htc_gym.io.text import Text, filled_lines, line_error, plain_name, stream_lines
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")

_TEXT_SUFFIXES = ("", ".txt", ".text", ".md", ".eml")
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")
_NOTES = ("readme", "license", "licence", "taxonomy", "hierarchy")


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


def read_folder(folder: Path, request: Request, size: int | None, quiet: bool) -> Iterator[Table]:
    """Read each text file as a document, whose subfolders spell its label's path.

    A document's id is its file's path within the folder. Messages give a file's number in place of a line's.
    """
    files = _document_files(folder, request, quiet)
    rows = _read_files(folder, files, request.options.encoding, quiet)
    if request.labelled:
        return (Table(folder, ["id", "text", "labels"], batch) for batch in batches(_labelled(rows), size))
    return (Table(folder, ["id", "text"], batch) for batch in batches(rows, size))


def is_hidden(name: str) -> bool:
    """Whether it is one of the hidden and lock files that macOS and Office leave behind."""
    return name.startswith((".", "~$"))


def _read_files(folder: Path, files: list[PurePath], encoding: str | None, quiet: bool) -> Iterator[Row]:
    guessed = []
    for number, file in enumerate(files, 1):
        text = Text(folder / file, encoding, quiet=True)
        if not encoding and not text.encoding.startswith("utf"):
            guessed.append(f"{_id_of(file)} as {text.encoding}")
        yield number, [_id_of(file), "".join(text).strip()]
    if guessed and not quiet:
        log.warning("%s: %d file(s) are not UTF-8. Read %s", folder, len(guessed), list_first_few(guessed))


def _id_of(file: PurePath) -> str:
    return file.as_posix().encode(errors="replace").decode()  # A name that is not UTF-8 holds surrogates.


def _labelled(rows: Iterator[Row]) -> list[Row]:
    """A file that was copied into several subfolders, with its name, is one document with all their labels."""
    # Both are by a file's name and text.
    first_copies: dict[tuple[str, str], tuple[int, str]] = {}
    label_paths: dict[tuple[str, str], list[list[str]]] = {}
    for number, (path, text) in rows:
        *steps, name = path.split("/")
        first_copies.setdefault((name, text), (number, path))
        if steps:
            label_paths.setdefault((name, text), []).append(steps)
    merged: list[Row] = []
    for (name, text), (number, path) in first_copies.items():
        merged.append((number, [path, text, label_paths.get((name, text))]))
    return merged


def _document_files(folder: Path, request: Request, quiet: bool) -> list[PurePath]:
    files = list(_walk(folder, PurePath()))
    pattern = request.options.file_pattern
    if pattern is not None:
        chosen = [file for file in files if file.match(pattern)]
    else:
        chosen = [file for file in files if len(file.parts) > 1 or not _is_note(file, request)]
        if not all(map(_is_text_file, chosen)):
            raise _ask_for_files(folder, chosen)
    left_out = sorted(set(files) - set(chosen))
    if left_out and not quiet:
        names = list_first_few([_id_of(file) for file in left_out])
        log.warning("%s: left out %d file(s): %s", folder, len(left_out), names)
    return chosen


def _is_note(file: PurePath, request: Request) -> bool:
    """Whether a file beside the subfolders of a corpus is about the documents, and is not one of them."""
    if not request.labelled:
        return False
    stem, _, _ = file.name.lower().partition(".")
    return stem in _NOTES or not _is_text_file(file)


def _is_text_file(file: PurePath) -> bool:
    if file.suffix.lower() == ".zip":
        return False
    suffix = plain_name(Path(file)).suffix
    return suffix in _TEXT_SUFFIXES or suffix[1:].isdigit()


def _ask_for_files(folder: Path, files: list[PurePath]) -> InputError:
    others = [_id_of(file) for file in files if not _is_text_file(file)]
    text_files_first = sorted(files, key=_is_text_file, reverse=True)
    suffixes = dict.fromkeys(file.suffix for file in text_files_first if file.suffix)
    readings = [Reading(f"Each {suffix} file is one text", [("file_pattern", f"*{suffix}")]) for suffix in suffixes]
    readings.append(Reading("Every file is one text", [("file_pattern", "*")]))
    doubt = f"{len(others)} file(s) may not be plain text: {list_first_few(others)}. To read a table, name its file"
    return ask(folder, doubt, readings)


def _walk(folder: Path, within: PurePath) -> Iterator[PurePath]:
    """Every file's path within the folder, in order, without the hidden ones that systems leave behind."""
    here = folder / within
    for entry in sorted(os.scandir(here), key=lambda entry: entry.name):
        if is_hidden(entry.name) or entry.name.lower() in _CLUTTER:
            continue
        if not entry.is_dir():
            if not entry.is_file():
                raise InputError(f"{entry.path}: this is neither a file nor a folder")
            yield within / entry.name
        elif any((folder / above).samefile(entry.path) for above in (within, *within.parents)):
            raise InputError(f"{entry.path}: this link leads back to a folder that holds it")
        else:
            yield from _walk(folder, within / entry.name)
