"""The ways that a file could be read, and the error that asks the user to choose among them."""

import shlex
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from htc_gym.io.tables.table import Row
from htc_gym.utils.errors import InputError

_SHOWN_ROWS = 4
_SHOWN_COLUMNS = 8
_SHOWN_CHARACTERS = 24
_SHOWN_READINGS = 10

Flags = Sequence[tuple[str, str]]
"""Settings with their values, such as `[("text_column", "Job title")]`. A setting may repeat."""


class Reading(NamedTuple):
    """One way to read a file: in words, and as the settings that choose it."""

    words: str
    flags: Flags


class Ambiguous(InputError):
    """A file has no single reading. The message shows its first rows, and the flags for each reading on offer."""

    def __init__(self, *lines: str, readings: Sequence[Reading] = ()) -> None:
        super().__init__(*lines)
        self.readings = readings


def ask(path: Path | str, doubt: str, readings: Sequence[Reading], rows: Sequence[Row] = ()) -> Ambiguous:
    """The error to raise in place of a guess. `readings` come likeliest first, and `rows` start with any header."""
    lines = [f"{path}: {doubt}", *_preview(rows)]
    if readings:
        lines.append("Add the flags of the right reading. In Python, each is a setting of the same name.")
    for reading in readings[:_SHOWN_READINGS]:
        lines.append(f"  {reading.words}:")
        lines.append(f"    {_as_command_line(reading.flags)}")
    return Ambiguous(*lines, readings=readings)


def _as_command_line(flags: Flags) -> str:
    return " ".join(f"--{setting.replace('_', '-')} {_quoted(value)}" for setting, value in flags)


def _quoted(value: str) -> str:
    """Quote a value from the user's file for the shell. A lone separator is quoted too, so that it is easy to see."""
    if value in (",", "/", ":"):
        return f"'{value}'"
    return shlex.quote(value)


def _preview(rows: Sequence[Row]) -> list[str]:
    """The first rows as aligned lines of text, each after its line number."""
    shown = []
    for line, cells in rows[:_SHOWN_ROWS]:
        number = str(int(line)) if line else ""  # `int` drops the name of the line's sheet.
        shown.append([number, *map(_shortened, cells[:_SHOWN_COLUMNS])])
    widths = [max(map(len, column)) for column in zip_longest(*shown, fillvalue="")]
    return ["  " + " | ".join(map(str.ljust, cells, widths)).rstrip() for cells in shown]


def _shortened(cell: object) -> str:
    start = str(cell or "")[: 4 * _SHOWN_CHARACTERS]
    text = " ".join(start.split())
    if len(text) <= _SHOWN_CHARACTERS:
        return text
    return text[: _SHOWN_CHARACTERS - 3] + "..."
