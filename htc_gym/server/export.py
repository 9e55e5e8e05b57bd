"""Exporting a job: each document's result, and the user's own sheet with those beside its rows."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from htc_gym.io.documents.stream import RowStream
from htc_gym.io.export.returned_sheet import sheet_suffix, write_beside
from htc_gym.io.export.source_cells import Layout, Source, has_own_rows, layout_of, record_layout, source_of
from htc_gym.io.options import ReadOptions
from htc_gym.io.output import PRIVATE_FILE
from htc_gym.model.model import Model
from htc_gym.model.options import Prediction
from htc_gym.server.places import IdsAndTexts, find_places
from htc_gym.server.served import ServedModel
from htc_gym.server.store import Document, Job, Store
from htc_gym.server.uploads import temporary_file
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import captured_log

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


def export_sheet(
    store: Store, job: Job, model: Model, suffix: str | None, guesser: ServedModel | None = None
) -> ExportedFile:
    """Return the user's own sheet with columns added for the labels. The default `suffix` suits their file."""
    documents = chain.from_iterable(store.documents.batches(job.id, job.size))
    stored = [(document.name, document.content.get("text", "")) for document in documents]
    with temporary_file(job.name, store.jobs.file(job.id)) as path:
        with captured_log():  # The job has its notes already.
            stream, source, layouts = _locate(path, job, stored, model)
        out = path.with_name(f"labelled{suffix or sheet_suffix(stream)}")
        out.touch(PRIVATE_FILE)
        write_beside(out, stream, source, layouts, results(store, job, guesser), model.taxonomy)
        return ExportedFile(out.suffix, out.read_bytes())


def results(store: Store, job: Job, guesser: ServedModel | None = None) -> Iterator[dict[str, Any]]:
    """Yield each document's labels, state and answers, in the file's order.

    A document that waits has only the labels that meet the precision, unless there is a `guesser` to give its best.
    """
    for batch in store.documents.batches(job.id, job.size):
        guesses = {}
        unsure = [document for document in batch if document.needs_review and document.work.scores is None]
        if guesser is not None and unsure:
            guesses = dict(zip((document.row for document in unsure), guesser.guesses(unsure), strict=True))
        for document in batch:
            yield _result(document, guesses.get(document.row))


def _result(document: Document, guess: Prediction | None) -> dict[str, Any]:
    work = document.work
    scores = document.scores if guess is None else guess["scores"]
    result: dict[str, Any] = {"id": document.name, "labels": list(scores), "scores": scores}
    result |= {"source": document.source if guess is None else guess["source"], "review": document.needs_review}
    if document.needs_review:
        result["review_reason"] = document.review_reason
    return result | {"state": work.state, "answers": work.answers, "confirmed": work.confirmed}


def _locate(path: Path, job: Job, stored: IdsAndTexts, model: Model) -> _LocatedDocuments:
    """Find the row of the job's file that each stored document is on.

    The stored documents are the authority. Reading the file again may give other documents, or be refused, since its
    layout is detected. They are then searched for in the file's raw rows, with what the job's notes say about it.
    """
    options = ReadOptions(**job.reading["options"])

    def open_stream(reading: ReadOptions) -> RowStream:
        # The columns are those of the run that the job was brought to, which may not be this one.
        return RowStream(path, reading, labelled=False, remembered=job.reading["remembered"], taxonomy=model.taxonomy)

    with suppress(InputError):
        stream = open_stream(options)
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
            stream = open_stream(options.model_copy(update=change))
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
