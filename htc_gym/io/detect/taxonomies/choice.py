"""Choosing one reading of a table. Each is tried on the rows, and where several fit, the user is to be asked.

The question waits in the draft as a doubt, since another file may settle it: `link_files` does that.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from htc_gym.io.detect.readings import Reading
from htc_gym.io.detect.taxonomies import headers, roles
from htc_gym.io.detect.taxonomies.candidates import FINDERS, Candidate, Evidence
from htc_gym.io.detect.taxonomies.cells import require_labels
from htc_gym.io.detect.taxonomies.codes import plain_tree
from htc_gym.io.tables.table import column_name
from htc_gym.io.taxonomies.codes import parents_from_codes
from htc_gym.io.taxonomies.draft import Draft, find_references, labels_with_parents, resolve_parents
from htc_gym.io.taxonomies.layout import CODE_TREES, LIST_TREES, Grid, Layout, Roles, flags_from_roles, roles_from_flags
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.io.taxonomies.tables import read_table
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log

_UNCLEAR = "it is not clear where its tree is"
_FLAT: Roles = {"tree": "flat"}
_KIND_IN_WORDS = {
    "flat": "A flat list",
    "parents": "Labels with their parents or children",
    "levels": "A column for each level",
    "paths": "A path in each row",
    "codes": "Codes that extend their parents' codes",
    "dotted-codes": "Codes that add a part to their parents' codes",
    "padded-codes": "Codes that are padded to one length",
    "outline": "An outline",
    "numbering": "An outline with a style of number for each level",
    "headings": "Headings, each over its children",
    "rows": "A parent and then its children in each row",
    "columns": "A parent and then its children in each column",
}


class Alternative(NamedTuple):
    """One way to find the table, such as a sheet or a header row, and the function that reads the file that way."""

    reading: Reading
    read: Callable[[], Draft]


def read_grid(grid: Grid, options: TaxonomyOptions) -> Draft:
    """Return the one reading that fits, or else a draft whose doubt offers all that do."""
    if not grid.table.filled(()):
        raise InputError("the taxonomy has no labels")
    grid = replace(grid, table=grid.table.with_nested_keys(options.column_titles()))
    flagged = roles_from_flags(grid.table, options)
    if Layout(**flagged).kind:
        drafts = _read_each(grid, [{}], flagged, options)
        if len(drafts) > 1:
            return _undecided(drafts)
        return replace(drafts[0], is_flagged=True)
    flat = roles.complete(grid, flagged | _FLAT, options)
    draft = _guess_tree(Evidence(grid, Layout(**flagged), flat, options), flagged)
    require_labels(draft.shown_names(), may_be_long=grid.table.has_header or bool(flat.id))
    return draft


def _guess_tree(evidence: Evidence, flagged: Roles) -> Draft:
    """Use the first finder's candidates if they are sure and agree. Otherwise offer those of every finder."""
    grid = evidence.grid
    options = evidence.options
    groups = _candidate_groups(evidence, flagged)
    first_group = next(groups, [Candidate(_FLAT, is_sure=True)])
    is_sure = all(candidate.is_sure for candidate in first_group)
    doubt = _UNCLEAR
    if is_sure:
        drafts = _read_each(grid, [candidate.roles for candidate in first_group], flagged, options)
        if len(drafts) == 1:
            if not drafts[0].doubts:
                return drafts[0]
            _shape(drafts[0])  # This refuses a cycle, which is no reason to offer the flat list alone.
            doubt = drafts[0].doubts[0]

    layouts = [candidate.roles for candidate in chain(first_group, *groups)]
    drafts = _read_each(grid, [*layouts, _FLAT], flagged, options, compare_names=True)
    is_only_flat = len(drafts) == 1 and drafts[0].is_flat()
    if is_only_flat and not is_sure and not evidence.is_headerless:
        return drafts[0]  # None of the weak evidence gave a tree.
    return _undecided(drafts, doubt)


def _candidate_groups(evidence: Evidence, flagged: Roles) -> Iterator[list[Candidate]]:
    """Yield the candidates of each finder that has any. A later finder runs only if its group is asked for."""
    for finder in FINDERS:
        group = [candidate for candidate in finder(evidence) if _agrees_with_flags(candidate.roles, flagged)]
        if group:
            yield group


def _agrees_with_flags(candidate: Roles, flagged: Roles) -> bool:
    """Flags may rule a tree out, or give its columns another role. Ids and names may still be paths or a level."""
    taken = replace(Layout(**flagged), id=(), name=()).columns()
    combined = Layout(**(candidate | flagged))
    return taken.isdisjoint(Layout(**candidate).columns()) and bool(combined.kind)


def _undecided(drafts: Sequence[Draft], doubt: str = _UNCLEAR) -> Draft:
    """Return the last draft, with a doubt that offers the readings of them all."""
    readings: list[Reading] = []
    for draft in drafts:
        readings += draft.readings
    last = drafts[-1]
    return replace(last, doubts=[doubt, *last.doubts], readings=readings, is_flagged=False)


def offer_alternatives(doubt: str, alternatives: Sequence[Alternative]) -> Draft:
    """Return a draft whose doubt offers each alternative that works, with its readings. If none works, raise why."""
    drafts = []
    errors = []
    for outer, read in alternatives:
        try:
            draft = read()
            _shape(draft)
        except InputError as error:
            errors.append(error)
            continue
        readings = [Reading(f"{outer.words}. {words}", [*outer.flags, *flags]) for words, flags in draft.readings[:4]]
        if not readings:
            readings = [outer]
        drafts.append(replace(draft, readings=readings))
    if not drafts:
        raise errors[0]
    return _undecided(drafts, doubt)


def _read_each(
    grid: Grid, candidates: Sequence[Roles], flagged: Roles, options: TaxonomyOptions, compare_names: bool = False
) -> list[Draft]:
    """Read the table in each way, and keep those that work and give different trees. If none works, raise why.

    With `compare_names`, trees of one shape differ if their labels' names do.
    """
    drafts: dict[object, Draft] = {}
    errors = []
    for candidate in candidates:
        for variant, fixed in enumerate(_variants(grid, candidate | flagged, options)):
            try:
                draft = _read(grid, fixed, flagged, options)
                shape = _shape(draft) if len(candidates) > 1 else ()
            except InputError as error:
                errors.append(error)
                continue
            names = tuple(draft.shown_names()) if compare_names else ()
            drafts.setdefault((variant, shape, names), draft)
    if not drafts:
        raise errors[0]
    return list(drafts.values())


def _variants(grid: Grid, fixed: Roles, options: TaxonomyOptions) -> Iterator[Roles]:
    """Yield the roles with each choice of names, and each meaning of a word such as `None` in a level."""
    layout = roles.complete(grid, fixed, options)
    namings: list[Roles] = [{}]
    if "name" not in fixed and layout.kind not in LIST_TREES:
        choices = roles.name_choices(grid, replace(layout, name=()), options)
        if len(choices) > 1:
            namings = [{"name": choice} for choice in choices]
    meanings: list[Roles] = [{}]
    if "empty_level" not in fixed:
        certain, doubtful = roles.find_placeholders(grid, layout)
        if doubtful:
            # A flag needs a value, so "" says that no word stands for an empty level.
            meanings = [{"empty_level": certain + doubtful}, {"empty_level": certain or [""]}]
    for naming in namings:
        for meaning in meanings:
            yield fixed | naming | meaning


def _read(grid: Grid, fixed: Roles, flagged: Roles, options: TaxonomyOptions) -> Draft:
    """Read the table, and say in words and in flags how it was read."""
    layout = roles.complete(grid, fixed, options)
    draft = read_table(grid, layout)
    if layout.kind in CODE_TREES:
        draft.names = _without_footnote_marks(draft.names)
    if draft.retired.issuperset(child for _, child in draft.edges):
        raise InputError("the taxonomy has no labels")
    if "tree" in flagged and layout.kind == "flat":
        draft.codes = {}  # So that no other file's codes place these labels
    flags = flags_from_roles(grid.table, _roles_to_flag(grid, layout, fixed, flagged))
    reading = Reading(_in_words(draft, layout), flags)
    return replace(draft, readings=[reading], top_rows=grid.table.top_rows(), titles=grid.table.names)


def _roles_to_flag(grid: Grid, layout: Layout, fixed: Roles, flagged: Roles) -> Roles:
    """The roles that the user must add as flags to choose this layout."""
    needed: Roles = {}
    if layout.id:
        needed["id"] = layout.id[:1]
    if layout.name:
        needed["name"] = layout.name[:1]
    needed |= fixed
    omitted = set(flagged)
    if grid.is_text or layout.kind in LIST_TREES:
        omitted |= {"id", "name"}
    return {role: value for role, value in needed.items() if role not in omitted}


def _in_words(draft: Draft, layout: Layout) -> str:
    """Describe a reading by its kind, its size and an example, which is the last label that has a parent."""
    links = [(parent, child) for parent, child in draft.edges if parent]
    if not links:
        links = draft.edges
    parent, child = links[-1]
    names = [draft.names.get(label) or label for label in (child, parent) if label]
    example = " under ".join(repr(name[:30]) for name in names)
    return f"{_KIND_IN_WORDS[layout.kind]}: {len(draft.labels()):,} labels, such as {example}"


def _without_footnote_marks(names: dict[str, str]) -> dict[str, str]:
    """In a code list, a sheet's superscript letter comes out as the end of a name: NAICS has `Crop ProductionT`."""
    marks = {label: name[-1] for label, name in names.items() if re.fullmatch(r"[a-z)][A-Z]", name[-2:])}
    if not marks:
        return names
    commonest, count = Counter(marks.values()).most_common(1)[0]
    if count < max(3, len(names) / 10):
        return names
    return names | {label: names[label][:-1] for label, mark in marks.items() if mark == commonest}


def _shape(draft: Draft) -> tuple[int | None, ...]:
    """List the position of each edge's parent, to compare trees whatever their ids. A cycle is an error."""
    taxonomy = Taxonomy(resolve_parents(draft, find_references([draft])).edges)
    return tuple(taxonomy.index.get(parent) for parent, _ in taxonomy.edges)


def link_files(drafts: Sequence[Draft]) -> None:
    """Place top-level labels under the labels of another file, by a column that refers to those, or by their codes."""
    if len(drafts) < 2:
        return
    placed = labels_with_parents(chain.from_iterable(draft.edges for draft in drafts))
    for draft in drafts:
        if not draft.is_flagged and not placed.issuperset(draft.names):
            references = find_references([other for other in drafts if other is not draft])
            _link_by_column(draft, references, placed)
    _link_by_codes(drafts)


def _link_by_column(draft: Draft, references: Mapping[str, str], placed: set[str]) -> None:
    """Take the parents of the labels that are not `placed` from an unused column that refers to other files."""
    titles = [title for title, cells in draft.unused_columns.items() if _refers_to(title, cells, references)]
    if not titles:
        return
    # Of a column of groups and one of their subgroups, the subgroups are the parents.
    title = max(titles, key=lambda title: len(set(draft.unused_columns[title].values())))
    column = draft.unused_columns.pop(title)
    cells = {label: cell for label, cell in column.items() if label not in placed}
    log.info("%s: parents from %r, which refers to another file", draft.path, title)
    draft.place_top_labels({label: references.get(cell, "") for label, cell in cells.items()})
    # If this column was the only reason to doubt that the file is flat, that is now settled.
    tree_readings = draft.readings[:-1]  # The last is the flat list.
    if all(_names_column(reading, title) for reading in tree_readings):
        draft.doubts = [doubt for doubt in draft.doubts if doubt != _UNCLEAR]
    unknown = sorted(set(cells.values()) - references.keys())
    if unknown:
        draft.doubts.append(f"{title!r} names parents that no file has: {list_first_few(unknown)}")
        draft.readings = [Reading("They are top-level labels", [("taxonomy_parent_column", title)])]


def _names_column(reading: Reading, title: str) -> bool:
    return any(value == title for _, value in reading.flags)


def _link_by_codes(drafts: Sequence[Draft]) -> None:
    """Place top-level labels by the tree that the codes of all the files make together, if they make one."""
    labels: dict[str, str] = {}
    for draft in drafts:
        labels |= draft.codes
    tree = plain_tree(list(labels))
    if not tree:
        return
    parent_codes = parents_from_codes(list(labels), tree)
    parents = {labels[code]: labels[parent] for code, parent in parent_codes.items()}
    for draft in drafts:
        if draft.codes:
            draft.place_top_labels(parents)


def _refers_to(title: str, cells: Mapping[str, str], references: Mapping[str, str]) -> bool:
    """Whether most of a column's cells are labels. Small numbers may match by accident, so they need a title too."""
    name = column_name(title)
    are_small_numbers = all(cell.isdigit() and len(cell) <= 2 for cell in cells.values())
    is_level = headers.is_level_word(name) and name not in ("level", "order")
    if are_small_numbers and not is_level and not name.endswith(("id", "code", "group")):
        return False
    return sum(cell in references for cell in cells.values()) > 0.75 * len(cells)


def report_unused_columns(draft: Draft) -> None:
    """Warn of the columns that have no role, apart from translations and those that repeat where each label is."""
    is_flat = draft.is_flat()
    unused = []
    for title in draft.unused_columns:
        is_translation = bool(headers.split_language(title).tag)
        repeats_tree = not is_flat and headers.restates_position(column_name(title))
        if not is_translation and not repeats_tree:
            unused.append(repr(title[:60]))
    if unused:
        message = "%s: not read: %s. To use a column, name it in a flag such as --taxonomy-description-column"
        log.warning(message, draft.path, ", ".join(unused[:30]))
