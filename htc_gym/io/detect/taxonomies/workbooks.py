"""Which sheet of a workbook holds the taxonomy."""

import io
import warnings
from functools import partial
from pathlib import Path

from htc_gym.io.detect.readings import Reading
from htc_gym.io.detect.taxonomies.choice import either
from htc_gym.io.detect.taxonomies.rows import filled_rows, from_rows, named_header
from htc_gym.io.tables.excel import read_sheets
from htc_gym.io.taxonomies.draft import Draft
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.io.text import read_bytes
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log


def read_workbook(path: Path, options: TaxonomyOptions) -> list[Draft]:
    """Read the sheets that the flags name, or the only one that holds a table or has a known header."""
    names = options.values("sheet") or options.documents.sheet
    sheets = [read_sheets(path, name)[0] for name in names] or read_sheets(path)
    rows = {sheet.name: filled_rows(sheet.rows) for sheet in sheets if not sheet.is_hidden}

    def read(name: str) -> Draft:
        return from_rows(path, rows[name], "", options, partial(_indents, path, name))

    if names:
        return [read(name) for name in rows]
    filled = [name for name in rows if rows[name]]
    if not filled:
        raise InputError("the file is empty")
    tables = [name for name in filled if len(rows[name]) > 1 or sum(map(bool, rows[name][0][1])) > 1] or filled[:1]
    # A longer sheet is more than notes, whatever its header.
    titled = [name for name in tables if named_header(rows[name], options).hits]
    if len(titled) == 1 and max(tables, key=lambda name: (len(rows[name]), name in titled)) == titled[0]:
        if len(tables) > 1:
            log.info("%s: reading the sheet %r. --taxonomy-sheet names another", path, titled[0])
        tables = titled
    if len(tables) == 1:
        return [read(tables[0])]
    tables.sort(key=lambda name: (name not in titled, -len(rows[name])))
    ways = [(Reading(f"The sheet {name!r}", [("taxonomy_sheet", name)]), partial(read, name)) for name in tables[:5]]
    draft = either(
        f"any of the sheets {list_first_few(tables)} may hold it. Repeat --taxonomy-sheet to join them", ways
    )
    draft.top_rows = rows[tables[0]]
    return [draft]


def _indents(path: Path, name: str) -> dict[tuple[int, str], str]:
    """Find the typed spaces and Excel's own indents, neither of which `read_sheets` keeps."""
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions, which do not matter here.
        sheet = openpyxl.load_workbook(io.BytesIO(read_bytes(path)), read_only=True, data_only=True)[name]
    sheet.reset_dimensions()  # The stated size is often wrong.
    found = {}
    for cell in (cell for row in sheet.iter_rows() for cell in row if isinstance(cell.value, str)):
        typed = cell.value[: len(cell.value) - len(cell.value.lstrip())]
        indent = "  " * int(cell.alignment.indent) + typed
        if indent:
            found[cell.row, cell.value.strip()] = indent
    return found
