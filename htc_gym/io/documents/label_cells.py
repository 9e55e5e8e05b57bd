"""The labels in one cell: plain text, a list, URIs, a multi-hot vector, or another tool's JSON."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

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
    {"x": True, "\u2713": True, "\u2714": True, "-": False},
)
_ANY_MARK = {word: is_set for marks in MARKS for word, is_set in marks.items()}
_LONGEST_LITERAL = 100_000
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))")
_ESCAPED_LETTERS = {"n": "\n", "t": "\t"}


def labels_in(cell: Any) -> list[Label] | None:
    """The labels in a cell. A blank cell gives None, and one that says that no label applies gives an empty list."""
    if cell is None or cell == "":
        return None
    if isinstance(cell, str):
        parsed = _parse(cell)
        if parsed is None:
            return [Cell(cell)]
        cell = parsed
    if isinstance(cell, dict):
        return _labels_in_object(cell)
    labels: list[Label] = []
    for item in cell:
        labels += _labels_in_item(item)
    if cell and not labels and not isinstance(cell[0], dict):
        return None  # A list of empty strings is a row of blank levels.
    return labels


def _labels_in_item(item: Any) -> Sequence[Label]:
    """The labels in one item of a list: a name, URIs, a path, or an object of Label Studio or Annif."""
    if isinstance(item, str):
        uris = as_uris(item) if item.startswith("<") else None
        if uris:
            return uris
        return [item] if item.strip() else []
    if isinstance(item, list):
        return level_path(item)
    if any(key in item for key in _LABEL_STUDIO_KEYS):
        return _labels_in_object(item) or []
    subject = item.get("uri") or item.get("label")
    if isinstance(subject, str) and item.keys() <= {"uri", "label"}:
        return [subject]
    raise InputError(f"each label must be a string, not {item!r:.60}")


def level_path(cells: list[Any]) -> list[Label]:
    """The path in a row's level cells, as a list of one label, or of none if they are all empty."""
    for cell in cells:
        if cell and not isinstance(cell, str):
            raise InputError(f"each level must be a string, not {cell!r:.60}")
    steps = tuple(cell.replace("\n", " ") for cell in cells if cell)
    if not all(cells[: len(steps)]):
        raise InputError(f"the label {steps[-1]!r} has an empty level above it. Fill that in")
    return [steps] if steps else []


def as_uris(cell: str) -> list[str] | None:
    """The URIs in `<http://a/1> <http://a/2>`, which is how Annif lists subjects. The brackets are optional."""
    if not cell.startswith(("<", "http")) or not _URIS.fullmatch(cell):
        return None
    if cell.startswith("<"):
        return re.findall(r"<([^>]+)>", cell)
    return cell.split()


def as_list(cell: str) -> list[str] | None:
    """The items of `['A', 'B']`, which is how pandas saves a list in a cell."""
    if not (cell.startswith("[") and _LIST.fullmatch(cell)):
        return None
    return [_unescape("".join(groups)) for groups in re.findall(_ITEM, cell)]


def _unescape(item: str) -> str:
    """Undo the backslash escapes of a string as Python or JSON prints it."""

    def character(escape: re.Match) -> str:
        four_digits, two_digits, letter = escape.groups()
        if letter is None:
            return chr(int(four_digits or two_digits, 16))
        return _ESCAPED_LETTERS.get(letter, letter)

    text = _ESCAPE.sub(character, item)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # This joins surrogate pairs.


def _parse(cell: str) -> Any:
    """The list or dict that a sheet's cell spells in JSON or as Python prints it, or None if it is plain text."""
    if not _NESTED.match(cell):
        uris = as_uris(cell)
        return as_list(cell) if uris is None else uris
    with suppress(ValueError, RecursionError):
        return cell_of(json.loads(cell, parse_float=str))
    if len(cell) > _LONGEST_LITERAL:
        return None
    with (
        suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        return cell_of(ast.literal_eval(cell))
    return None


def _labels_in_object(cell: dict[Any, Any]) -> list[Label] | None:
    """Label Studio's `{"choices": [...]}`, or a score for each label as in spaCy's `cats`."""
    for key in _LABEL_STUDIO_KEYS:
        if isinstance(cell.get(key), list):
            return labels_in(cell[key])
    labels: list[Label] = []
    for name, value in cell.items():
        if value == "":
            continue
        score = _as_score(value)
        if score is None:
            raise InputError(f"the label {name!r} must have a score from 0 to 1, not {value!r:.60}")
        if score >= 0.5:
            labels.append(str(name))
    return labels if any(cell.values()) else None


def _as_score(cell: Any) -> float | None:
    """The value of a cell that holds a number from 0 to 1 or a boolean, or None for any other cell."""
    if not isinstance(cell, str):
        return None
    if cell.lower() in _BOOLEANS:
        return _BOOLEANS[cell.lower()]
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return None
    return number if 0 <= number <= 1 else None


def as_bit(cell: Any) -> bool | None:
    """The value of `0`, `1.0`, `TRUE` and the like, or None for any other cell."""
    if cell in ("0", "1"):
        return cell == "1"
    score = _as_score(cell)
    if score not in (0, 1):
        return None
    return score == 1


def as_mark(cell: Any) -> bool | None:
    """Whether a cell in the column for one label says that the label applies, or None if it says something else."""
    bit = as_bit(cell)
    if bit is not None:
        return bit
    return _ANY_MARK.get(str(cell).lower())


def as_multi_hot(cell: Any) -> list[bool] | None:
    """The bits of `[1, 0, 0]`, `[1. 0. 0.]` or `1 0 0`, or None for any other cell."""
    if isinstance(cell, str):
        cell = re.split(r"[\s,;|]+", cell.strip("[]() "))
    if not isinstance(cell, list):
        return None
    bits = []
    for item in cell:
        bit = as_bit(item)
        if bit is None:
            return None
        if len(item) > 1 and item[:2].isdigit():  # "01" is a code, and not a bit.
            return None
        bits.append(bit)
    return bits


def multi_hot_labels(cell: Any, names: list[str]) -> list[Label] | None:
    """The `names` at the positions of a vector's ones, or None if the cell is blank."""
    if cell in ("[]", []):
        return []
    if not cell or not any(cell):
        return None
    bits = as_multi_hot(cell)
    if bits is None or len(bits) != len(names):
        raise InputError(f"expected {len(names)} values of 0 or 1 as in the other rows, not {cell!r:.60}")
    return [name for name, is_set in zip(names, bits, strict=True) if is_set]


def position_labels(width: int, taxonomy: Taxonomy | None) -> list[str]:
    """The label for each position of a multi-hot vector: its number, or that of a given taxonomy of just that size."""
    numbers = [str(position) for position in range(width)]
    if taxonomy is None or taxonomy.derived or len(taxonomy) != width:
        return numbers
    if set(taxonomy.labels) == set(numbers):
        return numbers
    return taxonomy.labels
