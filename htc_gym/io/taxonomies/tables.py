"""Reading a taxonomy's table by its layout. Nothing is logged, since detection tries several layouts."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from htc_gym.io.detect.cells import count_filled
from htc_gym.io.taxonomies import outlines, paths
from htc_gym.io.taxonomies.codes import parents_from_codes
from htc_gym.io.taxonomies.draft import ROOT_WORDS, Draft, Edge, labels_with_parents, without_root_edges
from htc_gym.io.taxonomies.layout import CODE_TREES, LIST_TREES, OUTLINE_TREES, Grid, Layout, list_of, text_of
from htc_gym.io.text import line_error
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few

NULL_WORDS = frozenset({"null", "none", "nan", "na", "n/a", "-"})
FALSE_WORDS = frozenset({"false", "f", "no", "n", "0", "0.0"})
URI = re.compile(r"\w+://|urn:")
_BAR_OR_NEWLINE = r"[|\n]"
_NO_SEPARATOR = "(?!)"  # This pattern never matches.


def read_table(grid: Grid, layout: Layout) -> Draft:
    if layout.kind in LIST_TREES:
        return _from_lists(grid, layout)
    if not (layout.id or layout.name or layout.level or layout.path):
        raise InputError(f"no column holds ids or names: {grid.table.listing()}. Give --taxonomy-name-column")
    notes = _lines_of_notes(grid, layout)
    if notes:
        rows = [(line, cells) for line, cells in grid.table.rows if line not in notes]
        grid = Grid(replace(grid.table, rows=rows), grid.indents)
    draft, labels = _read_tree(grid, layout)
    skipped = notes.union(line for line, label in zip(grid.lines(), labels, strict=True) if not label)
    if skipped:
        draft.doubts.append(f"{len(skipped)} row(s) name no label and are left out, from line {min(skipped)}")
    add_details(draft, labels, grid, layout)
    return draft


def _read_tree(grid: Grid, layout: Layout) -> tuple[Draft, list[str]]:
    """Return the tree, and the id of each row's label, which is "" for a row that has none."""
    if layout.kind == "parents":
        return _from_links(grid, layout)
    if layout.kind == "levels":
        return paths.from_levels(grid, layout)
    if layout.kind == "paths":
        return paths.from_path_column(grid, layout)
    if layout.kind in CODE_TREES:
        return _from_codes(grid, layout)
    if layout.kind in OUTLINE_TREES:
        return outlines.from_outline(grid, layout)
    return _from_flat_list(grid, layout)


def _lines_of_notes(grid: Grid, layout: Layout) -> set[int]:
    """Find the notes among named codes. A code holds no spaces, so a row with only some words in its place is one."""
    code_columns = layout.level or layout.id[:1]
    if not code_columns or not layout.name or grid.table.names[code_columns[0]] == "child":
        return set()
    codes = grid.first_filled(code_columns)
    with_words = [row for row, code in zip(grid.table.rows, codes, strict=True) if " " in code]
    are_few = 2 * len(with_words) < len(grid.table.rows)
    if are_few and all(count_filled(cells) == 1 for _, cells in with_words):
        return {line for line, _ in with_words}
    return set()


def _from_lists(grid: Grid, layout: Layout) -> Draft:
    """Each row, or each column, is a parent and then its children. An empty parent is the root."""
    table = grid.table
    positions = table.filled(())
    lists: Sequence[Sequence[str]]
    if layout.kind == "rows":
        lists = grid.rows(positions)
    elif table.has_header:
        lists = [[table.titles[position], *grid.texts(position)] for position in positions]
    else:
        lists = [grid.texts(position) for position in positions]
    edges = []
    for parent, *children in lists:
        if any(children):
            edges += [(parent, child) for child in children if child]
        elif parent:
            edges.append(("", parent))
    # A label alone on its line is top-level only if nothing else places it.
    return Draft(table.path, without_root_edges(edges, labels_with_parents(edges)))


def _flat_draft(grid: Grid, layout: Layout, labels: list[str]) -> Draft:
    """Start a flat draft, with the rows' labels and their names."""
    draft = Draft(grid.table.path, names=dict.fromkeys(filter(None, labels), ""))
    draft.edges = [("", label) for label in draft.names]
    draft.set_names(grid.lines(), labels, grid.first_filled(layout.name))
    return draft


def _row_labels(grid: Grid, layout: Layout) -> list[str]:
    """Each row's id, or its name if the table has no ids."""
    if layout.id:
        return grid.ids(layout.id[0])
    return grid.first_filled(layout.name)


def _from_flat_list(grid: Grid, layout: Layout) -> tuple[Draft, list[str]]:
    names = grid.first_filled(layout.name)
    labels = [label or name for label, name in zip(_row_labels(grid, layout), names, strict=True)]
    draft = _flat_draft(grid, layout, labels)
    # A URI is the id that other tools know a label by, so no name replaces it.
    if layout.id and not any(map(URI.match, labels)):
        draft.prefers_names = True
        draft.codes = {code: code for code in grid.ids(layout.id[0]) if code}
    return draft, labels


def _from_codes(grid: Grid, layout: Layout) -> tuple[Draft, list[str]]:
    """The codes are in the first column of ids that are not URIs. A parent column places the top-level codes."""
    draft, labels = _from_links(grid, layout)
    columns = [grid.ids(position) for position in layout.id]
    if not columns:
        columns = [labels]
    for codes in columns:
        if not any(map(URI.match, codes)):
            draft.codes = {code: label for code, label in zip(codes, labels, strict=True) if code and label}
            break
    parent_codes = parents_from_codes(list(draft.codes), layout.kind, layout.code_lengths)
    parents = {draft.codes[code]: draft.codes[parent] for code, parent in parent_codes.items()}
    draft.edges = [(parents.get(child, parent), child) for parent, child in draft.edges]
    return draft, labels


def _from_links(grid: Grid, layout: Layout) -> tuple[Draft, list[str]]:
    """Read rows that each name a label with its parents, its children, or both."""
    labels = _row_labels(grid, layout)
    draft = _flat_draft(grid, layout, labels)
    known = {*labels, *draft.names.values()}
    draft.edges = _parent_edges(grid, layout, labels, known)
    draft.lists_parents = True
    label_columns = layout.id or layout.name
    if grid.table.names[label_columns[0]] != "child":
        draft.root_words = ROOT_WORDS | NULL_WORDS | {"0", "0.0", "-1"}
    for position in layout.children:
        children = [_labels_in(cell, known, _BAR_OR_NEWLINE) for cell in grid.table.column(position)]
        _add_children(draft, children, labels)
    return draft, labels


def _parent_edges(grid: Grid, layout: Layout, labels: list[str], known: Collection[str]) -> list[Edge]:
    """List the edges in the parent columns. A row with no parent is top-level."""
    rows = []
    for (line, cells), label in zip(grid.table.rows, labels, strict=True):
        parents = []
        for position in layout.parent:
            parents += _labels_in(cells[position], known, _NO_SEPARATOR)
        if label:
            rows.append((label, parents))
        elif parents:
            cause = "the child is empty. A top-level label is a child with an empty parent"
            raise line_error(grid.table.path, line, cause)
    # Some tables mark a top-level label by making it its own parent. Where the others are blank, that is a cycle.
    has_blanks = not all(parents for _, parents in rows)
    self_links_mark_top = not has_blanks and any(parents != [label] for label, parents in rows)
    edges = []
    for label, parents in rows:
        if not parents or (self_links_mark_top and parents == [label]):
            edges.append(("", label))
        else:
            edges += [(parent, label) for parent in parents]
    return edges


def _labels_in(cell: Any, known: Collection[str], separators: str) -> list[str]:
    """List the labels in a cell of parents or children.

    The pattern `separators` splits a cell that is not a label itself. Other separators split it only into known labels.
    """
    if not isinstance(cell, str):
        items = cell if isinstance(cell, list) else [cell]
        return list_of(list(map(_reference, items)))
    if cell in known:
        return [cell] if cell else []
    for pattern in (_BAR_OR_NEWLINE, ";", ",", r"\s"):
        parts = list_of(cell, pattern)
        if parts and all(part in known for part in parts):
            return parts
    return list_of(cell, separators)


def _reference(item: Any) -> Any:
    """A JSON object refers to a label by its id, or else by its name."""
    if isinstance(item, dict):
        return item.get("id", item.get("name"))
    return item


def _add_children(draft: Draft, children: Sequence[list[str]], labels: Sequence[str]) -> None:
    """Add the edges in a column of children. Labels keep the order of their own rows."""
    ids = {name: label for label, name in draft.names.items()}
    ids |= {label: label for label in labels}
    edges = []
    for label, row_children in zip(labels, children, strict=True):
        edges += [(label, ids.get(child, child)) for child in row_children]
    order = {label: row for row, label in enumerate(draft.names)}
    placed = {child for _, child in edges}
    unlisted = sorted(placed - order.keys())
    if 0 < len(unlisted) < len(placed):
        draft.doubts.append(f"{len(unlisted)} children have no row of their own: {list_first_few(unlisted)}")
    edges += without_root_edges(draft.edges, placed)
    draft.edges = sorted(edges, key=lambda edge: order.get(edge[1], len(order)))


def add_details(draft: Draft, labels: Sequence[str], grid: Grid, layout: Layout) -> None:
    """Give each row's label its description, synonyms and aliases, and note the columns that have no role."""
    current = set()  # A label is retired only if all its rows say so.
    for (_, cells), label in zip(grid.table.rows, labels, strict=True):
        if not label:
            continue
        draft.describe(label, description=_description(cells, layout), synonyms=_synonyms(cells, layout))
        if not any(_is_marked(text_of(cells[position]), mark) for position, mark in layout.retired):
            current.add(label)
    draft.retired = set(filter(None, labels)) - current
    _add_ids_as_aliases(draft, labels, grid, layout)
    _note_unused_columns(draft, labels, grid, layout)


def _description(cells: list[Any], layout: Layout) -> str:
    texts = dict.fromkeys(text_of(cells[position]) for position in layout.description)
    return "\n".join(text for text in texts if text and text.casefold() not in NULL_WORDS)


def _synonyms(cells: list[Any], layout: Layout) -> list[str]:
    synonyms = []
    for position in layout.synonym:
        synonyms += [word for word in list_of(cells[position]) if word != "NULL"]
    return synonyms


def _add_ids_as_aliases(draft: Draft, labels: Sequence[str], grid: Grid, layout: Layout) -> None:
    names = set(draft.names.values())
    for position in layout.id:
        pairs = list(zip(grid.ids(position), labels, strict=True))
        pairs += zip(grid.texts(position), labels, strict=True)
        if position != layout.id[0]:
            # An alias is tried before a name, so a further id that is also a name would change what that name means.
            pairs = [(alias, label) for alias, label in pairs if alias not in names]
        draft.add_aliases(pairs)


def _note_unused_columns(draft: Draft, labels: Sequence[str], grid: Grid, layout: Layout) -> None:
    """Keep the cells of each column that has no role, unless they only repeat the ids and names."""
    for position in grid.table.filled(layout.columns()):
        values = {label: cell for label, cell in zip(labels, grid.texts(position), strict=True) if label and cell}
        if any(value not in (label, draft.names.get(label)) for label, value in values.items()):
            title = grid.table.titles[position] or f"column {position + 1}"
            draft.unused_columns[title] = values


def _is_marked(cell: str, mark: str | None) -> bool:
    """Whether a cell marks its label as retired: it is `mark`, or with none it is neither empty nor false."""
    if mark is None:
        return bool(cell) and cell.casefold() not in NULL_WORDS | FALSE_WORDS
    return cell.casefold() == mark.casefold()
