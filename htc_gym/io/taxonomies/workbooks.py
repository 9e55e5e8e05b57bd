"""Taxonomies in xlsx workbooks."""

import io
import warnings
from functools import partial
from pathlib import Path

from htc_gym.io.detect.header import find_header
from htc_gym.io.tables.excel import Sheet, read_sheets
from htc_gym.io.tables.table import Known
from htc_gym.io.taxonomies import grids, headers
from htc_gym.io.taxonomies.draft import Draft
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.io.taxonomies.outlines import Line
from htc_gym.io.text import read_bytes
from htc_gym.utils.progress import list_first_few, log


def read_workbook(path: Path, options: TaxonomyOptions) -> Draft:
    """Read one sheet, and report if others hold anything, since a taxonomy may go on in them."""
    sheets = read_sheets(path, options.sheet)
    sheet = sheet_with_best_header(sheets, headers.is_known)
    if len(sheets) > 1:
        log.info("%s: reading the sheet %r. --sheet names another", path, sheet.name)
    sizes = {
        one.name: sum(bool(cell) for _, cells in one.rows for cell in cells) for one in sheets if not one.is_hidden
    }
    if len(filled := [name for name, size in sizes.items() if size > 1]) > 1:
        message = "%s: only one of the sheets %s is read. To join them, save each as a file and repeat --taxonomy"
        log.warning(message, path, list_first_few(filled))
    return grids.from_rows(path, sheet.rows, "", options, partial(_indents, path, sheet.name))


def sheet_with_best_header(sheets: list[Sheet], known: Known) -> Sheet:
    def score(sheet: Sheet) -> tuple[bool, int, int]:
        top = [row for row in sheet.rows[:200] if any(row[1])]
        return not sheet.is_hidden, find_header(top, known).hits if top else -1, len(top)

    return max(sheets, key=score)


def _indents(path: Path, name: str) -> dict[Line, str]:
    """Find the typed spaces and Excel's own indents, neither of which `read_sheets` keeps."""
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions, which do not matter here.
        sheet = openpyxl.load_workbook(io.BytesIO(read_bytes(path)), read_only=True, data_only=True)[name]
    sheet.reset_dimensions()  # The stated size is often wrong.
    found = {}
    for cell in (cell for row in sheet.iter_rows() for cell in row if isinstance(cell.value, str)):
        typed = cell.value[: len(cell.value) - len(cell.value.lstrip())]
        if indent := "  " * int(cell.alignment.indent) + typed:
            found[cell.row, cell.value.strip()] = indent
    return found
