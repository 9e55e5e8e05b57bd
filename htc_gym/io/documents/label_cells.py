"""The labels in one cell: plain text, a list, URIs, a multi-hot vector, or another tool's JSON."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from htc_gym.io.documents.rows import level_path
from htc_gym.io.documents.separators import Cell
from htc_gym.io.tables.records import cell_of
from htc_gym.taxonomy import Label, Taxonomy
from htc_gym.utils.errors import InputError

_NESTED = re.compile(r"""\{\s*["'}]|\[\s*[\[{]""")
_ITEM = r"""(?:'((?:[^'\\]|\\.)*+)'|"((?:[^"\\]|\\.)*+)"|(-?\d[\d.]*+))"""
_LIST = re.compile(rf"\[\s*+(?:{_ITEM}[\s,]*+)*+\]")
_URIS = re.compile(r"(?:<[A-Za-z][\w+.-]*+:[^\s<>]++>[\s,;|]*+)++|(?:https?://[^\s,;|]++\s*+)++")
_LABEL_STUDIO_KEYS = ("choices", "taxonomy")
_BOOLEANS = {"true": 1.0, "false": 0.0}
# The ways that people fill a column for one label, other than with numbers. An empty cell is a no in all of them.
MARKS = (
    {"yes": True, "no": False},
    {"y": True, "n": False},
    dict.fromkeys(["x", "\u2713", "\u2714"], True) | {"-": False},
)
_ANY_MARK = {word: is_set for marks in MARKS for word, is_set in marks.items()}
_LONGEST_LITERAL = 100_000


def labels_in(cell: Any) -> list[Label] | None:
    """The labels in a cell. A blank cell gives None, and one that says that no label applies gives an empty list."""
    if isinstance(cell, str):
        if not cell:
            return None
        if (parsed := _parse(cell)) is None:
            return [Cell(cell)]
        cell = parsed
    if isinstance(cell, dict):
        return _labels_in_object(cell)
    if cell is None:
        return None
    labels: list[Label] = []
    for item in cell:
        if isinstance(item, str):
            labels += (as_uris(item) if item[:1] == "<" else None) or [item] * bool(item.strip())
        elif isinstance(item, list):
            labels += level_path(item)
        elif any(key in item for key in _LABEL_STUDIO_KEYS):
            labels += _labels_in_object(item) or []
        elif isinstance(name := item.get("uri") or item.get("label"), str) and item.keys() <= {"uri", "label"}:
            labels.append(name)  # A subject in Annif's JSON
        else:
            raise InputError(f"each label must be a string, not {item!r:.60}")
    # A list of empty strings is a row of blank levels.
    return labels if labels or not cell or isinstance(cell[0], dict) else None


def as_uris(cell: str) -> list[str] | None:
    """The URIs in `<http://a/1> <http://a/2>`, which is how Annif lists subjects. The brackets are optional."""
    if not cell.startswith(("<", "http")) or not _URIS.fullmatch(cell):
        return None
    return re.findall(r"<([^>]+)>", cell) if cell.startswith("<") else cell.split()


def as_list(cell: str) -> list[str] | None:
    """The items of `['A', 'B']`, which is how pandas saves a list in a cell."""
    if not (cell.startswith("[") and _LIST.fullmatch(cell)):
        return None
    return [_unescape("".join(groups)) for groups in re.findall(_ITEM, cell)]


def _unescape(item: str) -> str:
    def spelled(match: re.Match) -> str:
        return (
            chr(int(match[1] or match[2], 16)) if match[3] is None else {"n": "\n", "t": "\t"}.get(match[3], match[3])
        )

    text = re.sub(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", spelled, item)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _parse(cell: str) -> Any:
    """The list or dict that a sheet's cell spells in JSON or as Python prints it, or None if it is plain text."""
    if not _NESTED.match(cell):
        return as_uris(cell) or as_list(cell)
    with suppress(ValueError, RecursionError):
        return cell_of(json.loads(cell, parse_float=str))
    with (
        suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        return cell_of(ast.literal_eval(cell)) if len(cell) <= _LONGEST_LITERAL else None
    return None


def _labels_in_object(cell: dict[Any, Any]) -> list[Label] | None:
    """Label Studio's `{"choices": [...]}`, or a score for each label as in spaCy's `cats`."""
    for key in _LABEL_STUDIO_KEYS:
        if isinstance(cell.get(key), list):
            return labels_in(cell[key])
    labels: list[Label] = []
    for name, value in cell.items():
        if value != "" and (score := _number(value)) is None:
            raise InputError(f"the label {name!r} must have a score from 0 to 1, not {value!r:.60}")
        if value and score and score >= 0.5:
            labels.append(str(name))
    return labels if any(cell.values()) else None


def _number(cell: Any) -> float | None:
    """The value of a cell that holds a number from 0 to 1, or a boolean."""
    with suppress(ValueError, AttributeError):
        number = _BOOLEANS[word] if (word := cell.lower()) in _BOOLEANS else float(cell.replace(",", "."))
        if 0 <= number <= 1:
            return number
    return None


def as_bit(cell: Any) -> bool | None:
    """The value of `0`, `1.0`, `TRUE` and the like, or None for any other cell."""
    if cell in ("0", "1"):
        return cell == "1"
    return number == 1 if (number := _number(cell)) in (0, 1) else None


def as_mark(cell: Any) -> bool | None:
    """Whether a cell in the column for one label says that the label applies, or None if it says something else."""
    return _ANY_MARK.get(str(cell).lower()) if (bit := as_bit(cell)) is None else bit


def as_multi_hot(cell: Any) -> list[bool] | None:
    """The bits of `[1, 0, 0]`, `[1. 0. 0.]` or `1 0 0`, or None for any other cell."""
    items = re.split(r"[\s,;|]+", cell.strip("[]() ")) if isinstance(cell, str) else cell
    if not isinstance(items, list):
        return None
    bits = []
    for item in items:
        # "01" is a code, and not a bit.
        if (bit := as_bit(item)) is None or (item[:2].isdigit() and len(item) > 1):
            return None
        bits.append(bit)
    return bits


def multi_hot_labels(cell: Any, names: list[str]) -> list[Label] | None:
    """The `names` at the positions of a vector's ones, or None if the cell is blank."""
    if cell in ("[]", []):
        return []
    if not any(cell or ""):
        return None
    if (bits := as_multi_hot(cell)) is None or len(bits) != len(names):
        raise InputError(f"expected {len(names)} values of 0 or 1 as in the other rows, not {cell!r:.60}")
    return [name for name, is_set in zip(names, bits, strict=True) if is_set]


def position_labels(width: int, taxonomy: Taxonomy | None) -> list[str]:
    """The label for each position of a multi-hot vector: its number, or that of a given taxonomy of just that size."""
    numbers = [str(position) for position in range(width)]
    if taxonomy is not None and not taxonomy.derived and len(taxonomy) == width and {*numbers} != {*taxonomy.labels}:
        return taxonomy.labels
    return numbers
