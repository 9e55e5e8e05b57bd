"""The ways that a file could be read, and the error that asks the user to choose among them."""

import shlex
from collections.abc import Sequence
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
        lines.append(f"    {as_command_line(reading.flags)}")
    return Ambiguous(*lines, readings=readings)


def as_command_line(flags: Flags) -> str:
    """Values are quoted for the shell, since they come from the user's file."""
    return " ".join(f"--{setting.replace('_', '-')} {shlex.quote(value)}" for setting, value in flags)


def _preview(rows: Sequence[Row]) -> list[str]:
    shown = [[f"{int(line)}:", *map(_shortened, cells[:_SHOWN_COLUMNS])] for line, cells in rows[:_SHOWN_ROWS]]
    widths: dict[int, int] = {}
    for cells in shown:
        for position, cell in enumerate(cells):
            widths[position] = max(len(cell), widths.get(position, 0))
    lines = []
    for cells in shown:
        number, *padded = (cell.ljust(widths[position]) for position, cell in enumerate(cells))
        lines.append(f"  {number} {' | '.join(padded)}".rstrip())
    return lines


def _shortened(cell: object) -> str:
    text = " ".join(str(cell or "")[: 4 * _SHOWN_CHARACTERS].split())
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 3] + "..."
