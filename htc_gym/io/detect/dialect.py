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
_TOO_MANY_FOR_CHANCE = 5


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
    # When two delimiters fit equally well, the file's suffix decides.
    signs = ",\t;|" if ".csv" in path.name.lower() else "\t,;|"
    sign = delimiter or named_delimiter(path, chunks) or max(signs, key=lambda one: _fit(path, top, one, known))
    padding = re.compile(rf'(?<=[^"]") +(?={re.escape(sign)}|\n)')  # Stray spaces after closing quotes

    def quoted_rows(is_padded: bool) -> Iterator[Row]:
        lines = csv_lines(path, chunks)
        return csv_rows(path, (padding.sub("", line) for line in lines) if is_padded else lines, sign)

    errors = []
    for is_padded in (False, True):
        try:
            _check_quotes(path, quoted_rows(is_padded), sign)
            return sign, quoted_rows(is_padded)
        except InputError as error:
            errors.append(error)
    # Tab-separated files are often written with no quoting, so that a quotation mark is only a character.
    # That cannot be so where most lines quote their cells.
    if sign not in ("\t", "\0") or 2 * sum(f'"{sign}"' in line for line in top) > len(top):
        raise errors[0]
    return sign, csv_rows(path, csv_lines(path, chunks), sign, quoted=False)


def _is_one_column(rows: list[Row], known: Known) -> bool:
    """Whether the header has one cell, or with no header the rows are cut too unevenly to be a table."""
    filled = [row for row in rows if any(row[1])]
    if not filled:
        return False
    header = find_header(filled, known)
    widths = [len(cells) for _, cells in filled[header.row :]]
    if header.hits and (header.hits > 1 or header.row == 0):
        return widths[0] == 1
    if len(widths) >= _TOO_MANY_FOR_CHANCE and min(widths) > 1:
        return False
    # A title or two may stand above a table with no header.
    width, count = Counter(widths).most_common(1)[0]
    return width == 1 or count < max(0.8 * len(widths), header.row + 1)


def _fit(path: Path, lines: list[str], delimiter: str, known: Known) -> tuple[float, ...]:
    """A sort key: how many known column names the delimiter reveals, and then how evenly it cuts the rows."""
    rows: list[Row] = []
    with suppress(InputError):
        found = csv_rows(path, lines, delimiter, strict=False)
        rows.extend(islice((row for row in found if any(row[1])), 3 * HEADER_WITHIN_ROWS))
    if not rows:
        return (0, 0, 0)
    header = find_header(rows, known)
    widths = [len(cells) for _, cells in rows[header.row :]]
    width, count = Counter(widths).most_common(1)[0]
    evenness = count / len(rows) if width > 1 else 0
    if header.hits:
        return (header.hits, widths[0] > 1, evenness if width == widths[0] else 0)
    # A tab is seldom part of a text, so rows of uneven length are no evidence against it.
    if delimiter == "\t" and sum(len(cells) > 1 for _, cells in rows) > len(rows) / 2:
        return (0, 1, 1)
    return (0, evenness if evenness > 0.6 else 0, 0)


def _check_quotes(path: Path, rows: Iterable[Row], delimiter: str) -> None:
    """Read every row, and refuse a cell in which two stray quotation marks have swallowed the rows between them.

    Such a cell's lines are as wide as the table, and hold values that recur in the same columns of other rows.
    """
    values: Counter[tuple[int, str]] = Counter()
    suspects: list[tuple[int, list[list[tuple[int, str]]]]] = []
    for number, (line, cells) in enumerate(rows):
        if "\n" in "".join(cells) and len(suspects) < _SAMPLE_LINES and (inner := _rows_inside(cells, delimiter)):
            suspects.append((line, inner))
        elif number < _SAMPLE_LINES:
            values.update(enumerate(cells))
    for line, inner in suspects:
        recurring = [found for row in inner if (found := [value for value in row if values[value] > 1])]
        if 2 * len(recurring) < len(inner) and not (delimiter == "\t" and len(inner) > _MOST_TABBED_LINES):
            continue
        cause = f"a stray quotation mark seems to make one cell of {len(inner)} rows"
        error = line_error(path, line, f"{cause}. Remove it, or quote its cell and double the marks inside")
        # A real text may hold a line or two like this, or a pasted table of numbers.
        if delimiter == "\t" or sum(any(len(cell) > 2 for _, cell in found) for found in recurring) > 1:
            raise error
        log.warning("%s", error)


def _rows_inside(cells: list[str], delimiter: str) -> list[list[tuple[int, str]]]:
    """If a cell's lines could be rows of the table, each one's values with their columns, apart from the cell's own."""
    column = next(position for position, cell in enumerate(cells) if "\n" in cell)
    lines = [line.split(delimiter) for line in cells[column].split("\n")]
    lines[0][:0], lines[-1] = [""] * column, lines[-1] + [""] * (len(cells) - column - 1)
    if len(cells) < 2 or any(len(line) < len(cells) for line in lines):
        return []
    return [[(at, cell.strip()) for at, cell in enumerate(line) if at != column and cell.strip()] for line in lines]
