"""Refusals that have an HTTP status of their own. Any other `InputError` is a 422."""

from htc_gym.utils.errors import InputError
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


def describe_failure(error: Exception) -> str:
    """Return the message for a failure in the background. An unexpected error is also logged, with its traceback."""
    if isinstance(error, InputError | OSError):
        return str(error)
    log.error("Work in the background failed", exc_info=error)
    return f"{type(error).__name__}: {error}"
