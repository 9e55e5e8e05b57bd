"""Tables in which each row gives a label's whole path: in one cell, or in a column for each level.

Each reader returns a draft, and the id of each row's label.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from htc_gym.io.documents.label_cells import narrowed
from htc_gym.io.taxonomies.draft import Draft, Steps, from_paths
from htc_gym.io.taxonomies.layout import Grid, Layout, list_of
from htc_gym.io.text import line_error
from htc_gym.taxonomy import PATH_SEPARATOR, split_path

# `Age>60` and `x>=y` are names, but `1>11` is a path.
_ARROW = r"(?<=\s)>(?=\s)|(?<![-=<])>(?![\d=])|(?<=\d)>(?!=)"
_COUNTED_STEPS = 10


def from_path_column(grid: Grid, layout: Layout) -> tuple[Draft, list[str]]:
    """Read a column in which each cell is a path, as text or as a list."""
    position = layout.path[0]
    paths = _split_paths(grid.texts(position), layout.path_separator)
    for row, cell in enumerate(grid.table.column(position)):
        if isinstance(cell, list):
            paths[row] = tuple(list_of(cell))
    return _named_paths(grid, paths, grid.first_filled(layout.name), short_ids=False)


def _split_paths(labels: Sequence[str], separator: str | None) -> list[Steps]:
    """With no separator, split at ` > `. Unless it is "", also split at a bare `>` where that leads to a label."""
    if separator:
        return [split_at(label, separator) for label in labels]
    paths = [split_path(label) for label in labels]
    if separator == "" or all(len(steps) < 2 for steps in paths):
        return paths
    finer_paths = [split_at(label, ">") for label in labels]
    prefix_counts: Counter[Steps] = Counter()
    for steps in finer_paths:
        prefix_counts.update(steps[:end] for end in range(1, min(len(steps), _COUNTED_STEPS) + 1))
    for row, steps in enumerate(finer_paths):
        if len(steps) > len(paths[row]) and prefix_counts[steps[:-1]] > 1:
            paths[row] = steps
    return paths


def split_at(label: str, separator: str) -> Steps:
    """Split a path into its steps. A label that holds nothing but separators is one step."""
    pattern = _ARROW if separator == ">" else re.escape(separator)
    parts = re.split(pattern, narrowed(label, separator))
    steps = split_path(tuple(parts))
    if not steps:
        return split_path((label,))
    return steps


def from_levels(grid: Grid, layout: Layout) -> tuple[Draft, list[str]]:
    """Read a column for each level. They hold names, or beside one or more columns of names they hold codes."""
    if len(layout.level) > 1 and len(layout.name) == len(layout.level):
        return _from_codes_and_names(grid, layout)
    paths, gaps = level_paths(grid, _level_cells(grid, layout.level, layout))
    names = grid.first_filled([position for position in layout.name if position not in layout.level])
    if any(names):
        # Some tables fill the lower levels with the last code.
        paths = list(map(_without_repeats, paths))
    draft, labels = _named_paths(grid, paths, names, short_ids=any(names))
    draft.doubts += gaps[:1]
    return draft, labels


def _without_repeats(steps: Steps) -> Steps:
    return tuple(step for step, _ in groupby(steps))


def _from_codes_and_names(grid: Grid, layout: Layout) -> tuple[Draft, list[str]]:
    """Read a code and a name for each level. The names make the paths, and the codes become aliases."""
    # In a staircase, one column holds the names of a level and the codes of the next.
    is_staircase = not set(layout.level).isdisjoint(layout.name)
    codes = _level_cells(grid, layout.level, layout)
    names = _level_cells(grid, layout.name, layout)
    rows = []
    for row_codes, row_names in zip(codes, names, strict=True):
        row = []
        for code, name in zip(row_codes, row_names, strict=True):
            if not is_staircase:
                row.append(name or code)
            elif code:
                row.append(name)
            else:
                row.append("")
        rows.append(row)
    paths, gaps = level_paths(grid, rows)
    draft, labels = from_paths(grid.table.path, paths)
    draft.doubts += gaps[:1]
    aliases = []
    for path, row, row_codes in zip(paths, rows, codes, strict=True):
        own_codes = [code for code, step in zip(row_codes, row, strict=True) if step]
        inherited = len(path) - len(own_codes)  # The steps that come from the rows above
        for depth, code in enumerate(own_codes, inherited + 1):
            aliases.append((code, PATH_SEPARATOR.join(path[:depth])))
    draft.add_aliases(aliases)
    return draft, labels


def _level_cells(grid: Grid, positions: Sequence[int], layout: Layout) -> list[list[str]]:
    """Return each row's texts in these columns, with "" for a word that stands for an empty level."""
    for line, cells in grid.table.rows:
        for position in positions:
            if cells[position] and not isinstance(cells[position], str):
                raise line_error(grid.table.path, line, f"each level must be a string, not {cells[position]!r:.60}")
    empty_words = {word.casefold() for word in layout.empty_level}

    def step(cell: str) -> str:
        if cell.casefold() in empty_words:
            return ""
        return cell.replace("\n", " ")

    rows = zip(*map(grid.ids, positions), strict=True)
    return [list(map(step, cells)) for cells in rows]


def level_paths(grid: Grid, rows: Sequence[Sequence[str]]) -> tuple[list[Steps], list[str]]:
    """Return each row's path, and a doubt for each that skips a level. Empty cells on the left repeat the row above."""
    paths: list[Steps] = []
    gaps = []
    levels: list[str] = []
    for line, cells in zip(grid.lines(), rows, strict=True):
        filled = [column for column, cell in enumerate(cells) if cell]
        if not filled:
            paths.append(())
            continue
        first = filled[0]
        last = filled[-1]
        inherited = (levels + [""] * first)[:first]
        levels = inherited + list(cells[first : last + 1])
        if not all(levels):
            gaps.append(f"line {line}: the label {levels[-1][:60]!r} has an empty level above it, which is skipped")
        paths.append(tuple(filter(None, levels)))
    return paths, gaps


def _named_paths(grid: Grid, paths: list[Steps], names: list[str], short_ids: bool) -> tuple[Draft, list[str]]:
    """A name is that of its path's last label. But where paths are shared by several names, they lead to parents."""
    extended = [(*path, name) for path, name in zip(paths, names, strict=True)]
    distinct_extended = {steps for steps in extended if len(steps) > 1}
    distinct_paths = set(filter(None, paths))
    if any(names) and len(distinct_extended) > 1.1 * len(distinct_paths):
        return from_paths(grid.table.path, extended)
    draft, labels = from_paths(grid.table.path, paths, short_ids)
    if short_ids:
        draft.add_aliases((code, label) for label, code in draft.names.items())
    draft.set_names(grid.lines(), labels, names)
    return draft, labels
