"""Choosing one reading of a table. Each is tried on the rows, and where several fit, the user is to be asked."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from htc_gym.io.detect.readings import Reading
from htc_gym.io.detect.taxonomies import checks, roles
from htc_gym.io.detect.taxonomies.candidates import FINDERS, Evidence
from htc_gym.io.taxonomies.draft import Draft
from htc_gym.io.taxonomies.joining import find_references, resolve_parents
from htc_gym.io.taxonomies.layout import CODE_TREES, LIST_TREES, Grid, Layout, Roles, flags_from_roles, roles_from_flags
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.io.taxonomies.tables import read_table
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError

UNCLEAR = "it is not clear where its tree is"
_FLAT: Roles = {"tree": "flat"}
_WORDS = {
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


def read_grid(grid: Grid, options: TaxonomyOptions) -> Draft:
    """Return the one reading that fits, or else a draft whose doubt offers all that do."""
    if not grid.table.filled(()):
        raise InputError("the taxonomy has no labels")
    grid = replace(grid, table=grid.table.with_nested_keys(options.column_titles()))
    given = roles_from_flags(grid.table, options)
    if Layout(**given).kind:
        drafts = _read_each(grid, [{}], given, options)
        return replace(drafts[0], is_flagged=True) if len(drafts) == 1 else _undecided(drafts)
    evidence = Evidence(grid, Layout(**given), roles.complete(grid, given | _FLAT, options), options)
    found = ([pair for pair in finder(evidence) if _suits(pair[0], given)] for finder in FINDERS)
    first = next(filter(None, found), [(_FLAT, True)])
    candidates = [layout for layout, _ in first]
    is_sure = all(is_sure for _, is_sure in first)
    drafts = _read_each(grid, candidates, given, options) if is_sure else []
    if len(drafts) != 1 or drafts[0].doubts:
        doubt = UNCLEAR
        if len(drafts) == 1:
            _shape(drafts[0])  # A cycle is no reason to offer the flat list alone.
            doubt = drafts[0].doubts[0]
        others = [layout for layout, _ in chain(*found)]
        drafts = _read_each(grid, [*candidates, *others, _FLAT], given, options, by_names=True)
        # Signs of a tree may all have come to nothing.
        is_flat = len(drafts) == 1 and not any(parent for parent, _ in drafts[0].edges)
        if is_sure or evidence.is_untitled or not is_flat:
            drafts = [_undecided(drafts, doubt)]
    checks.require_labels(drafts[0].shown_names(), may_be_long=grid.table.has_header or bool(evidence.layout.id))
    return drafts[0]


def _suits(candidate: Roles, given: Roles) -> bool:
    """Flags may rule a tree out, or give its columns another role. Ids and names may still be paths or a level."""
    taken = replace(Layout(**given), id=(), name=()).columns()
    return taken.isdisjoint(Layout(**candidate).columns()) and bool(Layout(**candidate | given).kind)


def _undecided(drafts: Sequence[Draft], doubt: str = UNCLEAR) -> Draft:
    readings = [reading for draft in drafts for reading in draft.readings]
    return replace(drafts[-1], doubts=[doubt, *drafts[-1].doubts], readings=readings, is_flagged=False)


def either(doubt: str, ways: Sequence[tuple[Reading, Callable[[], Draft]]]) -> Draft:
    """Return a draft whose doubt offers each way to find the table, such as a sheet, with its readings."""
    drafts = []
    errors = []
    for way, read in ways:
        try:
            draft = read()
            _shape(draft)
        except InputError as error:
            errors.append(error)
            continue
        readings = [Reading(f"{way.words}. {words}", [*way.flags, *flags]) for words, flags in draft.readings[:4]]
        drafts.append(replace(draft, readings=readings or [way]))
    if not drafts:
        raise errors[0]
    return _undecided(drafts, doubt)


def _read_each(
    grid: Grid, candidates: Sequence[Roles], given: Roles, options: TaxonomyOptions, by_names: bool = False
) -> list[Draft]:
    """Read the table in each way, and keep those that work and give different trees. If none works, raise why."""
    drafts: dict[object, Draft] = {}
    errors = []
    for candidate in candidates:
        for variant, fixed in enumerate(_variants(grid, candidate | given, options)):
            try:
                draft = _read(grid, fixed, given, options)
                shape = _shape(draft) if len(candidates) > 1 else ()
            except InputError as error:
                errors.append(error)
                continue
            drafts.setdefault((variant, shape, tuple(draft.shown_names()) if by_names else ()), draft)
    if not drafts:
        raise errors[0]
    return list(drafts.values())


def _variants(grid: Grid, fixed: Roles, options: TaxonomyOptions) -> Iterator[Roles]:
    """Yield the roles with each choice of names, and each meaning of a word such as `None` in a level."""
    layout = roles.complete(grid, fixed, options)
    has_choice = "name" not in fixed and layout.kind not in LIST_TREES
    choices = roles.name_choices(grid, replace(layout, name=()), options) if has_choice else []
    sure, doubtful = ([], []) if "empty_level" in fixed else roles.stand_ins(grid, layout)
    meanings = [{"empty_level": [*sure, *doubtful]}, {"empty_level": sure or [""]}] if doubtful else [{}]
    for names in [{"name": choice} for choice in choices] if len(choices) > 1 else [{}]:
        yield from (fixed | names | meaning for meaning in meanings)


def _read(grid: Grid, fixed: Roles, given: Roles, options: TaxonomyOptions) -> Draft:
    """Read the table, and say in words and in flags how it was read."""
    layout = roles.complete(grid, fixed, options)
    draft = read_table(grid, layout)
    if layout.kind in CODE_TREES:
        draft.names = _without_footnote_marks(draft.names)
    if draft.retired.issuperset(child for _, child in draft.edges):
        raise InputError("the taxonomy has no labels")
    named = {"id": layout.id[:1], "name": layout.name[:1]}
    shown = {role: positions for role, positions in named.items() if positions} | fixed
    if grid.is_text or layout.kind in LIST_TREES:
        shown = {role: value for role, value in shown.items() if role not in named}
    flags = flags_from_roles(grid.table, {role: value for role, value in shown.items() if role not in given})
    labels = draft.shown_names()
    words = f"{_WORDS[layout.kind]}: {len(labels):,} labels, such as "
    parent, child = next((edge for edge in reversed(draft.edges) if edge[0]), draft.edges[-1])
    words += " under ".join(repr((draft.names.get(label) or label)[:30]) for label in (child, parent) if label)
    if "tree" in given and layout.kind == "flat":
        draft.codes = {}  # So that no other file's codes place these labels
    readings = [Reading(words, flags)]
    return replace(draft, readings=readings, top_rows=grid.table.top_rows(), titles=grid.table.names)


def _without_footnote_marks(names: dict[str, str]) -> dict[str, str]:
    """In a code list, a sheet's superscript letter comes out as the end of a name: NAICS has `Crop ProductionT`."""
    marks = {label: name[-1] for label, name in names.items() if re.fullmatch(r"[a-z)][A-Z]", name[-2:])}
    for mark, count in Counter(marks.values()).most_common(1):
        if count >= max(3, len(names) / 10):
            return {label: name[:-1] if marks.get(label) == mark else name for label, name in names.items()}
    return names


def _shape(draft: Draft) -> tuple[int | None, ...]:
    """List the position of each edge's parent, to compare trees whatever their ids. A cycle is an error."""
    taxonomy = Taxonomy(resolve_parents(draft, find_references([draft])).edges)
    return tuple(taxonomy.index.get(parent) for parent, _ in taxonomy.edges)
