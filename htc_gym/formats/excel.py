"""Reading xlsx workbooks, with each cell as the sheet displays it."""

import datetime
import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from htc_gym.formats.table import Known, Row, check_width, find_header
from htc_gym.formats.text import check_unpacked, read_bytes
from htc_gym.utils.errors import InputError, unknown
from htc_gym.utils.progress import log

_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_MOST_ROWS = 2**20


def sheet_rows(path: Path, known: Known, name: str | None = None) -> list[Row]:
    """The rows of the named sheet, or of the first visible one whose header holds the most known names."""
    content = read_bytes(path)
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles and extensions that we ignore.
            return _read(path, content, known, name)
    except InputError:
        raise
    except Exception as error:  # openpyxl raises exceptions of any type on a damaged workbook.
        cause = error.__cause__ or error
        raise InputError(f"{path}: not a readable xlsx workbook: {type(cause).__name__}: {str(cause)[:200]}") from None


def _read(path: Path, content: bytes, known: Known, name: str | None) -> list[Row]:
    import openpyxl

    archive = zipfile.ZipFile(io.BytesIO(content))
    check_unpacked(path, sum(member.file_size for member in archive.infolist()))
    # One view of the workbook gives formulas as they were typed, and the other their computed values.
    # openpyxl parses with defusedxml, which refuses entities.
    typed, computed = (openpyxl.load_workbook(io.BytesIO(content), True, data_only=flag) for flag in (False, True))
    if name is not None and name not in typed.sheetnames:
        raise InputError(f"{path}: {unknown('sheet', name, typed.sheetnames)}")
    sheets = [typed[name]] if name else [sheet for sheet in typed.worksheets if sheet.sheet_state == "visible"]

    def header_score(sheet: Any) -> tuple[int, int]:
        top = [row for row in _rows(path, sheet, computed[sheet.title], 200) if any(row[1])]
        return (find_header(top, known).hits, len(top)) if top else (-1, 0)

    sheet = max(sheets, key=header_score) if len(sheets) > 1 else sheets[0]
    if len(sheets) > 1:
        log.info("%s: reading the sheet %r. --sheet names another", path, sheet.title)
    rows = _rows(path, sheet, computed[sheet.title], _MOST_ROWS)
    for merged in _MERGED.findall(archive.read(sheet._worksheet_path)):
        # A cell merged downwards, such as a category beside several documents, applies to each of its rows.
        column, top, _, bottom = openpyxl.utils.range_boundaries(merged.decode())
        above = rows[top - 1][1][column - 1 : column] if top <= len(rows) else []
        for _, cells in rows[top:bottom] if above else []:
            if any(cells):
                cells.extend([""] * (column - len(cells)))
                cells[column - 1] = above[0]
    return rows


def _rows(path: Path, typed: Any, computed: Any, most: int) -> list[Row]:
    typed.reset_dimensions()  # The stated size is often wrong.
    rows, formulas, size = [], False, 0
    for line, cells in zip(range(1, most + 1), typed.iter_rows(), strict=False):
        check_unpacked(path, size := size + len(cells))
        check_width(path, len(cells), line)
        formulas = formulas or any(cell.data_type == "f" for cell in cells)
        rows.append((line, [_displayed_text(cell) for cell in cells]))
    if formulas:
        # A formula that was never computed is most likely a text that starts with "=", and stays as it is.
        computed.reset_dimensions()
        for (_, shown), cells in zip(rows, computed.iter_rows(), strict=False):
            for column, cell in enumerate(cells):
                if cell.value is not None or cell.data_type in ("s", "str"):
                    shown[column] = _displayed_text(cell)
    return rows


def _displayed_text(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if fixed := re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format or ""):
            return f"{value:0{len(fixed[0])}.{len(fixed[2] or '')}f}"
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    text = "" if value is None else unescape(str(value)).encode(errors="replace").decode()
    return text.replace("\r\n", "\n").strip()
