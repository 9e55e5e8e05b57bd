"""The cells of a file of documents as the user wrote them, and which rows the documents are on."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from htc_gym.io.detect.formats import document_rows
from htc_gym.io.documents.rows import Rows
from htc_gym.io.documents.stream import RowStream
from htc_gym.io.documents.table_rows import rows_of
from htc_gym.io.export.predictions import LIST_SEPARATOR
from htc_gym.io.export.table_writer import Dialect
from htc_gym.io.tables.delimited import is_guarded, unguard_cell
from htc_gym.io.tables.excel import read_sheets
from htc_gym.io.tables.table import HEADER_WITHIN_ROWS, Row, column_name
from htc_gym.io.text import Text


class Source(NamedTuple):
    """Every row of a file by its sheet, and how it was written. Only a workbook's sheets have names."""

    sheets: dict[str, list[Row]]
    dialect: Dialect = Dialect()


class Placed(NamedTuple):
    """A document, and the line of its row."""

    line: int
    id: str
    text: str


class Layout(NamedTuple):
    """Where the documents of one sheet are."""

    header_line: int  # 0 if there is no header
    documents: list[Placed]


def can_be_read_again(stream: RowStream) -> bool:
    """Whether the source is still there after one reading. Of a pipe, only text is kept."""
    return isinstance(stream.text, Text) or stream.path.is_file() or stream.path.is_dir()


def has_own_rows(stream: RowStream) -> bool:
    """Whether the file is laid out as a sheet. Any other is shown as a header and a row for each record."""
    return stream.kind == "xlsx" or (stream.kind == "csv" and not stream.is_blank)


def layout_of(stream: RowStream) -> dict[str, Layout]:
    """The layout of each sheet that `stream` reads documents from, in their order."""
    if stream.holds_vectors:
        return record_layout(_ids_and_texts(stream))
    tables = stream.tables(quiet=True)
    first = next(tables)
    parts = rows_of(chain([first], tables), stream.request, quiet=True)
    if not has_own_rows(stream):
        return record_layout(_ids_and_texts(parts))
    header_lines = first.sheets or {"": first.header_line}
    layouts = {name: Layout(line, []) for name, line in header_lines.items()}
    first_sheet = next(iter(layouts))
    for rows in parts:
        for line, (name, text) in zip(rows.lines, _ids_and_texts([rows]), strict=True):
            sheet = getattr(line, "sheet", first_sheet)  # Only the lines of joined sheets name theirs.
            layouts[sheet].documents.append(Placed(int(line), name, text))
    return layouts


def record_layout(documents: Iterable[tuple[str, str]]) -> dict[str, Layout]:
    """The layout of a file that is no sheet, from each document's id and text."""
    placed = [Placed(line, name, text) for line, (name, text) in enumerate(documents, 2)]
    return {"": Layout(header_line=1, documents=placed)}


def source_of(stream: RowStream) -> Source:
    """The file's rows, with no regard to what its columns hold."""
    if stream.kind == "xlsx":
        return _workbook_source(stream)
    if has_own_rows(stream):
        return _delimited_source(stream)
    return _record_source(stream)


def _ids_and_texts(parts: Iterable[Rows]) -> Iterator[tuple[str, str]]:
    for rows in parts:
        documents = rows.documents
        yield from zip(documents.ids, documents.texts or [""] * len(documents), strict=True)


def _workbook_source(stream: RowStream) -> Source:
    """The sheets that the options name, or else all."""
    names = stream.request.options.sheet
    if names:
        sheets = [sheet for name in names for sheet in read_sheets(stream.path, name)]
    else:
        sheets = read_sheets(stream.path)
    return Source({sheet.name: sheet.rows for sheet in sheets})


def _delimited_source(stream: RowStream) -> Source:
    assert isinstance(stream.text, Text)
    text, is_plain_utf8 = stream.text.verbatim()
    lines = io.StringIO(text, newline="").readlines()
    delimiter, trimmed_rows = document_rows(stream.path, stream.text, stream.request)
    rows = _untrimmed_rows(list(trimmed_rows), lines, delimiter)
    if any(is_guarded(map(column_name, cells)) for _, cells in rows[:HEADER_WITHIN_ROWS]):
        rows = [(line, [unguard_cell(cell) for cell in cells]) for line, cells in rows]

    first_line = lines[0]
    line_end = first_line.removeprefix(first_line.rstrip("\r\n"))
    dialect = Dialect(
        delimiter=None if delimiter == "\0" else delimiter,
        line_end=line_end or "\n",
        encoding="utf-8" if is_plain_utf8 else "utf-8-sig",  # A file with no mark is for programs that expect none.
        names_delimiter=first_line.lstrip('"').startswith("sep=") and not rows[0][1],
    )
    if dialect.names_delimiter:
        rows = rows[1:]
    return Source({"": rows}, dialect)


def _record_source(stream: RowStream) -> Source:
    """A header, and a row for each record. Vectors are shown by their ids alone."""
    records: list[list[Any]]
    if stream.holds_vectors:
        titles = ["id"]
        records = [[name] for name, _ in _ids_and_texts(stream)]
    else:
        tables = list(stream.tables(quiet=True))
        titles = tables[-1].titles  # A key may first appear in a late record, so the last table has the most columns.
        records = [cells for table in tables for _, cells in table.rows]
    rows = [(line, [_as_text(cell) for cell in cells]) for line, cells in enumerate([titles, *records], 1)]
    return Source({"": rows})


def _untrimmed_rows(rows: list[Row], lines: list[str], delimiter: str) -> list[Row]:
    """The rows with their cells as the file's `lines` have them. A row goes on until the next one starts."""
    untrimmed = []
    for position, (line, cells) in enumerate(rows):
        is_last = position + 1 == len(rows)
        next_line = len(lines) + 1 if is_last else rows[position + 1][0]
        untrimmed.append((line, _untrimmed(cells, lines[line - 1 : next_line - 1], delimiter)))
    return untrimmed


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
        return LIST_SEPARATOR.join(cell)
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False)
    return cell or ""
