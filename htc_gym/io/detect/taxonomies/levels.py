"""Finding the columns that hold the levels of a taxonomy."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile

from htc_gym.io.detect.levels import level_columns
from htc_gym.io.detect.taxonomies import headers
from htc_gym.io.detect.taxonomies.codes import CODE
from htc_gym.io.detect.taxonomies.roles import STAND_INS, distinct_share, free_columns, holds_codes, holds_names
from htc_gym.io.taxonomies.layout import Grid, Layout, Roles
from htc_gym.io.taxonomies.paths import level_paths

_MOST_LEVELS = 12


def _cells(grid: Grid, position: int) -> list[str]:
    return ["" if cell.casefold() in STAND_INS else cell for cell in grid.texts(position)]


def _count_paths(grid: Grid, positions: Sequence[int]) -> int:
    return len(set(zip(*map(grid.texts, positions), strict=True)))


def coded_layouts(grid: Grid, given: Layout) -> list[Roles]:
    """List each way in which the levels may have columns of codes."""
    layouts = [_staircase(grid)]
    # In a list of edges, many of the first cells come again further right.
    first, *others = (set(grid.texts(position)) - {""} for position in grid.table.filled(()))
    if 3 * len(first & set().union(*others)) < len(first):
        layouts += [paired_levels(grid), {"level": code_levels(grid, given)}]
    return [layout for layout in layouts if layout.get("level")]


def code_levels(grid: Grid, given: Layout) -> list[int]:
    """Find a column of codes for each level, where every label has a row of its own, as in the SIC and the SOC."""
    free = grid.table.filled(given.columns() - {*given.id})
    coded = [at for at in free if holds_codes(grid, at) and grid.table.names[at] not in headers.DEPTHS]
    for columns in (coded, coded[::-1]):
        for start, first in enumerate(columns[:_MOST_LEVELS]):
            # The rows of top-level labels leave every lower level empty.
            lower = takewhile(lambda at: not all(_cells(grid, at)), columns[start + 1 : start + _MOST_LEVELS])
            run = [first, *lower]
            for end in range(len(run), 1, -1):
                if _has_a_row_for_each_label(grid, run[:end]):
                    return run[:end]
    return []


def _has_a_row_for_each_label(grid: Grid, levels: list[int]) -> bool:
    rows = list(zip(*(_cells(grid, position) for position in levels), strict=True))
    paths = list(filter(None, level_paths(grid, rows)[0]))
    parents = {path[:-1] for path in paths if len(path) > 1}
    if not parents or len(paths) < 0.75 * len(rows) or len(set(paths)) < 0.98 * len(paths):
        return False
    return len(parents.intersection(paths)) >= 0.9 * len(parents)


def paired_levels(grid: Grid) -> Roles:
    """Find a column of codes beside one of names for each level, as in the UNSPSC. Each code has one parent."""
    filled = grid.table.filled(())[: 4 * _MOST_LEVELS]
    for columns in (filled, filled[::-1]):
        pairs = []
        for code, name in pairwise(columns):
            is_pair = holds_codes(grid, code) and not holds_codes(grid, name) and holds_names(grid, name)
            if (
                is_pair
                and _determines(grid, code, name)
                and 2 * distinct_share(grid, name) > distinct_share(grid, code)
            ):
                pairs.append((code, name))
        for ordered in (pairs, pairs[::-1]):
            steps = takewhile(lambda step: _determines(grid, step[1][0], step[0][0]), pairwise(ordered))
            chain = [*ordered[:1], *(lower for _, lower in steps)]
            if len(chain) > 1:
                return {"level": [code for code, _ in chain], "name": [name for _, name in chain]}
    return {}


def _determines(grid: Grid, key: int, value: int) -> bool:
    """Whether each key nearly always comes with one value. Published lists have typing errors."""
    pairs = {pair for pair in zip(_cells(grid, key), _cells(grid, value), strict=True) if all(pair)}
    return 0 < len(pairs) <= 1.05 * len({cell for cell, _ in pairs})


def _staircase(grid: Grid) -> Roles:
    """Find rows of a code and then its name, which start one column further right at each level, as in ANZSCO."""
    starts = []
    for _, cells in grid.table.rows:
        start = next((position for position, cell in enumerate(cells) if cell), 0)
        code, name = map(str, [*cells, ""][start : start + 2])
        if name and CODE.fullmatch(code) and not CODE.fullmatch(name):
            starts.append(start)
    levels = sorted(set(starts))
    if len(levels) < 2 or 2 * len(starts) < len(grid.table.rows):
        return {}
    return {"level": levels, "name": [position + 1 for position in levels]}


def titled_levels(grid: Grid, layout: Layout) -> list[int]:
    """Start from the columns that are plainly levels, and add the further ones that subdivide them."""
    names = grid.table.names
    name = next(iter(layout.name), None)
    if name is not None and names[name] not in headers.NAMES:
        name = None
    words = [at for at, word in enumerate(names) if headers.is_level_word(word) and at not in layout.id]
    words = [position for position in words if not all(map(str.isdigit, grid.table.sample(position)))]
    words = [words[at] for at in headers.in_level_order([names[position] for position in words])][:_MOST_LEVELS]
    plain = level_columns(grid.table)[0]
    levels = list(plain) or [position for position in words[:1] if name is None or name in words or position < name]
    if not levels:
        return []
    further = [position for position in words if position > max(plain)] if plain else words[1:]
    if name is not None and name not in words and names[name] != "title" and name > max(levels):
        further.append(name)
    for position in further:
        above = _count_paths(grid, levels)
        # A value beside an empty level is a further child of the level in the row above.
        beside_empty = any(cell and not top for top, cell in zip(*map(grid.texts, (levels[0], position)), strict=True))
        subdivides = beside_empty or _count_paths(grid, [*levels, position]) > above
        is_unclaimed = not plain and name is None and _count_paths(grid, [position]) >= above
        if subdivides or is_unclaimed or (position != name and headers.is_lower_level(names[position])):
            levels.append(position)
    # A column such as `Area` to the left of `Topic, Subtopic` groups the topics.
    for position in reversed([at for at in words if plain and at < min(plain) and names[at] != "type"]):
        if grid.texts(position)[0] and distinct_share(grid, position) <= distinct_share(grid, levels[0]):
            levels.insert(0, position)
    return levels if plain or len(levels) > 1 else []


def subdividing(grid: Grid, layout: Layout, levels: list[int]) -> list[int]:
    """List the columns of names that tell apart rows with the same levels, and so may be further levels."""
    if all(holds_codes(grid, position) for position in levels):
        return []
    others = [
        at for at in [*layout.name[:1], *free_columns(grid, layout)] if at not in levels and holds_names(grid, at)
    ]
    paths = _count_paths(grid, levels)
    return [position for position in others[:_MOST_LEVELS] if _count_paths(grid, [*levels, position]) > 1.1 * paths]


def possible_levels(grid: Grid, layout: Layout) -> Iterator[Roles]:
    """Where names recur or no title calls them names, any column of words may be a level. Else one may group them."""

    def coarsest_first(positions: list[int]) -> list[int]:
        return sorted(positions, key=lambda position: distinct_share(grid, position))

    free = free_columns(grid, layout)[: 4 * _MOST_LEVELS]
    names = grid.table.names
    for name in layout.name[:1]:
        words = sorted([name, *(position for position in free if holds_names(grid, position))])
        if len(words) > 1 and (
            distinct_share(grid, name) < 0.8 or not headers.may_name_a_column(grid.table.titles[name])
        ):
            yield {"level": words}
            yield {"level": coarsest_first(words)}
    recurring = coarsest_first([at for at in free if 1 < _count_paths(grid, [at]) < len(grid.table.rows)])
    groups = [at for at in recurring if headers.is_level_word(names[at]) and names[at] not in headers.DEPTHS]
    # Columns of words that nest may be levels whatever their titles.
    words = [position for position in recurring if holds_names(grid, position) and all(grid.texts(position))]
    if len(words) > 1 and all(_determines(grid, lower, upper) for upper, lower in pairwise(words)):
        groups = words
    if groups and layout.id and layout.name and all(holds_codes(grid, position) for position in groups):
        yield {"level": [*groups, layout.id[0]], "name": layout.name[:1]}
    elif groups:
        yield {"level": [*groups, *(layout.name or layout.id)[:1]]}
