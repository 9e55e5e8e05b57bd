"""Where a table starts among a sheet's rows, and whether it has a header."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

from htc_gym.io.detect.cells import are_marks, are_texts, known_share
from htc_gym.io.detect.names import known_columns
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


class Header(NamedTuple):
    """Where the header is among a table's first rows."""

    hits: int  # How many known column names it holds
    row: int


def find_header(rows: Sequence[Row], known: Known) -> Header:
    """Among filled rows, the one with the most known column names. If none has any, the first that is not a title."""
    rows = rows[:HEADER_WITHIN_ROWS]
    filled = [_filled(row) for row in rows]
    first = next((row for row, count in enumerate(filled) if count > 1), 0)
    if 2 * filled.count(1) > len(filled) + 1 and _known_names(rows[0], known):
        first = 0  # One column, whose texts may hold the delimiter
    best = Header(0, first)
    for row in range(len(rows)):
        hits = len(_known_names(rows[row], known))
        if hits > best.hits and (hits > 1 or (row == first and _has_column_name(rows[row:], known))):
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


def _find_start(path: Path, sample: list[Row], request: Request) -> tuple[int, bool]:
    """The table's first line, and whether that is a header."""
    rows = [row for row in sample if any(row[1])]
    given = request.options.header_row
    if given and given not in dict(rows):
        raise InputError(f"{path}: --header-row names line {given}, but no filled row starts there")
    if given is not None:
        return given, given > 0

    known = known_columns(request)
    header = find_header(rows, known)
    if header.hits:
        like_data = [row for row in rows[: header.row] if _filled(row) >= _filled(rows[header.row])]
        if len(like_data) > _TITLE_ROWS:
            raise _ask_for_header(path, rows, [header.row, 0])
        return rows[header.row][0], True

    # Below titles, a table starts after an empty row, or where the rows get wider.
    follows_gap = {row[0] for above, row in pairwise(sample) if not any(above[1])}
    below_titles = [
        at
        for at in range(1, min(len(rows), header.row + _TITLE_ROWS + 1))
        if rows[at][0] in follows_gap or _is_wider(rows, at)
    ]
    flagged = {column_name(name) for name in request.options.columns() if not name.isdigit()}
    for at, (line, cells) in enumerate(rows[:HEADER_WITHIN_ROWS]):
        may_be_header = all(map(_is_short, cells)) and (at in below_titles or (at <= _TITLE_ROWS and "text" in cells))
        if flagged.intersection(map(column_name, cells)) or (may_be_header and _has_column_name(rows[at:], known)):
            return line, True
    if max(len(cells) for _, cells in rows) == 1:
        return 0, False  # Nothing tells the title of a lone column from a text, and every text needs an answer.

    verdicts = {at: _is_header(rows[at][1], rows[at + 1 :], request) for at in sorted({header.row, *below_titles})}
    headers = [at for at, is_header in verdicts.items() if is_header]
    if headers and (headers == [header.row] or _is_wider(rows, headers[-1])):
        return rows[headers[-1]][0], True
    if headers or verdicts[header.row] is None:
        raise _ask_for_header(path, rows, [*reversed(headers), header.row])
    # A lone cell above the rows is a title only if it is set apart. Otherwise it may be a document.
    first_line = rows[header.row][0]
    return first_line if first_line in follows_gap else 0, False


def _ask_for_header(path: Path, rows: list[Row], positions: list[int]) -> InputError:
    lines = dict.fromkeys(rows[position][0] for position in positions)
    readings = [Reading(f"Line {line} names the columns", [("header_row", str(line))]) for line in lines]
    readings.append(Reading("Every row is a document", [("header_row", "0")]))
    return ask(path, "cannot tell which row is the header, if any", readings, rows)


def _filled(row: Row) -> int:
    return sum(map(bool, row[1]))


def _is_wider(rows: Sequence[Row], position: int) -> bool:
    return all(_filled(above) < _filled(rows[position]) for above in rows[:position])


def _known_names(row: Row, known: Known) -> set[str]:
    names = (column_name(cell) for cell in row[1] if len(cell) <= LONGEST_NAME)
    return set(filter(known, names))


def _has_column_name(rows: Sequence[Row], known: Known) -> bool:
    """Whether the first row has a known word that is no value, as the label "topic" is if it recurs or has a text."""
    cells = rows[0][1]
    names = _known_names(rows[0], known)
    if not names:
        return False
    at = next(at for at, cell in enumerate(cells) if column_name(cell) in names)
    recurs = any(other[at : at + 1] == [cells[at]] and other != cells for _, other in rows[1:])
    return not recurs and (_filled(rows[0]) > 2 or all(map(_is_short, cells)))


def _is_short(cell: str) -> bool:
    return len(cell) <= LONGEST_NAME and len(cell.split()) <= LONGEST_NAME_WORDS


def _is_header(cells: list[str], rows: Sequence[Row], request: Request) -> bool | None:
    """Whether a row in unknown words is the header of the rows below it, or None if they do not show that."""
    body = [other for _, other in rows if other != cells]
    columns = [
        (cell, [other[at] for other in body if at < len(other) and other[at]]) for at, cell in enumerate(cells) if cell
    ]
    # The title of the column for one label may be any name or path.
    if sum(as_mark(cell) is None and bool(below) and are_marks(below) for cell, below in columns) > 1:
        return True
    if not body or any(_is_one_of(cell, below) or known_share([cell], request) for cell, below in columns):
        return False
    if any(_differs_in_kind(cell, below, request) for cell, below in columns):
        return True
    are_short = all(map(_is_short, cells))
    if any(_stands_out(cell, below) for cell, below in columns):
        return True if are_short else None
    return None if are_short else False


def _is_one_of(cell: str, below: list[str]) -> bool:
    """Whether a cell is a path, or comes again apart from its numbers, as `p0` does in `p1`."""
    return " > " in cell or re.sub(r"\d+", "0", cell) in {re.sub(r"\d+", "0", other) for other in below}


def _differs_in_kind(cell: str, below: list[str], request: Request) -> bool:
    """Whether a cell is a name such as `Price` or `Q1`, above numbers, dates, codes, paths or known labels."""
    if not below or not re.fullmatch(r"\D++\d{0,2}", cell) or "://" in cell:
        return False
    are_numbers = not are_texts(below) and 2 * sum(bool(re.search(r"\d", other)) for other in below) > len(below)
    are_paths = 2 * sum(" > " in other for other in below) > len(below)
    return are_numbers or are_paths or known_share(below, request) > 0.5


def _stands_out(cell: str, below: list[str]) -> bool:
    """Whether few cells below are as short as this one, or like it occur only once. It holds of an empty column."""
    as_short = sum(len(other) <= 1.5 * len(cell) for other in below)
    single = list(Counter(below).values()).count(1)
    return 5 * min(as_short, single) <= len(below)
