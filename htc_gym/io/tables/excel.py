"""Reading xlsx workbooks, with each cell as the sheet displays it."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from htc_gym.io.documents.rows import FORMULA
from htc_gym.io.tables.number_formats import displayed_number
from htc_gym.io.tables.table import Row, check_width
from htc_gym.io.text import check_unpacked, read_bytes
from htc_gym.utils.errors import InputError, is_out_of_memory, unknown

SHEET_ROWS = 2**20
NO_SAVED_VALUES = (
    "the workbook has no saved values for its formulas. Open it in a spreadsheet program and save it again"
)
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


class _UnsavedFormula(str):
    """A formula with no saved value. A script also writes one for any text that starts with "=", so it may be that."""


class Sheet(NamedTuple):
    name: str
    rows: list[Row]
    is_hidden: bool
    spans: list[tuple[int, range]]  # The line and the column positions of each cell that is merged across columns


def is_unsaved_formula(cell: object) -> bool:
    """Whether a cell is a formula with no saved value that refers to other cells or calls a function."""
    return isinstance(cell, _UnsavedFormula) and bool(FORMULA.match(cell))


def filled_width(rows: Iterable[Row]) -> int:
    return max((column for _, cells in rows for column, cell in enumerate(cells, 1) if cell), default=0)


def read_sheets(path: Path, name: str | None = None) -> list[Sheet]:
    """The named sheet, or every sheet. There is at least one."""
    content = read_bytes(path)
    with reading_workbook(path):
        return _read(path, content, name)


@contextmanager
def reading_workbook(path: Path) -> Iterator[None]:
    """Report a damaged workbook as bad input."""
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles and extensions that we ignore.
            yield
    except InputError:
        raise
    except Exception as error:  # openpyxl raises exceptions of any type on a damaged workbook.
        if is_out_of_memory(error):
            raise
        cause = error.__cause__ or error
        raise InputError(f"{path}: not a readable xlsx workbook: {type(cause).__name__}: {str(cause)[:200]}") from None


def _read(path: Path, content: bytes, name: str | None) -> list[Sheet]:
    import openpyxl

    archive = zipfile.ZipFile(io.BytesIO(content))
    check_unpacked(path, sum(member.file_size for member in archive.infolist()))
    for part in archive.namelist():
        if "worksheets/" in part:  # Counting the rows takes a moment, and parsing a million of them far longer.
            _check_rows(path, archive.read(part).count(b"<row "))
    # One view of the workbook gives formulas as they were typed, and the other their computed values.
    # openpyxl parses with defusedxml, which refuses entities.
    typed = openpyxl.load_workbook(io.BytesIO(content), read_only=True)
    computed = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    if name is not None and name not in typed.sheetnames:
        raise InputError(f"{path}: {unknown('sheet', name, typed.sheetnames)}")
    sheets = []
    size = 0
    for sheet in [typed[name]] if name else typed.worksheets:
        rows, size = _rows(path, sheet, computed[sheet.title], size)
        spans = []
        for merged in _MERGED.findall(archive.read(sheet._worksheet_path)):
            left, top, right, bottom = openpyxl.utils.range_boundaries(merged.decode())
            if right > left:
                spans.append((top, range(left - 1, right)))
            merged_rows = rows[top - 1 : bottom]
            size += sum(max(1, left - len(cells)) for _, cells in merged_rows)
            check_unpacked(path, size)
            _copy_down(merged_rows, left - 1)
        sheets.append(Sheet(sheet.title, rows, name is None and sheet.sheet_state != "visible", spans))
    if not sheets:
        raise InputError(f"{path}: the file is empty")
    return sheets


def _check_rows(path: Path, count: int) -> None:
    if count > SHEET_ROWS:
        raise InputError(f"{path}: a sheet has more than {SHEET_ROWS:,} rows, which is the limit. Save it as CSV")


def _copy_down(rows: list[Row], column: int) -> None:
    """A cell merged downwards, such as a category beside several documents, applies to each of its rows."""
    above = rows[0][1][column : column + 1] if rows else []
    for _, cells in rows[1:] if above else []:
        if any(cells):
            cells.extend([""] * (column + 1 - len(cells)))
            cells[column] = above[0]


def _rows(path: Path, typed: Any, computed: Any, size: int) -> tuple[list[Row], int]:
    """A sheet's rows, and `size` plus the number of its cells."""
    typed.reset_dimensions()  # The stated size is often wrong.
    rows = []
    formulas: set[tuple[int, int]] = set()
    for line, cells in enumerate(typed.iter_rows(), 1):
        size += len(cells)
        check_unpacked(path, size)
        _check_rows(path, line)
        check_width(path, len(cells), line)
        shown = [""] * len(cells)
        for column, cell in enumerate(cells):
            if cell.value is not None:
                shown[column] = _displayed_text(cell)
                if cell.data_type == "f":
                    formulas.add((line, column))
        rows.append((line, shown))
    if not formulas:
        return rows, size
    computed.reset_dimensions()
    saved = {
        (line, column): cell
        for (line, _), cells in zip(rows, computed.iter_rows(), strict=False)
        for column, cell in enumerate(cells)
        if (line, column) in formulas and (cell.value is not None or cell.data_type in ("s", "str"))
    }
    # XlsxWriter cannot compute, and saves 0 as the value of every formula.
    if len(saved) > 1 and all(cell.value == 0 and cell.data_type == "n" for cell in saved.values()):
        saved = {}
    for line, column in formulas:
        shown = rows[line - 1][1]
        shown[column] = (
            _displayed_text(saved[line, column]) if (line, column) in saved else _UnsavedFormula(shown[column])
        )
    return rows, size


def _displayed_text(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    value = getattr(cell.value, "text", cell.value)  # An array formula is an object.
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return displayed_number(value, cell.number_format or "General")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    text = "" if value is None else unescape(str(value)).encode(errors="replace").decode()
    return text.replace("\r\n", "\n").strip()
