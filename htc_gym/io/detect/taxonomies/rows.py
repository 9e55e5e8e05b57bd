"""Finding the table in the rows of a CSV file or a sheet: its header, if it has one, and where it ends."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from htc_gym.io.detect.header import Header, find_header
from htc_gym.io.detect.readings import Reading
from htc_gym.io.detect.taxonomies import headers
from htc_gym.io.detect.taxonomies.choice import either, read_grid
from htc_gym.io.detect.taxonomies.codes import CODE, are_codes
from htc_gym.io.detect.taxonomies.lists import from_lines
from htc_gym.io.tables.table import HEADER_WITHIN_ROWS, Row, Table, column_name
from htc_gym.io.taxonomies.draft import ROOT_WORDS, Draft
from htc_gym.io.taxonomies.layout import Grid
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.io.text import line_error
from htc_gym.taxonomy import check_label_count
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

_Indents = Callable[[], dict[tuple[int, str], str]]
_RULE = re.compile(r"(:?-{3,}:?)?")
_MOST_CELLS = 50_000_000
_FOOTER = re.compile(
    r"(grand )?totals?:?( *\d.*)?|(source|notes?|generated|exported|printed|copyright)\b.*[:\d].*|©.*|\(?\d+ rows\b.*",
    re.IGNORECASE,
)


def filled_rows(rows: Iterable[Row]) -> list[Row]:
    """Drop empty rows and the rule under a typed header. Stop once the rows hold more labels than the limit."""
    filled = (row for row in rows if not all(map(_RULE.fullmatch, row[1])))
    kept = list(islice(filled, HEADER_WITHIN_ROWS))
    if not kept:
        return []
    positions = headers.label_columns([column_name(cell) for cell in kept[find_header(kept, headers.is_known).row][1]])
    labels = set()
    for line, cells in filled:
        kept.append((line, cells))
        labels.add(tuple(cells[position] for position in positions if position < len(cells)))
        check_label_count(len(labels))
    return kept


def named_header(rows: Sequence[Row], options: TaxonomyOptions) -> Header:
    """Find the header by its titles: the usual ones, and those that the flags name."""
    flagged = {column_name(title) for title in options.column_titles() if not title.isdecimal()}
    usual = headers.known_in(rows)
    header = find_header(rows, lambda name: name in flagged or usual(name))
    # Below a header, a flag's word may also be a value.
    for row, (_, cells) in enumerate(rows[:HEADER_WITHIN_ROWS] if flagged and header.hits < 2 else []):
        if flagged <= set(map(column_name, cells)):
            return Header(len(flagged), row)
    return header


def from_rows(path: Path, rows: list[Row], delimiter: str, options: TaxonomyOptions, indents: _Indents) -> Draft:
    """Read a sheet's filled rows, or a text file's if there is a `delimiter`."""
    if not rows:
        raise InputError("the file is empty")

    def read(line: int) -> Draft:
        return read_grid(Grid(_table(path, rows, line), indents), options)

    header = named_header(rows, options)
    start, titles = rows[header.row]
    given = headers.header_row(options)
    if not header.hits and _count_columns(rows) == 1:
        found = indents()
        texts = [(line, "".join(cells)) for line, cells in rows]
        return from_lines(path, [(line, found.get((line, text), "") + text) for line, text in texts], options)
    if given is not None:
        return read(given)
    for line, cells in rows[header.row :] if header.hits and delimiter else []:
        if any(cells[len(titles) :]):
            cause = f"{len(cells)} cells under {len(titles)} columns. Quote any cell that holds {delimiter!r}"
            raise line_error(path, line, cause)
    lines = _header_lines(rows, header) if header.hits else _unnamed_header_lines(_without_comments(rows))
    if len(lines) == 1:
        return read(lines[0])
    ways = []
    for line in lines:
        way = Reading(f"Labels below line {line}" if line else "No header", [("taxonomy_header_row", str(line))])
        ways.append((way, partial(read, line)))
    draft = either(f"line {lines[0] or start} may be a header or a title, or may hold labels", ways)
    draft.top_rows = rows
    return draft


def _header_lines(rows: Sequence[Row], header: Header) -> list[int]:
    """The rows above a header are titles, unless several are as full as it is."""
    line, titles = rows[header.row]
    full = [cells for _, cells in _without_comments(rows[: header.row]) if sum(map(bool, cells)) >= len(titles)]
    return [line, 0] if len(full) > 1 else [line]


def _unnamed_header_lines(rows: Sequence[Row]) -> list[int]:
    """List the lines that the labels may start below, where no title is a known one. 0 is for no header."""
    first = next((row for row, (_, cells) in enumerate(rows) if sum(map(bool, cells)) > 1), None)
    if first is None or first >= HEADER_WITHIN_ROWS:
        return [0]
    line, cells = rows[first]
    body = [others + [""] * (len(cells) - len(others)) for _, others in rows[first + 1 :]]
    below = {cell for others in body for cell in others if cell}
    # Lone cells at the top may be titles, unless they are ids or come again as labels.
    lone = ["".join(others) for _, others in rows[:first]]
    if are_codes(lone) or not below.union(cells).isdisjoint(lone):
        return [0]
    lines = [rows[first - 1][0], 0] if lone and cells[0] and rows[0][1][0] else [0]
    is_data = any(cell in below or cell.isdigit() or column_name(cell) in ROOT_WORDS for cell in cells)
    if is_data or not body:
        return lines
    filled = [position for position, cell in enumerate(cells) if cell]
    for position in filled:
        column = [others[position] for others in body if others[position]]
        is_key = position == filled[0] or len(set(column)) == len(column)
        # A title such as `isco08` has a digit, but starts with letters that no code below does.
        letters = re.match(r"[^\W\d]{2}", cells[position])
        is_word = letters and not any(re.match(r"[^\W\d]{2}", cell) for cell in column)
        if is_key and len(column) > 1 and are_codes(column) and (is_word or not CODE.fullmatch(cells[position])):
            # A word stands over codes. In capitals it may be a code too, as TOTAL is.
            return [line, 0] if cells[position].isupper() else [line]
    # A full row that shares nothing with rows that share much may be a header in words that are not known.
    tops = [others[filled[0]] for others in body]
    is_full = all(sum(map(bool, others)) <= len(filled) for others in body)
    return [line, *lines] if is_full and tops[0] and (len(set(tops)) < len(tops) or "" in tops) else lines


def _count_columns(rows: Sequence[Row]) -> int:
    return len({position for _, cells in rows for position, cell in enumerate(cells) if cell})


def _without_comments(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if not row[1][0].startswith("# ")]


def _table(path: Path, rows: Sequence[Row], header_line: int) -> Table:
    """Build the table under the header on a line, or of all the rows if that is 0."""
    titles = next((cells for line, cells in rows if line == header_line), [])
    if header_line and not titles:
        raise InputError(f"--taxonomy-header-row is {header_line}, but no row starts on that line")
    if not header_line:
        rows = _without_comments(rows)
    body = [(line, cells) for line, cells in rows if line > header_line and (cells != titles or len(titles) == 1)]
    width = max([len(titles), *(len(cells) for _, cells in body)])
    if width * len(body) > _MOST_CELLS:
        raise InputError(f"its rows and columns make more than {_MOST_CELLS:,} cells, which is the limit")
    body = [(line, cells + [""] * (width - len(cells))) for line, cells in _without_footers(path, body, len(titles))]
    # One title over several columns names none of them.
    if not header_line or sum(map(bool, titles)) == 1 < _count_columns(body):
        return Table(path, [str(number + 1) for number in range(width)], body, has_header=False)
    return Table(path, titles + [""] * (width - len(titles)), body, header_line=header_line)


def _without_footers(path: Path, rows: list[Row], width: int) -> list[Row]:
    """Under a header, drop the last rows if each is one note such as `Source: ...` or a total, below fuller rows."""
    end = len(rows)
    while end > 1 and width > 1:
        line, cells = rows[end - 1]
        words = [cell for cell in cells if cell and not cell.isdigit()]
        # A row that fills as many cells as the one above is a label, even if it is called Total.
        is_short = sum(map(bool, cells)) < max(sum(map(bool, rows[end - 2][1])), 2)
        if len(words) != 1 or not is_short or not _FOOTER.fullmatch(words[0][:200]):
            break
        log.warning("%s, line %d: left out %r as a footer", path, line, words[0][:60])
        end -= 1
    return rows[:end]
