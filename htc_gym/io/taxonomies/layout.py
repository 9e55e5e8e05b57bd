"""What each column of a taxonomy's table holds, and how flags say so."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from htc_gym.io.documents.label_cells import as_list
from htc_gym.io.tables.table import Table, column_name
from htc_gym.io.taxonomies.options import TaxonomyOptions, column_title
from htc_gym.taxonomy import clean_label
from htc_gym.utils.errors import InputError, unknown

ROLES = ("id", "name", "parent", "children", "level", "path", "depth", "description", "synonym")
CODE_TREES = ("codes", "dotted-codes", "padded-codes")
OUTLINE_TREES = ("outline", "numbering", "headings")
LIST_TREES = ("rows", "columns")
TREES = ("flat", *CODE_TREES, *OUTLINE_TREES, *LIST_TREES)
_TREE_OF_ROLE = {"parent": "parents", "children": "parents", "level": "levels", "path": "paths", "depth": "outline"}

Roles = dict[str, Any]
"""Some of the fields of a `Layout`."""

Indents = Callable[[], dict[tuple[int, str], str]]
"""Finds the space in front of each cell, by the cell's line and text. The readers of tables strip it."""


@dataclass(frozen=True)
class Layout:
    """One reading of a table. Each role has the positions of its columns, and docs/taxonomies.md explains it."""

    id: Sequence[int] = ()  # The first holds the ids, and the others aliases.
    name: Sequence[int] = ()  # The first that a row fills counts, unless there is one for each level.
    parent: Sequence[int] = ()
    children: Sequence[int] = ()
    level: Sequence[int] = ()
    path: Sequence[int] = ()
    depth: Sequence[int] = ()
    description: Sequence[int] = ()
    synonym: Sequence[int] = ()
    retired: Sequence[tuple[int, str | None]] = ()  # Each column with the value that marks a label, or None for any
    tree: str = ""
    code_lengths: Sequence[int] = ()
    empty_level: Sequence[str] = ()
    path_separator: str | None = None

    @property
    def kind(self) -> str:
        """Where the tree is, or "" if nothing says."""
        if self.tree:
            return self.tree
        for role, tree in _TREE_OF_ROLE.items():
            if getattr(self, role):
                return tree
        return ""

    @property
    def label_columns(self) -> Sequence[int]:
        """The columns of names, or with none of those the column of ids."""
        return self.name or self.id[:1]

    def columns(self) -> set[int]:
        """The positions of all the columns that have a role."""
        positions = {position for position, _ in self.retired}
        for role in ROLES:
            positions.update(getattr(self, role))
        return positions


@dataclass
class Grid:
    """A table, with its columns as text.

    Attributes:
        indents: Finds the cells' indentation. It may read the file again, so it is called only when needed.
        is_text: Whether the file is plain lines, so that its user knows of no columns.
    """

    table: Table
    indents: Indents = dict
    is_text: bool = False
    _texts: dict[int, list[str]] = field(default_factory=dict)

    def texts(self, position: int) -> list[str]:
        if position not in self._texts:
            self._texts[position] = [text_of(cell) for cell in self.table.column(position)]
        return self._texts[position]

    def ids(self, position: int) -> list[str]:
        """Undo the `11.0` that pandas writes for an id of 11. In a bare list, such numbers may be scores, and stay."""
        cells = self.texts(position)
        if not all(re.fullmatch(r"(-?\d+\.0)?", cell) for cell in cells):
            return cells
        names = self.table.names
        empty = [name for column, name in enumerate(names) if not self.table.sample(column)]
        is_bare_list = len(names) - len(empty) < 2 or "parent" in empty
        if is_bare_list:
            return cells
        return [cell.removesuffix(".0") for cell in cells]

    def rows(self, positions: Sequence[int]) -> list[tuple[str, ...]]:
        """Return each row's texts in these columns."""
        return list(zip(*map(self.texts, positions), strict=True))

    def first_filled(self, positions: Sequence[int]) -> list[str]:
        """Return each row's first text in these columns, or ""."""
        cells = [""] * len(self.table.rows)
        for position in positions:
            cells = [cell or other for cell, other in zip(cells, self.texts(position), strict=True)]
        return cells

    def lines(self) -> list[int]:
        return [line for line, _ in self.table.rows]


def text_of(cell: Any) -> str:
    """A cell as text. One from JSON or Parquet may be missing, or a list."""
    if isinstance(cell, list):
        cell = " ".join(map(str, cell))
    text = clean_label(str(cell or ""))
    if text.startswith("<") and re.fullmatch(r"<\w+:\S+>", text):  # Annif writes a URI between angle brackets.
        return text[1:-1]
    return text


def list_of(cell: Any, separators: str = r"[|\n]") -> list[str]:
    """Split a cell that lists several values. It may also be a list, or a list as pandas writes one."""
    items = cell if isinstance(cell, list) else as_list(text_of(cell))
    if items is None:
        items = re.split(separators, text_of(cell))
    return [item for item in map(text_of, items) if item]


def roles_from_flags(table: Table, options: TaxonomyOptions) -> Roles:
    """Return the fields of a `Layout` that the flags give."""
    roles = _flagged_columns(table, options)
    tree = options.value("tree")
    if tree is not None and tree not in TREES:
        raise unknown("--taxonomy-tree", tree, TREES)
    lengths = ",".join(options.values("code_lengths"))
    if not re.fullmatch(r"([1-9][0-9]?(,[1-9][0-9]?)*)?", lengths):
        raise InputError(f"--taxonomy-code-lengths takes numbers such as 2,4,6, not {lengths!r}")
    if lengths:
        roles["tree"] = "padded-codes"
        roles["code_lengths"] = sorted(map(int, lengths.split(",")))
    if tree:
        roles["tree"] = tree
    if options.values("empty_level"):
        roles["empty_level"] = options.values("empty_level")
    if options.values("path_separator"):
        roles["path_separator"] = options.text_setting("path_separator")
    _require_one_tree(roles)
    return roles


def _flagged_columns(table: Table, options: TaxonomyOptions) -> Roles:
    """Find the columns that the flags name. `none` gives a role no column."""
    roles: Roles = {}
    for setting, value in options.flags:
        if not setting.endswith("_column"):
            continue
        role = setting.removeprefix("taxonomy_").removesuffix("_column")
        title = column_title(setting, value)
        if title == "none":
            roles[role] = []
            continue
        is_absent = not title.isdecimal() and column_name(title) not in table.names
        if is_absent and (setting, value) in options.shared:
            continue  # It is a column of another file.
        position = table.named(title, "--" + setting.replace("_", "-"))
        columns = roles.setdefault(role, [])
        if role == "retired":
            mark = value.partition("=")[2] if "=" in value else None
            columns.append((position, mark))
        else:
            columns.append(position)
    return roles


def _require_one_tree(roles: Roles) -> None:
    kinds = {tree for role, tree in _TREE_OF_ROLE.items() if roles.get(role)}
    if roles.get("tree") in CODE_TREES:
        kinds.discard("parents")  # They place the top-level codes.
    if "tree" in roles:
        kinds.add(roles["tree"])
    if len(kinds) > 1:
        raise InputError(f"the flags give more than one kind of tree: {' and '.join(sorted(kinds))}. Keep one")


def flags_from_roles(table: Table, roles: Roles) -> list[tuple[str, str]]:
    """The reverse of `roles_from_flags`."""
    flags = []
    for role, value in roles.items():
        if role in ROLES:
            flags += [(f"taxonomy_{role}_column", title) for title in _flag_values(table, value)]
        elif role == "code_lengths":
            flags.append(("taxonomy_code_lengths", ",".join(map(str, value))))
        elif isinstance(value, str):
            flags.append((f"taxonomy_{role}", value))
        else:
            flags += [(f"taxonomy_{role}", text) for text in value]
    return flags


def _flag_values(table: Table, positions: Sequence[int]) -> list[str]:
    """What flags call some columns. `none` means no column, so a column of that name goes by its number."""
    if not positions:
        return ["none"]
    values = []
    for position in positions:
        if table.names[position] == "none":
            values.append(str(position + 1))
        else:
            values.append(table.flag_value(position))
    return values
