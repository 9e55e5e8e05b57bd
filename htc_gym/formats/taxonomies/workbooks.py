"""Taxonomies in xlsx workbooks."""

import io
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from htc_gym.formats.excel import sheet_rows
from htc_gym.formats.taxonomies import grids, headers
from htc_gym.formats.taxonomies.draft import Draft
from htc_gym.formats.taxonomies.options import TaxonomyOptions
from htc_gym.formats.taxonomies.outlines import Line
from htc_gym.formats.text import read_bytes
from htc_gym.utils.progress import list_first_few, log


def read_workbook(path: Path, options: TaxonomyOptions) -> Draft:
    """Read one sheet, and report if others hold anything, since a taxonomy may go on in them."""
    rows = sheet_rows(path, headers.is_known, options.sheet)
    if options.sheet is None and len(sheets := _visible_sheets(path)) > 1:
        filled = [sheet.title for sheet in sheets if len(list(islice(_text_cells(sheet), 2))) > 1]
        if len(filled) > 1:
            message = "%s: only one of the sheets %s is read. To join them, save each as a file and repeat --taxonomy"
            log.warning(message, path, list_first_few(filled))
    return grids.from_rows(path, rows, "", options, partial(_indents, path, options.sheet))


def _indents(path: Path, name: str | None) -> dict[Line, str]:
    """Find the typed spaces and Excel's own indents, neither of which `sheet_rows` keeps."""
    found = {}
    sheets = [sheet for sheet in _visible_sheets(path) if name in (None, sheet.title)]
    for cell in (cell for sheet in sheets for cell in _text_cells(sheet)):
        typed = cell.value[: len(cell.value) - len(cell.value.lstrip())]
        if indent := "  " * int(cell.alignment.indent) + typed:
            found[cell.row, cell.value.strip()] = indent
    return found


def _visible_sheets(path: Path) -> list[Any]:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions, which do not matter here.
        book = openpyxl.load_workbook(io.BytesIO(read_bytes(path)), read_only=True, data_only=True)
    return [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]


def _text_cells(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # The stated size is often wrong.
    return (cell for row in sheet.iter_rows() for cell in row if isinstance(cell.value, str))
