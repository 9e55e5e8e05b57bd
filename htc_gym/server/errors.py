"""Refusals that have an HTTP status of their own. Any other `InputError` is a 422."""

import sqlite3

from htc_gym.utils.errors import InputError, is_out_of_memory
from htc_gym.utils.progress import log


class Refusal(InputError):
    status = 422


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    """The request is valid, but the state of the server does not allow it, or has changed since its sender saw it."""

    status = 409


class TooLarge(Refusal):
    status = 413


class Busy(Refusal):
    status = 429


class Stopping(Refusal):
    status = 503


def describe_failure(error: Exception) -> str:
    """Return the message for a failure in the background. An unexpected error is also logged, with its traceback."""
    if is_out_of_memory(error):
        return "the server ran out of memory"
    if isinstance(error, InputError | OSError | sqlite3.OperationalError):
        return str(error)
    log.error("Work in the background failed", exc_info=error)
    return f"{type(error).__name__}: {error}"
