"""Splitting label cells into labels, and paths into steps."""

import re
from collections.abc import Callable, Iterator
from functools import cache

from htc_gym.io.options import ReadOptions
from htc_gym.taxonomy import Label, Taxonomy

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
