"""The rows of a sheet that are not documents: totals, footers, section headings and a header's second row."""

import re
from collections import Counter
from collections.abc import Container
from itertools import compress

from htc_gym.io.detect.columns import Columns
from htc_gym.io.options import Request
from htc_gym.io.tables.table import Table

_FOOTER = re.compile(
    r"(?:(?:grand |sub-?)?totals?(?: (?:rows|records|items|count))?|sum|count|average)[\d\s:(),.]*"
    r"|(?:\w+ )?(?:exported|generated|printed|downloaded|created|updated)(?::| on| at| by| from).{0,40}\d.{0,40}"
    r"|page \d+(?: of \d+)?|\(?[\d,]+ (?:rows|records|items)(?: affected| selected)?\)?|end of (?:report|data|list)",
    re.IGNORECASE,
)
_SUBTOTAL = re.compile(r".* totals?:?", re.IGNORECASE)
_FOOTER_ROWS = 5
_LONGEST_SUMMARY = 200
_WORD = re.compile(r"[^\W\d_]{2}")


class FooterFinder:
    """Tells such rows from documents, over the batches of one table."""

    def __init__(self, columns: Columns, request: Request) -> None:
        self._columns, self._request = columns, request
        self._labels: Counter[str] = Counter()  # The top label cells of the rows that have a text

    def find(self, table: Table) -> set[int]:
        """The positions in this batch of the rows to leave out."""
        if not table.is_sheet or sum(map(bool, table.titles)) < 2:
            return set()
        # A title that is merged down over a header of two rows is no text.
        titles = {at: table.titles[at] if table.has_header else "" for at in self._columns.texts}
        has_text = [any(cells[at] not in ("", title) for at, title in titles.items()) for _, cells in table.rows]
        positions = self._columns.labels.positions
        labels = table.column(positions[0]) if positions else [""] * len(table.rows)
        self._labels.update(compress(labels, has_text))
        found = set()
        for row, ((_, cells), label, text) in enumerate(zip(table.rows, labels, has_text, strict=True)):
            is_shared = bool(label) and self._labels[label] > text
            if is_shared and text:
                continue
            is_header = not text and any(cells[at] for at in titles)
            is_stray = not text and not is_shared and (is_header or self._is_stray(label))
            if is_stray or _is_summary(cells, titles, is_near_end=row >= len(table.rows) - _FOOTER_ROWS):
                found.add(row)
        return found

    def _is_stray(self, label: str) -> bool:
        """Whether a row is no document, given that it has no text and that no document has its label."""
        request = self._request
        if not request.labelled or not self._labels or (request.taxonomy and request.taxonomy.matches(label)):
            return False
        return bool(label) or not request.options.blank_means_none


def _is_summary(cells: list[str], texts: Container[int], is_near_end: bool) -> bool:
    """Whether a row starts with words such as "Grand Total", and holds only numbers and formulas after them."""
    start = next((position for position, cell in enumerate(cells) if cell), 0)
    first = cells[start]
    if len(first) > _LONGEST_SUMMARY or any(_WORD.search(cell) and cell[0] != "=" for cell in cells[start + 1 :]):
        return False
    if start in texts:  # A document could say the same, as in "wrong invoice total".
        return is_near_end and bool(_FOOTER.fullmatch(first))
    return bool(_FOOTER.fullmatch(first) or _SUBTOTAL.fullmatch(first))
