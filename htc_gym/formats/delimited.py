"""CSV and TSV, as spreadsheets and scripts save them."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from htc_gym.formats.table import HEADER_WITHIN_ROWS, Known, Row, check_width, find_header
from htc_gym.formats.text import line_error, numbered_lines
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError

_SAMPLE_LINES = 2000


def delimited_rows(
    path: Path, chunks: Iterable[str], known: Known, delimiter: str | None = None
) -> tuple[str, Iterator[Row]]:
    """The delimiter, and every row with the line that it starts on. `chunks` is iterated several times."""
    first = next(numbered_lines(path, chunks), (1, ""))[1]
    hint = re.fullmatch(r'"?sep=([^"\n])"?\s*', first)  # Excel's way of naming the delimiter

    def lines() -> Iterator[str]:
        return ("\n" if hint and number == 1 else line + "\n" for number, line in numbered_lines(path, chunks))

    csv.field_size_limit(limits.LINE_CHARACTERS)
    # When two delimiters fit equally well, the file's suffix decides.
    marks, top = ",\t;|" if ".csv" in path.name.lower() else "\t,;|", list(islice(lines(), _SAMPLE_LINES))
    mark = delimiter or (hint[1] if hint else max(marks, key=lambda one: _delimiter_score(path, top, one, known)))
    padding = re.compile(rf'(?<=[^"]") +(?={re.escape(mark)}|\n)')  # Stray spaces after closing quotes
    errors = []
    for source in (lines, lambda: (padding.sub("", line) for line in lines())):
        try:
            deque(_rows(path, source(), mark, csv.QUOTE_MINIMAL), 0)
            return mark, _rows(path, source(), mark, csv.QUOTE_MINIMAL)
        except InputError as error:
            errors.append(error)
    # Tab-separated files are often written with no quoting, so that a quotation mark is only a character.
    if mark != "\t":
        raise errors[0]
    return mark, _rows(path, lines(), mark, csv.QUOTE_NONE)


def _delimiter_score(path: Path, lines: list[str], delimiter: str, known: Known) -> tuple[float, ...]:
    """A sort key: how many known column names the delimiter reveals, and then how evenly it cuts the rows."""
    rows: list[Row] = []
    with suppress(InputError):
        found = _rows(path, lines, delimiter, csv.QUOTE_MINIMAL, strict=False)
        rows.extend(islice((row for row in found if any(row[1])), 3 * HEADER_WITHIN_ROWS))
    if not rows:
        return (0, 0, 0)
    header = find_header(rows, known)
    width, count = Counter(len(cells) for _, cells in rows[header.row :]).most_common(1)[0]
    even = count / len(rows) * (width > 1)
    if header.hits:
        return (header.hits, len(rows[header.row][1]) > 1, even * (width == len(rows[header.row][1])))
    # A tab is seldom part of a text, so rows of uneven length are no evidence against it.
    tabbed = delimiter == "\t" and sum(len(cells) > 1 for _, cells in rows) > len(rows) / 2
    return (0, 1 if tabbed else even * (even > 0.6), tabbed)


def _rows(path: Path, lines: Iterable[str], delimiter: str, quoting: int, strict: bool = True) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=delimiter != " ", strict=strict)  # type: ignore[arg-type]
    line = 1
    try:
        for cells in reader:
            check_width(path, len(cells), line)
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise line_error(path, line, f"a quoted cell is not closed properly ({error})") from None
