"""The delimiter of a CSV file, and whether its quotation marks quote."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from htc_gym.io.detect.header import find_header
from htc_gym.io.detect.names import known_columns
from htc_gym.io.options import Request
from htc_gym.io.tables.delimited import csv_lines, csv_rows, named_delimiter
from htc_gym.io.tables.table import HEADER_WITHIN_ROWS, Known, Row
from htc_gym.io.text import line_error
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

_SAMPLE_LINES = 2000
_MOST_TABBED_LINES = 6  # A real cell does not hold more lines than this with a tab for every column in each.
_TOO_MANY_FOR_COINCIDENCE = 5  # If this many rows all hold the delimiter, they are a table.

_Value = tuple[int, str]
"""A column's position and a cell's text."""


def document_rows(path: Path, chunks: Iterable[str], request: Request) -> tuple[str, Iterator[Row]]:
    """As `delimited_rows`, for a file of documents. The delimiter is NUL if each row is just one text."""
    options = request.options
    known = known_columns(request)
    delimiter, rows = delimited_rows(path, chunks, known, options.delimiter)
    top = list(islice(rows, _SAMPLE_LINES))
    has_columns = request.labelled or options.delimiter or any(map(str.isdigit, options.columns()))
    if not has_columns and _is_one_column(top, known):
        # The commas are the texts' own. No text holds a NUL, so this reading only undoes the quoting.
        return delimited_rows(path, chunks, known, "\0")
    return delimiter, chain(top, rows)


def delimited_rows(
    path: Path, chunks: Iterable[str], known: Known, delimiter: str | None = None
) -> tuple[str, Iterator[Row]]:
    """The delimiter, and every row with the line that it starts on. `chunks` is iterated several times."""
    top = list(islice(csv_lines(path, chunks), _SAMPLE_LINES))
    if not delimiter:
        delimiter = named_delimiter(path, chunks) or _best_delimiter(path, top, known)
    errors = []
    for is_padded in (False, True):
        try:
            _check_quotes(path, _quoted_rows(path, chunks, delimiter, is_padded), delimiter)
            return delimiter, _quoted_rows(path, chunks, delimiter, is_padded)
        except InputError as error:
            errors.append(error)
    # Tab-separated files are often written with no quoting, so that a quotation mark is only a character.
    # That cannot be so where most lines quote their cells.
    mostly_quoted = 2 * sum(f'"{delimiter}"' in line for line in top) > len(top)
    if delimiter not in ("\t", "\0") or mostly_quoted:
        raise errors[0]
    return delimiter, csv_rows(path, csv_lines(path, chunks), delimiter, quoted=False)


def _quoted_rows(path: Path, chunks: Iterable[str], delimiter: str, is_padded: bool) -> Iterator[Row]:
    """The rows, with quotation marks as quoting. With `is_padded`, stray spaces after closing quotes are dropped."""
    lines = csv_lines(path, chunks)
    if is_padded:
        padding = re.compile(rf'(?<=[^"]") +(?={re.escape(delimiter)}|\n)')
        lines = (padding.sub("", line) for line in lines)
    return csv_rows(path, lines, delimiter)


def _best_delimiter(path: Path, lines: list[str], known: Known) -> str:
    # When two delimiters fit equally well, the file's suffix decides.
    delimiters = ",\t;|" if ".csv" in path.name.lower() else "\t,;|"
    return max(delimiters, key=lambda delimiter: _delimiter_score(path, lines, delimiter, known))


def _is_one_column(rows: list[Row], known: Known) -> bool:
    """Whether the header has one cell, or with no header the rows are split too unevenly to be a table."""
    filled = [row for row in rows if any(row[1])]
    if not filled:
        return False
    header = find_header(filled, known)
    widths = [len(cells) for _, cells in filled[header.row :]]
    if header.hits and (header.hits > 1 or header.row == 0):
        return widths[0] == 1
    if len(widths) >= _TOO_MANY_FOR_COINCIDENCE and min(widths) > 1:
        return False
    # A title or two may stand above a table with no header.
    width, count = Counter(widths).most_common(1)[0]
    return width == 1 or count < max(0.8 * len(widths), header.row + 1)


def _delimiter_score(path: Path, lines: list[str], delimiter: str, known: Known) -> tuple[float, ...]:
    """A sort key: how many known column names the delimiter reveals, and then how evenly it splits the rows."""
    rows: list[Row] = []
    with suppress(InputError):  # The rows before an error still count.
        filled = (row for row in csv_rows(path, lines, delimiter, strict=False) if any(row[1]))
        rows.extend(islice(filled, 3 * HEADER_WITHIN_ROWS))
    if not rows:
        return (0, 0, 0)
    header = find_header(rows, known)
    widths = [len(cells) for _, cells in rows[header.row :]]
    usual_width, count = Counter(widths).most_common(1)[0]
    evenness = count / len(rows) if usual_width > 1 else 0
    if header.hits:
        header_width = widths[0]
        if usual_width != header_width:
            evenness = 0
        return (header.hits, header_width > 1, evenness)
    # A tab is seldom part of a text, so rows of uneven length are no evidence against it.
    if delimiter == "\t" and sum(len(cells) > 1 for _, cells in rows) > len(rows) / 2:
        return (0, 1, 1)
    if evenness > 0.6:
        return (0, evenness, 0)
    return (0, 0, 0)


def _check_quotes(path: Path, rows: Iterable[Row], delimiter: str) -> None:
    """Read every row, and refuse a cell in which two stray quotation marks enclose the rows between them.

    Such a cell's lines are as wide as the table, and hold values that recur in the same columns of other rows.
    """
    counts: Counter[_Value] = Counter()
    suspects: list[tuple[int, list[list[_Value]]]] = []
    for number, (line, cells) in enumerate(rows):
        inner_rows = []
        if "\n" in "".join(cells) and len(suspects) < _SAMPLE_LINES:
            inner_rows = _rows_inside(cells, delimiter)
        if inner_rows:
            suspects.append((line, inner_rows))
        elif number < _SAMPLE_LINES:
            counts.update(enumerate(cells))
    for line, inner_rows in suspects:
        _check_inner_rows(path, line, inner_rows, counts, delimiter)


def _check_inner_rows(
    path: Path, line: int, inner_rows: list[list[_Value]], counts: Counter[_Value], delimiter: str
) -> None:
    """Refuse or warn of one cell whose lines could be rows. `counts` has the values of the table's other rows."""
    with_recurring = 0
    with_long_recurring = 0
    for row in inner_rows:
        recurring = [cell for position, cell in row if counts[position, cell] > 1]
        with_recurring += bool(recurring)
        with_long_recurring += any(len(cell) > 2 for cell in recurring)
    has_too_many_lines = delimiter == "\t" and len(inner_rows) > _MOST_TABBED_LINES
    if 2 * with_recurring < len(inner_rows) and not has_too_many_lines:
        return
    cause = f"a stray quotation mark seems to make one cell of {len(inner_rows)} rows"
    error = line_error(path, line, f"{cause}. Remove it, or quote its cell and double the marks inside")
    if delimiter == "\t" or with_long_recurring > 1:
        raise error
    log.warning("%s", error)  # A real text may hold a line or two like this, or a pasted table of numbers.


def _rows_inside(cells: list[str], delimiter: str) -> list[list[_Value]]:
    """If a cell's lines could be rows of the table, each one's values in the other columns. Otherwise nothing."""
    column = next(position for position, cell in enumerate(cells) if "\n" in cell)
    lines = [line.split(delimiter) for line in cells[column].split("\n")]
    # The first line starts at the cell's column, and the last one ends there.
    lines[0] = [""] * column + lines[0]
    lines[-1] = lines[-1] + [""] * (len(cells) - column - 1)
    if len(cells) < 2 or any(len(line) < len(cells) for line in lines):
        return []
    rows = []
    for line in lines:
        values = enumerate(map(str.strip, line))
        rows.append([(position, cell) for position, cell in values if cell and position != column])
    return rows
