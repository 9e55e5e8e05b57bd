"""Which columns of a taxonomy's table hold the ids, names and details, where the flags do not say."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from htc_gym.io.detect.taxonomies import headers
from htc_gym.io.detect.taxonomies.cells import (
    PLACEHOLDERS,
    are_sentences,
    distinct_share,
    find_path_separators,
    holds_codes,
    holds_names,
    holds_uris,
)
from htc_gym.io.detect.taxonomies.codes import are_codes
from htc_gym.io.taxonomies.layout import CODE_TREES, Grid, Layout, Roles
from htc_gym.io.taxonomies.options import TaxonomyOptions, language_rank
from htc_gym.io.taxonomies.tables import FALSE_WORDS

_MAY_BE_NAMES = ("na", "none", "nil")  # North America is a place, and None may be an answer.
_RETIRED = re.compile(r"(is|date)?(retired|obsolete|deprecated|inactive|deleted|archived|withdrawn)(date|on|at|flag)?")


class Placeholders(NamedTuple):
    """The words that stand for an empty level, and those that may do so or may be labels."""

    certain: list[str]
    doubtful: list[str]


def complete(grid: Grid, fixed: Roles, options: TaxonomyOptions) -> Layout:
    """Fill in the roles that `fixed` leaves open."""
    layout = Layout(**fixed)
    guessed: Roles = {
        "description": _best_languages(grid, titled(grid, layout, headers.DESCRIPTIONS, options)),
        "synonym": _best_languages(grid, titled(grid, layout, headers.SYNONYMS, options)),
        "retired": _retired_columns(grid, layout),
        "empty_level": find_placeholders(grid, layout).certain,
    }
    if layout.path and "path_separator" not in fixed:
        cells = grid.texts(layout.path[0])
        guessed["path_separator"] = find_path_separators(cells, options, expect_paths=True).certain
    layout = Layout(**(guessed | fixed))
    if "id" not in fixed:
        layout = replace(layout, id=_id_columns(grid, layout, options))
    if layout.id:
        aliases = [position for position in titled_ids(grid, layout) if headers.is_alias(grid.table.names[position])]
        layout = replace(layout, id=[*layout.id, *aliases])
    if "name" not in fixed:
        choices = name_choices(grid, layout, options)
        if choices:
            layout = replace(layout, name=choices[0])
    if "description" not in fixed and not grid.table.has_header:
        prose = [position for position in free_columns(grid, layout) if are_sentences(grid.table.sample(position))]
        layout = replace(layout, description=prose[:1])
    return layout


def free_columns(grid: Grid, layout: Layout) -> list[int]:
    """List the columns that hold anything and have no role yet."""
    return grid.table.filled(layout.columns())


def titled(grid: Grid, layout: Layout, names: Sequence[str], options: TaxonomyOptions) -> list[int]:
    """List the free columns that have one of `names`, in that order. Translations come best language first."""
    titles = [headers.split_language(title) for title in grid.table.titles]
    language = options.choose_language(title.tag for title in titles)

    def rank(position: int) -> tuple[int, int]:
        name, tag = titles[position]
        # Unless a language is asked for, a plain `name` column is preferred to its translations.
        if not tag and not options.language:
            return names.index(name), -1
        return names.index(name), language_rank(tag, language)

    return sorted((position for position in free_columns(grid, layout) if titles[position].name in names), key=rank)


def _name_without_language(grid: Grid, position: int) -> str:
    return headers.split_language(grid.table.titles[position]).name


def _best_languages(grid: Grid, positions: Sequence[int]) -> list[int]:
    """Of columns that translate one another, keep the first."""
    best: dict[str, int] = {}
    for position in positions:
        best.setdefault(_name_without_language(grid, position), position)
    return list(best.values())


def _retired_columns(grid: Grid, layout: Layout) -> list[tuple[int, str | None]]:
    """Find columns such as `RetiredDate`, an `Active` that may be false, or a `Status` that may be obsolete."""
    columns: list[tuple[int, str | None]] = []
    for position in free_columns(grid, layout):
        name = grid.table.names[position]
        is_boolean = bool(re.fullmatch("(is)?(active|enabled)", name))
        if _RETIRED.fullmatch(name):
            columns.append((position, None))
        elif is_boolean or name.endswith("status") or name == "state":
            for value in sorted({cell.casefold() for cell in grid.texts(position)}):
                if _RETIRED.fullmatch(value) or (is_boolean and value in FALSE_WORDS):
                    columns.append((position, value))
    return columns


def find_placeholders(grid: Grid, layout: Layout) -> Placeholders:
    """Find the placeholders in the levels. A word such as `None` is doubtful where it only ever ends a path."""
    certain = set()
    at_end = set()
    for row in grid.rows(layout.level):
        steps = [cell.casefold() for cell in row if cell]
        for step, below in pairwise([*steps, ""]):
            if step not in PLACEHOLDERS:
                continue
            if step not in _MAY_BE_NAMES or below in PLACEHOLDERS:
                certain.add(step)
            elif not below:
                at_end.add(step)
    if at_end and _levels_hold_codes(grid, layout):
        certain |= at_end
    return Placeholders(sorted(certain), sorted(at_end - certain))


def _levels_hold_codes(grid: Grid, layout: Layout) -> bool:
    """Whether every level holds codes, of which some have digits."""
    has_digits = any(re.search(r"\d", "".join(grid.table.sample(position))) for position in layout.level)
    return has_digits and all(holds_codes(grid, position) for position in layout.level)


def titled_ids(grid: Grid, layout: Layout) -> list[int]:
    """List the columns with an id's usual names, and then those like `hscode` whose values differ from row to row."""
    names = grid.table.names
    free = free_columns(grid, layout)
    usual = []
    for name in (*headers.CHILD_IDS, *headers.IDS):
        usual += [position for position in free if names[position] == name]
    others = [position for position in free if position not in usual and headers.is_id(names[position])]
    return usual + [position for position in others if distinct_share(grid, position) > 0.5]


def key_columns(grid: Grid, layout: Layout) -> list[int]:
    """List the columns that hold codes or URIs, nearly all different, beside names that are none of them."""
    free = free_columns(grid, layout)
    coded = [position for position in free if are_codes(grid.table.sample(position)) or holds_uris(grid, position)]
    uncoded = [position for position in free if position not in coded]
    name_columns = layout.name or layout.path or layout.level or uncoded
    if not name_columns:
        return []
    names = set(grid.texts(name_columns[0]))
    distinct = [position for position in coded if distinct_share(grid, position) > 0.75]
    return [position for position in distinct if names.isdisjoint(grid.table.sample(position))]


def _id_columns(grid: Grid, layout: Layout, options: TaxonomyOptions) -> list[int]:
    """Choose the column of ids, followed by any columns of aliases."""
    table = grid.table
    ids = titled_ids(grid, layout)
    name_columns = layout.name or titled(grid, layout, headers.NAMES, options)
    keys = ids or key_columns(grid, layout)
    uris = [position for position in keys if holds_uris(grid, position)]
    if layout.kind in CODE_TREES:
        # A URI is the better id. Row numbers are not, since documents' codes would be mistaken for them.
        codes = [position for position in keys if position not in uris]
        codes.sort(key=lambda position: table.names[position].endswith("id"))
        return uris[:1] + codes[:1]
    if layout.parent:
        position = _column_that_parents_refer_to(grid, layout, ids, name_columns)
        if position is not None:
            return [position]
    if layout.level:
        return _ids_beside_levels(grid, layout, ids)
    if ids or name_columns:
        return ids[:1]
    if not uris:
        first_column = table.filled(())[:1]
        return [position for position in keys if position in first_column]
    notations = uris[0] + 2  # Annif's vocabularies have a URI, a name and a notation, with no header.
    if not table.has_header and notations in free_columns(grid, layout):
        return [uris[0], notations]
    return uris[:1]


def _column_that_parents_refer_to(
    grid: Grid, layout: Layout, ids: list[int], name_columns: Sequence[int]
) -> int | None:
    """Find the column that holds the most of the parents, unless it is a column of names."""
    parents = set(grid.ids(layout.parent[0]))

    def parents_in(position: int) -> set[str]:
        return parents.intersection(grid.ids(position))

    others = [position for position in free_columns(grid, layout) if distinct_share(grid, position) > 0.75]
    best = max([*ids, *name_columns, *others], key=lambda position: len(parents_in(position)), default=None)
    if best is not None and best not in name_columns and (best in ids or any(parents_in(best))):
        return best
    if not ids and not name_columns and "child" in grid.table.names:
        return grid.table.names.index("child")  # It is empty, which the reader reports by its line.
    return None


def _ids_beside_levels(grid: Grid, layout: Layout, titled_columns: list[int]) -> list[int]:
    """The first column of ids, and then any of URIs or of longer codes."""
    keys = titled_columns if grid.table.has_header else key_columns(grid, layout)
    ids = keys[:1]
    for position in free_columns(grid, layout):
        # The UK's SIC repeats each row's code in another length, which documents may use.
        if position not in ids and (holds_uris(grid, position) or _extends_codes(grid, position, layout.level)):
            ids.append(position)
    return ids


def _extends_codes(grid: Grid, position: int, levels: Sequence[int]) -> bool:
    """Whether a column holds codes that each start with the code of one of their row's levels."""
    for cell, *level_cells in grid.rows([position, *levels]):
        codes = tuple(filter(None, level_cells))
        if cell and codes and not cell.startswith(codes):
            return False
    return are_codes(grid.table.sample(position))


def name_choices(grid: Grid, layout: Layout, options: TaxonomyOptions) -> list[list[int]]:
    """List each choice for the role of name. There are several only where nothing tells the columns apart."""
    if not all(holds_codes(grid, position) for position in layout.level):
        return []  # The levels are the names.
    usual = titled(grid, layout, headers.NAMES, options)
    if not usual:
        return [[position] for position in _names_without_usual_titles(grid, layout, options)]
    names = grid.table.names
    twins = [position for position in usual if names[position] == names[usual[0]]]
    if len(twins) > 1 or layout.level:
        return [[position] for position in twins]
    best_name = _name_without_language(grid, usual[0])
    translations = [position for position in usual if _name_without_language(grid, position) == best_name]
    return [translations]


def _names_without_usual_titles(grid: Grid, layout: Layout, options: TaxonomyOptions) -> list[int]:
    """List the columns of which any one may hold the names."""
    table = grid.table
    free = [] if layout.path else free_columns(grid, layout)
    uncoded = [position for position in free if not are_codes(table.sample(position))]
    # A list in many languages may title its columns by their tags alone.
    language = options.choose_language(())
    names = table.names
    named = [position for position in uncoded if headers.is_name(names[position]) or names[position] == language]
    if named:
        return [max(named, key=lambda position: distinct_share(grid, position) > 0.5)]
    if not layout.id and not layout.level:
        return (uncoded or free)[:1]
    if layout.id and table.has_header and layout.kind not in CODE_TREES and not are_codes(table.sample(layout.id[0])):
        return []  # The ids are words, and serve as names.
    # Code lists such as the Harmonized System call their names descriptions.
    if layout.description and (layout.kind in (*CODE_TREES, "levels") or names[layout.id[0]].endswith("code")):
        return [layout.description[0]]
    if not table.has_header:
        return uncoded[:1]
    distinct = [position for position in uncoded if distinct_share(grid, position) > 0.5]
    return [position for position in distinct if holds_names(grid, position)][:4]
