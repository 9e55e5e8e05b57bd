"""Finding the table in a CSV file or a workbook: its sheet, its header if it has one, and where it ends."""

import io
import re
import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path

from htc_gym.io.detect.cells import count_filled
from htc_gym.io.detect.header import Header, find_header
from htc_gym.io.detect.names import flagged_names
from htc_gym.io.detect.readings import Reading
from htc_gym.io.detect.taxonomies import headers
from htc_gym.io.detect.taxonomies.choice import Alternative, offer_alternatives, read_grid
from htc_gym.io.detect.taxonomies.codes import CODE, are_codes
from htc_gym.io.detect.taxonomies.lists import from_lines
from htc_gym.io.tables.excel import read_sheets
from htc_gym.io.tables.table import HEADER_WITHIN_ROWS, Row, Table, column_name
from htc_gym.io.taxonomies.draft import ROOT_WORDS, Draft
from htc_gym.io.taxonomies.layout import Grid, Indents
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.io.text import line_error, read_bytes
from htc_gym.taxonomy import check_label_count
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log

_TWO_LETTERS = re.compile(r"[^\W\d]{2}")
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
    _, titles = kept[find_header(kept, headers.is_known).row]
    positions = headers.label_columns(list(map(column_name, titles)))
    labels = set()
    for line, cells in filled:
        kept.append((line, cells))
        labels.add(tuple(cells[position] for position in positions if position < len(cells)))
        check_label_count(len(labels))
    return kept


def _named_header(rows: Sequence[Row], options: TaxonomyOptions) -> Header:
    """Find the header by its titles: the usual ones, and those that the flags name."""
    flagged = flagged_names(options.column_titles())
    is_usual = headers.known_in(rows)
    header = find_header(rows, lambda name: name in flagged or is_usual(name))
    if flagged and header.hits < 2:
        # Take the first row that has all the flags' words, since below a header such a word may also be a value.
        for row, (_, cells) in enumerate(rows[:HEADER_WITHIN_ROWS]):
            if flagged <= set(map(column_name, cells)):
                return Header(len(flagged), row)
    return header


def from_rows(path: Path, rows: list[Row], delimiter: str, options: TaxonomyOptions, indents: Indents) -> Draft:
    """Read a sheet's filled rows, or a text file's if there is a `delimiter`."""
    if not rows:
        raise InputError("the file is empty")

    def read(header_line: int) -> Draft:
        return read_grid(Grid(_table(path, rows, header_line), indents), options)

    header = _named_header(rows, options)
    flagged_line = headers.header_row(options)
    if not header.hits and _count_columns(rows) == 1:
        return from_lines(path, _as_lines(rows, indents), options)
    if flagged_line is not None:
        return read(flagged_line)
    if header.hits:
        if delimiter:
            _refuse_extra_cells(path, rows[header.row :], delimiter)
        lines = _header_lines(rows, header)
    else:
        lines = _unnamed_header_lines(_without_comments(rows))
    if len(lines) == 1:
        return read(lines[0])

    alternatives = []
    for line in lines:
        words = f"Labels below line {line}" if line else "No header"
        alternatives.append(Alternative(Reading(words, [("taxonomy_header_row", str(line))]), partial(read, line)))
    draft = offer_alternatives(f"line {lines[0]} may be a header or a title, or may hold labels", alternatives)
    draft.top_rows = rows
    return draft


def _as_lines(rows: Sequence[Row], indents: Indents) -> list[tuple[int, str]]:
    """The rows of a single column as lines of text, with their indentation."""
    spaces = indents()
    lines = []
    for line, cells in rows:
        text = "".join(cells)
        lines.append((line, spaces.get((line, text), "") + text))
    return lines


def _refuse_extra_cells(path: Path, rows: Sequence[Row], delimiter: str) -> None:
    """Refuse a row that has more cells than the first, which is the header."""
    _, titles = rows[0]
    for line, cells in rows:
        if any(cells[len(titles) :]):
            cause = f"{len(cells)} cells under {len(titles)} columns. Quote any cell that holds {delimiter!r}"
            raise line_error(path, line, cause)


def _header_lines(rows: Sequence[Row], header: Header) -> list[int]:
    """List the header's line, and 0 for no header if several rows above it are too full to be titles."""
    line, titles = rows[header.row]
    full = [cells for _, cells in _without_comments(rows[: header.row]) if count_filled(cells) >= len(titles)]
    return [line, 0] if len(full) > 1 else [line]


def _unnamed_header_lines(rows: Sequence[Row]) -> list[int]:
    """List the lines that the labels may start below, where no title is a known one. 0 is for no header."""
    first = next((row for row, (_, cells) in enumerate(rows) if count_filled(cells) > 1), None)
    if first is None or first >= HEADER_WITHIN_ROWS:
        return [0]
    line, cells = rows[first]
    body = [_padded(others, len(cells)) for _, others in rows[first + 1 :]]
    below = set(filter(None, chain.from_iterable(body)))

    # Lone cells at the top may be titles, unless they are ids or come again as labels.
    lone = ["".join(others) for _, others in rows[:first]]
    if are_codes(lone) or not below.union(cells).isdisjoint(lone):
        return [0]
    lines = [0]
    _, top_cells = rows[0]
    if lone and cells[0] and top_cells[0]:
        last_title_line, _ = rows[first - 1]
        lines.insert(0, last_title_line)

    is_data = any(cell in below or cell.isdigit() or column_name(cell) in ROOT_WORDS for cell in cells)
    if is_data or not body:
        return lines
    word = _word_over_codes(cells, body)
    if word is not None:
        return [line, 0] if word.isupper() else [line]  # In capitals it may be a code too, as TOTAL is.
    if _differs_from_grouped_rows(cells, body):
        lines.insert(0, line)
    return lines


def _word_over_codes(cells: list[str], body: list[list[str]]) -> str | None:
    """Find a cell that is not a code, above codes that come first in their rows or all differ."""
    filled = [position for position, cell in enumerate(cells) if cell]
    for position in filled:
        cell = cells[position]
        column = [others[position] for others in body if others[position]]
        is_key = position == filled[0] or len(set(column)) == len(column)
        if not is_key or len(column) < 2 or not are_codes(column):
            continue
        # A title such as `isco08` has a digit, but starts with letters that no code below does.
        starts_unlike_codes = bool(_TWO_LETTERS.match(cell)) and not any(map(_TWO_LETTERS.match, column))
        if starts_unlike_codes or not CODE.fullmatch(cell):
            return cell
    return None


def _differs_from_grouped_rows(cells: list[str], body: list[list[str]]) -> bool:
    """Whether a row that shares nothing with the body may be its header: it is full, and they share first cells."""
    filled = [position for position, cell in enumerate(cells) if cell]
    is_fullest = all(count_filled(others) <= len(filled) for others in body)
    firsts = [others[filled[0]] for others in body]
    are_grouped = len(set(firsts)) < len(firsts) or "" in firsts
    return is_fullest and bool(firsts[0]) and are_grouped


def _padded(cells: list[str], width: int) -> list[str]:
    return cells + [""] * (width - len(cells))


def _count_columns(rows: Sequence[Row]) -> int:
    """The number of columns that hold anything."""
    positions: set[int] = set()
    for _, cells in rows:
        positions.update(position for position, cell in enumerate(cells) if cell)
    return len(positions)


def _without_comments(rows: Sequence[Row]) -> list[Row]:
    return [(line, cells) for line, cells in rows if not cells[0].startswith("# ")]


def _table(path: Path, rows: Sequence[Row], header_line: int) -> Table:
    """Build the table under the header on a line, or of all the rows if that is 0."""
    titles = next((cells for line, cells in rows if line == header_line), [])
    if not header_line:
        rows = _without_comments(rows)
    elif not titles:
        raise InputError(f"--taxonomy-header-row is {header_line}, but no row starts on that line")
    body = [(line, cells) for line, cells in rows if line > header_line]
    if len(titles) > 1:  # The header may be repeated, as on each printed page.
        body = [(line, cells) for line, cells in body if cells != titles]
    widest_row = max((len(cells) for _, cells in body), default=0)
    width = max(len(titles), widest_row)
    if width * len(body) > _MOST_CELLS:
        raise InputError(f"its rows and columns make more than {_MOST_CELLS:,} cells, which is the limit")
    if len(titles) > 1:
        body = _without_footers(path, body)
    body = [(line, _padded(cells, width)) for line, cells in body]
    # One title over several columns names none of them.
    is_one_title = count_filled(titles) == 1 and _count_columns(body) > 1
    if not header_line or is_one_title:
        return Table(path, [str(number + 1) for number in range(width)], body, has_header=False)
    return Table(path, _padded(titles, width), body, header_line=header_line)


def _without_footers(path: Path, rows: list[Row]) -> list[Row]:
    """Drop the last rows if each is one note such as `Source: ...` or a total, below fuller rows."""
    end = len(rows)
    while end > 1:
        line, cells = rows[end - 1]
        _, above = rows[end - 2]
        words = [cell for cell in cells if cell and not cell.isdigit()]
        # A row that fills as many cells as the one above is a label, even if it is called Total.
        is_short = count_filled(cells) < max(count_filled(above), 2)
        if len(words) != 1 or not is_short or not _FOOTER.fullmatch(words[0][:200]):
            break
        log.warning("%s, line %d: left out %r as a footer", path, line, words[0][:60])
        end -= 1
    return rows[:end]


def read_workbook(path: Path, options: TaxonomyOptions) -> list[Draft]:
    """Read the sheets that the flags name, or the only one that holds a table or has a known header."""
    flagged = options.values("sheet") or options.documents.sheet
    sheets = [read_sheets(path, name)[0] for name in flagged]
    if not flagged:
        sheets = read_sheets(path)
    rows = {sheet.name: filled_rows(sheet.rows) for sheet in sheets if not sheet.is_hidden}

    def read(name: str) -> Draft:
        return from_rows(path, rows[name], "", options, partial(_sheet_indents, path, name))

    if flagged:
        return [read(name) for name in rows]
    names = _likely_sheets(path, rows, options)
    if len(names) == 1:
        return [read(names[0])]
    alternatives = []
    for name in names[:5]:
        alternatives.append(
            Alternative(Reading(f"The sheet {name!r}", [("taxonomy_sheet", name)]), partial(read, name))
        )
    doubt = f"any of the sheets {list_first_few(names)} may hold it. Repeat --taxonomy-sheet to join them"
    draft = offer_alternatives(doubt, alternatives)
    draft.top_rows = rows[names[0]]
    return [draft]


def _likely_sheets(path: Path, rows: dict[str, list[Row]], options: TaxonomyOptions) -> list[str]:
    """List the names of the sheets that may hold the taxonomy, likeliest first. `rows` has each sheet's filled rows."""
    filled = [name for name in rows if rows[name]]
    if not filled:
        raise InputError("the file is empty")
    tables = [name for name in filled if len(rows[name]) > 1 or _count_columns(rows[name]) > 1]
    if not tables:
        tables = filled[:1]
    titled = [name for name in tables if _named_header(rows[name], options).hits]
    # A longer sheet is more than notes, whatever its header.
    most_rows = max(len(rows[name]) for name in tables)
    if len(titled) == 1 and len(rows[titled[0]]) == most_rows:
        if len(tables) > 1:
            log.info("%s: reading the sheet %r. --taxonomy-sheet names another", path, titled[0])
        return titled
    return sorted(tables, key=lambda name: (name not in titled, -len(rows[name])))


def _sheet_indents(path: Path, name: str) -> dict[tuple[int, str], str]:
    """Find the typed spaces and Excel's own indents, neither of which `read_sheets` keeps."""
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions, which do not matter here.
        sheet = openpyxl.load_workbook(io.BytesIO(read_bytes(path)), read_only=True, data_only=True)[name]
    sheet.reset_dimensions()  # The stated size is often wrong.
    indents = {}
    for cell in chain.from_iterable(sheet.iter_rows()):
        if not isinstance(cell.value, str):
            continue
        typed = cell.value.removesuffix(cell.value.lstrip())
        indent = "  " * int(cell.alignment.indent) + typed
        if indent:
            indents[cell.row, cell.value.strip()] = indent
    return indents
