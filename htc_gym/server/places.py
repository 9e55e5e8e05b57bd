"""Finding the row of each stored document in its job's file, however the file would be read today.

A document's text is made of cells of its row. Its id is one of them, or else the row's number from 0 among the rows
under the header. Blank rows and repeats of the header have no number, and the numbers run on through joined sheets.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from htc_gym.io.export.source_cells import Layout, Placed
from htc_gym.io.tables.excel import filled_width
from htc_gym.io.tables.table import Row
from htc_gym.utils.normalising import normalise

Stored = Sequence[tuple[str, str]]
"""Each document's id and text."""

_IsOwnId = Callable[[str, list[str], int], bool]

_HEADER_WITHIN_ROWS = 40
_ROWS_TO_FIND_HEADER = 500
# The strictest come first, since a small id may by chance be another row's number, or a number in its cells.
_ID_TESTS: list[_IsOwnId] = [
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
        layouts = {}
        before = _Progress()
        for name, rows in trimmed.items():
            start = _first_body_row(rows[:_ROWS_TO_FIND_HEADER], stored, before, is_own_id)
            placed, after = _walk(rows, start, stored, before, is_own_id)
            if placed:
                layouts[name] = Layout(rows[start - 1][0] if start and has_header else 0, placed)
                before = after
        if before.documents == len(stored):
            return layouts
    return None


def _first_body_row(rows: list[Row], stored: Stored, before: _Progress, is_own_id: _IsOwnId) -> int:
    """The position after the header: the row under which most documents are found, and then the fullest and last."""

    def merit(start: int) -> tuple[int, int, int]:
        placed, _ = _walk(rows, start, stored, before, is_own_id)
        return len(placed), sum(map(bool, rows[start - 1][1])) if start else 0, start

    after_filled = (position for position, (_, cells) in enumerate(rows, 1) if cells)
    return max([0, *islice(after_filled, _HEADER_WITHIN_ROWS)], key=merit)


def _walk(
    rows: list[Row], start: int, stored: Stored, before: _Progress, is_own_id: _IsOwnId
) -> tuple[list[Placed], _Progress]:
    """Give each row from `start` on to the next document, if it is that document's."""
    header = rows[start - 1][1] if start else []
    is_one_column = filled_width(rows[start:]) <= 1 and len(header) <= 1  # Then a blank row may be a document.
    placed: list[Placed] = []
    number = before.rows
    for line, cells in rows[start:]:
        if before.documents + len(placed) == len(stored):
            break
        if not is_one_column and cells in ([], header):
            continue
        name, text = stored[before.documents + len(placed)]
        if is_own_id(name, cells, number) and _is_made_of(text, cells):
            placed.append(Placed(line, name, text))
        elif not cells:
            continue
        number += 1
    return placed, _Progress(before.documents + len(placed), number)


def _trimmed(cells: list[str]) -> list[str]:
    """The cells as a reader gives them, up to the last that is filled."""
    trimmed = [normalise("NFC", cell.strip()) for cell in cells]
    while trimmed and not trimmed[-1]:
        trimmed.pop()
    return trimmed


def _is_made_of(text: str, cells: list[str]) -> bool:
    """Several columns are joined into one text with newlines, and not always from left to right."""
    return set(_lines(text)) <= {line for cell in cells for line in _lines(cell)}


def _lines(text: str) -> Iterator[str]:
    return filter(None, map(str.strip, text.splitlines()))
