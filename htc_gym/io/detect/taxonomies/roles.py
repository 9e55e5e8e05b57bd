"""Which columns of a taxonomy's table hold the ids, names and details, where the flags do not say."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from htc_gym.io.detect.taxonomies import checks, headers, signs
from htc_gym.io.detect.taxonomies.codes import CODE, are_codes
from htc_gym.io.taxonomies.layout import CODE_TREES, Grid, Layout, Roles
from htc_gym.io.taxonomies.options import TaxonomyOptions, language_rank
from htc_gym.io.taxonomies.tables import FALSE_WORDS, NULL_WORDS, URI

STAND_INS = NULL_WORDS | {"n.a.", "n.a", "#n/a", "<na>", "\\n", "nil", "--", "---", ".", "..", "\u2013", "\u2014"}
_MAY_BE_NAMES = ("na", "none", "nil")  # North America is a place, and None may be an answer.
_RETIRED = re.compile(r"(is|date)?(retired|obsolete|deprecated|inactive|deleted|archived|withdrawn)(date|on|at|flag)?")


def complete(grid: Grid, fixed: Roles, options: TaxonomyOptions) -> Layout:
    """Fill in the roles that `fixed` leaves open."""
    layout = Layout(**fixed)
    found: Roles = {
        "description": _best_languages(grid, titled(grid, layout, headers.DESCRIPTIONS, options)),
        "synonym": _best_languages(grid, titled(grid, layout, headers.SYNONYMS, options)),
        "retired": _retired_columns(grid, layout),
        "empty_level": stand_ins(grid, layout)[0],
    }
    if layout.path and "path_separator" not in fixed:
        cells = grid.texts(layout.path[0])
        found["path_separator"] = signs.find_sign(cells, options, expect_paths=True)[0]
    layout = Layout(**found | fixed)
    if "id" not in fixed:
        layout = replace(layout, id=_id_columns(grid, layout, options))
    if layout.id:
        aliases = [at for at in titled_ids(grid, layout) if headers.is_alias(grid.table.names[at])]
        layout = replace(layout, id=[*layout.id, *aliases])
    if "name" not in fixed:
        layout = replace(layout, name=next(iter(name_choices(grid, layout, options)), []))
    if "description" not in fixed and not grid.table.has_header:
        prose = [at for at in free_columns(grid, layout) if checks.are_sentences(grid.table.sample(at))]
        layout = replace(layout, description=prose[:1])
    return layout


def free_columns(grid: Grid, layout: Layout) -> list[int]:
    return grid.table.filled(layout.columns())


def titled(grid: Grid, layout: Layout, names: Sequence[str], options: TaxonomyOptions) -> list[int]:
    """List the free columns that have one of `names`, in that order. Translations come best language first."""
    split = [headers.split_language(title) for title in grid.table.titles]
    language = options.choose_language(tag for _, tag in split)
    ranked = []
    for position in free_columns(grid, layout):
        name, tag = split[position]
        if name in names:
            # Unless a language is asked for, a plain `name` column is preferred to its translations.
            rank = language_rank(tag, language) if tag or options.language else -1
            ranked.append((names.index(name), rank, position))
    return [position for _, _, position in sorted(ranked)]


def _stem(grid: Grid, position: int) -> str:
    return headers.split_language(grid.table.titles[position])[0]


def _best_languages(grid: Grid, positions: Sequence[int]) -> list[int]:
    best: dict[str, int] = {}
    for position in positions:
        best.setdefault(_stem(grid, position), position)
    return list(best.values())


def _retired_columns(grid: Grid, layout: Layout) -> list[tuple[int, str | None]]:
    """Find columns such as `RetiredDate`, an `Active` that may be false, or a `Status` that may be obsolete."""
    found: list[tuple[int, str | None]] = []
    for position in free_columns(grid, layout):
        name = grid.table.names[position]
        if _RETIRED.fullmatch(name):
            found.append((position, None))
        elif re.fullmatch("(is)?(active|enabled)|.*status|state", name):
            values = sorted({cell.casefold() for cell in grid.texts(position)})
            are_flags = not name.endswith(("status", "state"))
            marks = [value for value in values if _RETIRED.fullmatch(value) or (are_flags and value in FALSE_WORDS)]
            found += [(position, mark) for mark in marks]
    return found


def stand_ins(grid: Grid, layout: Layout) -> tuple[list[str], list[str]]:
    """Return the words that stand for an empty level, and those that may do so or may be labels."""
    sure = set()
    last = set()
    has_digits = any(re.search(r"\d", cell) for position in layout.level for cell in grid.table.sample(position))
    are_coded = has_digits and all(holds_codes(grid, position) for position in layout.level)
    for row in zip(*map(grid.texts, layout.level), strict=True):
        cells = [cell.casefold() for cell in row if cell]
        for cell, below in pairwise([*cells, ""]):
            if cell not in STAND_INS:
                continue
            if cell not in _MAY_BE_NAMES or below in STAND_INS:
                sure.add(cell)
            elif not below:
                last.add(cell)
    sure |= last if are_coded else set()
    return sorted(sure), sorted(last - sure)


def holds_codes(grid: Grid, position: int) -> bool:
    """As `are_codes`, but for a level, which may have only letters or Roman numerals, and stand-ins."""
    cells = [cell for cell in grid.table.sample(position) if cell.casefold() not in STAND_INS]
    return sum(bool(CODE.fullmatch(cell) or re.fullmatch("[IVX]+", cell)) for cell in cells) >= 0.75 * len(cells)


def holds_names(grid: Grid, position: int) -> bool:
    cells = grid.table.sample(position)
    are_marks = all(cell.casefold() in {"true", "yes", "y", *FALSE_WORDS} for cell in cells)
    are_other = are_marks or are_codes(cells) or checks.are_prose(cells) or holds_uris(grid, position)
    return not are_other and not headers.is_parent(grid.table.names[position])


def holds_uris(grid: Grid, position: int) -> bool:
    return any(URI.match(cell) or re.fullmatch(r"<\w+:\S+>", cell) for cell in grid.table.sample(position))


def distinct_share(grid: Grid, position: int) -> float:
    return len(set(grid.texts(position)) - {""}) / len(grid.table.rows)


def titled_ids(grid: Grid, layout: Layout) -> list[int]:
    """List the columns with an id's usual names, and then those like `hscode` whose values differ from row to row."""
    names = grid.table.names
    free = free_columns(grid, layout)
    usual = [position for name in (*headers.CHILD_IDS, *headers.IDS) for position in free if names[position] == name]
    others = [position for position in free if position not in usual and headers.is_id(names[position])]
    return usual + [position for position in others if distinct_share(grid, position) > 0.5]


def key_columns(grid: Grid, layout: Layout) -> list[int]:
    """List the columns that hold codes or URIs, nearly all different, beside names that are none of them."""
    free = free_columns(grid, layout)
    coded = [position for position in free if are_codes(grid.table.sample(position)) or holds_uris(grid, position)]
    names = layout.name or layout.path or layout.level or sorted(set(free) - set(coded))
    if not names:
        return []
    taken = set(grid.texts(names[0]))
    return [at for at in coded if distinct_share(grid, at) > 0.75 and taken.isdisjoint(grid.table.sample(at))]


def _id_columns(grid: Grid, layout: Layout, options: TaxonomyOptions) -> list[int]:
    ids = titled_ids(grid, layout)
    names = layout.name or titled(grid, layout, headers.NAMES, options)
    uris = [position for position in ids or key_columns(grid, layout) if holds_uris(grid, position)]
    if layout.kind in CODE_TREES:
        # A URI is the better id. Row numbers are not, since documents' codes would be mistaken for them.
        codes = [position for position in ids or key_columns(grid, layout) if position not in uris]
        return uris[:1] + sorted(codes, key=lambda position: grid.table.names[position].endswith("id"))[:1]
    if layout.parent:
        # The labels go by the column that the parents are given in.
        parents = set(grid.ids(layout.parent[0]))
        others = [position for position in free_columns(grid, layout) if distinct_share(grid, position) > 0.75]
        best = max([*ids, *names, *others], key=lambda at: len(parents.intersection(grid.ids(at))), default=None)
        if best is not None and best not in names and (best in ids or parents.intersection(grid.ids(best)) - {""}):
            return [best]
        if not ids and not names and "child" in grid.table.names:
            return [grid.table.names.index("child")]  # It is empty, which the reader reports by its line.
    if layout.level:
        # The UK's SIC repeats each row's code in another length, which documents may use.
        ids = ids if grid.table.has_header else key_columns(grid, layout)
        others = [position for position in free_columns(grid, layout) if position not in ids[:1]]
        return ids[:1] + [at for at in others if holds_uris(grid, at) or _extends(grid, at, layout.level)]
    if ids or names:
        return ids[:1]
    if uris and not grid.table.has_header:
        notations = [position for position in free_columns(grid, layout) if position == uris[0] + 2]  # As Annif has
        return uris[:1] + notations
    return uris[:1] or [position for position in key_columns(grid, layout) if position == grid.table.filled(())[0]]


def _extends(grid: Grid, position: int, levels: Sequence[int]) -> bool:
    rows = zip(grid.texts(position), *map(grid.texts, levels), strict=True)
    extend = all(cell.startswith(tuple(filter(None, codes))) for cell, *codes in rows if cell and any(codes))
    return extend and are_codes(grid.table.sample(position))


def name_choices(grid: Grid, layout: Layout, options: TaxonomyOptions) -> list[list[int]]:
    """List each choice for the role of name. There are several only where nothing tells the columns apart."""
    table = grid.table
    if not all(holds_codes(grid, position) for position in layout.level):
        return []
    names = titled(grid, layout, headers.NAMES, options)
    twins = [position for position in names if table.names[position] == table.names[names[0]]]
    if len(twins) > 1 or (names and layout.level):
        return [[position] for position in twins]
    if names:
        return [[position for position in names if _stem(grid, position) == _stem(grid, names[0])]]
    free = [] if layout.path else [at for at in free_columns(grid, layout) if not are_codes(table.sample(at))]
    # A list in many languages may title its columns by their tags alone.
    language = options.choose_language(())
    named = [at for at in free if headers.is_name(table.names[at]) or table.names[at] == language]
    if named:
        return [[max(named, key=lambda position: distinct_share(grid, position) > 0.5)]]
    if not layout.id and not layout.level:
        return [[position] for position in free[:1] or ([] if layout.path else free_columns(grid, layout)[:1])]
    if layout.id and not (are_codes(table.sample(layout.id[0])) or layout.kind in CODE_TREES or not table.has_header):
        return []
    # Code lists such as the Harmonized System call their names descriptions.
    if layout.description and (layout.kind in (*CODE_TREES, "levels") or table.names[layout.id[0]].endswith("code")):
        return [[layout.description[0]]]
    if not table.has_header:
        return [[position] for position in free[:1]]
    return [[position] for position in free if holds_names(grid, position) and distinct_share(grid, position) > 0.5][:4]
