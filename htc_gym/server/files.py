"""Reading a file that someone brings, and giving it back with its labels."""

import logging
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from htc_gym.corpus import Documents
from htc_gym.io.detect.dialect import document_rows
from htc_gym.io.documents.stream import RowStream
from htc_gym.io.export.returned_sheet import sheet_suffix, write_beside
from htc_gym.io.export.source_cells import Layout, Source, has_own_rows, layout_of, record_layout, source_of
from htc_gym.io.options import ReadOptions
from htc_gym.io.output import PRIVATE_FILE
from htc_gym.io.tables.table import HEADER_WITHIN_ROWS
from htc_gym.io.text import filled_lines
from htc_gym.model.model import Model
from htc_gym.server import limits
from htc_gym.server.errors import TooLarge
from htc_gym.server.places import Stored, find_places
from htc_gym.server.store import Document, Job, Store
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

_ROWS_AT_ONCE, _MOST_NOTES = 2000, 20
_DELIMITERS = "\t,;|\0"  # NUL leaves each row whole.


def read_file(name: str, content: bytes, options: ReadOptions, model: Model) -> tuple[Documents, list[str]]:
    """Read as `predict` does. Return the documents, and the reader's remarks, such as which columns it used."""
    parts, count, characters = [], 0, 0
    with _on_disk(name, content) as path, _remarks() as remarks:
        stream = _stream(path, options, model)
        too_large = TooLarge(
            f"{name} holds more than {limits.DOCUMENTS_IN_FILE:,} documents or "
            f"{limits.CHARACTERS_IN_FILE:,} characters, which are the limits. Split it"
        )
        if _has_too_many_rows(stream):
            raise too_large
        for rows in stream:
            parts.append(rows.documents)
            count += len(rows.documents)
            characters += sum(map(len, chain(rows.documents.texts or [], rows.documents.text_pairs or [])))
            if count > limits.DOCUMENTS_IN_FILE or characters > limits.CHARACTERS_IN_FILE:
                raise too_large
    if not count:
        raise InputError(f"{name} holds no documents")
    return Documents.join(parts), [remark.replace(str(path), name) for remark in remarks[:_MOST_NOTES]]


def _has_too_many_rows(stream: RowStream) -> bool:
    """Counting the rows of a sheet or a list takes a fraction of the time of making documents of them."""
    most = limits.DOCUMENTS_IN_FILE + HEADER_WITHIN_ROWS
    if stream.kind not in ("csv", "lines") or sum(chunk.count("\n") for chunk in stream.text) < most:
        return False
    if stream.kind == "lines":
        return any(islice(filled_lines(stream.path, stream.text), most, None))
    _, rows = document_rows(stream.path, stream.text, stream.request)
    return any(islice((cells for _, cells in rows if any(cells)), most, None))


def export_sheet(store: Store, job: Job, model: Model, suffix: str | None) -> tuple[str, bytes]:
    """Return the user's own sheet with our columns added, and the ending of its name."""
    stored = [(document.name, document.content.get("text", "")) for document in _documents(store, job)]
    with _on_disk(job.name, store.jobs.file(job.id)) as path:
        with _remarks():  # The job has them already.
            stream, source, layouts = _locate(path, job, stored, model)
        out = path.with_name(f"labelled{suffix or sheet_suffix(stream)}")
        out.touch(PRIVATE_FILE)
        write_beside(out, stream, source, layouts, results(store, job), model.taxonomy)
        return out.suffix, out.read_bytes()


def results(store: Store, job: Job) -> Iterator[dict[str, Any]]:
    """Each document as it stands now, in the file's order."""
    return map(_result, _documents(store, job))


def _documents(store: Store, job: Job) -> Iterator[Document]:
    for start in range(0, job.size, _ROWS_AT_ONCE):
        yield from store.documents.rows(job.id, start, _ROWS_AT_ONCE)


def _locate(path: Path, job: Job, stored: Stored, model: Model) -> tuple[RowStream, Source, dict[str, Layout]]:
    """The file's rows, and which of them the job's documents are on.

    The release that stored the job may have read the file otherwise than this one does, or this one may refuse it.
    The documents are then looked for in its bare rows, and the job's notes tell what else is known of that reading.
    """
    options = ReadOptions(**job.reading["options"])
    with suppress(InputError):
        stream = _stream(path, options, model, job.reading["remembered"])
        layouts = layout_of(stream)
        if stored == [(each.id, each.text) for layout in layouts.values() for each in layout.documents]:
            return stream, source_of(stream), layouts
    notes = "\n".join(job.notes)
    encoding = re.search(r"is not UTF-8: read as (\S+)\. ", notes)
    if encoding:
        options = options.model_copy(update={"encoding": encoding[1]})
    for change in [{}, *({"format": "csv", "delimiter": mark} for mark in _DELIMITERS), {"format": "lines"}]:
        with suppress(InputError):
            stream = _stream(path, options.model_copy(update=change), model, job.reading["remembered"])
            source = source_of(stream)
            if has_own_rows(stream):
                sheets = {name: rows for name, rows in source.sheets.items() if _was_read(name, notes)}
                found = find_places(sheets, stored, has_header=", with no header" not in notes)
            else:
                found = record_layout(stored) if len(source.sheets[""]) == 1 + len(stored) else None
            if found:
                return stream, source, found
    raise InputError(f"{job.name}: cannot tell which rows the job's documents are on. Export it as JSON Lines")


def _was_read(sheet: str, notes: str) -> bool:
    """The notes list the first few sheets that were read, and the first few that were left out."""
    read = re.search(r"reading \d+ sheet\(s\): (.*)", notes)
    if read and not read[1].endswith("..."):
        return repr(sheet) in read[1]
    left_out = re.search(r"left out \d+ sheet\(s\): (.*)", notes)
    return not left_out or repr(sheet) not in left_out[1]


def _result(document: Document) -> dict[str, Any]:
    work, scores = document.work, document.scores
    result = {"id": document.name, "labels": list(scores), "scores": scores, "review": work.state in ("new", "waiting")}
    if result["review"]:
        result["review_reason"] = (document.prediction or {}).get("review_reason", "unsure")
    return result | {"state": work.state, "answers": work.answers, "confirmed": work.confirmed}


def _stream(path: Path, options: ReadOptions, model: Model, text_columns: list[str] | None = None) -> RowStream:
    remembered = model.text_columns if text_columns is None else text_columns
    return RowStream(path, options, labelled=False, remembered=remembered, taxonomy=model.taxonomy)


@contextmanager
def _on_disk(name: str, content: bytes) -> Iterator[Path]:
    """The readers need a file. Of the user's name for it, only the endings that tell its format reach the disk."""
    endings = re.search(r"(\.[A-Za-z0-9]{1,12}){0,2}\Z", name)
    with tempfile.TemporaryDirectory(prefix="htc-gym-") as folder:
        path = Path(folder, f"brought{endings[0] if endings else ''}")
        path.touch(PRIVATE_FILE)
        path.write_bytes(content)
        try:
            yield path
        except InputError as error:
            error.args = tuple(str(line).replace(str(path), name).replace(folder + os.sep, "") for line in error.args)
            raise


@contextmanager
def _remarks() -> Iterator[list[str]]:
    """Collect what this thread logs, which on the command line would be in front of the user."""
    remarks, thread = [], threading.get_ident()

    def take(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            remarks.append(record.getMessage())
        return record.thread != thread

    log.addFilter(take)
    try:
        yield remarks
    finally:
        log.removeFilter(take)
