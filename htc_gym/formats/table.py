"""Delimited tables with a header, as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from htc_gym.errors import InputError
from htc_gym.formats.text import line_error, read_text

_DELIMITERS = "\t,;|"
_HEADER_WITHIN_LINES = 20
_LONGEST_CELL = 2**31 - 1


def read_table(path: Path, required: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row that holds anything, as stripped cells by lower-case column name, with the line it starts on.

    The header is the first line that names all `required` columns. Finding it also settles the delimiter.
    """
    lines = io.StringIO(read_text(path)).readlines()
    csv.field_size_limit(_LONGEST_CELL)
    start, delimiter, header = _find_header(path, lines, required)
    try:
        rows = list(_rows(path, lines, start, delimiter, csv.QUOTE_MINIMAL))
    except InputError:
        # Tab-separated files are often written with no quoting, so that a quotation mark is only a character.
        if delimiter != "\t":
            raise
        rows = list(_rows(path, lines, start, delimiter, csv.QUOTE_NONE))
    for line, cells in rows:
        if any(cells[len(header) :]):
            cause = f"{len(cells)} cells under {len(header)} columns. Quote any cell that holds {delimiter!r}"
            raise line_error(path, line, cause)
        if any(cells) and len(cells) <= header.index(required[0]):
            raise line_error(path, line, f"the row ends before its {required[0]!r} cell")
        if any(cells) and [_column(cell) for cell in cells] != header:
            yield line, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))


def _column(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().casefold())


def _find_header(path: Path, lines: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    if not any(line.strip() for line in lines):
        raise InputError(f"{path}: the file is empty")
    for number, line in enumerate(islice(lines, _HEADER_WITHIN_LINES), 1):
        # A header of one column fits every delimiter, so the one that gives the most columns wins.
        headers = {
            mark: [*map(_column, next(csv.reader([line], delimiter=mark, skipinitialspace=True)))]
            for mark in _DELIMITERS
        }
        for delimiter, header in sorted(headers.items(), key=lambda item: -len(item[1])):
            if set(required) <= set(header):
                if repeated := [name for name in header if name and header.count(name) > 1]:
                    raise line_error(path, number, f"two columns are named {repeated[0]!r}")
                return number, delimiter, header
    wanted = " and ".join(map(repr, required))
    raise line_error(path, 1, f"expected a header that names {wanted}, but found {lines[0].strip()[:80]!r}")


def _rows(path: Path, lines: list[str], start: int, delimiter: str, quoting: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines[start:], delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)  # type: ignore[arg-type]
    line = start + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise line_error(path, line, f"a quoted cell is not closed properly ({error})") from None
