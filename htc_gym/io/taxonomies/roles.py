"""Which columns of a taxonomy's table hold the ids, names, parents, levels and descriptions."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from htc_gym.io.detect.levels import level_columns
from htc_gym.io.tables.table import Table
from htc_gym.io.taxonomies import headers
from htc_gym.io.taxonomies.codes import are_codes, parents_from_codes
from htc_gym.io.taxonomies.options import TaxonomyOptions, language_rank
from htc_gym.taxonomy import clean_label
from htc_gym.utils.errors import InputError


@dataclass
class Roles:
    """The positions of a table's columns. The hierarchy is in `parents` and `children`, `levels`, `path` or `code`."""

    id: int | None = None
    name: int | None = None
    parents: list[int] = field(default_factory=list)
    children: int | None = None
    levels: list[int] = field(default_factory=list)
    level_codes: dict[int, int] = field(default_factory=dict)  # By depth, from 0
    path: int | None = None
    code: int | None = None
    aliases: list[int] = field(default_factory=list)
    descriptions: list[int] = field(default_factory=list)
    synonyms: list[int] = field(default_factory=list)

    def used(self) -> set[int | None]:
        single = (self.id, self.name, self.children, self.path, self.code)
        levels = (*self.levels, *self.level_codes.values())
        return {*single, *levels, *self.parents, *self.aliases, *self.descriptions, *self.synonyms}


def text_of(cell: Any) -> str:
    """A cell from JSON or Parquet may be missing, or a list."""
    return clean_label(" ".join(map(str, cell)) if isinstance(cell, list) else str(cell or ""))


def texts(table: Table, position: int | None) -> list[str]:
    """Return a column's cells as text. Annif writes a URI between angle brackets, which are no part of it."""
    cells = [""] * len(table.rows) if position is None else map(text_of, table.column(position))
    return [cell[1:-1] if re.fullmatch(r"<\w+:\S+>", cell) else cell for cell in cells]


def in_one_language(table: Table, options: TaxonomyOptions) -> Table:
    """Replace columns such as `label_en` and `label_fi` by one, filled from the best language that each row has."""
    split = list(map(headers.split_language, table.titles))
    language = options.choose_language(tag for _, tag in split)
    if not any(tag for _, tag in split):
        return table
    translated, groups = {stem.casefold() for stem, tag in split if tag}, defaultdict(list)
    for position, (stem, _) in enumerate(split):
        groups[stem.casefold() if stem.casefold() in translated else position].append(position)

    def rank(position: int) -> int:
        # Unless a language is asked for, a plain `name` column is preferred to its translations.
        return language_rank(tag, language) if (tag := split[position][1]) or options.language else -1

    ranked = [sorted(group, key=rank) for group in groups.values()]
    rows = [
        (line, [next((cells[at] for at in group if cells[at]), "") for group in ranked]) for line, cells in table.rows
    ]
    return Table(table.path, [split[group[0]][0] for group in ranked], rows)


def find_roles(table: Table) -> Roles:
    """Give the columns their roles by their names, and by their contents where the names leave a choice."""
    roles = Roles(name=table.first(headers.NAMES), children=table.first(["children", "childids"]))
    roles.descriptions, roles.synonyms = _named(table, headers.DESCRIPTIONS), _named(table, headers.SYNONYMS)
    ids = _id_columns(table)
    roles.parents = _parent_columns(table)
    for pair in headers.EDGE_PAIRS:
        if not roles.parents and set(pair) <= set(table.names):
            roles.parents, ids = [table.names.index(pair[0])], [table.names.index(pair[1])]
    roles.id = next(iter(ids), None)
    # Beside `Subcategory`, `Parent category` is a level. Beside an id or a name, it is the parent.
    has_label = roles.id is not None or roles.name is not None
    if roles.parents and not has_label and any(map(headers.is_lower_level, table.names)):
        roles.parents = []

    if roles.parents:
        # Of an `id` and a `code`, the labels go by the one that the parents are given in.
        parents = set(texts(table, roles.parents[0]))
        roles.id = max(ids, key=lambda column: len(parents.intersection(texts(table, column))), default=None)
    elif roles.children is None:
        _find_hierarchy(table, roles, ids)
    if roles.levels:
        roles.level_codes = _level_code_columns(table, roles.levels)
        ids = [column for column in ids if column not in roles.level_codes.values()]
        roles.id = next(iter(ids), None)
    if roles.name is None and not roles.levels and roles.path is None:
        roles.name = _other_name_column(table, roles, ids)
    if roles.id is None and roles.name is None and not roles.levels and roles.path is None:
        raise InputError(
            f"expected columns of parent and child, of id and parent, of levels or of paths, but {table.listing()}"
        )
    alias_names = r"alias|notation|(concept)?[ui]ri|.*code"
    roles.aliases = [at for at in ids if at != roles.id and re.fullmatch(alias_names, table.names[at])]
    return roles


def _named(table: Table, names: Sequence[str]) -> list[int]:
    return [position for name in names for position, other in enumerate(table.names) if other == name]


def _id_columns(table: Table) -> list[int]:
    """List the columns with an id's usual names, and then those like `hscode` whose values differ from row to row."""
    table.first([*headers.CHILD_IDS, *headers.IDS])  # This refuses two columns with one name.
    usual = _named(table, [*headers.CHILD_IDS, *headers.IDS])
    others = [
        position
        for position, name in enumerate(table.names)
        if position not in usual and headers.is_id(name) and 2 * len(set(texts(table, position))) > len(table.rows)
    ]
    return [position for position in usual + others if any(table.column(position))] or usual


def _parent_columns(table: Table) -> list[int]:
    """Prefer a parent's id to its name. Numbered columns such as `parent1` and `parent2` all hold parents."""
    table.first(headers.PARENTS)  # This refuses two columns with one name.
    found = [*_named(table, headers.PARENTS[:5])]
    for test in (headers.is_parent_id, headers.is_parent):
        found += [position for position, name in enumerate(table.names) if test(name) and position not in found]
    stems = [table.names[position].rstrip("0123456789") for position in found]
    return [position for position, stem in zip(found, stems, strict=True) if stem == stems[0]]


def _find_hierarchy(table: Table, roles: Roles, ids: list[int]) -> None:
    """With no parent column, look for levels, for paths, or for codes that extend one another."""
    levels, roles.path = _level_columns(table, roles.name), table.first(headers.PATHS)
    has_paths = roles.path is not None or any(" > " in name for name in texts(table, roles.name))
    if level_columns(table)[0] or (levels and roles.id is None and not has_paths):
        roles.levels, roles.path = levels, None
        return
    if has_paths:
        roles.path = roles.name if roles.path is None else roles.path
        return
    # A column of codes may be named for its standard, such as `ISCO08`.
    unnamed = [at for at in range(len(table.names)) if at not in roles.used() and are_codes(texts(table, at))]
    for column in [at for at in ids if table.names[at] not in ("alias", "notation") or at == roles.id] or unnamed[:1]:
        codes = list(dict.fromkeys(filter(None, texts(table, column))))
        if not any("://" in code for code in codes) and parents_from_codes(codes, "id" not in table.names[column][-2:]):
            roles.code = column
            # A URI is the better id. Row numbers are not, since documents' codes would be mistaken for them.
            roles.id = roles.id if any("://" in cell for cell in texts(table, roles.id)) else column
            return
    roles.levels = levels


def _level_columns(table: Table, name: int | None) -> list[int]:
    """Start from the columns that are plainly levels, and add the further ones that subdivide them."""
    words = [
        position
        for position, word in enumerate(table.names)
        if headers.is_level_word(word) and not all(cell.isdigit() for cell in texts(table, position) if cell)
    ]
    plain = level_columns(table)[0]
    words = [words[at] for at in headers.in_level_order([table.names[position] for position in words])]
    levels = list(plain) or [position for position in words[:1] if name is None or name in words or position < name]
    further = [position for position in words if position > max(plain)] if plain else words[1:]
    if name is not None and name not in words and table.names[name] != "title" and name > max(levels, default=name):
        further.append(name)
    for position in further if levels else []:
        above = list(zip(*(texts(table, level) for level in levels), strict=True))
        cells = texts(table, position)
        # A value beside an empty level is a further child of the level in the row above.
        subdivides = len(set(zip(above, cells, strict=True))) > len(set(above)) or any(
            cell and not path[0] for path, cell in zip(above, cells, strict=True)
        )
        is_unclaimed = not plain and name is None and len(set(cells)) >= len(set(above))
        if subdivides or is_unclaimed or (position != name and headers.is_lower_level(table.names[position])):
            levels.append(position)
    # A column such as `Area` to the left of `Topic, Subtopic` groups the topics.
    for position in reversed([at for at in words if plain and at < min(plain) and table.names[at] != "type"]):
        cells, below = texts(table, position), texts(table, levels[0])
        if cells[0] and len({*cells, ""}) <= len({*below, ""}):
            levels.insert(0, position)
    return levels if plain or len(levels) > 1 else []


def _level_code_columns(table: Table, levels: list[int]) -> dict[int, int]:
    """Find columns such as `Family Code` beside `Family Title`. A plain `category_id` is the whole row's id."""
    stems = [re.sub("(name|title|label)$", "", table.names[level]) for level in levels]
    columns = {depth: table.first([f"{stem}code", f"{stem}id", stem]) for depth, stem in enumerate(stems)}
    found = {depth: position for depth, position in columns.items() if position is not None and position not in levels}
    return found if len(found) > 1 else {}


def _other_name_column(table: Table, roles: Roles, ids: list[int]) -> int | None:
    """Find the names where no column has one of their usual titles."""
    free = [at for at in range(len(table.names)) if at not in {*roles.used(), *ids} and any(table.column(at))]
    free = [at for at in free if not headers.is_parent(table.names[at]) and not are_codes(texts(table, at))]
    if named := [position for position in free if headers.is_name(table.names[position])]:
        return named[0]
    if roles.id is None:
        return next(iter(free), None)
    # Code lists such as the Harmonized System call their names descriptions.
    if roles.descriptions and (roles.code is not None or table.names[roles.id].endswith("code")):
        return roles.descriptions[0] if are_codes(texts(table, roles.id)) else None
    return free[0] if len(free) == 1 and not roles.parents and are_codes(texts(table, roles.id)) else None
