"""Rows of cells under a header, which every format with columns is read into, and batches of rows."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from htc_gym.io.text import line_error
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError, suggest

Row = tuple[int, list[Any]]
"""A line number and its cells. A cell is stripped text, or from JSON and Parquet also a list or a dict."""

Known = Callable[[str], bool]
"""Whether a column's name, as `column_name` gives it, is one that the reader looks for."""

HEADER_WITHIN_ROWS = 30
LONGEST_NAME_WORDS = 4
LONGEST_NAME = 60
_MOST_SHOWN = 12
_MOST_KEYS = 30
_DEEPEST_KEY = 4

T = TypeVar("T")

_CHARACTERS = 2**24
# Columns are detected from the first batch, so it has this many rows however long they are.
_FEWEST_IN_FIRST_BATCH = 200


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
        return _evenly_spaced(self.rows, self.SAMPLE_ROWS)

    def sample(self, position: int) -> list[str]:
        """Some of a column's filled cells, as text. It is empty only if the whole column is."""
        if position not in self._samples:
            cells = [cell for cell in self.column(position) if cell]
            self._samples[position] = [str(cell) for cell in _evenly_spaced(cells, self.SAMPLE_ROWS)]
        return self._samples[position]

    @cached_property
    def _samples(self) -> dict[int, list[str]]:
        return {}

    def filled(self, taken: Collection[int | None]) -> list[int]:
        """The positions of the columns that hold anything, apart from those `taken`."""
        return [position for position in range(len(self.names)) if position not in taken and self.sample(position)]

    def first(self, names: Sequence[str]) -> int | None:
        """The position of the first of `names` that is a column."""
        for name in names:
            if name not in self.names:
                continue
            if name and self.names.count(name) > 1:
                raise InputError(f"{self.path}: two columns are named {name!r}")
            return self.names.index(name)
        return None

    def named(self, name: str, flag: str) -> int:
        """The position of the column that a user gave by name or by number."""
        position = self.first([column_name(name)])
        if position is not None:
            return position
        if name.isascii() and name.isdigit() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        raise InputError(f"{self.path}: {flag} names {name!r}, but {self.listing()}.{suggest(name, self.titles)}")

    def flag_value(self, position: int) -> str:
        """What a flag calls a column: its title, or its number if the title is missing, repeated or unprintable."""
        title = " ".join(self.titles[position].split())
        is_printable = 0 < len(title) <= LONGEST_NAME and title.isprintable()
        is_unique = self.names.count(self.names[position]) == 1
        if is_printable and is_unique:
            return title
        return str(position + 1)

    def shown(self, positions: Sequence[int], joiner: str = " + ") -> str:
        """Some columns, as a message names them."""
        names = []
        for position in positions[:_MOST_SHOWN]:
            if self.has_header and self.titles[position]:
                names.append(repr(self.titles[position][:LONGEST_NAME]))
            else:
                names.append(f"column {position + 1}")
        shown = joiner.join(names)
        if len(positions) > _MOST_SHOWN:
            shown += f" and {len(positions) - _MOST_SHOWN} more"
        return shown

    def top_rows(self) -> list[Row]:
        """The header, if there is one, and the first rows, to show to the user."""
        rows = self.rows[:HEADER_WITHIN_ROWS]
        if self.has_header:
            rows.insert(0, (self.header_line, self.titles))
        return rows

    def with_nested_keys(self, wanted: Iterable[str]) -> "Table":
        """The table with a further column for each wanted name, such as `fields.text`, that leads into a JSON cell."""
        table = self
        for name in wanted:
            if column_name(name) in table.names or "." not in name:
                continue
            outer, *keys = name.split(".")
            position = table.first([column_name(outer)])
            if position is None:
                continue
            values = [_nested_value(cell, keys) for cell in table.column(position)]
            if any(value is not None for value in values):
                rows = [(line, [*cells, value]) for (line, cells), value in zip(table.rows, values, strict=True)]
                table = replace(table, titles=[*table.titles, name], rows=rows)
        return table

    def nested_keys(self) -> list[str]:
        """The names that lead to the values inside the first rows' JSON objects."""
        keys = []
        for _, cells in self.rows[:HEADER_WITHIN_ROWS]:
            for title, cell in zip(self.titles, cells, strict=True):
                keys += [key for key in _leaf_keys(cell, title, _DEEPEST_KEY) if key != title]
        return list(dict.fromkeys(keys))[:_MOST_KEYS]

    def with_columns_of(self, first: "Table") -> "Table":
        """A later batch of records, with the first batch's columns in their places, and any new keys after them."""
        if self.titles[: len(first.titles)] == first.titles:
            return self
        table = self.with_nested_keys(first.titles)
        titles = first.titles + [title for title in table.titles if column_name(title) not in first.names]
        names = [column_name(title) for title in titles]
        rows = []
        for line, cells in table.rows:
            cell_by_name = dict(zip(table.names, cells, strict=True))
            rows.append((line, [cell_by_name.get(name) for name in names]))
        return replace(table, titles=titles, rows=rows)

    def listing(self) -> str:
        """A clause for a message, which tells the user what the columns are called."""
        if not self.has_header:
            return f"it has {len(self.names)} column(s) and no header, so they go by their numbers"
        return "its columns are " + ", ".join(repr(name[:LONGEST_NAME]) for name in self.titles[:30] if name)


class _SheetLine(int):
    """A row's number, which names its sheet too when a message prints it."""

    sheet: str

    def __new__(cls, line: int, sheet: str) -> Self:
        self = super().__new__(cls, line)
        self.sheet = sheet
        return self

    def __str__(self) -> str:
        return f"{int(self)} of the sheet {self.sheet!r}"


def column_name(cell: Any) -> str:
    """`Level 1`, `level-1` and `LEVEL_1` are one name, as are `subCategory` and `sub category`."""
    return re.sub(r"[\s_-]+", "", str(cell).removeprefix("\ufeff").casefold())


def _evenly_spaced(items: list[Any], most: int) -> list[Any]:
    step = max(1, math.ceil(len(items) / most))
    return items[::step]


def _nested_value(cell: Any, keys: Sequence[str]) -> Any:
    """Follow keys into a cell. A number picks an item of a list, and any other key is followed in every item."""
    if not keys:
        return cell
    if isinstance(cell, dict):
        return _nested_value(cell.get(keys[0]), keys[1:])
    if not isinstance(cell, list):
        return None
    if keys[0].isdecimal():
        index = int(keys[0])
        if index >= len(cell):
            return None
        return _nested_value(cell[index], keys[1:])
    values = [_nested_value(item, keys) for item in cell]
    if all(value is None for value in values):
        return None
    flattened = []
    for value in values:
        if isinstance(value, list):
            flattened += value
        elif value is not None:
            flattened.append(value)
    return flattened


def _leaf_keys(cell: Any, path: str, depth: int) -> Iterator[str]:
    """The dotted names that lead from `path` to the values in a cell, at most `depth` keys down."""
    if isinstance(cell, dict) and depth:
        for key, value in islice(cell.items(), _MOST_KEYS):
            yield from _leaf_keys(value, f"{path}.{key}", depth - 1)
    elif isinstance(cell, list) and cell and isinstance(cell[0], dict):
        yield from _leaf_keys(cell[0], path, depth)
        if len(cell) > 1:  # These may be the responses of several people, of which one is wanted.
            yield from _leaf_keys(cell[0], f"{path}.0", depth)
    else:
        yield path


def tables_under(
    path: Path, rows: Iterable[Row], start: int, has_header: bool, delimiter: str, keep_blank: bool, size: int | None
) -> Iterator[Table]:
    """The table from line `start` on, `size` rows at a time, without empty rows and repeats of the header.

    With `keep_blank`, a table of one column keeps its empty rows, so that predictions line up with the file.
    """
    rows = iter(rows)
    look_ahead = None if size is None else start + max(size, Table.SAMPLE_ROWS)
    top = list(islice(rows, look_ahead))
    above = [(line, cells) for line, cells in top if line < start and any(cells)]
    top = [(line, cells) for line, cells in top if line >= start]
    if has_header:
        header_line = start
        _, titles = top.pop(0)
    else:
        header_line = 0
        widest = max((len(cells) for _, cells in top), default=0)
        titles = [str(position + 1) for position in range(max(widest, 1))]
    table = Table(path, titles, [], has_header, is_sheet=True, header_line=header_line, above=above)
    body = _body_rows(table, chain(top, rows), delimiter, keep_blank and len(titles) == 1)
    return (replace(table, rows=batch) for batch in batches(body, size))


def _body_rows(table: Table, rows: Iterable[Row], delimiter: str, keep_blank: bool) -> Iterator[Row]:
    width = len(table.titles)
    text_position = table.names.index("text") if "text" in table.names else -1
    blanks: list[Row] = []  # Held back, since blank rows after the last document are dropped.
    for line, cells in rows:
        if not any(cells):
            if keep_blank:
                blanks.append((line, [""]))
            continue
        if table.has_header and width > 1 and cells[:width] == table.titles:
            continue
        if any(cells[width:]):
            cause = f"{len(cells)} cells under {width} columns. Quote any cell that holds {delimiter!r}"
            raise line_error(table.path, line, cause)
        # A footer such as "Total", or half of a broken row, would otherwise pass for a document.
        if len(cells) <= text_position:
            raise line_error(table.path, line, "the row ends before its 'text' cell. If it is a footer, remove it")
        yield from blanks
        blanks.clear()
        if len(cells) != width:
            cells = (cells + [""] * width)[:width]
        yield line, cells


def join_sheets(tables: dict[str, Table]) -> Table:
    """One table of the named sheets' rows, with a column for each of their titles."""
    header_lines = {name: table.header_line for name, table in tables.items()}
    first = next(iter(tables.values()))
    if len(tables) == 1:
        return replace(first, sheets=header_lines)
    titles: dict[tuple[str, int], str] = {}
    for table in tables.values():
        for key, title in zip(_column_keys(table.names), table.titles, strict=True):
            titles.setdefault(key, title)
    rows: list[Row] = []
    for name, table in tables.items():
        keys = _column_keys(table.names)
        for line, cells in table.rows:
            cell_by_key = dict(zip(keys, cells, strict=True))
            rows.append((_SheetLine(line, name), [cell_by_key.get(key, "") for key in titles]))
    above = [row for table in tables.values() for row in table.above]
    return replace(first, titles=list(titles.values()), rows=rows, above=above, sheets=header_lines)


def _column_keys(names: list[str]) -> list[tuple[str, int]]:
    """Each name with the number of earlier columns of that name, which tells repeated and empty names apart."""
    repeats: Counter[str] = Counter()
    keys = []
    for name in names:
        keys.append((name, repeats[name]))
        repeats[name] += 1
    return keys


def check_width(path: Path, columns: int, line: int = 1) -> None:
    if columns > limits.COLUMNS:
        raise line_error(path, line, f"more than {limits.COLUMNS:,} columns, which is the limit")


def batches(items: Iterable[T], size: int | None) -> Iterator[list[T]]:
    """Yield lists of `size` items, or fewer long ones. With no `size`, or no items, there is just one list."""
    if not size:
        yield list(items)
        return
    batch: list[T] = []
    characters = 0
    for number, item in enumerate(items):
        is_too_long = characters >= _CHARACTERS and number >= _FEWEST_IN_FIRST_BATCH
        if len(batch) == size or is_too_long:
            yield batch
            batch = []
            characters = 0
        batch.append(item)
        characters += _characters(item)
    yield batch


def _characters(value: Any) -> int:
    """The length of all the text in a row, a record or a cell."""
    if isinstance(value, str):
        return len(value)
    if isinstance(value, dict):
        return sum(map(_characters, value.values()))
    if isinstance(value, (list, tuple)):
        return sum(map(_characters, value))
    return 0
