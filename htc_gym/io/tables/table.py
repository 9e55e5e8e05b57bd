"""Rows of cells under a header: what every format with columns is read into."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, tee
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from htc_gym.io.batches import batches
from htc_gym.io.text import line_error
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError, suggest

Row = tuple[int, list[Any]]
"""A line number and its cells. A cell is stripped text, or from JSON and Parquet also a list or a dict."""

Known = Callable[[str], bool]
"""Whether a column's name, as `column_name` gives it, is one that the reader looks for."""

HEADER_WITHIN_ROWS = 30
LONGEST_NAME_WORDS = 4
_LONGEST_NAME = 60


class NotDocuments(InputError):
    """A file was read, but no texts with labels were found in it."""


@dataclass
class Table:
    """Every row is as wide as `titles`. Without a header, the columns are titled by their numbers from 1."""

    SAMPLE_ROWS: ClassVar[int] = 2000

    path: Path
    titles: list[str]
    rows: list[Row]
    has_header: bool = True
    is_sheet: bool = False  # Whether people lay it out by hand, so that not every row need be a record
    header_line: int = 0
    above: list[Row] = field(default_factory=list)  # The filled rows above the table, such as a title
    sheets: dict[str, int] = field(default_factory=dict)  # The sheets that it is from, with their headers' lines

    @cached_property
    def names(self) -> list[str]:
        return list(map(column_name, self.titles))

    def column(self, position: int) -> list[Any]:
        return [cells[position] for _, cells in self.rows]

    def sample_rows(self) -> list[Row]:
        """The rows that detection looks at. They are spread out, since a sheet may be labelled only in part."""
        return self.rows[:: -(-len(self.rows) // self.SAMPLE_ROWS) or 1]

    def sample(self, position: int) -> list[str]:
        """Some of a column's filled cells, as text. It is empty only if the whole column is."""
        if position not in self._samples:
            cells = [cell for cell in self.column(position) if cell]
            self._samples[position] = [*map(str, cells[:: -(-len(cells) // self.SAMPLE_ROWS) or 1])]
        return self._samples[position]

    @cached_property
    def _samples(self) -> dict[int, list[str]]:
        return {}

    def filled(self, taken: Collection[int | None]) -> list[int]:
        """The positions of the columns that hold anything, apart from those `taken`."""
        return [position for position in range(len(self.names)) if position not in taken and self.sample(position)]

    def first(self, names: Sequence[str]) -> int | None:
        """The position of the first of `names` that is a column."""
        name = next((name for name in names if name in self.names), None)
        if self.names.count(name or "?") > 1:
            raise InputError(f"{self.path}: two columns are named {name!r}")
        return None if name is None else self.names.index(name)

    def named(self, name: str, flag: str) -> int:
        """The position of the column that a user gave by name or by number."""
        if (position := self.first([column_name(name)])) is not None:
            return position
        if name.isascii() and name.isdigit() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        raise InputError(f"{self.path}: {flag} names {name!r}, but {self.listing()}.{suggest(name, self.titles)}")

    def flag_value(self, position: int) -> str:
        """What a flag calls a column: its title, or its number if the title is missing, repeated or unprintable."""
        title = " ".join(self.titles[position].split())
        is_usable = 0 < len(title) <= _LONGEST_NAME and title.isprintable()
        return title if is_usable and self.names.count(self.names[position]) == 1 else str(position + 1)

    def top_rows(self) -> list[Row]:
        """The header, if there is one, and the first rows, to show to the user."""
        header = [(self.header_line, self.titles)] if self.has_header else []
        return header + self.rows[:HEADER_WITHIN_ROWS]

    def with_nested_keys(self, wanted: Iterable[str | None]) -> "Table":
        """The table with a further column for each wanted name, such as `fields.text`, that leads into a JSON cell."""
        table = self
        for name in filter(None, wanted):
            if column_name(name) in table.names:
                continue
            outer, *keys = name.split(".")
            position = table.first([column_name(outer)]) if keys else None
            if position is None:
                continue
            values = [_nested_value(cell, keys) for cell in table.column(position)]
            if any(value is not None for value in values):
                rows = [(line, [*cells, value]) for (line, cells), value in zip(table.rows, values, strict=True)]
                table = replace(table, titles=[*table.titles, name], rows=rows)
        return table

    def listing(self) -> str:
        if not self.has_header:
            return f"it has {len(self.names)} column(s) and no header, so they go by their numbers"
        return "its columns are " + ", ".join(repr(name[:_LONGEST_NAME]) for name in self.titles[:30] if name)


class Header(NamedTuple):
    """Where the header is among a table's first rows."""

    hits: int  # How many known column names it holds
    row: int


def column_name(cell: Any) -> str:
    """`Level 1`, `level-1` and `LEVEL_1` are one name, as are `subCategory` and `sub category`."""
    return re.sub(r"[\s_-]+", "", str(cell).removeprefix("\ufeff").casefold())


def _nested_value(cell: Any, keys: Sequence[str]) -> Any:
    """Follow keys into a cell. A number picks an item of a list, and any other key is followed in every item."""
    if not keys:
        return cell
    if isinstance(cell, dict):
        return _nested_value(cell.get(keys[0]), keys[1:])
    if not isinstance(cell, list):
        return None
    if keys[0].isdecimal():
        return _nested_value(cell[int(keys[0])], keys[1:]) if int(keys[0]) < len(cell) else None
    values = [_nested_value(item, keys) for item in cell]
    found = [value if isinstance(value, list) else [value] for value in values if value is not None]
    return [item for items in found for item in items] if found else None


def column_names(words: str) -> list[str]:
    return [*map(column_name, words.split())]


def find_header(rows: Sequence[Row], known: Known) -> Header:
    """The row with the most known column names. If no row has any, the first row that is not a title."""
    rows = rows[:HEADER_WITHIN_ROWS]
    filled = [sum(map(bool, cells)) for _, cells in rows]
    first = next((row for row, count in enumerate(filled) if count > 1), 0)
    if 2 * filled.count(1) > len(filled) + 1 and any(known(column_name(cell)) for cell in rows[0][1]):
        first = 0  # One column, whose texts may hold the delimiter
    best = Header(0, first)
    for row, (_, cells) in enumerate(rows):
        hits = len({name for cell in cells if len(cell) <= _LONGEST_NAME and known(name := column_name(cell))})
        if hits > best.hits and (hits > 1 or (row == first and not _is_data(rows, row, known))):
            best = Header(hits, row)
    return best


def _is_data(rows: Sequence[Row], row: int, known: Known) -> bool:
    """Whether a row's one known word is a value, like the label "topic": it comes again, or has a text beside it."""
    cells = rows[row][1]
    at = next(at for at, cell in enumerate(cells) if known(column_name(cell)))
    recurs = any(other[at : at + 1] == [cells[at]] and other != cells for _, other in rows[row + 1 :])
    return recurs or (len(cells) == 2 and len(cells[1 - at].split()) > LONGEST_NAME_WORDS)


def under_header(
    path: Path,
    rows: Iterable[Row],
    known: Known,
    delimiter: str = "",
    keep_blank: bool = False,
    size: int | None = None,
) -> Iterator[Table]:
    """The table in a sheet's rows, `size` rows at a time, without titles, empty rows and repeats of the header.

    With no known name, the first row stays among the rows, and `promote_header` may yet take it for one.
    """
    rows, again = tee(rows)
    if not (filled := list(islice((row for row in again if any(row[1])), size))):
        raise InputError(f"{path}: the file is empty")
    del again  # Otherwise `tee` would keep every row in memory.
    header = find_header(filled, known)
    width = max(len(cells) for _, cells in filled[header.row :][: 1 if header.hits else None])
    (start, titles), keep_blank = filled[header.row], keep_blank and width == 1
    if header.hits:
        body = _body_rows(path, (row for row in rows if row[0] > start), titles, delimiter, keep_blank)
    else:
        titles = [str(i + 1) for i in range(width)]
        body = ((line, _to_width(cells, width)) for line, cells in rows if keep_blank or (line >= start and any(cells)))
    above = filled[: header.row] if header.hits or not keep_blank else []
    table = Table(path, titles, [], bool(header.hits), True, start if header.hits else 0, above)
    return (replace(table, rows=batch) for batch in batches(body, size))


def _body_rows(path: Path, rows: Iterable[Row], titles: list[str], delimiter: str, keep_blank: bool) -> Iterator[Row]:
    width, names = len(titles), list(map(column_name, titles))
    blanks: list[Row] = []  # Held back, since blank rows after the last document are dropped.
    for line, cells in rows:
        if not any(cells):
            blanks += [(line, [""])] * keep_blank
        elif cells[:width] != titles or width == 1:
            if delimiter and any(cells[width:]):
                raise line_error(
                    path, line, f"{len(cells)} cells under {width} columns. Quote any cell that holds {delimiter!r}"
                )
            # A footer such as "Total", or half of a broken row, would otherwise pass for a document.
            if delimiter and "text" in names and len(cells) <= names.index("text"):
                raise line_error(path, line, "the row ends before its 'text' cell. If it is a footer, remove it")
            yield from blanks
            blanks.clear()
            yield line, _to_width(cells, width)


def check_width(path: Path, columns: int, line: int = 1) -> None:
    if columns > limits.COLUMNS:
        raise line_error(path, line, f"more than {limits.COLUMNS:,} columns, which is the limit")


def promote_header(table: Table, row: int = 0) -> Table:
    """The table under one of its own rows as the header."""
    line, titles = table.rows[row]
    above = table.above + [earlier for earlier in table.rows[:row] if any(earlier[1])]
    rows = [later for later in table.rows[row + 1 :] if later[1] != titles]
    return replace(table, titles=titles, rows=rows, has_header=True, header_line=line, above=above)


def _to_width(cells: list[Any], width: int) -> list[Any]:
    return cells if len(cells) == width else [*cells[:width], *[""] * (width - len(cells))]
