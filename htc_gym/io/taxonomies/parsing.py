"""Parsers for JSON and YAML, which give plain strings, lists and dicts, and for RCV1's list of topics."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from htc_gym.io.tables.records import TOO_NESTED, cell_of, json_values
from htc_gym.io.taxonomies.draft import Draft
from htc_gym.io.text import filled_lines, line_error
from htc_gym.taxonomy import check_label_count
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError

_YAML_NULLS = ("", "~", "null", "Null", "NULL")
_LYRL2004_LINE = re.compile(r"parent:\s+(\S+)\s+child:\s+(\S+)(?:\s+child-description:\s*(.*))?")


def parse_json(path: Path, text: str) -> Any:
    """Parse one JSON value, or JSON Lines as a list. Numbers are kept as text."""
    # A decoder keeps only the last value of a repeated key, which would drop a branch. JSON Lines is not checked.
    with suppress(json.JSONDecodeError, RecursionError):
        _check_size(json.loads(text, object_pairs_hook=_refuse_repeated_keys, parse_int=str, strict=False))
    values = []
    for _, value in json_values(path, [text]):
        values.append(cell_of(value))
        if len(values) % (limits.LABELS + 1) == 0:
            _check_size(values)
    if len(values) == 1 and not text.lstrip().startswith("["):
        return values[0]
    return values


def _check_size(data: Any) -> None:
    """Count the labels that are plain to see: keys, the names in a list, and the ids or names of records."""
    labels: set[str] = set()
    pending = [data]
    for item in pending:  # It grows as it is walked.
        if isinstance(item, list):
            labels.update(value for value in item if isinstance(value, str))
            pending += [value for value in item if isinstance(value, dict | list)]
        elif isinstance(item, dict) and ("id" in item or "name" in item):
            labels.add(str(item.get("id", item.get("name"))))
            pending.append(item.get("children"))
        elif isinstance(item, dict):
            labels.update(item)
            pending += [value for key, value in item.items() if key != "synonyms"]
        check_label_count(len(labels))


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for key, value in pairs:
        if merged.setdefault(key, value) != value:
            raise InputError(f"the key {key[:60]!r} comes twice in one object, with different values. Merge them")
    return merged


def parse_yaml(path: Path, text: str) -> Any:
    """Parse YAML, keeping scalars such as `no` and `01` as text. Aliases are expanded, and count towards the limit."""
    try:
        # The Python parser is used because deep nesting crashes the C one.
        root = yaml.compose(text, yaml.BaseLoader)
        if root is None:
            return []
        if isinstance(root, yaml.ScalarNode) and root.end_mark.line > root.start_mark.line:
            raise InputError("as YAML, its lines are one long text. If it is a list or an outline, name it .txt")
        return cell_of(_YamlConverter(path).convert(root, 0))
    except InputError:
        raise
    except RecursionError:
        raise InputError(TOO_NESTED) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else 1
        problem = getattr(error, "problem", error)
        raise line_error(path, line, f"not valid YAML ({problem})") from None


class _YamlConverter:
    """Turns YAML's nodes into strings, lists and dicts, within the limits on their depth and number."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._most_values = 4 * limits.LABELS
        self._values = 0

    def convert(self, node: yaml.Node, depth: int) -> Any:
        if depth > limits.NESTING:
            raise InputError(TOO_NESTED)
        self._values += 1
        if self._values > self._most_values:
            raise InputError(f"it holds more than {self._most_values:,} values, which is the limit")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, depth + 1) for item in node.value]
        return node.value

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
            raise line_error(self._path, node.start_mark.line + 1, "a key must be a name")
        mapping: dict[str, Any] = {}
        for key, item in node.value:
            value = self.convert(item, depth + 1)
            is_unquoted = isinstance(item, yaml.ScalarNode) and not item.style
            if is_unquoted and value in _YAML_NULLS:
                value = ""
            if key.value in mapping:  # A repeated key keeps both its values.
                value = [mapping[key.value], value]
            mapping[key.value] = value
        return mapping


def read_lyrl2004(path: Path, text: str) -> Draft:
    """Read RCV1's `rcv1.topics.hier.orig`, with lines such as `parent: CCAT child: C11 child-description: PLANS`."""
    draft = Draft(path)
    for line, content in filled_lines(path, [text]):
        match = _LYRL2004_LINE.fullmatch(content)
        if not match:
            raise line_error(path, line, f"expected `parent: A child: B`, but found {content[:60]!r}")
        parent, child, name = match.groups(default="")
        if child == "Root":
            continue
        if parent == "None":
            parent = ""
        draft.edges.append((parent, child))
        draft.describe(child, name)
        check_label_count(len(draft.names))
    return draft
