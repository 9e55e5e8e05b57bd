"""Messages and progress bars, both on stderr."""

import logging
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from typing import Any, TypeVar

from htc_gym.utils.errors import printable
from htc_gym.utils.processes import is_main_process

T = TypeVar("T")
Batch = TypeVar("Batch", bound=Sized)


def _make_printable(record: logging.LogRecord) -> bool:
    """Messages quote files' names, labels and texts. Escaping them here covers every message and every handler."""
    record.msg = printable(record.getMessage())
    record.args = ()
    if record.exc_info:
        lines = "".join(traceback.format_exception(*record.exc_info)).rstrip("\n").split("\n")
        record.exc_text = "\n".join(map(printable, lines))
    return True


log = logging.getLogger("htc_gym")
log.addFilter(_make_printable)


@contextmanager
def captured_log() -> Iterator[list[str]]:
    """Collect what this thread logs, and keep it out of the log."""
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


def track(items: Iterable[T], description: str) -> Iterable[T]:
    """Show a bar while `items` are consumed, if stderr is a terminal and the work takes more than a moment."""
    if not _shows_bars():
        return items
    return _bar(items, desc=description)


def count_documents(batches: Iterable[Batch], description: str) -> Iterator[Batch]:
    """As `track`, for batches of an unknown number of documents."""
    with _bar(desc=description, unit=" documents", disable=not _shows_bars()) as bar:
        for batch in batches:
            yield batch
            bar.update(len(batch))


def progress_bar(total: int, description: str) -> Any:
    """As `track`, for work whose parts end in any order. Return the `tqdm`, to `update` and to `close`."""
    return _bar(total=total, desc=printable(description), disable=not _shows_bars())


def _shows_bars() -> bool:
    return is_main_process() and sys.stderr is not None and sys.stderr.isatty()


def _bar(*arguments: Any, **options: Any) -> Any:
    from tqdm import tqdm

    return tqdm(*arguments, leave=False, delay=0.5, **options)


def list_first_few(texts: Sequence[str]) -> str:
    """Return the start of the first three texts, quoted, for a message."""
    shown = [repr(text[:60]) for text in texts[:3]]
    if len(texts) > 3:
        shown.append("...")
    return ", ".join(shown)
