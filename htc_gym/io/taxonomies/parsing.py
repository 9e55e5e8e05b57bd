"""JSON and YAML text as plain data: strings, lists and dicts."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from htc_gym.io.tables.records import TOO_NESTED, cell_of, json_values
from htc_gym.io.text import line_error
from htc_gym.taxonomy import check_label_count
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError

_NULLS = ("", "~", "null", "Null", "NULL")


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
    return values[0] if len(values) == 1 and not text.lstrip().startswith("[") else values


def _check_size(data: Any) -> None:
    """Count the labels that are plain to see: keys, the names in a list, and the ids or names of records."""
    labels: set[str] = set()
    pending = [data]
    for item in pending:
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
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise InputError(f"the key {key[:60]!r} comes twice in one object, with different values. Merge them")
    return found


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
        if isinstance(top, yaml.ScalarNode) and top.end_mark.line > top.start_mark.line:
            raise InputError("as YAML, its lines are one long text. If it is a list or an outline, name it .txt")
        return [] if top is None else cell_of(plain(top, 0))
    except InputError:
        raise
    except RecursionError:
        raise InputError(TOO_NESTED) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        raise line_error(
            path, mark.line + 1 if mark else 1, f"not valid YAML ({getattr(error, 'problem', error)})"
        ) from None
