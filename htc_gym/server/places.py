"""Finding the row of each stored document in its job's file, by its id and text alone, with no detection of columns.

A document's text is made of cells of its row. Its id is one of them, or else the row's number from 0 among the rows
under the header. Blank rows and repeats of the header have no number, and the numbers run on through joined sheets.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from htc_gym.io.export.source_cells import Layout, Placed
from htc_gym.io.tables.excel import filled_width
from htc_gym.io.tables.table import Row
from htc_gym.utils.normalising import normalise

IdsAndTexts = Sequence[tuple[str, str]]
"""Each stored document's id and text, in the file's order."""

_IdRule = Callable[[str, list[str], int], bool]
"""Whether an id can be that of a row with these cells and this number."""

_HEADER_WITHIN_ROWS = 40
_ROWS_TO_FIND_HEADER = 500
# The strictest come first, since a small id may happen to be another row's number, or a number in its cells.
_ID_RULES: list[_IdRule] = [
    lambda document_id, cells, number: document_id in cells,
    lambda document_id, cells, number: document_id == str(number),
    lambda document_id, cells, number: document_id in cells or document_id == str(number),
]


class _Progress(NamedTuple):
    documents: int = 0  # How many have been placed
    rows: int = 0  # How many have been numbered


def find_places(sheets: dict[str, list[Row]], stored: IdsAndTexts, has_header: bool) -> dict[str, Layout] | None:
    """Return the layout of each sheet that has documents, or None unless every document is found, in order."""
    trimmed_sheets = {}
    for name, rows in sheets.items():
        trimmed_sheets[name] = [(line, _trimmed(cells)) for line, cells in rows]
    for id_rule in _ID_RULES:
        layouts = _Search(stored, has_header, id_rule).layouts(trimmed_sheets)
        if layouts is not None:
            return layouts
    return None


@dataclass
class _Search:
    """One attempt to place all the documents, with one rule for their ids."""

    stored: IdsAndTexts
    has_header: bool
    id_fits: _IdRule

    def layouts(self, sheets: dict[str, list[Row]]) -> dict[str, Layout] | None:
        layouts = {}
        progress = _Progress()
        for name, rows in sheets.items():
            start = self._body_start(rows[:_ROWS_TO_FIND_HEADER], progress)
            placed, progress = self._place(rows, start, progress)
            if placed:
                header_line, _ = self._header(rows, start)
                layouts[name] = Layout(header_line, placed)
        return layouts if progress.documents == len(self.stored) else None

    def _header(self, rows: list[Row], start: int) -> Row:
        """Return the row above a body that begins at `start`, or an empty row on line 0 if there is no header."""
        if start and self.has_header:
            return rows[start - 1]
        return 0, []

    def _body_start(self, rows: list[Row], before: _Progress) -> int:
        """Return the position after the header: the row with the most documents under it, and then the most words."""

        def score(start: int) -> tuple[int, int]:
            placed, _ = self._place(rows, start, before)
            cells_above = rows[start - 1][1] if start else []
            word_cells = sum(cell[:1].isalpha() for cell in cells_above)
            return len(placed), word_cells

        after_filled_rows = (position + 1 for position, (_, cells) in enumerate(rows) if cells)
        candidates = [0, *islice(after_filled_rows, _HEADER_WITHIN_ROWS)]
        return max(candidates, key=score)

    def _place(self, rows: list[Row], start: int, before: _Progress) -> tuple[list[Placed], _Progress]:
        """Go down the rows from `start`, and put the next document on each row that matches its id and text."""
        _, header = self._header(rows, start)
        width = max(1, len(header), filled_width(rows[start:]))
        placed = []
        next_document = before.documents
        row_number = before.rows
        for line, cells in rows[start:]:
            if next_document == len(self.stored):
                break
            if width > 1 and (not cells or cells == header):  # In a single column, any row may be a document.
                continue
            document_id, text = self.stored[next_document]
            if self.id_fits(document_id, cells, row_number) and _has_text(cells, width, text):
                placed.append(Placed(line, document_id, text))
                next_document += 1
                row_number += 1
            elif cells:
                row_number += 1
        return placed, _Progress(next_document, row_number)


def _trimmed(cells: list[str]) -> list[str]:
    """Return the cells as a reader gives them, up to the last that is filled."""
    trimmed = [normalise("NFC", cell.strip()) for cell in cells]
    while trimmed and not trimmed[-1]:
        trimmed.pop()
    return trimmed


def _has_text(cells: list[str], width: int, text: str) -> bool:
    """Whether a text can have been made of these cells. An empty text needs an empty cell."""
    if not text:
        return len(cells) < width or not all(cells)
    # Several columns are joined into one text with newlines, and not always from left to right.
    return _lines(text) <= _lines("\n".join(cells))


def _lines(text: str) -> set[str]:
    return {line.strip() for line in text.splitlines()} - {""}
