"""Writing rows as CSV, TSV or xlsx. A text stays a text, and one that does not fit is refused, never cut."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from htc_gym.io.output import open_output
from htc_gym.io.tables.delimited import guard_cell
from htc_gym.io.tables.excel import SHEET_ROWS
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError

Cells = Sequence[str | float]

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_CELL_CHARACTERS = 32_767
# XML cannot keep these characters, so xlsx spells them as in `_x001B_`. Text that would look like that is escaped too.
_NOT_IN_XML = r"\0-\x08\x0b-\x1f\ufffe\uffff"
_NEEDS_ESCAPE = re.compile(rf"[{_NOT_IN_XML}]|_(?=x[0-9A-Fa-f]{{4}}[_{_NOT_IN_XML}])")
# Opened with another delimiter than its own, such a cell would be cut just before a formula.
_HIDES_FORMULA = r"[,;\t][^\S\t]*[=+\-@]"


class Dialect(NamedTuple):
    """How a delimited file is written. The defaults suit Excel, which knows UTF-8 only by its byte-order mark."""

    delimiter: str | None = None  # By default the one that the file's name implies
    line_end: str = "\r\n"
    encoding: str = "utf-8-sig"
    quotes_all: bool = False
    names_delimiter: bool = False  # Whether it starts with Excel's `sep=` line


QUOTED = Dialect(quotes_all=True)


def write_table(
    path: Path, rows: Iterable[Cells], sheet: str, dialect: Dialect = QUOTED, form_widths: Sequence[int] = ()
) -> None:
    """Write each row as it comes, in the format that the name gives. After an error `path` is left as it was.

    With `form_widths`, which has a width for each column, an xlsx sheet is laid out for a person to fill in.
    """
    with open_output(path) as file:
        if is_workbook(path):
            _write_workbook(file, _checked_rows(path, rows), sheet, form_widths)
        else:
            usual_delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
            _write_delimited(file, rows, dialect.delimiter or usual_delimiter, dialect)


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() == ".xlsx"


def check_fits(path: Path, rows: Iterable[Cells]) -> None:
    """Refuse now the rows that `write_table` would refuse later."""
    if is_workbook(path):
        for line, row in enumerate(rows, 1):
            check_row(path, line, row)


def check_row(path: Path, line: int, row: Cells) -> None:
    """Refuse a row that an xlsx sheet cannot hold."""
    if line > SHEET_ROWS or len(row) > limits.COLUMNS:
        raise InputError(
            f"{path}: row {line:,} does not fit, since a sheet holds at most {SHEET_ROWS:,} rows "
            f"and {limits.COLUMNS:,} columns. Write CSV instead"
        )
    for cell in row:
        # Excel counts UTF-16 units, and openpyxl cuts the escaped text.
        if isinstance(cell, str) and len(escaped(cell).encode("utf-16-le")) > 2 * _CELL_CHARACTERS:
            raise InputError(
                f"{path}: row {line:,} has a text of more than {_CELL_CHARACTERS:,} characters, which a cell cannot "
                f"hold. The row starts with {str(row[0])[:40]!r}. Write CSV instead"
            )


def escaped(text: str) -> str:
    """A text as xlsx stores it. Half of a surrogate pair becomes a question mark, as it does in every reader."""
    text = text.encode(errors="replace").decode()
    return _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def _checked_rows(path: Path, rows: Iterable[Cells]) -> Iterator[Cells]:
    for line, row in enumerate(rows, 1):
        check_row(path, line, row)
        yield row


def _write_delimited(file: BinaryIO, rows: Iterable[Cells], delimiter: str, dialect: Dialect) -> None:
    text = io.TextIOWrapper(file, dialect.encoding, errors="replace", newline="")
    needs_quotes = re.compile(f'["\r\n{re.escape(delimiter)}]|{_HIDES_FORMULA}')

    def field(value: str | float) -> str:
        cell = guard_cell(str(value))
        if dialect.quotes_all or needs_quotes.search(cell):
            return '"' + cell.replace('"', '""') + '"'
        return cell

    if dialect.names_delimiter:
        text.write(f"sep={delimiter}{dialect.line_end}")
    for row in rows:
        text.write(delimiter.join(map(field, row)) + dialect.line_end)
    text.detach()


def _write_workbook(file: BinaryIO, rows: Iterable[Cells], name: str, form_widths: Sequence[int]) -> None:
    import openpyxl
    from openpyxl.cell import Cell, WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet(name)
    wrapped = openpyxl.styles.Alignment(wrap_text=True, vertical="top")
    if form_widths:
        sheet.freeze_panes = "A2"
    for column, width in enumerate(form_widths, 1):
        sheet.column_dimensions[openpyxl.utils.get_column_letter(column)].width = width

    def cell_of(value: str | float) -> Cell:
        cell = WriteOnlyCell(sheet)
        if not isinstance(value, str):
            cell.value = value
        elif value:
            cell.value = escaped(value)
            cell.data_type = "s"  # openpyxl takes a text that starts with an equals sign for a formula.
        if form_widths:
            cell.number_format = "@"  # A code such as 01.10 then stays as it is typed.
            cell.alignment = wrapped
        return cell

    try:
        for row in rows:
            sheet.append([cell_of(value) for value in row])
    except BaseException:
        # openpyxl keeps the rows in a temporary file, which it would remove only when the process ends.
        sheet.close()
        sheet._writer.cleanup()
        raise
    book.save(file)
