"""The places where a table's tree may be. Each finder yields roles, and whether they are sure enough to use unasked."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from htc_gym.io.detect.levels import level_columns
from htc_gym.io.detect.taxonomies import codes, headers, levels, roles, signs
from htc_gym.io.detect.taxonomies.untitled import label_grid_readings
from htc_gym.io.taxonomies import outlines
from htc_gym.io.taxonomies.draft import ROOT_WORDS
from htc_gym.io.taxonomies.layout import Grid, Layout, Roles
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.io.taxonomies.paths import find_outline
from htc_gym.io.taxonomies.tables import NULL_WORDS

Candidates = Iterator[tuple[Roles, bool]]


class Evidence(NamedTuple):
    """A table, the roles that flags have `given`, and its `layout` if it were a flat list."""

    grid: Grid
    given: Layout
    layout: Layout
    options: TaxonomyOptions

    @property
    def names(self) -> list[str]:
        return self.grid.first_filled(self.layout.name or self.layout.id[:1])

    @property
    def is_untitled(self) -> bool:
        return not self.grid.table.has_header

    @property
    def names_recur(self) -> bool:
        return len(set(self.names)) < 0.8 * len(self.names) and len(self.grid.table.filled(())) > 2

    def keys(self) -> list[int]:
        """List the columns that may hold the ids."""
        titled = self.layout.id if self.given.id else roles.titled_ids(self.grid, self.given)
        return list(titled) or roles.key_columns(self.grid, Layout(name=self.layout.name))[:3]


def _titled_links(found: Evidence) -> Candidates:
    names = found.grid.table.names
    parents = [position for name in headers.PARENTS[:5] for position in range(len(names)) if names[position] == name]
    for test in (headers.is_parent_id, headers.is_parent):
        parents += [position for position, name in enumerate(names) if test(name)]
    # Numbered columns such as `parent1` and `parent2` all hold parents.
    stems = {position: names[position].rstrip("0123456789") for position in parents}
    links: Roles = {
        "parent": [position for position, stem in stems.items() if stem == stems[parents[0]]],
        "children": [position for position, name in enumerate(names) if name in ("children", "childids")][:1],
    }
    for source, target in headers.EDGE_PAIRS:
        if not parents and source in names and target in names:
            links |= {"parent": [names.index(source)], "id": [names.index(target)]}
    # Beside `Subcategory`, `Parent category` is a level. Beside an id or a name, it is the parent.
    has_labels = roles.titled_ids(found.grid, Layout()) or not set(names).isdisjoint(headers.NAMES)
    if (links["parent"] or links["children"]) and (has_labels or not any(map(headers.is_lower_level, names))):
        yield {role: positions for role, positions in links.items() if positions}, True


def _coded_levels(found: Evidence) -> Candidates:
    if found.is_untitled:
        return
    columns = levels.code_levels(found.grid, found.given)
    pairs = levels.paired_levels(found.grid)
    if pairs and all(headers.is_level_word(found.grid.table.names[position]) for position in pairs["name"]):
        yield pairs, True
    elif columns and not pairs:
        yield {"level": columns}, True


def _titled_levels(found: Evidence) -> Candidates:
    columns = levels.titled_levels(found.grid, found.layout)
    further = levels.subdividing(found.grid, found.layout, columns) if columns else []
    if columns:
        yield {"level": columns}, not further
    for position in further:
        yield {"level": [*columns, position]}, False
        yield {"level": [position, *columns]}, False


def _plain_levels(found: Evidence) -> Candidates:
    """Titles such as `Level 1` come before paths and codes. Those such as `Group` do only where there are no ids."""
    has_paths = found.grid.table.first(headers.PATHS) is not None or signs.has_paths(found.names)
    if level_columns(found.grid.table)[0] or not (found.keys() or has_paths):
        yield from _titled_levels(found)


def _path_column(found: Evidence) -> Candidates:
    position = found.grid.table.first(headers.PATHS)
    if position is not None:
        _, possible = signs.find_sign(found.grid.texts(position), found.options, expect_paths=True)
        possible = [] if found.given.path_separator is not None else possible
        yield from (({"path": [position], "path_separator": sign}, False) for sign in possible)
        yield {"path": [position]}, not possible
    elif found.layout.name and signs.has_paths(found.names) and not (found.is_untitled and _is_label_grid(found)):
        yield {"path": found.layout.name[:1]}, True


def _code_roles(found: Evidence) -> Iterator[tuple[list[str], Roles, bool]]:
    """Yield each column of codes, its role, and whether its title allows that they are more than row numbers."""
    keys = found.keys()
    uris = [position for position in keys if roles.holds_uris(found.grid, position)]
    for position in keys:
        title = found.grid.table.names[position]
        if position not in uris and (title not in ("alias", "notation") or position == keys[0]):
            cells = list(dict.fromkeys(filter(None, found.grid.ids(position))))
            yield cells, {"id": [*uris[:1], position]}, not title.endswith("id")


def _codes_or_depths(found: Evidence) -> Candidates:
    """Where several columns each give a tree, they must agree."""
    if found.is_untitled and found.names_recur:
        return  # They are a level, and the numbers beside them are keys.
    for cells, ids, are_called_codes in _code_roles(found):
        tree = codes.plain_tree(cells, are_called_codes)
        if tree:
            yield ids | {"tree": tree}, not codes.orphans(cells, tree)
            yield from ((layout, True) for layout, _ in _untitled_parents(found))
            break
    position = found.grid.table.first(headers.DEPTHS)
    cells = [] if position is None else found.grid.texts(position)
    # One row for each depth is a scale.
    if 1 < len(set(cells)) < len(cells):
        depths = [depth for depth, _ in outlines.by_column(cells, cells)]
        # Rows that are sorted by depth do not say which parent is whose.
        if all(map(str.isdigit, cells)) and (depths != sorted(depths) or depths.count(depths[0]) == 1):
            yield {"depth": [position]}, True


def _outline(found: Evidence) -> Candidates:
    lines = found.grid.lines()
    outline = find_outline(found.grid, found.layout)
    depths = [depth for depth, _ in outline]
    names = [name for _, name in outline]
    if len(set(depths)) > 1:
        # A single space in front of a few lines may be a slip.
        yield {"tree": "outline"}, set(depths) != {0, 1} or (depths[0] == 0 and 3 * sum(depths) > len(depths))
    elif any(depth for depth, _ in outlines.by_numbering(names)):
        yield {"tree": "numbering"}, bool(outlines.by_numbering(names, may_skip=False))
    elif _may_be_headings(outlines.by_headings(lines, names)):
        yield {"tree": "headings"}, names[0].endswith(":")
    elif names != found.names:
        yield {"tree": "outline"}, True  # It only takes off the bullets.


def _may_be_headings(outline: outlines.Outline) -> bool:
    """Whether every heading has a line under it."""
    depths = "".join(str(depth) for depth, _ in outline)
    return bool(outline) and (outline[0][1].endswith(":") or bool(re.fullmatch("(01++)+", depths)))


def _paths_in_names(found: Evidence) -> Candidates:
    sign, possible = signs.find_sign(found.names, found.options)
    if found.given.path_separator is not None:
        sign = found.given.path_separator if any(found.given.path_separator in name for name in found.names) else ""
        possible = []
    for position in found.layout.name[:1]:
        if sign:
            yield {"path": [position], "path_separator": sign}, True
        yield from (({"path": [position], "path_separator": sign}, False) for sign in possible)


def _untitled_parents(found: Evidence) -> Candidates:
    """Find a column whose values are the ids or names of other rows."""
    grid = found.grid
    roots = {"", "0", "-1", *NULL_WORDS, *ROOT_WORDS}
    taken = found.given.columns() | (found.layout.columns() - {*found.layout.id})
    keys = found.keys()
    for key in [*keys, *([] if found.is_untitled else found.layout.name[:1])]:
        labels = set(grid.ids(key))
        for position in grid.table.filled({key, *taken}):
            if set(grid.texts(position)) == {"0", "1"} or grid.table.names[position] in headers.DEPTHS:
                continue
            parents = [parent for parent in grid.ids(position) if parent.casefold() not in roots]
            are_labels = 10 * len(set(parents) - labels) <= len(set(parents))
            if are_labels and 0 < len(parents) < len(grid.table.rows):
                yield {"parent": [position]} | ({"id": [key]} if key in keys else {}), found.is_untitled


def _is_label_grid(found: Evidence) -> bool:
    """Whether every cell may be a label, since no column holds ids or descriptions."""
    layout = found.layout
    are_described = layout.description and roles.distinct_share(found.grid, layout.name[0]) == 1
    return not (layout.id or found.given.name or are_described) and len(found.grid.table.filled(())) > 1


def _without_titles(found: Evidence) -> Candidates:
    if found.is_untitled and found.layout.name:
        links = list(_untitled_parents(found))
        coded = list(levels.coded_layouts(found.grid, found.given))
        if links or coded:
            yield from links or [(layout, False) for layout in coded]
        elif _is_label_grid(found):
            yield from label_grid_readings(found.grid)
        elif found.layout.id and found.names_recur:
            yield from ((layout, True) for layout in list(levels.possible_levels(found.grid, found.layout))[:1])


def _faint_signs(found: Evidence) -> Candidates:
    """Nothing here is enough to build a tree on, but each is enough to doubt that the list is flat."""
    grid = found.grid
    possible = list(levels.coded_layouts(grid, found.given))
    possible += [layout for layout, _ in _untitled_parents(found)]
    for cells, ids, are_called_codes in _code_roles(found):
        possible += [ids | layout for layout in codes.possible_trees(cells, are_called_codes)]
    position = grid.table.first(headers.DEPTHS)
    if position is not None and 1 < len(set(grid.texts(position))) < len(grid.table.rows):
        possible.append({"depth": [position]})
    possible += levels.possible_levels(grid, found.layout)
    if found.is_untitled and found.layout.name and _is_label_grid(found):
        possible += [layout for layout, _ in label_grid_readings(grid, every=True)]
    return ((layout, False) for layout in possible)


# The first finder to yield anything decides. If it is not sure, the user is offered what they all yield.
FINDERS: tuple[Callable[[Evidence], Candidates], ...] = (
    _titled_links,
    _coded_levels,
    _plain_levels,
    _path_column,
    _codes_or_depths,
    _without_titles,
    _titled_levels,
    _outline,
    _paths_in_names,
    _faint_signs,
)
