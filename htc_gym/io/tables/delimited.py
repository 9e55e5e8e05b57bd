"""CSV and TSV as spreadsheets and scripts save them, and the apostrophe that keeps a cell from running as a formula."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from htc_gym.io.tables.table import Row, Table, check_width
from htc_gym.io.text import line_error, numbered_lines
from htc_gym.utils import limits

_NAMED_DELIMITER = re.compile(r'"?sep=([^"\n])"?\s*')
_FENCE = "```"

# A text that starts with an apostrophe and a sign gets another, so that taking one off always gives the text back.
_FORMULA = re.compile(r"[\s']*[=+\-@\uff1d\uff0b\uff0d\uff20]|'*[\t\r]")
# A number, a telephone number or a dash may start with a sign, but can run nothing.
_HARMLESS = re.compile(r"[ ']*[+-][\d\s.,:%()-]*(?:[eE][+-]?\d+)?")

# The columns of a sheet to fill in, as `column_name` spells them. The advice is only there for a person to read.
_ADVICE_COLUMNS = {"suggested", "suggestednames", "current", "currentnames", "doubt"}
_SHEET_COLUMNS = {"id", "text", "textpair", "labels"} | _ADVICE_COLUMNS


def named_delimiter(path: Path, chunks: Iterable[str]) -> str | None:
    """The delimiter that the first line names in Excel's way, as in `sep=;`."""
    _, first = next(numbered_lines(path, chunks), (1, ""))
    match = _NAMED_DELIMITER.fullmatch(first)
    return match[1] if match else None


def csv_lines(path: Path, chunks: Iterable[str]) -> Iterator[str]:
    """The lines, with an empty one in place of Excel's `sep=`, and of the fences around a table copied from a chat."""
    is_fenced = False
    for number, line in numbered_lines(path, chunks):
        if number == 1:
            is_fenced = line.startswith(_FENCE)
        is_fence = is_fenced and line.startswith(_FENCE)
        names_delimiter = number == 1 and _NAMED_DELIMITER.fullmatch(line)
        if is_fence or names_delimiter:
            yield "\n"
        else:
            yield line + "\n"


def csv_rows(
    path: Path, lines: Iterable[str], delimiter: str, quoted: bool = True, strict: bool = True
) -> Iterator[Row]:
    """Each row with the line that it starts on."""
    csv.field_size_limit(limits.LINE_CHARACTERS)
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=delimiter != " ",
        strict=strict,
    )
    line = 1
    try:
        for cells in reader:
            check_width(path, len(cells), line)
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise line_error(path, line, f"a quoted cell is not closed properly ({error})") from None


def advice_columns(table: Table) -> set[int]:
    """The positions of the advice in a sheet to fill in. It is never taken for a text or a label that is missing.

    Unlike `is_guarded`, this also knows a sheet whose text or labels were deleted, but not one with other columns.
    """
    names = set(table.names)
    if not {"id", "suggested"} <= names <= _SHEET_COLUMNS:
        return set()
    return {position for position, name in enumerate(table.names) if name in _ADVICE_COLUMNS}


def needs_guard(cell: str) -> bool:
    """Whether a spreadsheet program would run a CSV cell as a formula, unless an apostrophe is put before it."""
    return bool(_FORMULA.match(cell)) and not _HARMLESS.fullmatch(cell)


def guard_cell(cell: str) -> str:
    return f"'{cell}" if needs_guard(cell) else cell


def unguard_cell(cell: str) -> str:
    if cell.startswith("'") and needs_guard(cell[1:]):
        return cell[1:]
    return cell


def is_guarded(header: Iterable[str]) -> bool:
    """Whether these are the column names of a table that we wrote. In any other, an apostrophe is the user's."""
    names = set(header)
    if "predictedids" in names:  # The user's own sheet, returned with predictions
        return True
    # A sheet to fill in, or a table of predictions
    return {"id", "text", "labels"} <= names and ("suggested" in names or "scores" in names)


def unguard_table(table: Table) -> Table:
    if not is_guarded(table.names):
        return table
    rows = [(line, [unguard_cell(cell).strip() for cell in cells]) for line, cells in table.rows]
    return replace(table, rows=rows)
