"""The one exception that users are meant to catch."""

import difflib
import importlib
from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """A file, a setting or an argument cannot be used. The message names the cause, and the file and line if any.

    It is a `ValueError`. The `htc-gym` command prints its message and exits with 2.

    Args:
        *args: The message.

    Example:
        >>> import htc_gym
        >>> try:
        ...     htc_gym.load("no-such-run")
        ... except htc_gym.InputError as error:
        ...     print(error)
        no-such-run: no such run folder
    """


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of `known`, or nothing if none is near."""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def unknown(kind: str, word: str, known: Iterable[str]) -> InputError:
    """The error for a name outside a short list of choices."""
    choices = list(known)
    return InputError(f"unknown {kind} {word!r}: choose from {', '.join(choices)}.{suggest(word, choices)}")


def require(module: str, extra: str, purpose: str) -> Any:
    """Import a module that only an extra installs."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise InputError(f"{purpose} needs the `{extra}` extra of htc-gym: pip install {package}") from None
