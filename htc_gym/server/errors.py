"""Refusals that have an HTTP status of their own. Any other `InputError` is a 422."""

from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log


class Refusal(InputError):
    status = 422


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    """The request was sound, but things have moved on since its sender last looked."""

    status = 409


class TooLarge(Refusal):
    status = 413


class Busy(Refusal):
    status = 429


def describe_failure(error: Exception) -> str:
    """What to tell people about work that failed in the background. The log gets the traceback of a surprise."""
    if isinstance(error, InputError | OSError):
        return str(error)
    log.error("Work in the background failed", exc_info=error)
    return f"{type(error).__name__}: {error}"
