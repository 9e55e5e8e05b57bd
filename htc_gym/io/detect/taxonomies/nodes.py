"""Walking through nested names, `{"Shoes": ["Boots"]}`, and nested nodes, `{"name": "Shoes", "children": [...]}`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from htc_gym.io.detect.taxonomies import checks, headers, roles
from htc_gym.io.tables.records import table_of
from htc_gym.io.tables.table import column_name
from htc_gym.io.taxonomies.draft import Draft, from_paths
from htc_gym.io.taxonomies.layout import Grid, Layout, roles_from_flags
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.io.taxonomies.tables import add_details
from htc_gym.taxonomy import PATH_SEPARATOR, clean_label, split_path
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError

DETAIL_KEYS = (*headers.DESCRIPTIONS, *headers.SYNONYMS)


@dataclass
class _Node:
    """`key` is the key or the string that stands for a label, and `fields` what its own object says of it."""

    key: str = ""
    fields: dict[str, Any] = field(default_factory=dict)
    children: Any = ""
    name: str = ""
    id: str = ""


_Branch = tuple[_Node, ...]
"""The nodes along a path, from the top level down."""


class Walker:
    """Finds the labels in nested data, by the usual keys and those that the flags name."""

    def __init__(self, path: Path, options: TaxonomyOptions) -> None:
        self.path = path
        self.options = options
        flagged = [*options.values("id_column"), *options.values("name_column")]
        self._flagged_keys = {column_name(part) for title in flagged for part in (title, title.partition(".")[0])}
        self.children_keys = [*map(column_name, options.values("children_column"))] or headers.CHILDREN
        self.other_lists: list[str] = []  # The keys that `read` passed over, although they may hold children

    def is_node(self, data: dict[str, Any]) -> bool:
        """Whether a dict describes one label, which it does if it has an id or a name."""
        keys = {column_name(key): value for key, value in data.items()}
        has_usual_key = any(is_text(keys.get(name)) for name in (*headers.IDS, *headers.NAMES))
        return has_usual_key or not self._flagged_keys.isdisjoint(keys)

    def read(self, data: Any, is_adjacency: bool = False) -> Draft:
        """In an adjacency, `{parent: children}`, a name that is also a key means that key's label wherever it comes."""
        parts = [{key: value} for key, value in data.items()] if is_adjacency else [data]
        branches = [branch for part in parts for branch in self._walk(part, (), is_adjacency)]
        nodes = [branch[-1] for branch in branches]
        # Each label's fields are read as a row of a table. The keys of children have done their job.
        table = table_of(self.path, enumerate((node.fields for node in nodes), 1))
        grid = Grid(table.with_nested_keys(self.options.column_titles()))
        flags = tuple(flag for flag in self.options.flags if flag[0] != "taxonomy_children_column")
        given = roles_from_flags(grid.table, TaxonomyOptions(flags=flags, shared=self.options.shared))
        ids = given.get("id", roles.titled(grid, Layout(**given), headers.IDS, self.options))
        names = given.get("name", roles.titled(grid, Layout(**given), headers.NAMES, self.options))
        for node, label, name in zip(nodes, grid.first_filled(ids), grid.first_filled(names), strict=True):
            node.name = name or node.key or label
            node.id = label or (node.key if name else "")
        draft, labels = (
            _from_adjacency(self.path, data, branches) if is_adjacency else _from_nesting(self.path, branches)
        )
        for node, label in zip(nodes, labels, strict=True):
            if label:
                draft.describe(label, node.name if node.name != label else "")
        add_details(draft, labels, grid, roles.complete(grid, given | {"id": ids, "name": names}, self.options))
        draft.titles = [*grid.table.names, *self.children_keys]
        fields = (field for node in nodes for field in node.fields.items())
        self.other_lists = list(dict.fromkeys(key for key, value in fields if self.may_be_children(key, value)))
        return draft

    def may_be_children(self, key: str, value: Any) -> bool:
        is_level = isinstance(value, list) and headers.is_level_word(column_name(key).removesuffix("s"))
        return is_level or self.holds_nodes(value)

    def holds_nodes(self, value: Any) -> bool:
        return isinstance(value, list) and any(isinstance(item, dict) and self.is_node(item) for item in value)

    def _walk(self, data: Any, above: _Branch, are_ids: bool) -> Iterator[_Branch]:
        """Yield the path to every label. With `are_ids`, a string is never a path and `Root` is kept as it is."""
        if isinstance(data, list):
            for item in data:
                yield from self._walk(item, above, are_ids)
        elif isinstance(data, str):
            for name in split_path((data,) if are_ids else data)[: limits.DEPTH + 1]:
                above = (*above, _Node(name))
                yield above
        else:
            is_node = self.is_node(data)
            for node in [self._with_fields(data)] if is_node else self._nodes_in(data):
                names = [value for key, value in node.fields.items() if column_name(key) in headers.NAMES]
                name = str(next(iter(names), node.key or node.fields.get("id")))
                is_root = not above and not are_ids and name.casefold() == "root" and (is_node or len(data) == 1)
                # Neither a `children` key nor YAML's merge key is a label.
                if is_root or node.key in ("children", "<<"):
                    yield from self._walk(node.children, above, are_ids)
                else:
                    yield (*above, node)
                    yield from self._walk(node.children, (*above, node), are_ids)

    def _nodes_in(self, data: dict[str, Any]) -> Iterator[_Node]:
        """Each key is a label. Its value is its children, its details or a sentence."""
        has_sentences = checks.are_sentences([value for value in data.values() if isinstance(value, str)])
        for key, value in data.items():
            if isinstance(value, dict) and self._holds_details(value):
                yield self._with_fields(value, clean_label(key))
            elif isinstance(value, str) and has_sentences:
                yield _Node(clean_label(key), {"description": value})
            else:
                yield _Node(clean_label(key), children=value)

    def _holds_details(self, data: dict[str, Any]) -> bool:
        """Whether the value of a label's key describes that label. A label may be called `Description` too."""
        details = [key for key in data if key in DETAIL_KEYS]
        has_field_names = details and all(key in details or key in self.children_keys for key in data)
        has_description = any(column_name(key) in headers.DESCRIPTIONS and is_text(data[key]) for key in data)
        has_children = not data.keys().isdisjoint(
            ["children", "subcategories", *self.options.values("children_column")]
        )
        return self.is_node(data) or bool(has_field_names) or has_description or has_children

    def _with_fields(self, data: dict[str, Any], key: str = "") -> _Node:
        lists = [title for title in data if column_name(title) in self.children_keys]
        children: Any = [data[title] for title in lists]
        if key and not lists and not self.is_node(data):
            # Beside a description alone, the other keys are the children.
            lists = [
                title for title, value in data.items() if column_name(title) not in DETAIL_KEYS and not is_text(value)
            ]
            children = {title: data[title] for title in lists}
        taken = set(lists)
        return _Node(key, {title: value for title, value in data.items() if title not in taken}, children)


def is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value)


def _from_nesting(path: Path, branches: list[_Branch]) -> tuple[Draft, list[str]]:
    """A label's id is the one given, else its name if all names differ, else its whole path."""
    if not all(branch[-1].id for branch in branches):
        draft, labels = from_paths(path, [tuple(node.name for node in branch) for branch in branches], short_ids=True)
        pairs = zip((branch[-1].id for branch in branches), labels, strict=True)
        draft.add_aliases(pair for pair in pairs if pair[0] not in draft.names)
        return draft, labels
    names: dict[str, str] = {}
    for *_, node in branches:
        if node.name != node.id and names.setdefault(node.id, node.name) != node.name:
            raise InputError(f"the id {node.id[:60]!r} is both {names[node.id][:60]!r} and {node.name[:60]!r}")
    edges = [(branch[-2].id if branch[1:] else "", branch[-1].id) for branch in branches]
    return Draft(path, edges), [child for _, child in edges]


def _from_adjacency(path: Path, data: dict[str, Any], branches: list[_Branch]) -> tuple[Draft, list[str]]:
    # A name deeper down, such as `Other`, may come under several parents and mean a different label each time.
    paths = {tuple(node.name for node in branch) for branch in branches}
    uses = Counter(steps[-1] for steps in paths if len(steps) > 1)

    def id_of(branch: _Branch) -> str:
        name = branch[-1].name
        is_listed = len(branch) == 2 and isinstance(data.get(branch[0].name), list)
        is_shared = len(branch) == 1 or name in data or is_listed or uses[name] == 1
        return branch[-1].id or (name if is_shared else id_of(branch[:-1]) + PATH_SEPARATOR + name)

    draft = Draft(path, [(id_of(branch[:-1]), id_of(branch)) for branch in branches if len(branch) > 1])
    linked = {label for edge in draft.edges for label in edge}
    draft.edges += [("", key) for key in map(clean_label, data) if key and key not in linked]
    return draft, list(map(id_of, branches))
