"""Taxonomies in a table with a header: one row for each label, edge or path."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from htc_gym.io.documents.label_cells import as_list
from htc_gym.io.tables.table import Table
from htc_gym.io.taxonomies import headers, outlines
from htc_gym.io.taxonomies.codes import lack_a_parent, parents_from_codes, resemble_a_tree
from htc_gym.io.taxonomies.draft import ROOT_WORDS, Draft, Steps, from_paths
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.io.taxonomies.paths import split_paths
from htc_gym.io.taxonomies.roles import Roles, find_roles, in_one_language, text_of, texts
from htc_gym.io.text import line_error
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log

_NULL_WORDS = frozenset({"null", "none", "nan", "na", "n/a", "-"})
_FOOTER = re.compile(
    r"(grand )?totals?:?( *\d.*)?|(source|notes?|generated|exported|printed|copyright)\b.*[:\d].*|©.*|\(?\d+ rows\b.*",
    re.IGNORECASE,
)


def from_table(table: Table, options: TaxonomyOptions, indents: outlines.Indents = dict) -> Draft:
    """Read the table by its columns' roles, and note the columns that have none."""
    table, typed_ids = _with_whole_numbers(_without_footers(in_one_language(table, options)))
    if not table.rows:
        raise InputError("the taxonomy has no labels")
    roles = find_roles(table)
    if roles.parents or roles.children is not None:
        draft, labels = _from_links(table, roles)
    elif roles.code is not None:
        draft, labels = _from_codes(table, roles)
    else:
        draft, labels = _from_paths_or_flat(table, roles, options, indents)
    if skipped := [line for (line, _), label in zip(table.rows, labels, strict=True) if not label]:
        log.warning("%s: left out %d row(s) that name no label, from line %d", table.path, len(skipped), skipped[0])
    _add_details(draft, labels, table, roles)
    draft.aliases |= {
        typed: draft.aliases.get(key, key) for typed, key in typed_ids if key in draft.names or key in draft.aliases
    }
    draft.unused_columns = {
        table.titles[position] or f"column {position + 1}": cells
        for position in _unused_columns(table, roles, draft, labels)
        if (cells := {label: cell for label, cell in zip(labels, texts(table, position), strict=True) if cell})
    }
    return draft


def list_of(cell: Any, separators: str = r"[|\n]") -> list[str]:
    """Split a cell that lists several values. It may also be a list, or a list as pandas writes one."""
    items = cell if isinstance(cell, list) else as_list(text := text_of(cell))
    return [item for item in map(text_of, re.split(separators, text) if items is None else items) if item]


def _without_footers(table: Table) -> Table:
    end = len(table.rows)
    while end > 1 and len(table.titles) > 1:
        words = [text for text in map(text_of, table.rows[end - 1][1]) if text and not text.isdigit()]
        # A row that fills as many cells as the one above is a label, even if it is called Total.
        filled, above = (sum(map(bool, cells)) for _, cells in (table.rows[end - 1], table.rows[end - 2]))
        if len(words) != 1 or not _FOOTER.fullmatch(words[0]) or filled >= max(above, 2):
            break
        log.warning("%s, line %d: left out %r as a footer", table.path, table.rows[end - 1][0], words[0][:60])
        end -= 1
    return replace(table, rows=table.rows[:end])


def _with_whole_numbers(table: Table) -> tuple[Table, list[tuple[str, str]]]:
    """Undo the `11.0` that pandas and SPSS write for an id of 11, and list each id as typed with its plain form.

    A lone column, or a table of edges with no parents, is left as it is: its numbers may be the scores of a scale.
    """
    keys = [
        at for at, name in enumerate(table.names) if headers.is_id(name) or headers.is_parent(name) or name == "child"
    ]
    floats = {at for at in keys if all(re.fullmatch(r"(-?\d+\.0)?", cell) for cell in texts(table, at))}
    typed = dict.fromkeys(cell for at in sorted(floats) for cell in texts(table, at) if cell)
    has_no_parents = "parent" in table.names and not any(table.column(table.names.index("parent")))
    if not typed or has_no_parents or len(table.filled(())) < 2:
        return table, []
    rows = [
        (line, [text_of(cell).removesuffix(".0") if at in floats else cell for at, cell in enumerate(cells)])
        for line, cells in table.rows
    ]
    return replace(table, rows=rows), [(cell, cell.removesuffix(".0")) for cell in typed]


def _from_links(table: Table, roles: Roles) -> tuple[Draft, list[str]]:
    """Read rows that each name a label with its parents, its children, or both."""
    column = roles.name if roles.id is None else roles.id
    labels = texts(table, column)
    for (line, cells), label in zip(table.rows, labels, strict=True):
        if not label or not isinstance(cells[column or 0], str):
            raise line_error(table.path, line, "the child is empty. A top-level label is a child with an empty parent")
    draft, by_id = _named_draft(table, labels, texts(table, roles.name)), table.names[column or 0] != "child"
    known = {*labels, *draft.names.values()}
    parents = [
        [parent for position in roles.parents for parent in _labels_in(cells[position], known)] or [""]
        for _, cells in table.rows
    ]
    # Some tables mark a top-level label by making it its own parent. Where the others are blank, that is a cycle.
    own = [above == [label] for above, label in zip(parents, labels, strict=True)]
    if [""] not in parents and not all(own):
        parents = [[""] if is_own else above for above, is_own in zip(parents, own, strict=True)]
    draft.edges = [(parent, label) for above, label in zip(parents, labels, strict=True) for parent in above]
    draft.lists_parents = [""] in parents or (by_id and table.names[column or 0] not in ("target", "to"))
    draft.root_words = ROOT_WORDS | _NULL_WORDS | {"0", "0.0", "-1"} if by_id else ROOT_WORDS
    if roles.children is not None:
        _add_children(draft, [_labels_in(cell, known) for cell in table.column(roles.children)], labels)
    return draft, labels


def _labels_in(cell: Any, known: Collection[str]) -> list[str]:
    """A sign such as `|` or `,` splits a cell only if the whole is not a label and the parts are."""
    if isinstance(cell, list):
        cell = [item.get("id", item.get("name")) if isinstance(item, dict) else item for item in cell]
    whole = list_of(cell, "(?!)")
    if isinstance(cell, str) and len(whole) == 1 and whole[0] not in known:
        for sign in (r"[|\n]", ";", ",", r"\s"):
            if (parts := list_of(cell, sign)) and all(part in known for part in parts):
                return parts
    return [re.sub(r"^<(\w+:\S+)>$", r"\1", label) for label in whole]


def _add_children(draft: Draft, children: Sequence[list[str]], labels: Sequence[str]) -> None:
    """Add the edges in a column of children. Labels keep the order of their own rows."""
    ids = {name: label for label, name in draft.names.items()} | {label: label for label in labels}
    edges = [(label, ids.get(child, child)) for label, below in zip(labels, children, strict=True) for child in below]
    order, placed = {label: row for row, label in enumerate(draft.names)}, {child for _, child in edges}
    if unlisted := sorted(placed - order.keys()):
        log.warning("%s: %d children have no row of their own: %s", draft.path, len(unlisted), list_first_few(unlisted))
    edges += [(parent, child) for parent, child in draft.edges if parent or child not in placed]
    draft.edges = sorted(edges, key=lambda edge: order.get(edge[1], len(order)))


def _from_codes(table: Table, roles: Roles) -> tuple[Draft, list[str]]:
    labels, codes = texts(table, roles.id), texts(table, roles.code)
    draft = _named_draft(table, labels, _without_footnote_marks(table, texts(table, roles.name)))
    draft.codes = {code: label for code, label in zip(codes, labels, strict=True) if code and label}
    parents = parents_from_codes(list(draft.codes))
    draft.place_top_labels({draft.codes[code]: draft.codes[parent] for code, parent in parents.items()})
    tops = [code for code in draft.codes if code not in parents]
    log.info("%s: the tree is read from the codes. %d are top-level: %s", table.path, len(tops), list_first_few(tops))
    if orphans := lack_a_parent(tops, list(draft.codes)):
        log.warning("%s: no parent is listed for %s, so those are top-level", table.path, list_first_few(orphans))
    return draft, labels


def _without_footnote_marks(table: Table, names: list[str]) -> list[str]:
    """A sheet's superscript letter comes out as the end of a name, as in NAICS's `Crop ProductionT`."""
    marks = [name[-1] if re.search(r"[a-z)][A-Z]$", name[-2:]) else "" for name in names]
    for mark, count in Counter(filter(None, marks)).most_common(1):
        if count >= max(3, len(names) / 10):
            log.info("%s: removed the footnote mark %r from the end of %d names", table.path, mark, count)
            return [name[:-1] if found == mark else name for name, found in zip(names, marks, strict=True)]
    return names


def _from_paths_or_flat(
    table: Table, roles: Roles, options: TaxonomyOptions, indents: outlines.Indents
) -> tuple[Draft, list[str]]:
    ids, names = texts(table, roles.id), texts(table, roles.name)
    if roles.levels:
        rows = [(line, [cells[position] for position in roles.levels]) for line, cells in table.rows]
        draft, labels = from_paths(table.path, outlines.from_level_cells(table.path, rows))
        draft.aliases = _level_codes(table, roles, labels, draft)
    elif roles.path is not None:
        draft, labels = from_paths(table.path, _paths_in_column(table, roles, options))
    elif outline := _outline(table, names, indents):
        draft, labels = outlines.outline_draft(table.path, outline, names)
    else:
        paths = split_paths(table.path, names, options)
        if roles.id is not None and all(len(steps) < 2 for steps in paths):
            return _flat(table, ids, names, table.names[roles.id].endswith("id"))
        draft, labels = from_paths(table.path, paths)
    _named_draft(table, ids, labels)  # This checks that no id stands for two labels.
    draft.aliases |= {alias: label for alias, label in zip(ids, labels, strict=True) if alias and label}
    return draft, labels


def _flat(table: Table, ids: list[str], names: list[str], are_keys: bool) -> tuple[Draft, list[str]]:
    labels = [label or name for label, name in zip(ids, names, strict=True)]
    draft = _named_draft(table, labels, names)
    # A URI is the id that other tools know a label by, so no name replaces it.
    if not any(re.match(r"\w+://|urn:", label) for label in labels):
        draft.prefers_names, draft.codes = True, {code: code for code in ids if code}
    # Database keys often begin with one another by chance, so more is asked of those.
    if (parents_from_codes if are_keys else resemble_a_tree)(list(draft.codes)):
        message = "%s: some codes extend others, but make no clear tree, so the list is flat. Add a parent column"
        log.warning(message, table.path)
    return draft, labels


def _paths_in_column(table: Table, roles: Roles, options: TaxonomyOptions) -> list[Steps]:
    """Where several names share a path, it leads to their parent."""
    cells = table.column(roles.path or 0)
    paths = split_paths(table.path, texts(table, roles.path), options, expect_paths=roles.path != roles.name)
    paths = [tuple(list_of(cell)) if isinstance(cell, list) else path for cell, path in zip(cells, paths, strict=True)]
    named = [(*steps, name) for steps, name in zip(paths, texts(table, roles.name), strict=True)]
    return named if roles.path != roles.name and len(set(named)) > len(set(paths)) else paths


def _outline(table: Table, names: list[str], indents: outlines.Indents) -> list[Steps]:
    """Read the names as an outline if a column gives their depths, or they are indented."""
    lines = [(line, name) for (line, _), name in zip(table.rows, names, strict=True)]
    depths = texts(table, table.first(headers.DEPTHS))
    if all(re.fullmatch("[0-9]{1,2}", depth) for depth in depths):
        numbers = list(map(int, depths))
        # Rows that are sorted by depth do not say which parent is whose, and one row for each number is a scale.
        is_ordered = numbers != sorted(numbers) or numbers.count(numbers[0]) == 1 < len(numbers) - len(set(numbers)) + 1
        if numbers[0] == min(numbers) and is_ordered:
            log.info("%s: each label's parent is the nearest row above it with a lower level", table.path)
            return outlines.from_depths(table.path, lines, numbers)
        if len(set(numbers)) > 1:
            log.warning("%s: the rows' order does not say which parent is whose, so the list is flat", table.path)
    return outlines.from_indented(table.path, outlines.restore_indents(lines, indents))


def _level_codes(table: Table, roles: Roles, labels: list[str], draft: Draft) -> dict[str, str]:
    """Make aliases of the codes in columns such as `Family Code` beside `Family Title`."""
    parents, columns = {child: parent for parent, child in draft.edges}, roles.level_codes
    found = set()
    for (_, cells), label in zip(table.rows, labels, strict=True) if columns else []:
        branch = [label]
        while parents.get(branch[0]):
            branch.insert(0, parents[branch[0]])
        found |= {(text_of(cells[at]), branch[depth]) for depth, at in columns.items() if depth < len(branch)}
    uses = Counter(code for code, _ in found)
    return {code: label for code, label in sorted(found) if code and label and uses[code] == 1}


def _named_draft(table: Table, labels: Sequence[str], names: Sequence[str]) -> Draft:
    """Start a flat draft, and check that each id has one name."""
    draft, renamed = Draft(table.path), []
    for (line, _), label, name in zip(table.rows, labels, names, strict=True):
        if label and name and draft.names.get(label, "") not in ("", name):
            renamed.append(f"line {line}: the id {label!r} is both {draft.names[label][:60]!r} and {name[:60]!r}")
        if label:
            draft.describe(label, name)
    if len(renamed) > max(3, len(labels) / 5):
        raise InputError(f"{table.path}, {renamed[0]}, and so on. This looks like documents, not a taxonomy")
    if renamed:
        log.warning("%s, %s. The last name counts for %d such row(s)", table.path, renamed[0], len(renamed))
    draft.edges = [("", label) for label in draft.names]
    return draft


def _add_details(draft: Draft, labels: Sequence[str], table: Table, roles: Roles) -> None:
    for (_, cells), label in zip(table.rows, labels, strict=True):
        descriptions = [text for at in roles.descriptions if _has_value(text := text_of(cells[at]))]
        synonyms = [synonym for at in roles.synonyms for synonym in list_of(cells[at]) if synonym != "NULL"]
        if label:
            draft.describe(label, "", "\n".join(dict.fromkeys(descriptions)), synonyms)
    names = set(draft.names.values())
    for position in roles.aliases:
        pairs = dict.fromkeys(zip(texts(table, position), labels, strict=True))
        uses = Counter(alias for alias, _ in pairs)
        # An alias is tried before a name, so one that is also a name would change what that name means.
        draft.aliases |= {key: label for key, label in pairs if key and label and uses[key] == 1 and key not in names}


def _has_value(text: str) -> bool:
    return bool(text) and text.casefold() not in _NULL_WORDS


def _unused_columns(table: Table, roles: Roles, draft: Draft, labels: Sequence[str]) -> list[int]:
    """List the columns with no role, except those that only say again where each label is."""
    used = roles.used()
    if roles.name not in (*roles.levels, roles.path) and (roles.levels or roles.path is not None):
        names = zip(labels, texts(table, roles.name), strict=True)
        used -= {roles.name} if any(name and draft.names.get(label) != name for label, name in names) else set()
    is_flat = not any(parent for parent, _ in draft.edges)
    return [
        position
        for position, name in enumerate(table.names)
        if position not in used and (is_flat or not headers.restates_position(name))
    ]
