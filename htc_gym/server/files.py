"""Reading an uploaded file, and exporting it with its labels."""

import logging
import os
import re
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from htc_gym.corpus import Documents
from htc_gym.io.detect.formats import document_rows
from htc_gym.io.documents.stream import RowStream
from htc_gym.io.export.returned_sheet import sheet_suffix, write_beside
from htc_gym.io.export.source_cells import Layout, Source, has_own_rows, layout_of, record_layout, source_of
from htc_gym.io.options import ReadOptions
from htc_gym.io.output import PRIVATE_FILE
from htc_gym.io.tables.table import HEADER_WITHIN_ROWS
from htc_gym.io.text import filled_lines
from htc_gym.model.model import Model
from htc_gym.model.record import MODEL, PERSON
from htc_gym.server.access import MAX_CHARACTERS_IN_FILE, MAX_DOCUMENTS_IN_FILE
from htc_gym.server.errors import TooLarge
from htc_gym.server.places import IdsAndTexts, find_places
from htc_gym.server.store import Document, Job, Store
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

_ROWS_PER_QUERY = 2000
_MAX_NOTES = 20
# The changes to a job's reading options that are tried in turn, to find its documents among the rows of its file.
_READINGS_TO_TRY: list[dict[str, str]] = [
    {},
    {"format": "csv", "delimiter": "\t"},
    {"format": "csv", "delimiter": ","},
    {"format": "csv", "delimiter": ";"},
    {"format": "csv", "delimiter": "|"},
    {"format": "csv", "delimiter": "\0"},  # NUL leaves each row whole.
    {"format": "lines"},
]


class ExportedFile(NamedTuple):
    suffix: str
    content: bytes


class _LocatedDocuments(NamedTuple):
    """A job's file as it was read, its cells, and the rows of each sheet that the job's documents are on."""

    stream: RowStream
    source: Source
    layouts: dict[str, Layout]


# Reading


def read_file(name: str, content: bytes, options: ReadOptions, model: Model) -> tuple[Documents, list[str]]:
    """Read as `predict` does. Return the documents, and the reader's notes, such as which columns it used."""
    too_large = TooLarge(
        f"{name} holds more than {MAX_DOCUMENTS_IN_FILE:,} documents or "
        f"{MAX_CHARACTERS_IN_FILE:,} characters, which are the limits. Split it"
    )
    batches = []
    document_count = 0
    character_count = 0
    with _temporary_file(name, content) as path, _captured_log() as notes:
        stream = _open_stream(path, options, model, model.text_columns)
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
    return Documents.join(batches), [note.replace(str(path), name) for note in notes[:_MAX_NOTES]]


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


def _open_stream(path: Path, options: ReadOptions, model: Model, text_columns: Sequence[str]) -> RowStream:
    return RowStream(path, options, labelled=False, remembered=text_columns, taxonomy=model.taxonomy)


@contextmanager
def _temporary_file(name: str, content: bytes) -> Iterator[Path]:
    """Write an upload to disk, since the readers need a file. Errors about that file get the user's name for it.

    Of that name, only the suffixes that tell the format reach the disk.
    """
    match = re.search(r"(\.[A-Za-z0-9]{1,12}){1,2}\Z", name)
    suffixes = match[0] if match else ""
    with tempfile.TemporaryDirectory(prefix="htc-gym-") as folder:
        path = Path(folder, f"brought{suffixes}")
        path.touch(PRIVATE_FILE)
        path.write_bytes(content)
        try:
            yield path
        except InputError as error:
            error.args = tuple(str(line).replace(str(path), name).replace(folder + os.sep, "") for line in error.args)
            raise


@contextmanager
def _captured_log() -> Iterator[list[str]]:
    """Collect what this thread logs, and keep it out of the log. On the command line the user would see it."""
    messages = []
    this_thread = threading.get_ident()

    def capture(record: logging.LogRecord) -> bool:
        if record.thread != this_thread:
            return True
        messages.append(record.getMessage())
        return False

    log.addFilter(capture)
    try:
        yield messages
    finally:
        log.removeFilter(capture)


# Exporting


def export_sheet(store: Store, job: Job, model: Model, suffix: str | None) -> ExportedFile:
    """Return the user's own sheet with columns added for the labels. The default `suffix` suits their file."""
    stored = [(document.name, document.content.get("text", "")) for document in _documents(store, job)]
    with _temporary_file(job.name, store.jobs.file(job.id)) as path:
        with _captured_log():  # The job has its notes already.
            stream, source, layouts = _locate(path, job, stored, model)
        out = path.with_name(f"labelled{suffix or sheet_suffix(stream)}")
        out.touch(PRIVATE_FILE)
        write_beside(out, stream, source, layouts, results(store, job), model.taxonomy)
        return ExportedFile(out.suffix, out.read_bytes())


def results(store: Store, job: Job) -> Iterator[dict[str, Any]]:
    """Return each document's labels, state and answers, in the file's order."""
    return map(_result, _documents(store, job))


def _documents(store: Store, job: Job) -> Iterator[Document]:
    for start in range(0, job.size, _ROWS_PER_QUERY):
        yield from store.documents.rows(job.id, start, _ROWS_PER_QUERY)


def _result(document: Document) -> dict[str, Any]:
    work = document.work
    scores = document.scores
    needs_review = work.state in ("new", "waiting")
    source = MODEL if work.steps else (document.prediction or {}).get("source", MODEL)
    result: dict[str, Any] = {"id": document.name, "labels": list(scores), "scores": scores}
    result |= {"source": PERSON if work.confirmed else source, "review": needs_review}
    if needs_review:
        result["review_reason"] = document.review_reason or "unsure"
    return result | {"state": work.state, "answers": work.answers, "confirmed": work.confirmed}


def _locate(path: Path, job: Job, stored: IdsAndTexts, model: Model) -> _LocatedDocuments:
    """Find the row of the job's file that each stored document is on.

    The stored documents are the authority. Reading the file again may give other documents, or be refused, since its
    layout is detected. They are then searched for in the file's raw rows, with what the job's notes say about it.
    """
    options = ReadOptions(**job.reading["options"])
    text_columns = job.reading["remembered"]
    with suppress(InputError):
        stream = _open_stream(path, options, model, text_columns)
        layouts = layout_of(stream)
        placed = chain.from_iterable(layout.documents for layout in layouts.values())
        if stored == [(document.id, document.text) for document in placed]:
            return _LocatedDocuments(stream, source_of(stream), layouts)

    notes = "\n".join(job.notes)
    encoding_note = re.search(r"is not UTF-8: read as (\S+)\. ", notes)
    if encoding_note:
        options = options.model_copy(update={"encoding": encoding_note[1]})
    for change in _READINGS_TO_TRY:
        with suppress(InputError):
            stream = _open_stream(path, options.model_copy(update=change), model, text_columns)
            source = source_of(stream)
            found_layouts = _search_raw_rows(stream, source, stored, notes)
            if found_layouts:
                return _LocatedDocuments(stream, source, found_layouts)
    raise InputError(f"{job.name}: cannot tell which rows the job's documents are on. Export it as JSON Lines")


def _search_raw_rows(stream: RowStream, source: Source, stored: IdsAndTexts, notes: str) -> dict[str, Layout] | None:
    if has_own_rows(stream):
        sheets = {name: rows for name, rows in source.sheets.items() if _was_read(name, notes)}
        return find_places(sheets, stored, has_header=", with no header" not in notes)
    # A file of records becomes one sheet, with a header and then a row for each record.
    if len(source.sheets[""]) == 1 + len(stored):
        return record_layout(stored)
    return None


def _was_read(sheet: str, notes: str) -> bool:
    """Whether a sheet may hold documents. The notes list the first few that were read, and the first few left out."""
    read = re.search(r"reading \d+ sheet\(s\): (.*)", notes)
    if read and not read[1].endswith("..."):
        return repr(sheet) in read[1]
    left_out = re.search(r"left out \d+ sheet\(s\): (.*)", notes)
    return left_out is None or repr(sheet) not in left_out[1]
