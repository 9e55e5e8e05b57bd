"""Where a table starts and ends among a sheet's rows: its header, if any, and its totals and footers.

When predicting, a row that has a text is never taken for a footer.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, pairwise
from pathlib import Path
from typing import NamedTuple

from htc_gym.io.detect.cells import are_marks, are_texts, count_filled, is_text, known_share
from htc_gym.io.detect.columns import Columns
from htc_gym.io.detect.names import flagged_names, known_columns
from htc_gym.io.detect.readings import Reading, ask
from htc_gym.io.documents.label_cells import as_mark
from htc_gym.io.options import Request
from htc_gym.io.tables.table import (
    HEADER_WITHIN_ROWS,
    LONGEST_NAME,
    LONGEST_NAME_WORDS,
    Known,
    Row,
    Table,
    column_name,
    tables_under,
)
from htc_gym.utils.errors import InputError

_TITLE_ROWS = 5
_TOTAL = re.compile(r"(?:(?:grand |sub-?)?totals?(?: (?:rows|records|items|count))?|sum|count|average)[\d\s:(),.]*")
_STAMP = re.compile(
    r"(?:report )?(?:exported|generated|printed|downloaded)(?::| on| at| by| from).{0,40}\d.{0,40}"
    r"|page \d+(?: of \d+)?|\(?[\d,]+ (?:rows|records)(?: affected| selected)?\)?|end of (?:report|data|list)"
)
_FOOTER_ROWS = 5


class Header(NamedTuple):
    """Where the header is among a table's first rows."""

    hits: int  # How many known column names it holds
    row: int  # Its position among the filled rows


class _Start(NamedTuple):
    """A table's first line, which is 0 if every row belongs to it, and whether that line is a header."""

    line: int
    has_header: bool


def find_header(rows: Sequence[Row], known: Known) -> Header:
    """Among filled rows, the one with the most known column names. If none has any, the first that is not a title."""
    rows = rows[:HEADER_WITHIN_ROWS]
    widths = [_width(row) for row in rows]
    first = next((row for row, width in enumerate(widths) if width > 1), 0)
    if 2 * widths.count(1) > len(widths) + 1 and _known_names(rows[0], known):
        first = 0  # One column, whose texts may hold the delimiter
    best = Header(0, first)
    for row in range(len(rows)):
        hits = len(_known_names(rows[row], known))
        if hits <= best.hits:
            continue
        # A single known word is enough only in the first row of the table.
        if hits > 1 or (row == first and _has_column_name(rows[row:], known)):
            best = Header(hits, row)
    return best


def document_tables(
    path: Path, rows: Iterable[Row], request: Request, delimiter: str = "", size: int | None = None
) -> Iterator[Table]:
    """The table of documents in a sheet's rows, `size` rows at a time."""
    rows = iter(rows)
    sample = []
    filled = 0
    for row in rows:
        sample.append(row)
        filled += any(row[1])
        if filled == Table.SAMPLE_ROWS:
            break
    if not filled:
        raise InputError(f"{path}: the file is empty")
    start, has_header = _find_start(path, sample, request)
    return tables_under(path, chain(sample, rows), start, has_header, delimiter, not request.labelled, size)


def _find_start(path: Path, sample: list[Row], request: Request) -> _Start:
    """Find the table's start by the flag, else by known column names, else by how a row differs from those below."""
    rows = [row for row in sample if any(row[1])]
    flagged_line = request.options.header_row
    if flagged_line and flagged_line not in dict(rows):
        raise InputError(f"{path}: --header-row names line {flagged_line}, but no filled row starts there")
    if flagged_line is not None:
        return _Start(flagged_line, has_header=flagged_line > 0)

    known = known_columns(request)
    header = find_header(rows, known)
    first_line, _ = rows[header.row]
    if header.hits:
        like_data = [row for row in rows[: header.row] if _width(row) >= _width(rows[header.row])]
        if len(like_data) > _TITLE_ROWS:
            raise _ask_for_header(path, rows, [header.row, 0])
        return _Start(first_line, has_header=True)

    # Below titles, a table starts after an empty row, or where the rows get wider.
    lines_after_gaps = {line for (_, above), (line, _) in pairwise(sample) if not any(above)}
    below_titles = []
    for position in range(1, min(len(rows), header.row + _TITLE_ROWS + 1)):
        if rows[position][0] in lines_after_gaps or _is_wider(rows, position):
            below_titles.append(position)

    line = _header_with_one_name(rows, below_titles, request, known)
    if line is not None:
        return _Start(line, has_header=True)
    if max(len(cells) for _, cells in rows) == 1:
        # Nothing tells the title of a lone column from a text, and every text needs a prediction.
        return _Start(0, has_header=False)
    line = _header_in_unknown_words(path, rows, header.row, below_titles, request)
    if line is not None:
        return _Start(line, has_header=True)
    # A lone cell above the rows is a title only if it is set apart. Otherwise it may be a document.
    if first_line in lines_after_gaps:
        return _Start(first_line, has_header=False)
    return _Start(0, has_header=False)


def _header_with_one_name(rows: list[Row], below_titles: list[int], request: Request, known: Known) -> int | None:
    """The line of the first row that has a flagged name, or has a known one and is placed as a header would be."""
    flagged = flagged_names(request.options.columns())
    for position, (line, cells) in enumerate(rows[:HEADER_WITHIN_ROWS]):
        if not flagged.isdisjoint(map(column_name, cells)):
            return line
        is_well_placed = position in below_titles or (position <= _TITLE_ROWS and "text" in cells)
        if is_well_placed and all(map(_is_short, cells)) and _has_column_name(rows[position:], known):
            return line
    return None


def _header_in_unknown_words(
    path: Path, rows: list[Row], first: int, below_titles: list[int], request: Request
) -> int | None:
    """The line of the header among the row `first` and those below titles, or None. If in doubt, ask the user."""
    verdicts = {}
    for position in sorted({first, *below_titles}):
        _, cells = rows[position]
        verdicts[position] = _is_header(cells, rows[position + 1 :], request)
    headers = [position for position, is_header in verdicts.items() if is_header]
    if headers and (headers == [first] or _is_wider(rows, headers[-1])):
        line, _ = rows[headers[-1]]
        return line
    if headers or verdicts[first] is None:
        raise _ask_for_header(path, rows, [*reversed(headers), first])
    return None


def _ask_for_header(path: Path, rows: list[Row], positions: list[int]) -> InputError:
    lines = dict.fromkeys(rows[position][0] for position in positions)
    readings = [Reading(f"Line {line} names the columns", [("header_row", str(line))]) for line in lines]
    readings.append(Reading("Every row is a document", [("header_row", "0")]))
    return ask(path, "cannot tell which row is the header, if any", readings, rows)


def _width(row: Row) -> int:
    """The number of filled cells."""
    return count_filled(row[1])


def _is_wider(rows: Sequence[Row], position: int) -> bool:
    """Whether a row fills more cells than every row above it."""
    return all(_width(above) < _width(rows[position]) for above in rows[:position])


def _known_names(row: Row, known: Known) -> set[str]:
    names = (column_name(cell) for cell in row[1] if len(cell) <= LONGEST_NAME)
    return set(filter(known, names))


def _has_column_name(rows: Sequence[Row], known: Known) -> bool:
    """Whether the first row has a known word as a column's name.

    The word may instead be a value, such as the label "topic". Then it recurs in its column, or stands beside a text.
    """
    _, cells = rows[0]
    names = _known_names(rows[0], known)
    if not names:
        return False
    position = next(position for position, cell in enumerate(cells) if column_name(cell) in names)
    for _, other in rows[1:]:
        if position < len(other) and other[position] == cells[position] and other != cells:
            return False
    return count_filled(cells) > 2 or all(map(_is_short, cells))


def _is_short(cell: str) -> bool:
    return len(cell) <= LONGEST_NAME and len(cell.split()) <= LONGEST_NAME_WORDS


def _is_header(cells: list[str], rows: Sequence[Row], request: Request) -> bool | None:
    """Whether a row in unknown words is the header of the rows below it, or None if they do not show that."""
    body = [other for _, other in rows if other != cells]
    columns = []  # Each filled cell of the row, with the filled cells below it
    for position, cell in enumerate(cells):
        if cell:
            columns.append((cell, [other[position] for other in body if position < len(other) and other[position]]))
    # The title of the column for one label may be any name or path.
    if sum(as_mark(cell) is None and bool(below) and are_marks(below) for cell, below in columns) > 1:
        return True
    if not body or any(_resembles(cell, below) or known_share([cell], request) for cell, below in columns):
        return False
    if any(_differs_in_kind(cell, below, request) for cell, below in columns):
        return True
    are_short = all(map(_is_short, cells))
    stands_out = any(_stands_out(cell, below) for cell, below in columns)
    if are_short and stands_out:
        return True
    if are_short or stands_out:
        return None
    return False


def _resembles(cell: str, below: list[str]) -> bool:
    """Whether a cell is a path, or recurs below apart from its numbers, as `p0` does in `p1`."""
    if " > " in cell:
        return True
    patterns = {re.sub(r"\d+", "0", other) for other in below}
    return re.sub(r"\d+", "0", cell) in patterns


def _differs_in_kind(cell: str, below: list[str], request: Request) -> bool:
    """Whether a cell is a name such as `Price` or `Q1`, above numbers, dates, codes, paths or known labels."""
    if not below or not re.fullmatch(r"\D++\d{0,2}", cell) or "://" in cell:
        return False
    are_numbers = not are_texts(below) and 2 * sum(bool(re.search(r"\d", other)) for other in below) > len(below)
    are_paths = 2 * sum(" > " in other for other in below) > len(below)
    return are_numbers or are_paths or known_share(below, request) > 0.5


def _stands_out(cell: str, below: list[str]) -> bool:
    """Whether few cells below are as short as this one, or few occur only once. It is true of an empty column."""
    as_short = sum(len(other) <= 1.5 * len(cell) for other in below)
    unique = sum(count == 1 for count in Counter(below).values())
    return 5 * min(as_short, unique) <= len(below)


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
