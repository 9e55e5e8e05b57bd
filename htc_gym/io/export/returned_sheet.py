"""The user's own sheet, with the predictions in new columns on its right."""

import io
import re
import warnings
from collections.abc import Iterable, Iterator
from copy import copy
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from htc_gym.io.documents.stream import RowStream
from htc_gym.io.export.formula_guard import guard_cell
from htc_gym.io.export.prediction_cells import Prediction, label_cells, option_cells
from htc_gym.io.export.source_cells import Grid, Layout, delimited_grid, layout_of, record_grid
from htc_gym.io.output import open_output
from htc_gym.io.tables.excel import has_no_saved_value, read_sheets
from htc_gym.io.tables.table import column_name
from htc_gym.io.text import STDIN, plain_name, read_bytes
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

_SUFFIXES = (".csv", ".tsv", ".xlsx")
_SHEET_ROWS, _CELL_CHARACTERS = 2**20, 32_767
# A number, a telephone number or a dash may start with a sign, but can run nothing.
_HARMLESS = re.compile(r"'| *[+-][\d\s.,:%()-]*(?:[eE][+-]?\d+)?\Z")
# Opened with another delimiter than its own, such a cell would be cut just before a formula.
_HIDES_FORMULA = re.compile(r"[,;\t]\s*[=+\-@]")
# What XML cannot hold, and what would be taken for the escape that stands for it.
_NEEDS_ESCAPE = re.compile(r"[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def sheet_suffix(stream: RowStream) -> str:
    """Return the ending of the file that keeps the most of this source."""
    if stream.kind == "xlsx":
        return ".xlsx"
    return ".tsv" if plain_name(stream.path).suffix in (".tsv", ".tab") else ".csv"


def check_sheet_output(out: Path) -> None:
    if out.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{out}: to keep your columns, the name must end in one of {', '.join(_SUFFIXES)}")


def write_sheet(out: Path, stream: RowStream, predictions: Iterable[Prediction], taxonomy: Taxonomy) -> int:
    """Write the file that `stream` reads, with one prediction beside each of its documents. Return their number."""
    check_sheet_output(out)
    source, suffix = stream.path, out.suffix.lower()
    if source != STDIN and out.exists() and out.samefile(source):
        raise InputError(f"{out} is the file being read, which is never overwritten. Choose another name")
    if stream.kind in ("xlsx", "parquet") and not source.is_file():
        raise InputError(f"to keep the columns of {stream.kind}, name a file and not a pipe")
    added = _added_cells(predictions, taxonomy)
    with open_output(out) as file:
        if stream.kind == "xlsx" and suffix == ".xlsx":
            _extend_workbook(file, source, layout_of(stream), added)
        elif suffix == ".xlsx":
            _write_workbook(file, out, _extended(_grid(stream), added))
        else:
            grid = _grid(stream)
            # A file keeps its own delimiter, unless the new name asks for the other kind.
            delimiter = (suffix == sheet_suffix(stream) and grid.delimiter) or ("\t" if suffix == ".tsv" else ",")
            _write_delimited(file, _extended(grid, added), grid, delimiter)
    return len(added) - 1


def _added_cells(predictions: Iterable[Prediction], taxonomy: Taxonomy) -> list[list[Any]]:
    """Return the new columns' titles, and then their cells for each document. Only the deepest labels are shown."""

    @cache
    def ancestors(label: str) -> set[str]:
        return {taxonomy.labels[above] for above in taxonomy.lineage[[taxonomy.index[label]]].indices} - {label}

    rows = [[*label_cells("predicted", [], {}, taxonomy), *option_cells({"review": False}, taxonomy)]]
    for prediction in predictions:
        above = set[str]().union(*map(ancestors, prediction["labels"]))
        deepest = [label for label in prediction["labels"] if label not in above]
        cells = label_cells("predicted", deepest, prediction["scores"], taxonomy) | option_cells(prediction, taxonomy)
        if len(rows) == 1:
            rows[0] = list(cells)
        rows.append([cells.get(title, "") for title in rows[0]])
    return rows


def _grid(stream: RowStream) -> Grid:
    if stream.kind != "xlsx":
        return delimited_grid(stream) if stream.kind == "csv" and not stream.is_blank else record_grid(stream)
    name, *others = (layout := layout_of(stream)).sheets
    if others:
        raise InputError(f"{stream.path} has documents on several sheets. Write .xlsx, or choose one with --sheet")
    rows = read_sheets(stream.path, name)[0].rows
    width = _filled_width(cells for _, cells in rows)
    return Grid([(line, cells[:width]) for line, cells in rows], layout)


def _filled_width(rows: Iterable[list[str]]) -> int:
    return max((position + 1 for cells in rows for position, cell in enumerate(cells) if cell), default=0)


def _by_line(layout: Layout, added: list[list[Any]]) -> Iterator[tuple[int, list[Any]]]:
    if len(layout.lines) != len(added) - 1:
        raise InputError(f"the file has {len(layout.lines):,} documents, but there are {len(added) - 1:,} predictions")
    if not layout.header_line:
        log.info("The file has no header, so the new columns have none. They are %s", ", ".join(added[0]))
    return zip(layout.lines, added[1:], strict=True)


def _free_titles(titles: list[str], header: list[str]) -> list[str]:
    """Number the new titles if the sheet has any of them already, as it does if it has come back before."""
    taken = set(map(column_name, header))
    endings = (f"_{number}" if number > 1 else "" for number in count(1))
    ending = next(end for end in endings if taken.isdisjoint(column_name(title + end) for title in titles))
    return [title + ending for title in titles]


def _extended(grid: Grid, added: list[list[Any]]) -> Iterator[list[Any]]:
    """Yield every row. Titles, blank rows and footers are not documents, and stay as they are."""
    beside, width = dict(_by_line(grid.layout, added)), max(len(cells) for _, cells in grid.rows)
    for line, cells in grid.rows:
        more = _free_titles(added[0], cells) if line == grid.layout.header_line else beside.get(line)
        yield cells if more is None else [*cells, *[""] * (width - len(cells)), *more]


def _write_delimited(file: BinaryIO, rows: Iterable[list[Any]], grid: Grid, delimiter: str) -> None:
    # Excel recognises UTF-8 only by its byte-order mark, but a file that had none is for programs that expect none.
    text = io.TextIOWrapper(file, "utf-8" if grid.is_plain_utf8 else "utf-8-sig", newline="")
    special, guarded = re.compile(f'["\r\n{re.escape(delimiter)}]|{_HIDES_FORMULA.pattern}'), 0
    text.write(f"sep={delimiter}{grid.line_end}" * grid.names_delimiter)
    for row in rows:
        cells = [cell if _HARMLESS.match(cell) else guard_cell(cell) for cell in map(str, row)]
        guarded += sum(cell != str(old) for cell, old in zip(cells, row, strict=True))
        quoted = ('"' + cell.replace('"', '""') + '"' if special.search(cell) else cell for cell in cells)
        text.write(delimiter.join(quoted) + grid.line_end)
    text.detach()
    if guarded:
        log.warning("%d cell(s) would run as formulas, and now start with an apostrophe. An .xlsx needs none", guarded)


def _write_workbook(file: BinaryIO, out: Path, rows: Iterable[list[Any]]) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    rows = list(rows)
    if len(rows) > _SHEET_ROWS:
        raise InputError(f"{out}: a sheet holds at most {_SHEET_ROWS:,} rows. Write CSV instead")
    for line, row in enumerate(rows, 1):
        if any(len(str(cell)) > _CELL_CHARACTERS for cell in row):
            raise InputError(
                f"{out}: row {line} has a text of more than {_CELL_CHARACTERS:,} characters, "
                "which a cell cannot hold. Write CSV instead"
            )
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")
    for row in rows:
        sheet.append([_fill(WriteOnlyCell(sheet), value) for value in row])
    book.save(file)


def _extend_workbook(file: BinaryIO, source: Path, layout: Layout, added: list[list[Any]]) -> None:
    """Save a copy of the workbook, with its other sheets and its formats, and with values in place of formulas."""
    import openpyxl

    read = {sheet.name: sheet.rows for sheet in read_sheets(source)}
    with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles and extensions that it does not know.
        # It cannot keep a formula together with its value, and a formula with none is blank to every program but Excel.
        book = openpyxl.load_workbook(io.BytesIO(read_bytes(source)), data_only=True, rich_text=True)
    for name, rows in read.items():
        for line, cells in rows:
            for column in (at for at, cell in enumerate(cells, 1) if has_no_saved_value(cell)):
                _fill(book[name].cell(line, column), cells[column - 1])

    widths = {}
    for name, header_line in layout.sheets.items():
        sheet, rows = book[name], read[name]
        merged = [span.max_col for span in sheet.merged_cells.ranges if span.max_row >= header_line]
        width = widths[name] = max([_filled_width(cells for _, cells in rows), *merged])
        for column, title in enumerate(_free_titles(added[0], rows[header_line - 1][1]) * bool(header_line), width + 1):
            _fill(sheet.cell(header_line, column), title)._style = copy(sheet.cell(header_line, width)._style)
    for line, values in _by_line(layout, added):
        name = getattr(line, "sheet", next(iter(widths)))
        for column, value in enumerate(values, widths[name] + 1):
            _fill(book[name].cell(int(line), column), value)
    book.save(file)


def _fill(cell: Any, value: str | float) -> Any:
    """Set a cell and return it. A text stays a text, even if it starts with an equals sign."""
    if isinstance(value, str):
        cell.value = _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", value) or None
        cell.data_type = "s" if value else "n"
    else:
        cell.value = value
    return cell
