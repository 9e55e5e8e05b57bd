"""A folder of text files: each file is a document, and the subfolders that it is in spell its label's path."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePath

from htc_gym.io.batches import batches
from htc_gym.io.detect.readings import Reading, ask
from htc_gym.io.options import Request
from htc_gym.io.tables.table import Row, Table
from htc_gym.io.text import Text, plain_name
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log

_TEXT_SUFFIXES = ("", ".txt", ".text", ".md", ".eml")
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")
_NOTES = ("readme", "license", "licence", "taxonomy", "hierarchy")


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
