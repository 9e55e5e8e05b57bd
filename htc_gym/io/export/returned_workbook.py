"""A copy of the user's workbook with new columns, which its filter or table takes in.

The elements are those of SpreadsheetML (ECMA-376, part 1, section 18). Rows and columns count from 1.
"""

import re
from collections import Counter
from itertools import islice
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from openpyxl.utils import absolute_coordinate, coordinate_to_tuple, get_column_letter, quote_sheetname
from openpyxl.worksheet.cell_range import CellRange, range_boundaries

from htc_gym.io.documents.rows import FORMULA
from htc_gym.io.export.prediction_cells import free_titles
from htc_gym.io.export.source_cells import Layout, Source
from htc_gym.io.export.table_writer import Cells, check_row, escaped
from htc_gym.io.export.workbook_parts import WorkbookParts
from htc_gym.io.output import open_output
from htc_gym.io.tables.excel import SHEET_ROWS, reading_workbook
from htc_gym.io.tables.table import Row
from htc_gym.io.text import read_bytes
from htc_gym.utils import limits
from htc_gym.utils.normalising import normalise
from htc_gym.utils.progress import log

# In a formula, the first word is followed by an operator or a bracket.
_COMPUTES = re.compile(r"""\s*+[\w.]*+\s*+[-+*/^&!(\["']""")


def extend_workbook(
    out: Path, path: Path, source: Source, layouts: dict[str, Layout], titles: list[str], added: list[list]
) -> None:
    """Copy the workbook at `path`, with the cells of `added` beside the documents, in their order."""
    remaining = iter(added)
    with reading_workbook(path):
        parts = WorkbookParts(read_bytes(path))
        for name, layout in layouts.items():
            sheet = _Sheet(parts, name, source.sheets[name], layout)
            sheet.extend(out, titles, list(islice(remaining, len(layout.documents))))
    with open_output(out) as file:
        parts.save(file)


class _Sheet:
    def __init__(self, parts: WorkbookParts, name: str, shown: list[Row], layout: Layout) -> None:
        self._name = name
        self._layout = layout
        self._shown = dict(shown)
        self._book = parts.book()
        self._root = parts.sheet(name)
        self._tables = parts.tables(name)
        self._rows = _numbered_rows(self._root)
        self._lines = [document.line for document in layout.documents] or [layout.header_line]
        self._text_column = self._find_text_column()
        # Cells that cannot be written into, and that no table may take in
        joined = [*self._root.iter("mergeCell"), *self._root.iterfind("sheetData/row/c/f[@t='array']")]
        self._joined = [_area(element) for element in joined]

    def extend(self, out: Path, titles: list[str], added: list[list]) -> None:
        header_line = self._layout.header_line
        width = self._width()
        taken = [column.attrib["name"] for table in self._tables for column in table.iter("tableColumn")]
        titles = free_titles(titles, [*self._shown.get(header_line, []), *taken])
        check_row(out, header_line, [""] * width + titles)
        last = width + len(titles)

        beside = {document.line: cells for document, cells in zip(self._layout.documents, added, strict=True)}
        if header_line:
            self._put(header_line, width + 1, titles, is_header=True)
        for table in self._tables:
            if self._holds_texts(_area(table)) and self._widen_table(table, width, titles):
                for line in _header_and_totals(table):
                    beside.pop(line, None)
        for line, cells in beside.items():
            check_row(out, line, cells)
            self._put(line, width + 1, cells)
        self._widen_filter(width, last)

        _keep_texts(self._root)
        for dimension in self._root.iterfind("dimension"):
            _widen(dimension, last)
        for columns in self._root.iterfind("cols/col"):
            if width < int(columns.attrib["min"]) <= last:
                columns.attrib.pop("hidden", None)
        for data in self._root.iterfind("sheetData"):
            data[:] = [self._rows[line] for line in sorted(self._rows)]

    def _find_text_column(self) -> int:
        found: Counter[int] = Counter()
        for document in self._layout.documents:
            for column, cell in enumerate(self._shown[document.line], 1):
                if document.text.startswith(normalise("NFC", cell)):
                    found[column] += len(cell)
        return max(found, key=found.__getitem__, default=1)

    def _width(self) -> int:
        """The last column in use from the header down. A formula uses its cell even if it shows nothing."""
        top = self._layout.header_line or self._lines[0]
        rows = (row for line, row in self._rows.items() if line >= top)
        filled = (column for row in rows for column, cell in _numbered_cells(row).items() if len(cell))
        areas = [*self._joined, *map(_area, self._tables)]
        return max([max(filled, default=0), *(area.max_col for area in areas if area.max_row >= top)])

    def _holds_texts(self, area: CellRange) -> bool:
        """Whether sorting an area moves documents. Another, such as a list of codes beside them, is left alone."""
        has_column = area.min_col <= self._text_column <= area.max_col
        return has_column and area.min_row <= self._lines[-1] and area.max_row >= self._lines[0]

    def _widen_table(self, table: Element, width: int, titles: list[str]) -> bool:
        """Return whether it could be done. A table's header cells must be texts, and equal its columns' names."""
        area = _area(table)
        has_header = table.get("headerRowCount") != "0"
        columns = table.findall("tableColumns")[0]
        between = range(area.max_col + 1, width + 1)
        header = dict(enumerate(self._shown.get(area.min_row, []), 1)) if has_header else {}
        names = [header.get(column) or f"Column {get_column_letter(column)}" for column in between] + titles
        all_names = [column.attrib["name"] for column in columns] + names
        header_cells = _numbered_cells(self._rows[area.min_row]) if has_header else {}
        if (
            table.get("tableType", "worksheet") != "worksheet"  # Its columns are bound to a query.
            or _is_blocked(area, [*self._joined, *map(_area, self._tables)])
            or len({name.casefold() for name in all_names}) < len(all_names)
            or any(cell.find("f") is not None for column, cell in header_cells.items() if column in between)
        ):
            self._remove_filter(table)
            return False
        first_id = 1 + max(int(column.attrib["id"]) for column in columns)
        for number, name in enumerate(names, first_id):
            SubElement(columns, "tableColumn", id=str(number), name=escaped(name).replace("\n", "_x000A_"))
        columns.set("count", str(len(columns)))
        if has_header:
            self._put(area.min_row, area.max_col + 1, names, is_header=True)
        self._take_in(table, width, width + len(titles))
        return True

    def _widen_filter(self, width: int, last: int) -> None:
        own = self._root.find("autoFilter[@ref]")
        if own is None:
            return
        area = _area(own)
        area.max_row = SHEET_ROWS  # A filter also takes in the filled rows below its range.
        if not self._holds_texts(area):
            return
        if _is_blocked(_area(own), [_area(table) for table in self._tables]):
            self._remove_filter(self._root)
            return
        self._take_in(own, width, last)
        # The last sort, and the filters of saved views
        for other in [*self._root.iterfind("sortState"), *self._root.iterfind("customSheetViews//autoFilter[@ref]")]:
            _widen(other, last)
        position = [sheet.get("name") for sheet in self._book.iterfind("sheets/sheet")].index(self._name)
        for name in self._book.iterfind(f".//definedName[@name='_xlnm._FilterDatabase'][@localSheetId='{position}']"):
            name.text = f"{quote_sheetname(self._name)}!{absolute_coordinate(own.attrib['ref'])}"

    def _take_in(self, sortable: Element, width: int, last: int) -> None:
        """Widen a table or a filter, with the filter and the last sort inside it."""
        if _area(sortable).max_col < width:
            log.warning(
                "Sheet %r: to reach the new columns, its filter or table now also sorts the cells between %s and them",
                self._name,
                sortable.get("ref"),
            )
        for element in sortable.iter():
            if element.tag in ("table", "autoFilter", "sortState") and "ref" in element.attrib:
                _widen(element, last)

    def _remove_filter(self, parent: Element) -> None:
        parent[:] = [child for child in parent if child.tag != "autoFilter"]
        log.warning(
            "Sheet %r: its filter or table cannot take in the new columns, so its buttons were taken away. Sorting it "
            "would part the rows from their labels. Put the documents, as plain cells, on a sheet of their own",
            self._name,
        )

    def _put(self, line: int, first: int, values: Cells, is_header: bool = False) -> None:
        """Set a row's cells from the column `first` on. A title looks like the one before it."""
        row = self._rows.setdefault(line, Element("row", r=str(line)))
        cells = _numbered_cells(row)
        style = cells[first - 1].get("s") if is_header and first - 1 in cells else None
        for column, value in enumerate(values, first):
            if value != "":
                cells[column] = Element("c", r=f"{get_column_letter(column)}{line}", s=style or "0")
                _set_value(cells[column], value)
        row[:] = [cells[column] for column in sorted(cells)] + row.findall("extLst")
        row.attrib.pop("spans", None)  # An optional hint at the row's width


def _numbered_rows(sheet: Element) -> dict[int, Element]:
    """A row or a cell need not state its place. It then follows the one before it, and is given its place here."""
    rows = {}
    line = 0
    for row in sheet.iterfind("sheetData/row"):
        line = int(row.attrib.setdefault("r", str(line + 1)))
        rows[line] = row
    return rows


def _numbered_cells(row: Element) -> dict[int, Element]:
    cells = {}
    column = 0
    for cell in row.findall("c"):
        if "r" not in cell.attrib:
            cell.set("r", get_column_letter(column + 1) + row.attrib["r"])
        column = coordinate_to_tuple(cell.attrib["r"])[1]
        cells[column] = cell
    return cells


def _set_value(cell: Element, value: str | float) -> None:
    if isinstance(value, str):
        cell.set("t", "inlineStr")
        SubElement(SubElement(cell, "is"), "t", {"xml:space": "preserve"}).text = escaped(value)
    else:
        SubElement(cell, "v").text = str(value)


def _keep_texts(sheet: Element) -> None:
    """A script stores a text such as "=so it goes" as a formula with no value. Make it the text that we read."""
    for cell in sheet.findall("sheetData/row/c[f]"):
        formula = cell.findtext("f", "")
        has_value = cell.findtext("v") or cell.get("t") == "str"
        if formula and not (has_value or _COMPUTES.match(formula) or FORMULA.match(f"={formula}")):
            del cell[:]
            _set_value(cell, f"={formula}")


def _area(element: Element) -> CellRange:
    """The range in an element's `ref`, which may be of whole columns or whole rows."""
    left, top, right, bottom = range_boundaries(element.attrib["ref"])
    return CellRange(None, left or 1, top or 1, right or limits.COLUMNS, bottom or SHEET_ROWS)


def _widen(element: Element, last: int) -> None:
    area = _area(element)
    area.max_col = max(area.max_col, last)
    element.set("ref", area.coord)


def _is_blocked(area: CellRange, others: list[CellRange]) -> bool:
    """Whether any of `others` is to the right of an area, on one of its rows."""
    beside = (other for other in others if other.min_row <= area.max_row and other.max_row >= area.min_row)
    return any(other.max_col > area.max_col for other in beside)


def _header_and_totals(table: Element) -> list[int]:
    """The lines of a table that hold no data."""
    area = _area(table)
    header = [] if table.get("headerRowCount") == "0" else [area.min_row]
    totals = [] if table.get("totalsRowCount", "0") == "0" else [area.max_row]
    return header + totals
