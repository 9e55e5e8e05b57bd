"""The places where a table's tree may be. Each finder looks for one kind of evidence, and yields candidates."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from htc_gym.io.detect.cells import count_filled
from htc_gym.io.detect.levels import level_columns
from htc_gym.io.detect.taxonomies import codes, headers, levels, roles
from htc_gym.io.detect.taxonomies.cells import distinct_share, find_path_separators, has_paths, holds_codes, holds_uris
from htc_gym.io.taxonomies import outlines
from htc_gym.io.taxonomies.draft import ROOT_WORDS
from htc_gym.io.taxonomies.layout import Grid, Layout, Roles
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.io.taxonomies.tables import NULL_WORDS

_NO_PARENT = {"", "0", "-1", *NULL_WORDS, *ROOT_WORDS}


class Candidate(NamedTuple):
    """The roles that say where a tree may be, and whether the evidence is strong enough to use them unasked."""

    roles: Roles
    is_sure: bool


class Evidence(NamedTuple):
    """A table, the roles that flags have given, and its layout if it were a flat list."""

    grid: Grid
    flagged: Layout
    flat: Layout
    options: TaxonomyOptions

    @property
    def names(self) -> list[str]:
        """Each row's name, or its id if the table has no names."""
        return self.grid.first_filled(self.flat.label_columns)

    @property
    def is_headerless(self) -> bool:
        return not self.grid.table.has_header

    @property
    def names_recur(self) -> bool:
        """Whether many names repeat in a table of three columns or more, as those of a level do."""
        names = self.names
        return len(set(names)) < 0.8 * len(names) and len(self.grid.table.filled(())) > 2

    @property
    def is_label_grid(self) -> bool:
        """Whether every cell may be a label, since no column holds ids or descriptions."""
        are_described = bool(self.flat.description) and distinct_share(self.grid, self.flat.name[0]) == 1
        if self.flat.id or self.flagged.name or are_described:
            return False
        return len(self.grid.table.filled(())) > 1

    def key_columns(self) -> list[int]:
        """List the columns that may hold the ids: by flags, else by their titles, else by their cells."""
        if self.flagged.id:
            return list(self.flat.id)
        titled = roles.titled_ids(self.grid, self.flagged)
        if titled:
            return titled
        return roles.key_columns(self.grid, Layout(name=self.flat.name))[:3]


class _CodeColumn(NamedTuple):
    """A column's distinct codes, its role as ids, and whether its title allows that they are more than row numbers."""

    values: list[str]
    roles: Roles
    is_called_codes: bool


def _titled_links(evidence: Evidence) -> Iterator[Candidate]:
    """Find columns that are titled as parents or children, or as the two ends of edges."""
    names = evidence.grid.table.names
    parents = _parent_columns(names)
    children = [position for position, name in enumerate(names) if name in ("children", "childids")]
    links: Roles = {"parent": parents, "children": children[:1]}
    for source, target in headers.EDGE_PAIRS:
        if not parents and source in names and target in names:
            links["parent"] = [names.index(source)]
            links["id"] = [names.index(target)]
    links = {role: positions for role, positions in links.items() if positions}
    # Beside `Subcategory`, `Parent category` is a level. Beside an id or a name, it is the parent.
    has_labels = bool(roles.titled_ids(evidence.grid, Layout())) or not set(names).isdisjoint(headers.NAMES)
    if links and (has_labels or not any(map(headers.is_lower_level, names))):
        yield Candidate(links, is_sure=True)


def _parent_columns(names: list[str]) -> list[int]:
    """Find the column with the best title for parents, and any that differ only by a number, as `parent2` does."""
    ranked = []
    for usual in headers.PARENTS[:5]:
        ranked += [position for position, name in enumerate(names) if name == usual]
    for test in (headers.is_parent_id, headers.is_parent):
        ranked += [position for position, name in enumerate(names) if test(name)]
    stems = {position: names[position].rstrip("0123456789") for position in ranked}
    return [position for position, stem in stems.items() if stem == stems[ranked[0]]]


def _coded_levels(evidence: Evidence) -> Iterator[Candidate]:
    """Find a column of codes for each level, with or without a column of names beside it."""
    if evidence.is_headerless:
        return
    grid = evidence.grid
    pairs = levels.paired_levels(grid)
    if pairs:
        if all(headers.is_level_word(grid.table.names[position]) for position in pairs["name"]):
            yield Candidate(pairs, is_sure=True)
        return
    columns = levels.code_levels(grid, evidence.flagged)
    if columns:
        yield Candidate({"level": columns}, is_sure=True)


def _titled_levels(evidence: Evidence) -> Iterator[Candidate]:
    """Find columns that are titled as levels. Any other column that subdivides them may be a level too."""
    columns = levels.titled_levels(evidence.grid, evidence.flat)
    if not columns:
        return
    further = levels.subdividing(evidence.grid, evidence.flat, columns)
    yield Candidate({"level": columns}, is_sure=not further)
    for position in further:
        yield Candidate({"level": [*columns, position]}, is_sure=False)
        yield Candidate({"level": [position, *columns]}, is_sure=False)


def _plain_levels(evidence: Evidence) -> Iterator[Candidate]:
    """Titles such as `Level 1` come before paths and codes. Those such as `Group` do only where there are no ids."""
    table = evidence.grid.table
    has_path_column = table.first(headers.PATHS) is not None or has_paths(evidence.names)
    if level_columns(table).positions or not (evidence.key_columns() or has_path_column):
        yield from _titled_levels(evidence)


def _path_column(evidence: Evidence) -> Iterator[Candidate]:
    """Find a column that is titled as paths, or names with ` > ` in them."""
    position = evidence.grid.table.first(headers.PATHS)
    if position is not None:
        possible = []
        if evidence.flagged.path_separator is None:
            cells = evidence.grid.texts(position)
            possible = find_path_separators(cells, evidence.options, expect_paths=True).possible
        for separator in possible:
            yield Candidate({"path": [position], "path_separator": separator}, is_sure=False)
        yield Candidate({"path": [position]}, is_sure=not possible)
    elif evidence.flat.name and has_paths(evidence.names) and not (evidence.is_headerless and evidence.is_label_grid):
        yield Candidate({"path": evidence.flat.name[:1]}, is_sure=True)


def _code_columns(evidence: Evidence) -> Iterator[_CodeColumn]:
    """Yield each column of keys that may be codes. A column of URIs stays the first id beside it."""
    grid = evidence.grid
    keys = evidence.key_columns()
    uris = [position for position in keys if holds_uris(grid, position)]
    for position in keys:
        name = grid.table.names[position]
        is_second_id = name in ("alias", "notation") and position != keys[0]
        if position not in uris and not is_second_id:
            values = list(dict.fromkeys(filter(None, grid.ids(position))))
            yield _CodeColumn(values, {"id": [*uris[:1], position]}, is_called_codes=not name.endswith("id"))


def _codes_or_depths(evidence: Evidence) -> Iterator[Candidate]:
    """Find codes that make a tree, and a column of depths. Where several columns each give a tree, they must agree."""
    if evidence.is_headerless and evidence.names_recur:
        return  # They are a level, and the numbers beside them are keys.
    for column in _code_columns(evidence):
        tree = codes.plain_tree(column.values, column.is_called_codes)
        if tree:
            yield Candidate(column.roles | {"tree": tree}, is_sure=not codes.orphans(column.values, tree))
            for links in _untitled_parents(evidence):
                yield Candidate(links, is_sure=True)
            break

    position = _depth_column(evidence.grid)
    if position is None:
        return
    cells = evidence.grid.texts(position)
    depths = [entry.depth for entry in outlines.by_column(cells, cells)]
    # Rows that are sorted by depth do not say which parent is whose.
    shows_parents = depths != sorted(depths) or depths.count(depths[0]) == 1
    if shows_parents and all(map(str.isdigit, cells)):
        yield Candidate({"depth": [position]}, is_sure=True)


def _depth_column(grid: Grid) -> int | None:
    """Find a column that is titled as depths, and has several. With just one row for each depth, it is a scale."""
    position = grid.table.first(headers.DEPTHS)
    if position is not None and 1 < len(set(grid.texts(position))) < len(grid.table.rows):
        return position
    return None


def _outline(evidence: Evidence) -> Iterator[Candidate]:
    """Find indents, numbers or headings in the names."""
    outline = outlines.find_outline(evidence.grid, evidence.flat)
    depths = [entry.depth for entry in outline]
    names = [entry.name for entry in outline]
    if set(depths) == {0, 1}:
        # A single space in front of a few lines may be a slip.
        yield Candidate({"tree": "outline"}, is_sure=depths[0] == 0 and 3 * sum(depths) > len(depths))
    elif len(set(depths)) > 1:
        yield Candidate({"tree": "outline"}, is_sure=True)
    elif any(entry.depth for entry in outlines.by_numbering(names)):
        yield Candidate({"tree": "numbering"}, is_sure=bool(outlines.by_numbering(names, may_skip=False)))
    elif _may_be_headings(outlines.by_headings(evidence.grid.lines(), names)):
        yield Candidate({"tree": "headings"}, is_sure=names[0].endswith(":"))
    elif names != evidence.names:
        yield Candidate({"tree": "outline"}, is_sure=True)  # It only takes off the bullets.


def _may_be_headings(outline: outlines.Outline) -> bool:
    """Whether the headings end in colons, or each has a line under it."""
    if not outline:
        return False
    depths = "".join(str(entry.depth) for entry in outline)
    return outline[0].name.endswith(":") or bool(re.fullmatch("(01++)+", depths))


def _paths_in_names(evidence: Evidence) -> Iterator[Candidate]:
    """Find names that are paths, with a separator other than ` > `."""
    names = evidence.names
    certain, possible = find_path_separators(names, evidence.options)
    flagged = evidence.flagged.path_separator
    if flagged is not None:
        certain = flagged if any(flagged in name for name in names) else None
        possible = []
    if not evidence.flat.name:
        return
    position = evidence.flat.name[0]
    if certain:
        yield Candidate({"path": [position], "path_separator": certain}, is_sure=True)
    for separator in possible:
        yield Candidate({"path": [position], "path_separator": separator}, is_sure=False)


def _untitled_parents(evidence: Evidence) -> Iterator[Roles]:
    """Find the columns whose values are the ids or names of other rows, whatever their titles."""
    grid = evidence.grid
    taken = evidence.flagged.columns() | evidence.flat.columns().difference(evidence.flat.id)
    keys = evidence.key_columns()
    targets = list(keys)
    if not evidence.is_headerless:
        targets += evidence.flat.name[:1]
    for target in targets:
        labels = set(grid.ids(target))
        for position in grid.table.filled(taken | {target}):
            if not _holds_parents(grid, position, labels):
                continue
            if target in keys:
                yield {"parent": [position], "id": [target]}
            else:
                yield {"parent": [position]}


def _holds_parents(grid: Grid, position: int, labels: set[str]) -> bool:
    """Whether nearly all of a column's values are `labels`, and some row has none, as a top-level label would."""
    if set(grid.texts(position)) == {"0", "1"} or grid.table.names[position] in headers.DEPTHS:
        return False
    parents = [parent for parent in grid.ids(position) if parent.casefold() not in _NO_PARENT]
    are_labels = 10 * len(set(parents) - labels) <= len(set(parents))
    return are_labels and 0 < len(parents) < len(grid.table.rows)


def _without_header(evidence: Evidence) -> Iterator[Candidate]:
    """With no header, look for parents, else for codes of levels, else for rows of labels, else for named levels."""
    if not evidence.is_headerless or not evidence.flat.name:
        return
    links = list(_untitled_parents(evidence))
    if links:
        for link in links:
            yield Candidate(link, is_sure=True)
        return
    coded = levels.coded_layouts(evidence.grid, evidence.flagged)
    if coded:
        for layout in coded:
            yield Candidate(layout, is_sure=False)
    elif evidence.is_label_grid:
        yield _likeliest_label_grid(evidence.grid)
    elif evidence.flat.id and evidence.names_recur:
        possible = levels.possible_levels(evidence.grid, evidence.flat)
        if possible:
            yield Candidate(possible[0], is_sure=True)


def _likeliest_label_grid(grid: Grid) -> Candidate:
    """Where every cell is a label, judge whether each row is a path, or a parent and then its children."""
    columns = grid.table.filled(())
    rows = grid.rows(columns)
    as_levels: Roles = {"level": columns}
    as_lists: Roles = {"tree": "rows"}
    if not rows[0][0]:
        return Candidate(as_lists, is_sure=True)

    firsts = [cells[0] for cells in rows if cells[0]]
    firsts_repeat = len(set(firsts)) < len(firsts)
    # In a list of edges, parents turn up as children in other rows. In paths that is only a coincidence.
    children: set[str] = set()
    for first, *others in rows:
        children.update(cell for cell in others if cell != first)
    chained = sum(first in children or first.casefold() in ROOT_WORDS for first in set(firsts))
    is_wide = len(columns) > 2
    widths = list(map(count_filled, rows))

    if len(firsts) < len(rows):  # An empty first cell repeats the level above, or stands for the root.
        is_outline = set(widths) == {1} or any(not any(cells[:2]) for cells in rows)
        few_are_chained = 3 * chained < len(set(firsts))
        if is_outline or (few_are_chained and (is_wide or not firsts_repeat)):
            return Candidate(as_levels, is_sure=not _ends_in_remarks(rows))
        return Candidate(as_lists, is_sure=firsts_repeat or chained == len(firsts))
    if is_wide and firsts_repeat:
        return Candidate(as_levels, is_sure=not _ends_in_remarks(rows))
    if is_wide:
        # Paths fill their rows, and with a column for each parent no row is longer than the one above.
        some_row_grows = widths != sorted(widths, reverse=True)
        return Candidate(as_lists, is_sure=chained > 0 or len(rows) == 1 or some_row_grows)

    # Where each parent has one child, the columns may be the other way round.
    edges = [(parent, child) for parent, child in rows if child]
    has_siblings = len({parent for parent, _ in edges}) < len(edges)
    is_chain = chained > 0 and len(edges) < 2 * len({child for _, child in edges})
    return Candidate(as_lists, is_sure=has_siblings or len(edges) == 1 or is_chain)


def _ends_in_remarks(rows: list[tuple[str, ...]]) -> bool:
    """Whether the last column subdivides nothing, as a column of remarks would not."""
    if len(rows[0]) <= 2:
        return False
    with_last = [cells for cells in rows if cells[-1]]
    parents = {cells[:-1] for cells in with_last if cells[-2]}
    return len(with_last) > 2 and len(parents) == len(with_last)


def _label_grid_layouts(grid: Grid) -> list[Roles]:
    """List every way to read a table in which every cell is a label, likeliest first."""
    columns = grid.table.filled(())
    layouts = [_likeliest_label_grid(grid).roles, {"tree": "rows"}, {"level": columns}]
    if len(columns) > 2:
        layouts.append({"level": columns[:-1]})
    else:
        layouts.append({"parent": columns[1:], "name": columns[:1]})
    layouts.append({"tree": "columns"})
    if len(columns) == 2 and holds_codes(grid, columns[1]):
        layouts.append({"tree": "flat", "id": columns[1:]})
    return layouts


def _weak_evidence(evidence: Evidence) -> Iterator[Candidate]:
    """Nothing here is enough to build a tree on, but each is enough to doubt that the list is flat."""
    grid = evidence.grid
    possible = levels.coded_layouts(grid, evidence.flagged)
    possible += _untitled_parents(evidence)
    for column in _code_columns(evidence):
        possible += [column.roles | tree for tree in codes.possible_trees(column.values, column.is_called_codes)]
    position = _depth_column(grid)
    if position is not None:
        possible.append({"depth": [position]})
    possible += levels.possible_levels(grid, evidence.flat)
    if evidence.is_headerless and evidence.flat.name and evidence.is_label_grid:
        possible += _label_grid_layouts(grid)
    for layout in possible:
        yield Candidate(layout, is_sure=False)


# The first finder to yield anything decides. If it is not sure, the user is offered what they all yield.
FINDERS: tuple[Callable[[Evidence], Iterator[Candidate]], ...] = (
    _titled_links,
    _coded_levels,
    _plain_levels,
    _path_column,
    _codes_or_depths,
    _without_header,
    _titled_levels,
    _outline,
    _paths_in_names,
    _weak_evidence,
)
