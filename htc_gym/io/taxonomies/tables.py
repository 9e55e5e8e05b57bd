"""Reading a taxonomy's table by its layout. Nothing is logged, since detection tries several layouts."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from htc_gym.io.taxonomies import paths
from htc_gym.io.taxonomies.codes import parents_from_codes
from htc_gym.io.taxonomies.draft import ROOT_WORDS, Draft
from htc_gym.io.taxonomies.layout import CODE_TREES, LIST_TREES, OUTLINE_TREES, Grid, Layout, list_of, text_of
from htc_gym.io.text import line_error
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few

NULL_WORDS = frozenset({"null", "none", "nan", "na", "n/a", "-"})
FALSE_WORDS = frozenset({"false", "f", "no", "n", "0", "0.0"})
URI = re.compile(r"\w+://|urn:")


def read_table(grid: Grid, layout: Layout) -> Draft:
    if layout.kind in LIST_TREES:
        return _from_lists(grid, layout)
    if not (layout.id or layout.name or layout.level or layout.path):
        raise InputError(f"no column holds ids or names: {grid.table.listing()}. Give --taxonomy-name-column")
    readers = {"parents": _from_links, "levels": paths.from_levels, "paths": paths.from_path_column}
    readers |= dict.fromkeys(CODE_TREES, _from_codes) | dict.fromkeys(OUTLINE_TREES, paths.from_outline)
    notes = _lines_of_notes(grid, layout)
    if notes:
        grid = Grid(replace(grid.table, rows=[row for row in grid.table.rows if row[0] not in notes]), grid.indents)
    draft, labels = readers.get(layout.kind, _from_flat_list)(grid, layout)
    skipped = sorted(notes.union(line for line, label in zip(grid.lines(), labels, strict=True) if not label))
    if skipped:
        draft.doubts.append(f"{len(skipped)} row(s) name no label and are left out, from line {skipped[0]}")
    add_details(draft, labels, grid, layout)
    return draft


def _lines_of_notes(grid: Grid, layout: Layout) -> set[int]:
    """Among named codes, which hold no spaces, a row with only some words in a code's place is a note."""
    columns = layout.level or layout.id[:1]
    if not (columns and layout.name) or grid.table.names[columns[0]] == "child":
        return set()
    worded = [row for row, code in zip(grid.table.rows, grid.first_filled(columns), strict=True) if " " in code]
    are_notes = 2 * len(worded) < len(grid.table.rows) and all(sum(map(bool, cells)) == 1 for _, cells in worded)
    return {line for line, _ in worded} if are_notes else set()


def _from_lists(grid: Grid, layout: Layout) -> Draft:
    """Each row, or each column, is a parent and then its children. An empty parent is the root."""
    table = grid.table
    lists: list[Sequence[str]] = [grid.texts(position) for position in table.filled(())]
    if layout.kind == "rows":
        lists = list(zip(*lists, strict=True))
    elif table.has_header:
        lists = [[table.titles[position], *grid.texts(position)] for position in table.filled(())]
    edges = []
    for parent, *children in filter(any, lists):
        edges += [(parent, child) for child in children if child] or [("", parent)]
    # A label alone on its line is top-level only if nothing else places it.
    placed = {child for parent, child in edges if parent}
    return Draft(table.path, [(parent, child) for parent, child in edges if parent or child not in placed])


def _listed(grid: Grid, layout: Layout, labels: list[str]) -> Draft:
    """Start a flat draft, with the rows' labels and their names."""
    draft = Draft(grid.table.path, names=dict.fromkeys(filter(None, labels), ""))
    draft.edges = [("", label) for label in draft.names]
    draft.set_names(grid.lines(), labels, grid.first_filled(layout.name))
    return draft


def _row_labels(grid: Grid, layout: Layout) -> list[str]:
    return grid.ids(layout.id[0]) if layout.id else grid.first_filled(layout.name)


def _from_flat_list(grid: Grid, layout: Layout) -> tuple[Draft, list[str]]:
    names = grid.first_filled(layout.name)
    labels = [label or name for label, name in zip(_row_labels(grid, layout), names, strict=True)]
    draft = _listed(grid, layout, labels)
    # A URI is the id that other tools know a label by, so no name replaces it.
    if layout.id and not any(map(URI.match, labels)):
        draft.prefers_names = True
        draft.codes = {code: code for code in grid.ids(layout.id[0]) if code}
    return draft, labels


def _from_codes(grid: Grid, layout: Layout) -> tuple[Draft, list[str]]:
    """The codes are in the first column of ids that are not URIs. A parent column places the top-level codes."""
    draft, labels = _from_links(grid, layout)
    columns = [grid.ids(position) for position in layout.id] or [labels]
    codes = next((cells for cells in columns if not any(map(URI.match, cells))), [""] * len(labels))
    draft.codes = {code: label for code, label in zip(codes, labels, strict=True) if code and label}
    found = parents_from_codes(list(draft.codes), layout.kind, layout.code_lengths)
    parents = {draft.codes[code]: draft.codes[parent] for code, parent in found.items()}
    draft.edges = [(parents.get(child, parent), child) for parent, child in draft.edges]
    return draft, labels


def _from_links(grid: Grid, layout: Layout) -> tuple[Draft, list[str]]:
    """Read rows that each name a label with its parents, its children, or both."""
    labels = _row_labels(grid, layout)
    draft = _listed(grid, layout, labels)
    known = {*labels, *draft.names.values()}
    rows = []
    for (line, cells), label in zip(grid.table.rows, labels, strict=True):
        parents = [parent for position in layout.parent for parent in _labels_in(cells[position], known)]
        if parents and not label:
            cause = "the child is empty. A top-level label is a child with an empty parent"
            raise line_error(grid.table.path, line, cause)
        if label:
            rows.append((label, parents or [""]))
    # Some tables mark a top-level label by making it its own parent. Where the others are blank, that is a cycle.
    has_blanks = any(parents == [""] for _, parents in rows)
    if not has_blanks and any(parents != [label] for label, parents in rows):
        rows = [(label, [""] if parents == [label] else parents) for label, parents in rows]
    draft.edges = [(parent, label) for label, parents in rows for parent in parents]
    draft.lists_parents = True
    if grid.table.names[(layout.id or layout.name)[0]] != "child":
        draft.root_words = ROOT_WORDS | NULL_WORDS | {"0", "0.0", "-1"}
    for position in layout.children:
        _add_children(draft, [_labels_in(cell, known, r"[|\n]") for cell in grid.table.column(position)], labels)
    return draft, labels


def _labels_in(cell: Any, known: Collection[str], separators: str = "(?!)") -> list[str]:
    """A sign other than `separators` splits a cell only if the whole is not a label and the parts are."""
    if not isinstance(cell, str):
        items = cell if isinstance(cell, list) else [cell]
        return list_of([item.get("id", item.get("name")) if isinstance(item, dict) else item for item in items])
    if cell in known:
        return [cell] if cell else []
    for sign in (r"[|\n]", ";", ",", r"\s"):
        parts = list_of(cell, sign)
        if parts and all(part in known for part in parts):
            return parts
    return list_of(cell, separators)


def _add_children(draft: Draft, children: Sequence[list[str]], labels: Sequence[str]) -> None:
    """Add the edges in a column of children. Labels keep the order of their own rows."""
    ids = {name: label for label, name in draft.names.items()} | {label: label for label in labels}
    edges = [(label, ids.get(child, child)) for label, below in zip(labels, children, strict=True) for child in below]
    order = {label: row for row, label in enumerate(draft.names)}
    placed = {child for _, child in edges}
    unlisted = sorted(placed - order.keys())
    if 0 < len(unlisted) < len(placed):
        draft.doubts.append(f"{len(unlisted)} children have no row of their own: {list_first_few(unlisted)}")
    edges += [(parent, child) for parent, child in draft.edges if parent or child not in placed]
    draft.edges = sorted(edges, key=lambda edge: order.get(edge[1], len(order)))


def add_details(draft: Draft, labels: Sequence[str], grid: Grid, layout: Layout) -> None:
    """Give each row's label its description, synonyms and aliases, and note the columns that have no role."""
    current = {""}
    for (_, cells), label in zip(grid.table.rows, labels, strict=True):
        texts = [text_of(cells[position]) for position in layout.description]
        descriptions = dict.fromkeys(text for text in texts if text and text.casefold() not in NULL_WORDS)
        synonyms = [word for position in layout.synonym for word in list_of(cells[position]) if word != "NULL"]
        if label:
            draft.describe(label, "", "\n".join(descriptions), synonyms)
        if not any(_is_marked(text_of(cells[position]), mark) for position, mark in layout.retired):
            current.add(label)
    draft.retired = set(labels) - current
    names = set(draft.names.values())
    for position in layout.id:
        pairs = [*zip(grid.ids(position), labels, strict=True), *zip(grid.texts(position), labels, strict=True)]
        # An alias is tried before a name, so a further id that is also a name would change what that name means.
        draft.add_aliases(pair for pair in pairs if position == layout.id[0] or pair[0] not in names)
    for position in grid.table.filled(layout.columns()):
        values = {label: cell for label, cell in zip(labels, grid.texts(position), strict=True) if label and cell}
        if any(value not in (label, draft.names.get(label)) for label, value in values.items()):
            draft.unused_columns[grid.table.titles[position] or f"column {position + 1}"] = values


def _is_marked(cell: str, mark: str | None) -> bool:
    if mark is None:
        return bool(cell) and cell.casefold() not in NULL_WORDS | FALSE_WORDS
    return cell.casefold() == mark.casefold()
