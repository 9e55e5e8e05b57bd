"""The cells of a file of documents as the user wrote them, with nothing trimmed or left out."""

import csv
import io
import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any, NamedTuple

from htc_gym.io.detect.columns import find_columns
from htc_gym.io.detect.dialect import document_rows
from htc_gym.io.documents.stream import RowStream
from htc_gym.io.documents.table_rows import rows_of
from htc_gym.io.tables.table import Row
from htc_gym.io.text import Text


class Layout(NamedTuple):
    """Where the documents of a sheet are."""

    lines: list[int]  # Of each document. In joined sheets, each line also has a `sheet`
    header_line: int  # 0 if there is no header
    sheets: dict[str, int]  # Of a workbook, each with its header's line


class Grid(NamedTuple):
    """Every row of a file, and how it was written if it was delimited."""

    rows: list[Row]
    layout: Layout
    delimiter: str | None = None
    line_end: str = "\r\n"
    is_plain_utf8: bool = False
    names_delimiter: bool = False  # Whether it starts with Excel's `sep=` line, which is not among the rows


def layout_of(stream: RowStream) -> Layout:
    tables = stream.tables(quiet=True)
    first = next(tables)
    header_line = find_columns(first, stream.request)[0].header_line if first.rows else first.header_line
    lines = [line for rows in rows_of(chain([first], tables), stream.request, quiet=True) for line in rows.lines]
    return Layout(
        lines, header_line, first.sheets if len(first.sheets) > 1 else dict.fromkeys(first.sheets, header_line)
    )


def delimited_grid(stream: RowStream) -> Grid:
    assert isinstance(stream.text, Text)
    text, is_plain_utf8 = stream.text.verbatim()
    lines = io.StringIO(text, newline="").readlines()
    delimiter, found = document_rows(stream.path, stream.text, stream.request)
    rows = [
        (line, _untrimmed(cells, lines[line - 1 : end - 1], delimiter))
        for (line, cells), (end, _) in pairwise([*found, (len(lines) + 1, [])])
    ]
    names_delimiter = lines[0].lstrip('"').startswith("sep=") and not rows[0][1]
    line_end = lines[0][len(lines[0].rstrip("\r\n")) :] or "\n"
    own = None if delimiter == "\0" else delimiter
    return Grid(rows[names_delimiter:], layout_of(stream), own, line_end, is_plain_utf8, names_delimiter)


def record_grid(stream: RowStream) -> Grid:
    """A row for each document of a file that is no sheet, such as JSON Lines. Vectors are shown by their ids alone."""
    rows: Iterator[list[Any]]
    if stream.kind in ("svmlight", "arff"):
        titles, rows = ["id"], ([name] for part in stream for name in part.documents.ids)
    else:
        tables = list(stream.tables(quiet=True))
        # A key may first appear in a late record, so the last table has the most columns.
        titles, rows = tables[-1].titles, (cells for table in tables for _, cells in table.rows)
    numbered = list(enumerate(([*map(_as_text, cells)] for cells in chain([titles], rows)), 1))
    return Grid(numbered, Layout([line for line, _ in numbered[1:]], 1, {}))


def _untrimmed(cells: list[str], lines: list[str], delimiter: str) -> list[str]:
    """Read one record again, keeping its spaces and line ends. That reading must agree with the first."""
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
        with suppress(csv.Error):
            exact = next(csv.reader(lines, delimiter=delimiter, quoting=quoting), [])
            if [cell.split() for cell in exact] == [cell.split() for cell in cells]:
                return exact
    return cells


def _as_text(cell: Any) -> str:
    if isinstance(cell, list) and all(isinstance(item, str) for item in cell):
        return " | ".join(cell)
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, list | dict) else cell or ""
