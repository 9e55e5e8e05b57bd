"""Tables in which each row gives a label's whole path: in one cell, in a column for each level, or as an outline."""

import re
from collections import Counter
from collections.abc import Sequence

from htc_gym.io.documents.separators import narrowed
from htc_gym.io.taxonomies import outlines
from htc_gym.io.taxonomies.draft import Draft, Steps, from_paths
from htc_gym.io.taxonomies.layout import Grid, Layout, list_of
from htc_gym.io.text import line_error
from htc_gym.taxonomy import PATH_SEPARATOR, split_path
from htc_gym.utils.errors import InputError

# `Age>60` and `x>=y` are names, but `1>11` is a path.
_ARROW = r"(?<=\s)>(?=\s)|(?<![-=<])>(?![\d=])|(?<=\d)>(?!=)"


def from_path_column(grid: Grid, layout: Layout) -> tuple[Draft, list[str]]:
    cells = grid.table.column(layout.path[0])
    split = split_paths(grid.texts(layout.path[0]), layout.path_separator)
    paths = [tuple(list_of(cell)) if isinstance(cell, list) else path for cell, path in zip(cells, split, strict=True)]
    return _named_paths(grid, paths, grid.first_filled(layout.name), short_ids=False)


def split_paths(labels: Sequence[str], sign: str | None) -> list[Steps]:
    """With no sign, split at ` > `. Unless the sign is "", also split at a bare `>` where that leads to a label."""
    if sign:
        return [split_at(label, sign) for label in labels]
    spaced = [split_path(label) for label in labels]
    if sign == "" or all(len(steps) < 2 for steps in spaced):
        return spaced
    tight = [split_at(label, ">") for label in labels]
    nodes = Counter(steps[:end] for steps in tight for end in range(1, min(len(steps), 10) + 1))
    pairs = zip(tight, spaced, strict=True)
    return [steps if len(steps) > len(usual) and nodes[steps[:-1]] > 1 else usual for steps, usual in pairs]


def split_at(label: str, sign: str) -> Steps:
    pattern = _ARROW if sign == ">" else re.escape(sign)
    return split_path(tuple(re.split(pattern, narrowed(label, sign)))) or split_path((label,))


def from_levels(grid: Grid, layout: Layout) -> tuple[Draft, list[str]]:
    """The levels hold names. Beside a column of names, or one for each level, they hold codes."""
    if len(layout.name) == len(layout.level) > 1:
        return _from_codes_and_names(grid, layout)
    paths, gaps = level_paths(grid, _level_cells(grid, layout.level, layout))
    names = grid.first_filled([position for position in layout.name if position not in layout.level])
    if any(names):
        # Some tables fill the lower levels with the last code.
        paths = [tuple(code for at, code in enumerate(path) if path[at - 1 : at] != (code,)) for path in paths]
    draft, labels = _named_paths(grid, paths, names, short_ids=any(names))
    draft.doubts += gaps[:1]
    return draft, labels


def _from_codes_and_names(grid: Grid, layout: Layout) -> tuple[Draft, list[str]]:
    # In a staircase, one column holds the names of a level and the codes of the next.
    is_staircase = not set(layout.level).isdisjoint(layout.name)
    codes = _level_cells(grid, layout.level, layout)
    names = _level_cells(grid, layout.name, layout)
    rows = []
    for row_codes, row_names in zip(codes, names, strict=True):
        pairs = zip(row_codes, row_names, strict=True)
        rows.append([(code and name) if is_staircase else (name or code) for code, name in pairs])
    paths, gaps = level_paths(grid, rows)
    draft, labels = from_paths(grid.table.path, paths)
    draft.doubts += gaps[:1]
    aliases = []
    for path, row, row_codes in zip(paths, rows, codes, strict=True):
        own_codes = [code for code, name in zip(row_codes, row, strict=True) if name]
        ends = range(len(path) - len(own_codes) + 1, len(path) + 1)
        aliases += [(code, PATH_SEPARATOR.join(path[:end])) for code, end in zip(own_codes, ends, strict=True)]
    draft.add_aliases(aliases)
    return draft, labels


def _level_cells(grid: Grid, positions: Sequence[int], layout: Layout) -> list[list[str]]:
    for line, cells in grid.table.rows:
        for position in positions:
            if cells[position] and not isinstance(cells[position], str):
                raise line_error(grid.table.path, line, f"each level must be a string, not {cells[position]!r:.60}")
    empty = {word.casefold() for word in layout.empty_level}
    rows = zip(*map(grid.ids, positions), strict=True)
    return [["" if cell.casefold() in empty else cell.replace("\n", " ") for cell in cells] for cells in rows]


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
        above = (levels + [""] * filled[0])[: filled[0]]
        levels = [*above, *cells[filled[0] : filled[-1] + 1]]
        if not all(levels):
            gaps.append(f"line {line}: the label {levels[-1][:60]!r} has an empty level above it, which is skipped")
        paths.append(tuple(filter(None, levels)))
    return paths, gaps


def _named_paths(grid: Grid, paths: list[Steps], names: list[str], short_ids: bool) -> tuple[Draft, list[str]]:
    """A name is that of its path's last label. But where paths are shared by several names, they lead to parents."""
    named = [(*path, name) for path, name in zip(paths, names, strict=True)]
    if any(names) and len({steps for steps in named if len(steps) > 1}) > 1.1 * len(set(paths) - {()}):
        return from_paths(grid.table.path, named)
    draft, labels = from_paths(grid.table.path, paths, short_ids)
    if short_ids:
        draft.add_aliases((code, label) for label, code in draft.names.items())
    draft.set_names(grid.lines(), labels, names)
    return draft, labels


def from_outline(grid: Grid, layout: Layout) -> tuple[Draft, list[str]]:
    names = grid.first_filled(layout.name or layout.id[:1])
    outline = find_outline(grid, layout)
    if not outline:
        raise InputError(f"its lines show no {layout.kind}")
    paths = outlines.outline_paths(grid.table.path, grid.lines(), outline)
    draft, labels = from_paths(grid.table.path, paths, short_ids=True)
    labels = [label if name else "" for label, name in zip(labels, names, strict=True)]
    # Documents may also name a label by its line's whole text, such as `A. Mammals`.
    plain = set(draft.names.values())
    draft.add_aliases(
        pair for pair in zip(names, labels, strict=True) if pair[0] not in plain and pair[0][:1].isalnum()
    )
    return draft, labels


def find_outline(grid: Grid, layout: Layout) -> outlines.Outline:
    names = grid.first_filled(layout.name or layout.id[:1])
    if layout.depth:
        return outlines.by_column(grid.texts(layout.depth[0]), names)
    indents = grid.indents()
    outline = outlines.by_indents([indents.get(cell, "") + cell[1] for cell in zip(grid.lines(), names, strict=True)])
    names = [name for _, name in outline]
    if layout.kind == "numbering":
        return outlines.by_numbering(names)
    return outlines.by_headings(grid.lines(), names) if layout.kind == "headings" else outline
