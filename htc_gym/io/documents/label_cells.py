"""The labels in one cell, which may be a list, URIs, a multi-hot vector, another tool's JSON, or text to split."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from htc_gym.io.options import ReadOptions
from htc_gym.io.tables.records import cell_of
from htc_gym.taxonomy import Label, Taxonomy
from htc_gym.utils.errors import InputError

_NESTED = re.compile(r"""\{\s*["'}]|\[\s*[\[{]""")
_ITEM = r"""(?:'((?>(?:[^'\\]++|\\.)*))'|"((?>(?:[^"\\]++|\\.)*))"|(-?\d[\d.]*+))"""
_LIST = re.compile(rf"\[\s*+(?>(?:{_ITEM}[\s,]*+)*)\]")
_URIS = re.compile(r"(?>(?:<[A-Za-z][\w+.-]*+:[^\s<>]++>[\s,;|]*+)+)|(?>(?:https?://[^\s,;|]++\s*+)+)")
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

# Names seldom contain the BETWEEN signs, and often the IN signs.
BETWEEN_LABELS = (";", "\n")
IN_NAMES = (",", "\u3001")
BETWEEN_STEPS = ("::", "->", "=>", ">>", "--", "##", ">", "\u00bb", "\u203a", "\u2192")
IN_STEPS = ("/", "\\")
URI = re.compile(r"https?://\S+")
FLOAT = re.compile(r"-?[0-9]+[.,]0")
# What people and spreadsheets put in a cell that has no label
PLACEHOLDER = re.compile(r"[-*?_.\u2013\u2014]+|#(?:N/A|REF!|VALUE!|NAME\?|DIV/0!|NULL!|NUM!)")
_OTHER_SIGNS = re.compile(r"[#+&~^@]+|__+")
_FULL_WIDTH = {code: code + 0xFEE0 for code in range(ord("!"), ord("~") + 1)}
_LONGEST_NAME_PARTS = 8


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


class Cell(str):
    """The text of a label cell that has not been split yet, and so may hold several labels."""


class Separators:
    """How a corpus spells its labels. It starts as the flags say, and `detect.separators` sets the rest before use.

    With a taxonomy, text is split or respelled only where it is not a label and the result is.

    Attributes:
        labels: The signs between labels.
        steps: The sign between the steps of a path, or None for ` > ` alone.
        splits_numbers: Whether `>` splits before a number too, as in `TV>4K`.
        float_levels: The levels at which `11.0` stands for `11`.
        has_placeholders: Whether signs such as `-` stand for a blank.
        empty_levels: The words that stand for an empty level.
    """

    def __init__(self, options: ReadOptions, taxonomy: Taxonomy | None) -> None:
        self.labels = [options.label_separator] if options.label_separator else []
        self.steps = options.path_separator
        self.splits_numbers = False
        self.float_levels: set[int] = set()
        self.has_placeholders = True
        self.empty_levels = set(options.missing_value)
        self._options = options
        self._taxonomy = taxonomy
        self.knows = cache(self._knows)
        self.of_cell = cache(self._of_cell)
        self.of_item = cache(self._of_item)

    def split(self, label: Label) -> list[Label]:
        """The labels in a `Cell`, or the one label that an item of a list or a row's levels make."""
        if isinstance(label, Cell):
            return list(filter(None, self.of_cell(label)))
        item = self.of_item(label)
        return [item] if item else []

    def parts(self, cell: str) -> list[str]:
        """A cell split at each of the signs between labels."""
        parts = [cell]
        for sign in self.labels:
            parts = [piece for part in parts for piece in split_at(part, sign)]
        return parts

    def _knows(self, label: Label) -> bool:
        return self._taxonomy is not None and bool(label) and bool(self._taxonomy.matches(label))

    def _of_cell(self, cell: str) -> list[Label]:
        """The labels in a cell. If a taxonomy does not know them all, other signs between labels are tried."""
        if self.knows(self.of_item(cell)):
            return [self.of_item(cell)]
        labels = [self.of_item(part) for part in self.parts(cell)]
        if self._taxonomy is None or self._options.label_separator is not None or all(map(self.knows, labels)):
            return labels
        if split_at(cell, "|") != [cell]:
            return [label for part in split_at(cell, "|") for label in self.of_cell(part)]
        for sign in (*BETWEEN_LABELS, *IN_NAMES, *other_signs(cell), " "):
            parts = known_parts(cell, sign, lambda part: self.knows(self.of_item(part)))
            candidates = [self.of_item(part) for part in parts]
            if all(map(self.knows, candidates)):
                return candidates
            # If only some parts are known, split anyway, so that the error names the unknown part.
            is_usual = sign in (*BETWEEN_LABELS, *IN_NAMES)
            if is_usual and not self._taxonomy.derived and len(labels) == 1 and any(map(self.knows, candidates)):
                labels = candidates
        return labels

    def _of_item(self, item: Label) -> Label:
        """One label, with its path split. It is empty if the cell only marks a blank, as "-" and "#N/A" do."""
        if isinstance(item, tuple):
            return self._cleaned(item)
        is_detected = self._options.path_separator is None
        if is_detected and self.knows(item):
            return item
        if "\n" in item:
            item = " ".join(split_at(item, "\n"))
        if is_detected and self._taxonomy is not None:
            for spelling in _spellings(item):
                if self.knows(spelling):
                    return spelling
        if self.steps is None or URI.fullmatch(item):
            cleaned = self._cleaned((item,))
            return cleaned[0] if cleaned else ()
        if self.splits_numbers:
            return self._cleaned(tuple(_split_before_numbers(item)))
        return self._cleaned(tuple(split_at(item, self.steps)))

    def _cleaned(self, steps: tuple[str, ...]) -> tuple[str, ...]:
        """A path without placeholders at its end, and with whole numbers as they were before pandas saved them."""
        end = len(steps)
        while end and self._is_blank(steps[end - 1]):
            end -= 1
        if end < len(steps) and not self.knows(steps):
            steps = steps[:end]
        if self.knows(steps):
            return steps
        as_integers = tuple(map(_as_integer, steps))
        if self.knows(as_integers):
            return as_integers
        cleaned = list(steps)
        for level in self.float_levels:
            if level < len(steps):
                cleaned[level] = as_integers[level]
        return tuple(cleaned)

    def _is_blank(self, step: str) -> bool:
        return step in self.empty_levels or (self.has_placeholders and bool(PLACEHOLDER.fullmatch(step)))


def other_signs(text: str) -> list[str]:
    """The signs in a text that a tool may have put between labels or levels, as doccano does `#`."""
    return sorted(set(_OTHER_SIGNS.findall(text)) - set(BETWEEN_STEPS))[:_LONGEST_NAME_PARTS]


def split_at(text: str, sign: str) -> list[str]:
    """The trimmed parts of a text. A sign's full-width form counts as the sign."""
    text = narrowed(text, sign)
    if sign == ">":
        # It does not split before a number, since "Age>60" is a name, unless a number comes before it too.
        parts = re.split(r"(?<=\s)>(?=\s)|>(?![\d=])|(?<=\d)>", text)
    elif sign:
        parts = text.split(sign)
    else:
        parts = [text]
    return [part for part in map(str.strip, parts) if part]


def known_parts(text: str, sign: str, knows: Callable[[str], object]) -> list[str]:
    """Split `Beer, Wine & Spirits, Food` at `sign` into the longest known names. A part in none of them is its own."""
    # The signs stay in the list, at its odd positions, so that a name keeps the form of sign that it was typed with.
    pieces = re.split(f"({re.escape(sign)}|{re.escape(sign.translate(_FULL_WIDTH))})", text)
    names = []
    start = 0
    while start < len(pieces):
        if not pieces[start].strip():
            start += 2
            continue
        end = min(start + 2 * _LONGEST_NAME_PARTS - 1, len(pieces))
        while end > start + 1 and not knows("".join(pieces[start:end])):
            end -= 2
        names.append("".join(pieces[start:end]).strip())
        start = end + 1
    return names


def narrowed(text: str, sign: str) -> str:
    """The text with the sign in place of its full-width form, which is how Chinese and Japanese are typed."""
    if text.isascii():
        return text
    return text.replace(sign.translate(_FULL_WIDTH), sign)


def _as_integer(step: str) -> str:
    """`11` for `11.0`. Any other step stays as it is."""
    return step[:-2] if FLOAT.fullmatch(step) else step


def _spellings(item: str) -> Iterator[Label]:
    """The ways that a taxonomy may know a label: as typed, as a path, or by a URI's brackets or its last part."""
    yield item
    if URI.fullmatch(item):
        yield f"<{item}>"
        yield re.split(r"[/#]", item.rstrip("/"))[-1]
    for sign in (*BETWEEN_STEPS, *IN_STEPS, *other_signs(item), ":", " - "):
        steps = narrowed(item, sign).split(sign)
        if len(steps) > 1:
            yield tuple(steps)


def _split_before_numbers(text: str) -> list[str]:
    """Split at ">" in a column of such paths, where `TV>4K` is one too. `Patients>Age>60` still ends in `Age>60`."""
    steps = re.split(r"(?<=.)>(?!=)", narrowed(text, ">"), maxsplit=1)
    if len(steps) > 1:
        rest = steps.pop()
        steps += re.split(r">(?!=|[\d.]+(?:>|$))|(?<=\d)>", rest)
    return [step for step in map(str.strip, steps) if step]
