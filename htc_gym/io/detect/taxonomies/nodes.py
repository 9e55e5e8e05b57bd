"""Walking through nested names, `{"Shoes": ["Boots"]}`, and nested nodes, `{"name": "Shoes", "children": [...]}`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from htc_gym.io.detect.taxonomies import headers, roles
from htc_gym.io.detect.taxonomies.cells import are_sentences
from htc_gym.io.tables.records import table_of
from htc_gym.io.tables.table import column_name
from htc_gym.io.taxonomies.draft import Draft, from_paths
from htc_gym.io.taxonomies.layout import Grid, Layout, Roles, roles_from_flags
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
        self._flagged_keys = set()
        for title in options.values("id_column") + options.values("name_column"):
            outer_key = title.partition(".")[0]  # Of a title such as `name.de`
            self._flagged_keys |= {column_name(title), column_name(outer_key)}
        flagged_children = tuple(map(column_name, options.values("children_column")))
        self.children_keys = flagged_children or headers.CHILDREN
        self.other_lists: list[str] = []  # The keys that `read` passed over, although they may hold children

    def is_node(self, data: dict[str, Any]) -> bool:
        """Whether a dict describes one label, which it does if it has an id or a name."""
        keys = {column_name(key): value for key, value in data.items()}
        has_usual_key = any(is_text(keys.get(name)) for name in (*headers.IDS, *headers.NAMES))
        return has_usual_key or not self._flagged_keys.isdisjoint(keys)

    def read(self, data: Any, is_adjacency: bool = False) -> Draft:
        """In an adjacency, `{parent: children}`, a name that is also a key means that key's label wherever it comes."""
        branches: list[_Branch] = []
        if is_adjacency:
            for key, value in data.items():
                branches += self._walk({key: value}, (), are_ids=True)
        else:
            branches += self._walk(data, (), are_ids=False)
        nodes = [branch[-1] for branch in branches]

        # Each label's fields are read as a row of a table.
        table = table_of(self.path, enumerate((node.fields for node in nodes), 1))
        grid = Grid(table.with_nested_keys(self.options.column_titles()))
        fixed = self._id_and_name_roles(grid)
        ids = grid.first_filled(fixed["id"])
        names = grid.first_filled(fixed["name"])
        for node, own_id, name in zip(nodes, ids, names, strict=True):
            node.name = name or node.key or own_id
            node.id = own_id
            if name and not own_id:
                node.id = node.key  # A key is an id only if the node has another name.

        if is_adjacency:
            draft, labels = _from_adjacency(self.path, data, branches)
        else:
            draft, labels = _from_nesting(self.path, branches)
        for node, label in zip(nodes, labels, strict=True):
            if label:
                name = "" if node.name == label else node.name
                draft.describe(label, name)
        add_details(draft, labels, grid, roles.complete(grid, fixed, self.options))
        draft.titles = [*grid.table.names, *self.children_keys]
        self.other_lists = self._possible_children_keys(nodes)
        return draft

    def _id_and_name_roles(self, grid: Grid) -> Roles:
        """The roles that flags give the nodes' fields, with the usual ids and names where they give none."""
        # The keys of children are not among the fields, since the walk has followed them.
        flags = tuple(flag for flag in self.options.flags if flag[0] != "taxonomy_children_column")
        flagged = roles_from_flags(grid.table, TaxonomyOptions(flags=flags, shared=self.options.shared))
        layout = Layout(**flagged)
        usual = {
            "id": roles.titled(grid, layout, headers.IDS, self.options),
            "name": roles.titled(grid, layout, headers.NAMES, self.options),
        }
        return usual | flagged

    def _possible_children_keys(self, nodes: list[_Node]) -> list[str]:
        keys = []
        for node in nodes:
            keys += [key for key, value in node.fields.items() if self.may_be_children(key, value)]
        return list(dict.fromkeys(keys))

    def may_be_children(self, key: str, value: Any) -> bool:
        """Whether a value is a list of nodes, or a list under a key such as `groups`."""
        is_level = isinstance(value, list) and headers.is_level_word(column_name(key).removesuffix("s"))
        return is_level or self.holds_nodes(value)

    def holds_nodes(self, value: Any) -> bool:
        return isinstance(value, list) and any(isinstance(item, dict) and self.is_node(item) for item in value)

    def _walk(self, data: Any, above: _Branch, are_ids: bool) -> Iterator[_Branch]:
        """Yield the path to every label. With `are_ids`, a string is never a path and `Root` is kept as it is."""
        if isinstance(data, list):
            for item in data:
                yield from self._walk(item, above, are_ids)
            return
        if isinstance(data, str):
            steps = split_path((data,)) if are_ids else split_path(data)
            for name in steps[: limits.DEPTH + 1]:
                above = (*above, _Node(name))
                yield above
            return

        is_node = self.is_node(data)
        nodes = [self._with_fields(data)] if is_node else self._nodes_in(data)
        may_be_root = not above and not are_ids and (is_node or len(data) == 1)
        for node in nodes:
            # Neither a `children` key nor YAML's merge key is a label.
            if node.key in ("children", "<<") or (may_be_root and _is_called_root(node)):
                yield from self._walk(node.children, above, are_ids)
            else:
                branch = (*above, node)
                yield branch
                yield from self._walk(node.children, branch, are_ids)

    def _nodes_in(self, data: dict[str, Any]) -> Iterator[_Node]:
        """Each key is a label. Its value is its children, its details or a sentence."""
        has_sentences = are_sentences([value for value in data.values() if isinstance(value, str)])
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
        has_only_fields = bool(details) and all(key in details or key in self.children_keys for key in data)
        has_description = any(column_name(key) in headers.DESCRIPTIONS and is_text(data[key]) for key in data)
        children_keys = ["children", "subcategories", *self.options.values("children_column")]
        has_children = any(key in data for key in children_keys)
        return self.is_node(data) or has_only_fields or has_description or has_children

    def _with_fields(self, data: dict[str, Any], key: str = "") -> _Node:
        """Divide a label's object into its children and its other fields."""
        by_title = {title: value for title, value in data.items() if column_name(title) in self.children_keys}
        children: Any = list(by_title.values())
        if key and not by_title and not self.is_node(data):
            # Beside a description alone, the other keys are the children.
            for title, value in data.items():
                if column_name(title) not in DETAIL_KEYS and not is_text(value):
                    by_title[title] = value
            children = by_title
        fields = {title: value for title, value in data.items() if title not in by_title}
        return _Node(key, fields, children)


def is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value)


def _is_called_root(node: _Node) -> bool:
    """Whether a node's name, or else its key or its id, is `Root`."""
    names = [value for key, value in node.fields.items() if column_name(key) in headers.NAMES]
    names.append(node.key or node.fields.get("id"))
    return str(names[0]).casefold() == "root"


def _names_along(branch: _Branch) -> tuple[str, ...]:
    return tuple(node.name for node in branch)


def _from_nesting(path: Path, branches: list[_Branch]) -> tuple[Draft, list[str]]:
    """Return the tree and each branch's id: the one given, else its name if all names differ, else its whole path."""
    nodes = [branch[-1] for branch in branches]
    if not all(node.id for node in nodes):
        draft, labels = from_paths(path, list(map(_names_along, branches)), short_ids=True)
        pairs = zip(nodes, labels, strict=True)
        draft.add_aliases((node.id, label) for node, label in pairs if node.id not in draft.names)
        return draft, labels
    names: dict[str, str] = {}
    for node in nodes:
        if node.name == node.id:
            continue
        first_name = names.setdefault(node.id, node.name)
        if first_name != node.name:
            raise InputError(f"the id {node.id[:60]!r} is both {first_name[:60]!r} and {node.name[:60]!r}")
    edges = []
    for branch in branches:
        parent = branch[-2].id if len(branch) > 1 else ""
        edges.append((parent, branch[-1].id))
    return Draft(path, edges), [node.id for node in nodes]


def _from_adjacency(path: Path, data: dict[str, Any], branches: list[_Branch]) -> tuple[Draft, list[str]]:
    """Return the graph of `{parent: children}`, and each branch's id."""
    # A name deeper down, such as `Other`, may come under several parents and mean a different label each time.
    paths = set(map(_names_along, branches))
    counts = Counter(steps[-1] for steps in paths if len(steps) > 1)

    def id_of(branch: _Branch) -> str:
        node = branch[-1]
        if node.id:
            return node.id
        is_listed_child = len(branch) == 2 and isinstance(data.get(branch[0].name), list)
        if len(branch) == 1 or node.name in data or is_listed_child or counts[node.name] == 1:
            return node.name
        return id_of(branch[:-1]) + PATH_SEPARATOR + node.name

    draft = Draft(path, [(id_of(branch[:-1]), id_of(branch)) for branch in branches if len(branch) > 1])
    linked = set(draft.labels())
    draft.edges += [("", key) for key in map(clean_label, data) if key and key not in linked]
    return draft, list(map(id_of, branches))
