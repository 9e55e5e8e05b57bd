"""Reading a file that someone brings, and giving it back with its labels."""

import logging
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from htc_gym.corpus import Documents
from htc_gym.io.documents.stream import RowStream
from htc_gym.io.export.returned_sheet import sheet_suffix, write_sheet
from htc_gym.io.options import ReadOptions
from htc_gym.io.output import PRIVATE_FILE
from htc_gym.pipeline.model import Model
from htc_gym.server import limits
from htc_gym.server.errors import TooLarge
from htc_gym.server.store import Document, Job, Store
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

_ROWS_AT_ONCE, _MOST_NOTES = 2000, 20


def read_file(name: str, content: bytes, options: ReadOptions, model: Model) -> tuple[Documents, list[str]]:
    """Read as `predict` does. Return the documents, and the reader's remarks, such as which columns it used."""
    parts, count, characters = [], 0, 0
    with _on_disk(name, content) as path, _remarks() as remarks:
        for rows in _stream(path, options, model):
            parts.append(rows.documents)
            count += len(rows.documents)
            characters += sum(map(len, chain(rows.documents.texts or [], rows.documents.text_pairs or [])))
            if count > limits.DOCUMENTS_IN_FILE or characters > limits.CHARACTERS_IN_FILE:
                raise TooLarge(
                    f"{name} holds more than {limits.DOCUMENTS_IN_FILE:,} documents or "
                    f"{limits.CHARACTERS_IN_FILE:,} characters, which are the limits. Split it"
                )
    if not count:
        raise InputError(f"{name} holds no documents")
    return Documents.join(parts), [remark.replace(str(path), name) for remark in remarks[:_MOST_NOTES]]


def export_sheet(store: Store, job: Job, model: Model, suffix: str | None) -> tuple[str, bytes]:
    """Return the user's own sheet with our columns added, and the ending of its name."""
    with _on_disk(job.name, store.jobs.file(job.id)) as path:
        stream = _stream(path, ReadOptions(**job.reading["options"]), model, job.reading["remembered"])
        # A stored job is read as it was when it was brought, even if it would be refused now.
        stream.request = stream.request._replace(requires_remembered=False)
        out = path.with_name(f"labelled{suffix or sheet_suffix(stream)}")
        out.touch(PRIVATE_FILE)
        write_sheet(out, stream, results(store, job), model.taxonomy)
        return out.suffix, out.read_bytes()


def results(store: Store, job: Job) -> Iterator[dict[str, Any]]:
    """Each document as it stands now, in the file's order."""
    for start in range(0, job.size, _ROWS_AT_ONCE):
        yield from map(_result, store.documents.rows(job.id, start, _ROWS_AT_ONCE))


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
