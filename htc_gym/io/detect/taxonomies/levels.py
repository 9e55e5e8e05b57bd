"""Finding the columns that hold the levels of a taxonomy."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from htc_gym.io.detect.levels import level_columns
from htc_gym.io.detect.taxonomies import headers
from htc_gym.io.detect.taxonomies.cells import PLACEHOLDERS, distinct_share, holds_codes, holds_names
from htc_gym.io.detect.taxonomies.codes import CODE
from htc_gym.io.detect.taxonomies.roles import free_columns
from htc_gym.io.taxonomies.layout import Grid, Layout, Roles
from htc_gym.io.taxonomies.paths import level_paths

_MOST_LEVELS = 12
_COMPARED_COLUMNS = 4 * _MOST_LEVELS


class _Pair(NamedTuple):
    """The positions of one level's codes and names."""

    code: int
    name: int


def _cells(grid: Grid, position: int) -> list[str]:
    """A column's texts, with "" for each placeholder."""

    def value(cell: str) -> str:
        return "" if cell.casefold() in PLACEHOLDERS else cell

    return list(map(value, grid.texts(position)))


def _count_paths(grid: Grid, positions: Sequence[int]) -> int:
    """The number of distinct rows in these columns."""
    return len(set(grid.rows(positions)))


def _determines(grid: Grid, key_column: int, value_column: int) -> bool:
    """Whether each key nearly always comes with one value. Published lists have typing errors."""
    rows = zip(_cells(grid, key_column), _cells(grid, value_column), strict=True)
    pairs = {(key, value) for key, value in rows if key and value}
    keys = {key for key, _ in pairs}
    return 0 < len(pairs) <= 1.05 * len(keys)


def coded_layouts(grid: Grid, flagged: Layout) -> list[Roles]:
    """List each way in which the levels may have columns of codes."""
    first, *others = grid.table.filled(())
    first_values = set(grid.texts(first)) - {""}
    other_values = set()
    for position in others:
        other_values.update(grid.texts(position))
    layouts = [_staircase(grid)]
    # In a list of edges, many of the first cells come again further right.
    if 3 * len(first_values & other_values) < len(first_values):
        layouts += [paired_levels(grid), {"level": code_levels(grid, flagged)}]
    return [layout for layout in layouts if layout.get("level")]


def code_levels(grid: Grid, flagged: Layout) -> list[int]:
    """Find a column of codes for each level, where every label has a row of its own, as in the SIC and the SOC."""
    free = grid.table.filled(flagged.columns().difference(flagged.id))
    not_depths = [position for position in free if grid.table.names[position] not in headers.DEPTHS]
    coded = [position for position in not_depths if holds_codes(grid, position)]
    for columns in (coded, coded[::-1]):
        for start, first in enumerate(columns[:_MOST_LEVELS]):
            run = [first]
            for position in columns[start + 1 : start + _MOST_LEVELS]:
                if all(_cells(grid, position)):
                    break  # The rows of top-level labels leave every lower level empty.
                run.append(position)
            for end in range(len(run), 1, -1):
                if _has_a_row_for_each_label(grid, run[:end]):
                    return run[:end]
    return []


def _has_a_row_for_each_label(grid: Grid, levels: list[int]) -> bool:
    """Whether most rows have a path of their own, and nearly every parent is among them."""
    columns = [_cells(grid, position) for position in levels]
    rows = list(zip(*columns, strict=True))
    all_paths, _ = level_paths(grid, rows)
    paths = [path for path in all_paths if path]
    parents = {path[:-1] for path in paths if len(path) > 1}
    if not parents or len(paths) < 0.75 * len(rows) or len(set(paths)) < 0.98 * len(paths):
        return False
    return len(parents.intersection(paths)) >= 0.9 * len(parents)


def paired_levels(grid: Grid) -> Roles:
    """Find a column of codes beside one of names for each level, as in the UNSPSC. Each code has one parent."""
    filled = grid.table.filled(())[:_COMPARED_COLUMNS]
    for columns in (filled, filled[::-1]):
        pairs = [_Pair(code, name) for code, name in pairwise(columns) if _is_pair(grid, code, name)]
        for ordered in (pairs, pairs[::-1]):
            chain = ordered[:1]
            for pair in ordered[1:]:
                if not _determines(grid, pair.code, chain[-1].code):
                    break
                chain.append(pair)
            if len(chain) > 1:
                return {"level": [pair.code for pair in chain], "name": [pair.name for pair in chain]}
    return {}


def _is_pair(grid: Grid, code: int, name: int) -> bool:
    """Whether the column `name` holds a name for each code in the column `code`."""
    if not holds_codes(grid, code) or holds_codes(grid, name) or not holds_names(grid, name):
        return False
    return _determines(grid, code, name) and 2 * distinct_share(grid, name) > distinct_share(grid, code)


def _staircase(grid: Grid) -> Roles:
    """Find rows of a code and then its name, which start one column further right at each level, as in ANZSCO."""
    starts = []
    for _, cells in grid.table.rows:
        start = next((position for position, cell in enumerate(cells) if cell), 0)
        if start + 1 == len(cells):
            continue
        code = str(cells[start])
        name = str(cells[start + 1])
        if name and CODE.fullmatch(code) and not CODE.fullmatch(name):
            starts.append(start)
    levels = sorted(set(starts))
    if len(levels) < 2 or 2 * len(starts) < len(grid.table.rows):
        return {}
    return {"level": levels, "name": [position + 1 for position in levels]}


def titled_levels(grid: Grid, flat: Layout) -> list[int]:
    """Find levels by their titles: those such as `Level 1` if there are any, or else those such as `Group`.

    Further columns that subdivide them are added. `flat` is the table's layout as a flat list.
    """
    names = grid.table.names
    name_column = None
    if flat.name and names[flat.name[0]] in headers.NAMES:
        name_column = flat.name[0]
    worded = _columns_with_level_words(grid, flat)
    plain = level_columns(grid.table).positions
    if plain:
        levels = list(plain)
        further = [position for position in worded if position > max(plain)]
    elif worded and (name_column is None or name_column in worded or worded[0] < name_column):
        levels = worded[:1]
        further = worded[1:]
    else:
        return []
    if name_column is not None:
        is_further_right = name_column not in worded and name_column > max(levels)
        if is_further_right and names[name_column] != "title":
            further.append(name_column)

    for position in further:
        is_titled_lower = position != name_column and headers.is_lower_level(names[position])
        # With no column of names, a column that is as fine as the levels must be what names the labels.
        names_labels = not plain and name_column is None
        is_as_fine = _count_paths(grid, [position]) >= _count_paths(grid, levels)
        if is_titled_lower or (names_labels and is_as_fine) or _subdivides(grid, levels, position):
            levels.append(position)
    if not plain:
        return levels if len(levels) > 1 else []

    # A column such as `Area` to the left of `Topic, Subtopic` groups the topics.
    on_left = [position for position in worded if position < min(plain) and names[position] != "type"]
    for position in reversed(on_left):
        if grid.texts(position)[0] and distinct_share(grid, position) <= distinct_share(grid, levels[0]):
            levels.insert(0, position)
    return levels


def _columns_with_level_words(grid: Grid, flat: Layout) -> list[int]:
    """List the columns with titles such as `Group` or `Sub-type`, top level first, without those of ids or numbers."""
    table = grid.table
    positions = []
    for position, name in enumerate(table.names):
        if position in flat.id or not headers.is_level_word(name):
            continue
        if not all(map(str.isdigit, table.sample(position))):
            positions.append(position)
    order = headers.in_level_order([table.names[position] for position in positions])
    return [positions[index] for index in order[:_MOST_LEVELS]]


def _subdivides(grid: Grid, levels: list[int], position: int) -> bool:
    """Whether a column tells apart any rows that have the same levels."""
    # A value beside an empty level is a further child of the level in the row above.
    if any(cell and not top for top, cell in grid.rows([levels[0], position])):
        return True
    return _count_paths(grid, [*levels, position]) > _count_paths(grid, levels)


def subdividing(grid: Grid, flat: Layout, levels: list[int]) -> list[int]:
    """List the columns of names that tell apart many rows with the same levels, and so may be further levels."""
    if all(holds_codes(grid, position) for position in levels):
        return []
    others = [*flat.name[:1], *free_columns(grid, flat)]
    others = [position for position in others if position not in levels and holds_names(grid, position)]
    paths = _count_paths(grid, levels)
    return [position for position in others[:_MOST_LEVELS] if _count_paths(grid, [*levels, position]) > 1.1 * paths]


def possible_levels(grid: Grid, flat: Layout) -> list[Roles]:
    """Where names recur or no title calls them names, any column of words may be a level. Else one may group them."""
    layouts: list[Roles] = []
    free = free_columns(grid, flat)[:_COMPARED_COLUMNS]
    of_names = [position for position in free if holds_names(grid, position)]
    if flat.name and of_names:
        name_column = flat.name[0]
        names_recur = distinct_share(grid, name_column) < 0.8
        if names_recur or not headers.may_name_a_column(grid.table.titles[name_column]):
            in_file_order = sorted([name_column, *of_names])
            layouts += [{"level": in_file_order}, {"level": _coarsest_first(grid, in_file_order)}]

    groups = _grouping_columns(grid, free, of_names)
    if not groups:
        return layouts
    if flat.id and flat.name and all(holds_codes(grid, position) for position in groups):
        layouts.append({"level": [*groups, flat.id[0]], "name": flat.name[:1]})
    else:
        layouts.append({"level": [*groups, *flat.label_columns[:1]]})
    return layouts


def _grouping_columns(grid: Grid, free: list[int], of_names: list[int]) -> list[int]:
    """List the `free` columns whose values recur, and which nest or are titled as levels. The coarsest is first."""
    recurring = [position for position in free if 1 < _count_paths(grid, [position]) < len(grid.table.rows)]
    recurring = _coarsest_first(grid, recurring)
    # Columns of words that nest may be levels whatever their titles.
    full = [position for position in recurring if position in of_names and all(grid.texts(position))]
    if len(full) > 1 and all(_determines(grid, lower, upper) for upper, lower in pairwise(full)):
        return full
    names = grid.table.names
    titled = [position for position in recurring if headers.is_level_word(names[position])]
    return [position for position in titled if names[position] not in headers.DEPTHS]


def _coarsest_first(grid: Grid, positions: Iterable[int]) -> list[int]:
    return sorted(positions, key=lambda position: distinct_share(grid, position))
