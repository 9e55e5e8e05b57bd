"""Reading xlsx workbooks, with each cell as the sheet and its number format display it."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from htc_gym.io.tables.table import Row, check_width
from htc_gym.io.text import check_unpacked, read_bytes
from htc_gym.utils.errors import InputError, is_out_of_memory, unknown

SHEET_ROWS = 2**20
NO_SAVED_VALUES = (
    "the workbook has no saved values for its formulas. Open it in a spreadsheet program and save it again"
)
# A formula that refers to a cell or calls a function
FORMULA = re.compile(r"=.*?(?:[A-Z]\$?\d|[A-Z]\()", re.DOTALL)
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')

# A quoted or escaped literal, a currency in brackets, spacing or a colour to drop, or one character of the format.
_TOKEN = re.compile(r'"([^"]*)"|\\(.)|\[\$([^-\[\]]*+)[^\[\]]*+\]|[_*].|\[[A-Za-z]\w*\]|(General|.)', re.IGNORECASE)
_DIGITS = ("0", "#", "?")
# Scientific notation, fractions and conditions. They never spell a label's code, so the plain number is given.
_UNSUPPORTED = ("E", "e", "[", "/")
_CONTEXT = Context(prec=1000, rounding=ROUND_HALF_UP)
_LONGEST_FORMAT = 255


class _UnsavedFormula(str):
    """A formula with no saved value. A script also writes one for any text that starts with "=", so it may be that."""


class _CellCount:
    """The cells of a workbook so far. A few bytes can stand for many, so they count towards the limit on unpacking."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._count = 0

    def add(self, cells: int) -> None:
        self._count += cells
        check_unpacked(self._path, self._count)


class Sheet(NamedTuple):
    name: str
    rows: list[Row]
    is_hidden: bool
    spans: list[tuple[int, range]]  # The line and the column positions of each cell that is merged across columns


def is_unsaved_formula(cell: object) -> bool:
    """Whether a cell is a formula with no saved value that refers to other cells or calls a function."""
    return isinstance(cell, _UnsavedFormula) and bool(FORMULA.match(cell))


def filled_width(rows: Iterable[Row]) -> int:
    """The number of columns up to the last one that holds anything."""
    width = 0
    for _, cells in rows:
        for column, cell in enumerate(cells, 1):
            if cell and column > width:
                width = column
    return width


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
    worksheets = [typed[name]] if name else typed.worksheets
    sheets = []
    cell_count = _CellCount(path)
    for worksheet in worksheets:
        rows = _read_rows(path, worksheet, computed[worksheet.title], cell_count)
        spans = _fill_merged_cells(rows, archive.read(worksheet._worksheet_path), cell_count)
        is_hidden = name is None and worksheet.sheet_state != "visible"
        sheets.append(Sheet(worksheet.title, rows, is_hidden, spans))
    if not sheets:
        raise InputError(f"{path}: the file is empty")
    return sheets


def _check_rows(path: Path, count: int) -> None:
    if count > SHEET_ROWS:
        raise InputError(f"{path}: a sheet has more than {SHEET_ROWS:,} rows, which is the limit. Save it as CSV")


def _fill_merged_cells(rows: list[Row], sheet_xml: bytes, cell_count: _CellCount) -> list[tuple[int, range]]:
    """Copy each cell that is merged downwards into its rows, and return the `Sheet.spans` of those merged across."""
    from openpyxl.utils import range_boundaries

    spans = []
    for merged in _MERGED.findall(sheet_xml):
        left, top, right, bottom = range_boundaries(merged.decode())
        if right > left:
            spans.append((top, range(left - 1, right)))
        merged_rows = rows[top - 1 : bottom]
        cell_count.add(sum(max(1, left - len(cells)) for _, cells in merged_rows))
        if merged_rows:
            _copy_down(merged_rows, left - 1)
    return spans


def _copy_down(rows: list[Row], column: int) -> None:
    """A cell merged downwards, such as a category beside several documents, applies to each of its filled rows."""
    _, top_cells = rows[0]
    if column >= len(top_cells):
        return
    for _, cells in rows[1:]:
        if any(cells):
            cells.extend([""] * (column + 1 - len(cells)))
            cells[column] = top_cells[column]


def _read_rows(path: Path, typed: Any, computed: Any, cell_count: _CellCount) -> list[Row]:
    """The rows of one sheet, from its two views."""
    typed.reset_dimensions()  # The stated size is often wrong.
    rows = []
    formulas: set[tuple[int, int]] = set()
    for line, cells in enumerate(typed.iter_rows(), 1):
        cell_count.add(len(cells))
        _check_rows(path, line)
        check_width(path, len(cells), line)
        texts = [""] * len(cells)
        for column, cell in enumerate(cells):
            if cell.value is not None:
                texts[column] = _displayed_text(cell)
                if cell.data_type == "f":
                    formulas.add((line, column))
        rows.append((line, texts))
    if not formulas:
        return rows
    saved = _saved_values(computed, formulas, len(rows))
    for line, column in formulas:
        _, texts = rows[line - 1]
        if (line, column) in saved:
            texts[column] = _displayed_text(saved[line, column])
        else:
            texts[column] = _UnsavedFormula(texts[column])
    return rows


def _saved_values(computed: Any, formulas: set[tuple[int, int]], row_count: int) -> dict[tuple[int, int], Any]:
    """The computed cell, by its line and column, of each of the `formulas` whose value was saved."""
    computed.reset_dimensions()
    saved = {}
    for line, cells in enumerate(islice(computed.iter_rows(), row_count), 1):
        for column, cell in enumerate(cells):
            if (line, column) in formulas and (cell.value is not None or cell.data_type in ("s", "str")):
                saved[line, column] = cell
    # XlsxWriter cannot compute, and saves 0 as the value of every formula.
    if len(saved) > 1 and all(cell.value == 0 and cell.data_type == "n" for cell in saved.values()):
        return {}
    return saved


def _displayed_text(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    value = getattr(cell.value, "text", cell.value)  # An array formula is an object.
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return displayed_number(value, cell.number_format or "General")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if value is None:
        return ""
    text = unescape(str(value)).encode(errors="replace").decode()
    return text.replace("\r\n", "\n").strip()


class _Token(NamedTuple):
    """A piece of a number format: text to show as it is, or a code."""

    text: str
    is_literal: bool

    @property
    def is_placeholder(self) -> bool:
        return not self.is_literal and self.text in _DIGITS


def displayed_number(value: float, number_format: str) -> str:
    """A number as its format displays it, so that the code 110 under `00\\.00` is `01.10`.

    Thousands separators are left out, since they depend on the reader's locale.
    """
    plain = str(value) if isinstance(value, int) else f"{value:.15g}"
    if number_format == "General" or len(number_format) > _LONGEST_FORMAT or not abs(value) < 1e100:
        return plain
    sections = _sections(number_format)
    sign = ""
    if value < 0 and len(sections) > 1:
        tokens = sections[1]
    elif value == 0 and len(sections) > 2:
        tokens = sections[2]
    else:
        tokens = sections[0]
        sign = "-" if value < 0 else ""
    codes = [token.text for token in tokens if not token.is_literal]
    if not tokens or any(code in _UNSUPPORTED for code in codes):
        return plain

    point = tokens.index(_Token(".", False)) if "." in codes else len(tokens)
    whole_tokens = tokens[:point]
    fraction_tokens = tokens[point:]
    places = sum(token.is_placeholder for token in fraction_tokens)
    scaled = _CONTEXT.multiply(abs(Decimal(plain)), 100 ** codes.count("%"))
    rounded = _CONTEXT.quantize(scaled, Decimal(1).scaleb(-places))
    whole, _, fraction = f"{rounded:f}".partition(".")
    general = plain.lstrip("-")
    # The whole part fills its placeholders from the right, and the fraction from the left.
    backwards = _fill(whole_tokens[::-1], whole.lstrip("0")[::-1], general)
    pieces = backwards[::-1] + _fill(fraction_tokens, fraction.rstrip("0"), general)
    return (sign + "".join(pieces)).strip()


def _fill(tokens: list[_Token], digits: str, general: str) -> list[str]:
    """The text for each token. Each placeholder takes one of `digits`, and the last takes any that are left over."""
    replacements = {",": "", "@": general, "general": general}
    placeholders_left = sum(token.is_placeholder for token in tokens)
    pieces = []
    for token in tokens:
        if token.is_literal:
            pieces.append(token.text)
        elif not token.is_placeholder:
            pieces.append(replacements.get(token.text.lower(), token.text))
        elif not digits:
            pieces.append("0" if token.text == "0" else "")
        elif placeholders_left > 1:
            pieces.append(digits[0])
            digits = digits[1:]
            placeholders_left -= 1
        else:
            pieces.append(digits[::-1])  # Only a whole part has digits left over, and it comes backwards.
    return pieces


@lru_cache(maxsize=256)
def _sections(number_format: str) -> list[list[_Token]]:
    """The tokens of the formats for positive numbers, negative ones and zero, as far as they are given."""
    sections: list[list[_Token]] = [[]]
    for quoted, escaped, currency, code in _TOKEN.findall(number_format):
        literal = quoted + escaped + currency  # At most one group has matched.
        if code == ";":
            sections.append([])
        elif code:
            sections[-1].append(_Token(code, is_literal=False))
        elif literal:
            sections[-1].append(_Token(literal, is_literal=True))
    return sections
