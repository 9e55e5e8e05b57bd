"""The totals, footers and section headings in a sheet. In input to `predict`, no row that has a text is one."""

import re
from collections import Counter
from itertools import takewhile

from htc_gym.io.detect.cells import is_text
from htc_gym.io.detect.columns import Columns
from htc_gym.io.options import Request
from htc_gym.io.tables.table import Table

_TOTAL = re.compile(r"(?:(?:grand |sub-?)?totals?(?: (?:rows|records|items|count))?|sum|count|average)[\d\s:(),.]*")
_STAMP = re.compile(
    r"(?:report )?(?:exported|generated|printed|downloaded)(?::| on| at| by| from).{0,40}\d.{0,40}"
    r"|page \d+(?: of \d+)?|\(?[\d,]+ (?:rows|records)(?: affected| selected)?\)?|end of (?:report|data|list)"
)
_FOOTER_ROWS = 5


class FooterFinder:
    """Tells such rows from documents, over the batches of one table."""

    def __init__(self, columns: Columns, request: Request) -> None:
        self._columns = columns
        self._request = request
        self._uses: Counter[str] = Counter()  # Of each top label cell, by the rows that have a text

    def find(self, table: Table) -> set[int]:
        """The positions in this batch of the rows to leave out."""
        positions = self._columns.labels.positions
        if not table.is_sheet:
            return set()
        has_text = [any(cells[at] for at in self._columns.texts) for _, cells in table.rows]
        if not positions:  # Only the very last rows go, so that predictions line up with the file.
            rows = reversed(range(len(table.rows)))
            return set(takewhile(lambda row: not has_text[row] and is_summary(table.rows[row][1]), rows))
        labels = table.column(positions[0])
        self._uses.update(label for label, is_document in zip(labels, has_text, strict=True) if is_document)
        found = set()
        for row, (_, cells) in enumerate(table.rows):
            if has_text[row]:
                is_last = row >= len(table.rows) - _FOOTER_ROWS
                is_footer = is_last and (not labels[row] or self._uses[labels[row]] == 1) and is_summary(cells)
            else:
                is_footer = self._is_stray(labels[row]) or (not labels[row] and is_summary(cells))
            if is_footer:
                found.add(row)
        return found

    def _is_stray(self, label: str) -> bool:
        """Whether a row with no text is no document, since its label is that of no document."""
        request = self._request
        if not label:
            return bool(self._uses) and not request.options.blank_means_none
        return bool(self._uses) and not self._uses[label] and not (request.taxonomy and request.taxonomy.matches(label))


def is_summary(cells: list[str]) -> bool:
    """Whether a row is "Total" with only numbers and formulas after it, or just a stamp such as "Exported on 3 May"."""
    first, *others = [cell.lower() for cell in cells if cell] or [""]
    if _TOTAL.fullmatch(first):
        return not any(is_text(cell) and not cell.startswith("=") for cell in others)
    return not others and bool(_STAMP.fullmatch(first))
