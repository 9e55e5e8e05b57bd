"""The one exception that users are meant to catch."""

import difflib
import errno
import importlib
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

# torch raises a plain RuntimeError for most failed allocations, so only its words tell them from other errors.
_NO_MEMORY = re.compile(r"out of memory|allocate memory|not enough memory|bad_alloc|_ALLOC_FAILED", re.IGNORECASE)
_LONGEST_MISTYPED = 500


class InputError(ValueError):
    """A file, a setting or an argument cannot be used. The message names the cause, and the file and line if any.

    It is a `ValueError`. The `htc-gym` command prints its message and exits with 2.

    Args:
        *args: The lines of the message.

    Example:
        >>> import htc_gym
        >>> try:
        ...     htc_gym.load("no-such-run")
        ... except htc_gym.InputError as error:
        ...     print(error)
        no-such-run: no such run folder
    """

    def __str__(self) -> str:
        return "\n".join(printable(str(line)) for line in self.args)


def printable(text: str) -> str:
    """Return `text` with control characters spelled out, so that it cannot drive the terminal that shows it."""
    if text.isprintable():
        return text
    return "".join(map(_printable_character, text))


def _printable_character(character: str) -> str:
    # Python counts neither wide spaces nor the joiners as printable, but Persian, Chinese and others are written so.
    if character.isprintable() or character in "\u200c\u200d" or unicodedata.category(character) == "Zs":
        return character
    return repr(character)[1:-1]


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the host or a GPU ran out of memory. Code that blames an error on its input must let these through."""
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    if isinstance(error, RuntimeError):
        return bool(_NO_MEMORY.search(str(error)))
    return isinstance(error, MemoryError)


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that names the nearest of `known`, or nothing if none is near."""
    # Comparing two words takes time with the product of their lengths, and nobody mistypes one so long.
    if len(word) > _LONGEST_MISTYPED:
        return ""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    if not nearest:
        return ""
    return f" Did you mean {by_folded[nearest[0]]!r}?"


def unknown(kind: str, word: str, known: Iterable[str]) -> InputError:
    """Return the error for a name outside a short list of choices."""
    choices = list(known)
    return InputError(f"unknown {kind} {word!r}: choose from {', '.join(choices)}.{suggest(word, choices)}")


def require(module: str, extra: str, purpose: str) -> Any:
    """Import a module that only an extra installs."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise InputError(f"{purpose} needs the `{extra}` extra of htc-gym: pip install {package}") from None
