"""Finding the row of each stored document in its job's file, however the file would be read today.

A document's text is made of cells of its row. Its id is one of them, or else the row's number from 0 among the rows
under the header. Blank rows and repeats of the header have no number, and the numbers run on through joined sheets.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from htc_gym.io.export.source_cells import Layout, Placed
from htc_gym.io.tables.excel import filled_width
from htc_gym.io.tables.table import Row
from htc_gym.utils.normalising import normalise

Stored = Sequence[tuple[str, str]]
"""Each document's id and text."""

_IdTest = Callable[[str, list[str], int], bool]
"""Whether an id can be that of a row with these cells and this number."""

_HEADER_WITHIN_ROWS = 40
_ROWS_TO_FIND_HEADER = 500
# The strictest come first, since a small id may by chance be another row's number, or a number in its cells.
_ID_TESTS: list[_IdTest] = [
    lambda name, cells, number: name in cells,
    lambda name, cells, number: name == str(number),
    lambda name, cells, number: name in cells or name == str(number),
]


class _Progress(NamedTuple):
    documents: int = 0  # How many have been placed
    rows: int = 0  # How many have been numbered


def find_places(sheets: dict[str, list[Row]], stored: Stored, has_header: bool) -> dict[str, Layout] | None:
    """The layout of each sheet that has documents, or None unless every document is found, in order."""
    trimmed = {name: [(line, _trimmed(cells)) for line, cells in rows] for name, rows in sheets.items()}
    for is_own_id in _ID_TESTS:
        search = _Search(stored, has_header, is_own_id)
        layouts = {}
        progress = _Progress()
        for name, rows in trimmed.items():
            start = search.body_start(rows[:_ROWS_TO_FIND_HEADER], progress)
            placed, progress = search.walk(rows, start, progress)
            if placed:
                layouts[name] = Layout(rows[start - 1][0] if start and has_header else 0, placed)
        if progress.documents == len(stored):
            return layouts
    return None


@dataclass
class _Search:
    stored: Stored
    has_header: bool
    is_own_id: _IdTest

    def body_start(self, rows: list[Row], before: _Progress) -> int:
        """The position after the header. That has the most documents under it, and then the most cells of words."""

        def merit(start: int) -> tuple[int, int]:
            placed, _ = self.walk(rows, start, before)
            header = rows[start - 1][1] if start else []
            return len(placed), sum(cell[:1].isalpha() for cell in header)

        after_filled = (position for position, (_, cells) in enumerate(rows, 1) if cells)
        return max([0, *islice(after_filled, _HEADER_WITHIN_ROWS)], key=merit)

    def walk(self, rows: list[Row], start: int, before: _Progress) -> tuple[list[Placed], _Progress]:
        """Give each row from `start` on to the next document, if it is that document's."""
        header = rows[start - 1][1] if start and self.has_header else []
        width = max(1, len(header), filled_width(rows[start:]))
        placed = []
        count, number = before
        for line, cells in rows[start:]:
            if count == len(self.stored):
                break
            if width > 1 and cells in ([], header):  # In a single column, any row may be a document.
                continue
            name, text = self.stored[count]
            if self.is_own_id(name, cells, number) and _has_text(cells, width, text):
                placed.append(Placed(line, name, text))
                count += 1
                number += 1
            elif cells:
                number += 1
        return placed, _Progress(count, number)


def _trimmed(cells: list[str]) -> list[str]:
    """The cells as a reader gives them, up to the last that is filled."""
    trimmed = [normalise("NFC", cell.strip()) for cell in cells]
    while trimmed and not trimmed[-1]:
        trimmed.pop()
    return trimmed


def _has_text(cells: list[str], width: int, text: str) -> bool:
    if not text:
        return len(cells) < width or not all(cells)
    # Several columns are joined into one text with newlines, and not always from left to right.
    return set(_lines(text)) <= {line for cell in cells for line in _lines(cell)}


def _lines(text: str) -> Iterator[str]:
    return filter(None, map(str.strip, text.splitlines()))
