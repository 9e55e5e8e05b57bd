"""CSV and TSV, as spreadsheets and scripts save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from htc_gym.io.export.formula_guard import unguard_table
from htc_gym.io.options import Request
from htc_gym.io.tables.table import HEADER_WITHIN_ROWS, Known, Row, Table, check_width, find_header, under_header
from htc_gym.io.text import line_error, numbered_lines
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

_SAMPLE_LINES = 2000
_MOST_TABBED_LINES = 6  # A real cell does not hold more lines than this with a tab for every column in each.


def delimited_tables(
    path: Path, chunks: Iterable[str], known: Known, request: Request, size: int | None
) -> Iterator[Table]:
    """The documents of a delimited file, `size` rows at a time."""
    delimiter, rows = document_rows(path, chunks, known, request)
    return map(unguard_table, under_header(path, rows, known, delimiter, not request.labelled, size))


def document_rows(path: Path, chunks: Iterable[str], known: Known, request: Request) -> tuple[str, Iterator[Row]]:
    """As `delimited_rows`, for a file of documents. The delimiter is NUL if each row is just one text."""
    delimiter, rows = delimited_rows(path, chunks, known, request.options.delimiter)
    top = list(islice(rows, _SAMPLE_LINES))
    if not request.labelled and not request.options.delimiter and _is_one_column(top, known):
        # The commas are the texts' own. No text holds a NUL, so this reading only undoes the quoting.
        (delimiter, rows), top = delimited_rows(path, chunks, known, "\0"), []
    return delimiter, chain(top, rows)


def delimited_rows(
    path: Path, chunks: Iterable[str], known: Known, delimiter: str | None = None
) -> tuple[str, Iterator[Row]]:
    """The delimiter, and every row with the line that it starts on. `chunks` is iterated several times."""
    first = next(numbered_lines(path, chunks), (1, ""))[1]
    hint = re.fullmatch(r'"?sep=([^"\n])"?\s*', first)  # Excel's way of naming the delimiter

    def lines() -> Iterator[str]:
        for number, line in numbered_lines(path, chunks):
            is_fence = first.startswith("```") and line.startswith("```")  # Around a table that was copied from a chat
            yield "\n" if is_fence or (hint and number == 1) else line + "\n"

    csv.field_size_limit(limits.LINE_CHARACTERS)
    # When two delimiters fit equally well, the file's suffix decides.
    marks, top = ",\t;|" if ".csv" in path.name.lower() else "\t,;|", list(islice(lines(), _SAMPLE_LINES))
    mark = delimiter or (hint[1] if hint else max(marks, key=lambda one: _delimiter_score(path, top, one, known)))
    padding = re.compile(rf'(?<=[^"]") +(?={re.escape(mark)}|\n)')  # Stray spaces after closing quotes
    errors = []
    for source in (lines, lambda: (padding.sub("", line) for line in lines())):
        try:
            _check_quotes(path, _rows(path, source(), mark, csv.QUOTE_MINIMAL), mark)
            return mark, _rows(path, source(), mark, csv.QUOTE_MINIMAL)
        except InputError as error:
            errors.append(error)
    # Tab-separated files are often written with no quoting, so that a quotation mark is only a character.
    # That cannot be so where most lines quote their cells.
    if mark not in ("\t", "\0") or 2 * sum(f'"{mark}"' in line for line in top) > len(top):
        raise errors[0]
    return mark, _rows(path, lines(), mark, csv.QUOTE_NONE)


def _is_one_column(rows: list[Row], known: Known) -> bool:
    """Whether the header has one cell, or with no header the rows are cut too unevenly to be a table."""
    if not (filled := [row for row in rows if any(row[1])]):
        return False
    header = find_header(filled, known)
    if header.hits and (header.hits > 1 or header.row == 0):
        return len(filled[header.row][1]) == 1
    # A title or two may stand above a table with no header.
    width, count = Counter(len(cells) for _, cells in filled[header.row :]).most_common(1)[0]
    return width == 1 or count < max(0.8 * len(filled[header.row :]), header.row + 1)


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


def _delimiter_score(path: Path, lines: list[str], delimiter: str, known: Known) -> tuple[float, ...]:
    """A sort key: how many known column names the delimiter reveals, and then how evenly it cuts the rows."""
    rows: list[Row] = []
    with suppress(InputError):
        found = _rows(path, lines, delimiter, csv.QUOTE_MINIMAL, strict=False)
        rows.extend(islice((row for row in found if any(row[1])), 3 * HEADER_WITHIN_ROWS))
    if not rows:
        return (0, 0, 0)
    header = find_header(rows, known)
    width, count = Counter(len(cells) for _, cells in rows[header.row :]).most_common(1)[0]
    even = count / len(rows) * (width > 1)
    if header.hits:
        return (header.hits, len(rows[header.row][1]) > 1, even * (width == len(rows[header.row][1])))
    # A tab is seldom part of a text, so rows of uneven length are no evidence against it.
    tabbed = delimiter == "\t" and sum(len(cells) > 1 for _, cells in rows) > len(rows) / 2
    return (0, 1 if tabbed else even * (even > 0.6), tabbed)


def _rows(path: Path, lines: Iterable[str], delimiter: str, quoting: int, strict: bool = True) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=delimiter != " ", strict=strict)  # type: ignore[arg-type]
    line = 1
    try:
        for cells in reader:
            check_width(path, len(cells), line)
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise line_error(path, line, f"a quoted cell is not closed properly ({error})") from None
