"""The totals, footers and section headings in a sheet. When predicting, a row that has a text is always kept."""

import re
from collections import Counter
from itertools import compress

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
    """Tells totals, footers and section headings from documents, over the batches of one table."""

    def __init__(self, columns: Columns, request: Request) -> None:
        self._columns = columns
        self._request = request
        self._label_counts: Counter[str] = Counter()  # The first label column's cells, in the rows that have a text

    def find(self, table: Table) -> set[int]:
        """The positions in this batch of the rows to leave out."""
        if not table.is_sheet:
            return set()
        has_text = [any(cells[position] for position in self._columns.texts) for _, cells in table.rows]
        label_positions = self._columns.labels.positions
        if not label_positions:
            return _trailing_summaries(table, has_text)
        labels = table.column(label_positions[0])
        self._label_counts.update(compress(labels, has_text))
        footers = set()
        for row, (_, cells) in enumerate(table.rows):
            label = labels[row]
            if has_text[row]:
                is_near_end = row >= len(table.rows) - _FOOTER_ROWS
                is_footer = is_near_end and (not label or self._label_counts[label] == 1) and is_summary(cells)
            else:
                is_footer = self._is_stray(label) or (not label and is_summary(cells))
            if is_footer:
                footers.add(row)
        return footers

    def _is_stray(self, label: str) -> bool:
        """Whether a row with no text is not a document, since no document and no taxonomy has its label."""
        if not self._label_counts:
            return False
        if not label:
            return not self._request.options.blank_means_none
        if self._label_counts[label]:
            return False
        taxonomy = self._request.taxonomy
        return not (taxonomy and taxonomy.matches(label))


def _trailing_summaries(table: Table, has_text: list[bool]) -> set[int]:
    """The summaries with no text at the very end. Earlier rows stay, so that predictions line up with the file."""
    footers = set()
    for row in reversed(range(len(table.rows))):
        _, cells = table.rows[row]
        if has_text[row] or not is_summary(cells):
            break
        footers.add(row)
    return footers


def is_summary(cells: list[str]) -> bool:
    """Whether a row is "Total" with only numbers and formulas after it, or just a stamp such as "Exported on 3 May"."""
    filled = [cell.lower() for cell in cells if cell]
    if not filled:
        return False
    first, *others = filled
    if _TOTAL.fullmatch(first):
        return not any(is_text(cell) and not cell.startswith("=") for cell in others)
    return not others and bool(_STAMP.fullmatch(first))
