"""Reading an uploaded file, and showing how it would be read before it is taken."""

import os
import re
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from htc_gym.corpus import Documents
from htc_gym.io.detect.columns import find_columns
from htc_gym.io.detect.formats import document_rows
from htc_gym.io.documents.stream import RowStream
from htc_gym.io.options import ReadOptions
from htc_gym.io.output import PRIVATE_FILE
from htc_gym.io.tables.table import HEADER_WITHIN_ROWS, Table
from htc_gym.io.text import filled_lines
from htc_gym.model.files import open_texts
from htc_gym.model.model import Model
from htc_gym.model.own_labels import own_labels
from htc_gym.server.access import MAX_CHARACTERS_IN_FILE, MAX_DOCUMENTS_IN_FILE
from htc_gym.server.errors import TooLarge
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import captured_log

_MAX_NOTES = 20
_temporary_directories: weakref.WeakSet[tempfile.TemporaryDirectory] = weakref.WeakSet()


class ReadFile(NamedTuple):
    documents: Documents
    given: dict[int, list[str]]  # The labels that a partly labelled sheet has, by row
    notes: list[str]  # What the reader said, such as which columns it used


class FirstRows(NamedTuple):
    table: Table
    roles: dict[int, str]  # "text", "pair", "id" or "labels", by a column's position


def read_file(name: str, content: bytes, options: ReadOptions, model: Model) -> ReadFile:
    """Read as `predict --keep-columns` does."""
    too_large = TooLarge(
        f"{name} holds more than {MAX_DOCUMENTS_IN_FILE:,} documents or "
        f"{MAX_CHARACTERS_IN_FILE:,} characters, which are the limits. Split it"
    )
    batches = []
    document_count = 0
    character_count = 0
    with temporary_file(name, content) as path, captured_log() as notes:
        stream = open_texts(model, path, options)
        if _has_too_many_rows(stream):
            raise too_large
        for rows in stream:
            batch = rows.documents
            batches.append(batch)
            document_count += len(batch)
            character_count += sum(map(len, chain(batch.texts or [], batch.text_pairs or [])))
            if document_count > MAX_DOCUMENTS_IN_FILE or character_count > MAX_CHARACTERS_IN_FILE:
                raise too_large
        if not document_count:
            raise InputError(f"{name} holds no documents")
        given = {}
        for row, labels in enumerate(own_labels(model, stream)):
            if labels is not None:
                given[row] = [model.taxonomy.labels[label] for label in labels]
    return ReadFile(Documents.join(batches), given, [note.replace(str(path), name) for note in notes[:_MAX_NOTES]])


def first_rows(name: str, content: bytes, options: ReadOptions, model: Model, has_labels: bool) -> FirstRows | None:
    """Return the start of a file's table, with the roles of its columns if those are clear. None if it has no table."""
    table = None
    roles: dict[int, str] = {}
    with temporary_file(name, content) as path, captured_log(), suppress(InputError):
        stream = open_texts(model, path, options)
        table = stream.first_table()
        if table is not None and table.rows:
            request = stream.request._replace(labelled=has_labels, may_lack_labels=True)
            table, columns = find_columns(table, request)
            roles |= dict.fromkeys(columns.labels.positions if has_labels else [], "labels")
            for position, role in ((columns.id, "id"), (columns.pair, "pair")):
                if position is not None:
                    roles[position] = role
            roles |= dict.fromkeys(columns.texts, "text")
    return None if table is None else FirstRows(table, roles)


def _has_too_many_rows(stream: RowStream) -> bool:
    """An early check: counting a text file's rows takes a fraction of the time of making documents of them."""
    if stream.kind not in ("csv", "lines"):
        return False
    max_rows = MAX_DOCUMENTS_IN_FILE + HEADER_WITHIN_ROWS
    if sum(chunk.count("\n") for chunk in stream.text) < max_rows:
        return False
    if stream.kind == "lines":
        return any(islice(filled_lines(stream.path, stream.text), max_rows, None))
    _, rows = document_rows(stream.path, stream.text, stream.request)
    filled_rows = (cells for _, cells in rows if any(cells))
    return any(islice(filled_rows, max_rows, None))


@contextmanager
def temporary_file(name: str, content: bytes) -> Iterator[Path]:
    """Write an upload to disk, since the readers need a file. Errors about that file get the user's name for it.

    Of that name, only the suffixes that tell the format reach the disk.
    """
    match = re.search(r"(\.[A-Za-z0-9]{1,12}){1,2}\Z", name)
    suffixes = match[0] if match else ""
    directory = tempfile.TemporaryDirectory(prefix="htc-gym-")
    _temporary_directories.add(directory)
    with directory as folder:
        path = Path(folder, f"brought{suffixes}")
        path.touch(PRIVATE_FILE)
        path.write_bytes(content)
        try:
            yield path
        except InputError as error:
            error.args = tuple(str(line).replace(str(path), name).replace(folder + os.sep, "") for line in error.args)
            raise


def delete_temporary_files() -> None:
    """Delete the copies of uploads that other threads are still using, since the process is about to end under them."""
    for directory in list(_temporary_directories):
        with suppress(OSError):
            directory.cleanup()
