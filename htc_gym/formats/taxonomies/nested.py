"""Taxonomies as JSON, YAML or Python data: nested names, nested nodes, records with parents, pairs or paths."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from htc_gym.formats.records import TOO_NESTED, table_of
from htc_gym.formats.table import column_name
from htc_gym.formats.taxonomies import tables
from htc_gym.formats.text import line_error
from htc_gym.taxonomy import Taxonomy, path_nodes, split_path
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError

_CHILDREN_KEYS = ("children", "subcategories", "subtopics", "sublabels", "categories", "nodes", "items")
_WRAPPER_KEYS = ("taxonomy", "hierarchy", "categories", "labels", "data", "root")
_NULLS = ("", "~", "null", "Null", "NULL")

Node = tuple[tuple[str, ...], tuple[str, ...]]
"""The ids and the names along a path from the top."""


def parse_yaml(path: Path, text: str) -> Any:
    """Parse YAML, keeping scalars such as `no` and `01` as text. Aliases are expanded, and count towards the limit."""
    left = 4 * limits.LABELS

    def plain(node: yaml.Node, depth: int) -> Any:
        nonlocal left
        if depth > limits.NESTING:
            raise InputError(TOO_NESTED)
        if (left := left - 1) < 0:
            raise InputError(f"it holds more than {4 * limits.LABELS:,} values, which is the limit")
        if isinstance(node, yaml.MappingNode):
            if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
                raise line_error(path, node.start_mark.line + 1, "a key must be a name")
            # A repeated key keeps both its values.
            merged: dict[str, Any] = {}
            for key, item in node.value:
                value = plain(item, depth + 1)
                value = "" if isinstance(item, yaml.ScalarNode) and not item.style and value in _NULLS else value
                merged[key.value] = [merged[key.value], value] if key.value in merged else value
            return merged
        return [plain(item, depth + 1) for item in node.value] if isinstance(node, yaml.SequenceNode) else node.value

    try:
        # The Python parser is used because deep nesting crashes the C one.
        top = yaml.compose(text, yaml.BaseLoader)
        return [] if top is None else plain(top, 0)
    except RecursionError:
        raise InputError(TOO_NESTED) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        raise line_error(
            path, mark.line + 1 if mark else 1, f"not valid YAML ({getattr(error, 'problem', error)})"
        ) from None


def from_data(data: Any, path: Path) -> Taxonomy:
    """Read a taxonomy from parsed data, which must hold only strings, lists and dicts."""
    if isinstance(data, dict) and not _as_node(data):
        wrapped = [key for key, value in data.items() if not isinstance(value, str)]
        if len(wrapped) == 1 and wrapped[0] in _WRAPPER_KEYS:  # The other keys may hold a version or a title.
            data = data[wrapped[0]]
    if isinstance(data, list) and data:
        if isinstance(data[0], dict) and {"text", "token", "doc_token"} & data[0].keys():
            raise InputError("this looks like documents, not a taxonomy")
        if all(isinstance(item, str) for item in data):
            return tables.from_paths([("", item) for item in data])
        if all(isinstance(item, dict) for item in data) and any(
            column_name(key) in tables.PARENTS for item in data for key in item
        ):
            return tables.from_table(table_of(path, enumerate(data, 1)))
        if all(isinstance(item, list) and all(isinstance(part, str) for part in item) for item in data):
            if all(len(item) == 2 for item in data):
                return tables.rooted([(parent, child) for parent, child in data], {})
            return tables.from_paths([("", tuple(item)) for item in data])
    if isinstance(data, dict) and not _as_node(data) and (edges := _adjacency(data)):
        return tables.rooted(edges, {})
    return _from_nodes(_walk(data, ((), ())))


def _adjacency(data: dict[Any, Any]) -> list[tuple[str, str]]:
    """Return the edges of `{parent: [children]}`. Return none if no child is a key, as that is just two levels."""
    if not all(isinstance(value, list) and all(isinstance(item, str) for item in value) for value in data.values()):
        return []
    lists = {"" if key is None else str(key): children for key, children in data.items()}
    below = {child for children in lists.values() for child in children}
    if "" not in lists and not below & lists.keys():
        return []
    edges = [(parent, child) for parent, children in lists.items() for child in children]
    return edges + [("", key) for key, children in lists.items() if key and not children and key not in below]


def _as_node(data: dict[Any, Any]) -> tuple[str, str, Any] | None:
    """The id, name and children of a dict such as `{"name": "Shoes", "children": [...]}`."""
    fields = {column_name(key): value for key, value in data.items()}
    label, name = (
        next((fields[key] for key in keys if fields.get(key) and isinstance(fields[key], str)), "")
        for keys in (tables.IDS[2:], tables.NAMES)
    )
    children: Any = next((fields[key] for key in _CHILDREN_KEYS if key in fields), [])
    return (label, name or label, children) if label or name else None


def _walk(data: Any, above: Node) -> Iterator[Node]:
    ids, names = above
    if len(names) > limits.DEPTH:
        yield above  # `Taxonomy` will report that the path is too deep.
    elif isinstance(data, list):
        for item in data:
            yield from _walk(item, above)
    elif isinstance(data, str):
        steps = split_path(data)
        yield from ((ids + ("",) * len(part), names + part) for part in path_nodes([steps]))
    else:
        node = _as_node(data)
        for label, name, children in [node] if node else [("", str(key), value) for key, value in data.items()]:
            is_root = not names and name.casefold() == "root" and (node or len(data) == 1)
            here = above if is_root or (not node and name == "children") else ((*ids, label), (*names, name.strip()))
            if here != above:
                yield here
            yield from _walk(children, here)


def _from_nodes(walked: Iterator[Node]) -> Taxonomy:
    """Build the taxonomy. A label's id is the one given, else its name if all names differ, else its whole path."""
    nodes: dict[Node, None] = {}
    for node in walked:
        nodes[node] = None
        if len(nodes) > limits.LABELS or len(node[1]) > limits.DEPTH:
            break
    if nodes and all(ids[-1] for ids, _ in nodes):
        return Taxonomy(
            [("".join(ids[-2:-1]), ids[-1]) for ids, _ in nodes], {ids[-1]: names[-1] for ids, names in nodes}
        )
    paths = path_nodes(names for _, names in nodes)
    if len({steps[-1] for steps in paths}) == len(paths):
        return Taxonomy([("".join(steps[-2:-1]), steps[-1]) for steps in paths])
    return Taxonomy.from_nodes(paths)
