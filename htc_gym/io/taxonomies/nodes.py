"""Walking through nested names, `{"Shoes": ["Boots"]}`, and nested nodes, `{"name": "Shoes", "children": [...]}`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from htc_gym.io.tables.table import column_name
from htc_gym.io.taxonomies import checks, headers
from htc_gym.io.taxonomies.draft import Draft, Steps, from_paths
from htc_gym.io.taxonomies.roles import text_of
from htc_gym.io.taxonomies.tables import list_of
from htc_gym.taxonomy import PATH_SEPARATOR, clean_label, split_path
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

DETAIL_KEYS = (*headers.DESCRIPTIONS, *headers.SYNONYMS)
_CHILDREN_KEYS = (*headers.CHILDREN, *headers.MORE_CHILDREN)


@dataclass
class _Node:
    name: str
    id: str = ""
    children: Any = ""
    description: str = ""
    synonyms: list[str] = field(default_factory=list)
    unused_keys: list[str] = field(default_factory=list)


_Branch = tuple[_Node, ...]
"""The nodes along a path, from the top level down."""


def is_node(data: dict[str, Any]) -> bool:
    """Whether a dict describes one label, which it does if it has an id or a name."""
    names = (*headers.IDS, *headers.NAMES)
    return any(value and isinstance(value, str) and column_name(key) in names for key, value in data.items())


def from_nesting(data: Any, path: Path) -> Draft:
    """A label's id is the one given, else its name if all names differ, else its whole path."""
    branches = _branches(data)
    if branches and all(branch[-1].id for branch in branches):
        labels = [branch[-1].id for branch in branches]
        draft = Draft(path, [(branch[-2].id if branch[1:] else "", branch[-1].id) for branch in branches])
        _require_one_name_each(branches)
    else:
        draft, labels = from_paths(path, list(map(_steps, branches)), short_ids=True)
        given = [(branch[-1].id, label) for branch, label in zip(branches, labels, strict=True)]
        draft.aliases = {alias: label for alias, label in given if alias and label and alias not in draft.names}
    _describe(draft, branches, labels)
    return draft


def from_adjacency(data: dict[str, Any], path: Path) -> Draft:
    """Read `{parent: children}`, in which a name that is also a key means that key's label, wherever it comes."""
    branches = [branch for key, value in data.items() for branch in _branches({key: value}, are_ids=True)]
    # A name deeper down, such as `Other`, may come under several parents and mean a different label each time.
    uses = Counter(steps[-1] for steps in {_steps(branch) for branch in branches} if len(steps) > 1)

    def id_of(branch: _Branch) -> str:
        name = branch[-1].name
        is_shared = (
            len(branch) == 1 or name in data or (len(branch) == 2 and isinstance(data.get(branch[0].name), list))
        )
        return branch[-1].id or (name if is_shared or uses[name] == 1 else id_of(branch[:-1]) + PATH_SEPARATOR + name)

    draft = Draft(path, [(id_of(branch[:-1]), id_of(branch)) for branch in branches if len(branch) > 1])
    linked = {label for edge in draft.edges for label in edge}
    draft.edges += [("", key) for key in map(clean_label, data) if key and key not in linked]
    _describe(draft, branches, list(map(id_of, branches)))
    return draft


def _steps(branch: _Branch) -> Steps:
    return tuple(node.name for node in branch)


def _branches(data: Any, are_ids: bool = False) -> list[_Branch]:
    """List the path to every label. With `are_ids`, a string is never a path and `Root` is kept as it is."""
    branches = []
    for branch in _walk(data, (), are_ids):
        branches.append(branch)
        if len(branch) > limits.DEPTH + 1:
            break  # `Taxonomy` will report that the path is too deep, even if its first name is the root.
    return branches


def _walk(data: Any, above: _Branch, are_ids: bool) -> Iterator[_Branch]:
    if isinstance(data, list):
        for item in data:
            yield from _walk(item, above, are_ids)
    elif isinstance(data, str):
        for name in split_path((data,) if are_ids else data):
            yield (above := (*above, _Node(name)))
    else:
        for node in _nodes_in(data):
            is_root = not above and node.name.casefold() == "root" and (is_node(data) or len(data) == 1)
            # Neither a `children` key nor YAML's merge key is a label.
            if (is_root and not are_ids) or (node.name in ("children", "<<") and not is_node(data)):
                yield from _walk(node.children, above, are_ids)
            else:
                yield (here := (*above, node))
                yield from _walk(node.children, here, are_ids)


def _nodes_in(data: dict[str, Any]) -> list[_Node]:
    """A dict is one node, or has a label for each key. A key's value is its children, its details or a sentence."""
    if is_node(data):
        return [_node_from_fields(data)]
    has_sentences = checks.are_sentences([value for value in data.values() if isinstance(value, str)])
    found = []
    for key, value in data.items():
        name = clean_label(key)
        if isinstance(value, dict) and _holds_details(value):
            found.append(_node_from_fields(value, name))
        elif isinstance(value, str) and has_sentences:
            found.append(_Node(name, description=value))
        else:
            found.append(_Node(name, children=value))
    return found


def _holds_details(data: dict[str, Any]) -> bool:
    """Whether the value of a label's key describes that label. Labels may well be called `Description` or `Items`."""
    has_description = any(column_name(key) in headers.DESCRIPTIONS and _is_text(value) for key, value in data.items())
    has_field_names = all(key in (*DETAIL_KEYS, *_CHILDREN_KEYS) for key in data) and not data.keys().isdisjoint(
        DETAIL_KEYS
    )
    return is_node(data) or has_description or has_field_names or bool({"children", "subcategories"} & data.keys())


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value)


def _node_from_fields(data: dict[str, Any], key: str = "") -> _Node:
    """Read a node's fields. `key` is the key that holds it, which is its id or its name, whichever the node lacks."""
    fields = {column_name(title): (title, value) for title, value in data.items()}

    def take(names: tuple[str, ...]) -> str:
        name = next((name for name in names if name in fields and _is_text(fields[name][1])), None)
        return "" if name is None else clean_label(fields.pop(name)[1])

    label, name = take(headers.IDS), take(headers.NAMES)
    node = _Node(name or key or label, label or (key if name else ""), description=take(headers.DESCRIPTIONS))
    node.synonyms = [word for name in headers.SYNONYMS if name in fields for word in list_of(fields.pop(name)[1])]
    node.children = [fields.pop(name)[1] for name in _CHILDREN_KEYS if name in fields]
    rest = {title: value for name, (title, value) in fields.items() if not headers.restates_position(name)}
    if key and not (label or name or node.children):
        # Beside a description alone, the other keys are the children.
        children = {title: value for title, value in rest.items() if title not in DETAIL_KEYS and not _is_text(value)}
        node.children, rest = children, {title: value for title, value in rest.items() if title not in children}
    node.unused_keys = [title for title, value in rest.items() if text_of(value)]
    return node


def _require_one_name_each(branches: list[_Branch]) -> None:
    names: dict[str, str] = {}
    for *_, node in branches:
        if node.name != node.id and names.setdefault(node.id, node.name) != node.name:
            raise InputError(f"the id {node.id!r} is both {names[node.id]!r} and {node.name!r}. Ids must differ")


def _describe(draft: Draft, branches: list[_Branch], labels: list[str]) -> None:
    for (*_, node), label in zip(branches, labels, strict=True):
        if label:
            draft.describe(label, node.name if node.name != label else "", node.description, node.synonyms)
    if unused := list(dict.fromkeys(key for branch in branches for key in branch[-1].unused_keys)):
        message = "%s: not read: %s. To use a key, call it children, description or synonyms"
        log.warning(message, draft.path, ", ".join(repr(key[:60]) for key in unused[:30]))
