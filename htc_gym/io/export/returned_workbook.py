"""A copy of the user's workbook with new columns, which its filter or table takes in.

The elements are those of SpreadsheetML (ECMA-376, part 1, section 18). Rows and columns count from 1.
"""

import io
import re
import zipfile
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import BinaryIO
from xml.etree.ElementTree import Element, SubElement, TreeBuilder, tostring
from xml.parsers import expat

from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import absolute_coordinate, coordinate_to_tuple, get_column_letter, quote_sheetname
from openpyxl.worksheet.cell_range import CellRange, range_boundaries
from openpyxl.xml.constants import ARC_CONTENT_TYPES, REL_NS, XLSX

from htc_gym.io.export.predictions import free_titles
from htc_gym.io.export.source_cells import Layout, Source
from htc_gym.io.export.table_writer import Cells, check_row, escaped
from htc_gym.io.output import open_output
from htc_gym.io.tables.excel import FORMULA, SHEET_ROWS, reading_workbook
from htc_gym.io.tables.table import Row
from htc_gym.io.text import read_bytes
from htc_gym.utils import limits
from htc_gym.utils.normalising import normalise
from htc_gym.utils.progress import log

# In a formula, the first word is followed by an operator or a bracket.
_COMPUTES = re.compile(r"""\s*+[\w.]*+\s*+[-+*/^&!(\["']""")

_MACROS = "vbaProject"


def extend_workbook(
    out: Path, path: Path, source: Source, layouts: dict[str, Layout], titles: list[str], added: list[list]
) -> None:
    """Copy the workbook at `path`, with the cells of `added` beside the documents, in their order."""
    remaining = iter(added)
    with reading_workbook(path):
        parts = _WorkbookParts(read_bytes(path))
        for name, layout in layouts.items():
            sheet = _Sheet(parts, name, source.sheets[name], layout)
            sheet.extend(out, titles, list(islice(remaining, len(layout.documents))))
    with open_output(out) as file:
        parts.save(file)


class _WorkbookParts:
    """An xlsx workbook as the XML files in its zip archive, some of which are edited while the rest are copied.

    Each part that is asked for is parsed once, and saved with any changes that were made to its tree. openpyxl cannot
    do this: it saves either a formula or its value, and drops all that it does not know.
    """

    def __init__(self, content: bytes) -> None:
        reader = ExcelReader(io.BytesIO(content), read_only=True, keep_links=False)
        reader.read_manifest()
        reader.read_workbook()
        self._archive = reader.archive
        self._book = reader.parser.workbook_part_name
        self._sheets = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
        self._trees: dict[str, Element] = {}
        self._leave_out_macros()

    def book(self) -> Element:
        return self._tree(self._book)

    def sheet(self, name: str) -> Element:
        return self._tree(self._sheets[name])

    def tables(self, sheet: str) -> list[Element]:
        links = get_rels_path(self._sheets[sheet])
        if links not in self._archive.namelist():
            return []
        return [self._tree(link.target) for link in get_dependents(self._archive, links).find(f"{REL_NS}/table")]

    def save(self, file: BinaryIO) -> None:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name in self._archive.namelist():
                if name in self._trees:
                    content = tostring(self._trees[name], "UTF-8", xml_declaration=True)
                    archive.writestr(name, content.replace(b"\r", b"&#13;"))  # A bare one would be read as a newline.
                elif _MACROS not in name:
                    archive.writestr(name, self._archive.read(name))

    def _leave_out_macros(self) -> None:
        """Excel does not open an .xlsx file that has macros, or that says it is an .xlsm file or a template."""
        types = self._tree(ARC_CONTENT_TYPES)
        for entry in types:
            if entry.get("PartName") == f"/{self._book}":
                entry.set("ContentType", XLSX)
        types[:] = [entry for entry in types if _MACROS not in entry.get("PartName", "")]
        links = self._tree(get_rels_path(self._book))
        links[:] = [link for link in links if _MACROS not in link.get("Type", "")]

    def _tree(self, part: str) -> Element:
        if part not in self._trees:
            self._trees[part] = _parse(self._archive.read(part))
        return self._trees[part]


class _Sheet:
    """One sheet of documents, whose XML is edited in place. `shown` is its rows as they were read."""

    def __init__(self, parts: _WorkbookParts, name: str, shown: list[Row], layout: Layout) -> None:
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
        """Add columns with these titles after the last one in use. `added` holds their cells for each document."""
        header_line = self._layout.header_line
        width = self._width()
        taken = [column.attrib["name"] for table in self._tables for column in table.iter("tableColumn")]
        titles = free_titles(titles, [*self._shown.get(header_line, []), *taken])
        check_row(out, header_line, [""] * width + titles)
        last = width + len(titles)

        added_by_line = {document.line: cells for document, cells in zip(self._layout.documents, added, strict=True)}
        if header_line:
            self._put(header_line, width + 1, titles, is_header=True)
        for table in self._tables:
            if not self._holds_texts(_area(table)):
                continue
            is_widened = self._widen_table(table, width, titles)
            if is_widened:
                for line in _header_and_totals(table):
                    added_by_line.pop(line, None)
        for line, cells in added_by_line.items():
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
        """The column whose cells make up the most of the starts of the documents' texts."""
        characters: Counter[int] = Counter()
        for document in self._layout.documents:
            for column, cell in enumerate(self._shown[document.line], 1):
                if document.text.startswith(normalise("NFC", cell)):
                    characters[column] += len(cell)
        return max(characters, key=lambda column: characters[column], default=1)

    def _fixed_areas(self) -> list[CellRange]:
        """The merged cells, array formulas and tables, none of which a table may grow into."""
        return self._joined + [_area(table) for table in self._tables]

    def _width(self) -> int:
        """The last column in use from the header down. A formula uses its cell even if it shows nothing."""
        top = self._layout.header_line or self._lines[0]
        used = {area.max_col for area in self._fixed_areas() if area.max_row >= top}
        for line, row in self._rows.items():
            if line >= top:
                used.update(column for column, cell in _numbered_cells(row).items() if len(cell))
        return max(used, default=0)

    def _holds_texts(self, area: CellRange) -> bool:
        """Whether sorting an area moves documents. Another, such as a list of codes beside them, is left alone."""
        has_column = area.min_col <= self._text_column <= area.max_col
        return has_column and area.min_row <= self._lines[-1] and area.max_row >= self._lines[0]

    def _widen_table(self, table: Element, width: int, titles: list[str]) -> bool:
        """Make a table reach the new columns, and return whether that could be done.

        A table's header cells must be texts, and equal its columns' names, which must all differ.
        """
        area = _area(table)
        has_header = table.get("headerRowCount") != "0"
        columns = table.findall("tableColumns")[0]
        between = range(area.max_col + 1, width + 1)
        header = {}
        header_cells = {}
        if has_header:
            header = dict(enumerate(self._shown.get(area.min_row, []), 1))
            header_cells = _numbered_cells(self._rows[area.min_row])
        names = [header.get(column) or f"Column {get_column_letter(column)}" for column in between] + titles
        all_names = [column.attrib["name"] for column in columns] + names

        is_bound_to_query = table.get("tableType", "worksheet") != "worksheet"
        repeats_a_name = len({name.casefold() for name in all_names}) < len(all_names)
        has_formula = any(cell.find("f") is not None for column, cell in header_cells.items() if column in between)
        if is_bound_to_query or repeats_a_name or has_formula or _is_blocked(area, self._fixed_areas()):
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
        """Make the sheet's own filter reach the column `last`, if it sorts the documents."""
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
        style = None
        if is_header and first - 1 in cells:
            style = cells[first - 1].get("s")
        for column, value in enumerate(values, first):
            if value != "":
                cells[column] = Element("c", r=f"{get_column_letter(column)}{line}", s=style or "0")
                _set_value(cells[column], value)
        row[:] = [cells[column] for column in sorted(cells)] + row.findall("extLst")
        row.attrib.pop("spans", None)  # An optional hint at the row's width


def _numbered_rows(sheet: Element) -> dict[int, Element]:
    """A sheet's rows by their lines. A row that states no line follows the one before it, and is given its line."""
    rows = {}
    line = 0
    for row in sheet.iterfind("sheetData/row"):
        line = int(row.attrib.setdefault("r", str(line + 1)))
        rows[line] = row
    return rows


def _numbered_cells(row: Element) -> dict[int, Element]:
    """A row's cells by their columns. A cell that states no place follows the one before it, and is given its place."""
    cells = {}
    column = 0
    for cell in row.findall("c"):
        if "r" not in cell.attrib:
            cell.set("r", get_column_letter(column + 1) + row.attrib["r"])
        _, column = coordinate_to_tuple(cell.attrib["r"])
        cells[column] = cell
    return cells


def _set_value(cell: Element, value: str | float) -> None:
    if isinstance(value, str):
        cell.set("t", "inlineStr")
        inline_string = SubElement(cell, "is")
        SubElement(inline_string, "t", {"xml:space": "preserve"}).text = escaped(value)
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
    lines = []
    if table.get("headerRowCount") != "0":
        lines.append(area.min_row)
    if table.get("totalsRowCount", "0") != "0":
        lines.append(area.max_row)
    return lines


def _parse(content: bytes) -> Element:
    """Parse XML with its namespaces unresolved. ElementTree would rename their prefixes, which Excel uses in values."""
    builder = TreeBuilder()
    parser = expat.ParserCreate()
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = _refuse_entity
    parser.Parse(content, True)
    root = builder.close()
    prefix = root.tag.rpartition(":")[0]
    if prefix:  # Some programs write `x:row` for `row`.
        root.set("xmlns", root.attrib[f"xmlns:{prefix}"])
        for element in root.iter():
            element.tag = element.tag.removeprefix(f"{prefix}:")
    return root


def _refuse_entity(name: str, *_: object) -> None:
    raise ValueError(f"it declares the XML entity {name!r}")
