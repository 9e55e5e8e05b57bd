"""CSV and TSV, as spreadsheets and scripts save them."""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from htc_gym.io.tables.table import Row, check_width
from htc_gym.io.text import line_error, numbered_lines
from htc_gym.utils import limits

_NAMED_DELIMITER = re.compile(r'"?sep=([^"\n])"?\s*')
_FENCE = "```"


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
