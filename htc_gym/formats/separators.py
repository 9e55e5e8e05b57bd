"""Splitting label cells into labels, and paths into steps. An ambiguous separator is an error, never a guess."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import cache

from htc_gym.formats.options import ReadOptions
from htc_gym.taxonomy import Label, Taxonomy, split_path
from htc_gym.utils.errors import InputError

# Names seldom contain the _BETWEEN marks, so those split wherever the column shows that their parts recur.
# Names often contain the _IN marks, so those split only when a flag or a taxonomy confirms it.
_BETWEEN_LABELS, _IN_NAMES = (";", "\n"), (",",)
_BETWEEN_STEPS, _IN_STEPS = (">", "::", "->", "=>", "\u00bb", "\u203a", "\u2192", "--"), ("/", "\\")
_ITEM = r"""(?:'((?:[^'\\]|\\.)*+)'|"((?:[^"\\]|\\.)*+)"|(-?\d[\d.]*+))"""
_LIST = re.compile(rf"\[\s*+(?:{_ITEM}[\s,]*+)*+\]")
_LONGEST_NAME_PARTS = 8


class Separators:
    """The separators between labels and between the steps of a path, chosen once for a whole corpus.

    Each of `cells` may hold several labels, and each of `items`, which come from lists, is one label.
    With a taxonomy, text is split only where it is not a label and all its parts are.
    """

    def __init__(
        self, cells: Collection[str], items: Collection[str], options: ReadOptions, taxonomy: Taxonomy | None
    ) -> None:
        self._taxonomy, self.of_cell, self.of_item = taxonomy, cache(self._of_cell), cache(self._of_item)
        self.labels, self.steps = options.label_separator, options.path_separator
        self._detects_labels, self._detects_steps = self.labels is None, self.steps is None
        cells = sorted(cells)
        if self.labels is None:
            self.labels = "|" if any("|" in cell for cell in cells) else ""
            if not self.labels and not self._verifies:
                self.labels = _detect_label_separator(cells)
        if self.steps is None and not self._verifies:
            self.steps = _detect_path_separator(
                sorted({*items, *(part for cell in cells for part in _split(cell, self.labels))})
            )

    @property
    def _verifies(self) -> bool:
        """Whether the user gave a taxonomy, against which each way of splitting a cell can be checked."""
        return self._taxonomy is not None and not self._taxonomy.derived

    def describe(self, has_paths: bool) -> str:
        marks = {"labels": self.labels, "levels": self.steps if has_paths else None}
        return " and ".join(f"{mark!r} between {what}" for what, mark in marks.items() if mark)

    def _of_cell(self, cell: str) -> list[Label]:
        if self._knows(self.of_item(cell)):
            return [self.of_item(cell)]
        labels = [self.of_item(part) for part in _split(cell, self.labels or "")]
        if self._taxonomy is None or not self._detects_labels or all(map(self._knows, labels)):
            return labels
        for mark in (*_BETWEEN_LABELS, *_IN_NAMES, " "):
            found = [*map(self.of_item, known_parts(cell, mark, lambda part: self._knows(self.of_item(part))))]
            if mark in cell and all(map(self._knows, found)):
                return found
            # If only some parts are known, split anyway, so that the error names the unknown part.
            if mark in cell and mark != " " and self._verifies and len(labels) == 1 and any(map(self._knows, found)):
                labels = found
        return labels

    def _of_item(self, item: str) -> Label:
        if self._knows(item) and self._detects_steps:
            return item
        item = re.sub(r"\s*\n\s*", " ", item)
        if self._taxonomy is not None and self._detects_steps and not self._knows(item):
            for mark in (*_BETWEEN_STEPS, *_IN_STEPS):
                if mark in item and self._knows(steps := tuple(item.split(mark))):
                    return steps
        if self.steps is None or (self.steps == " > " and self._detects_steps):
            return item
        return tuple(_split(item, self.steps))

    def _knows(self, label: Label) -> bool:
        return self._taxonomy is not None and bool(self._taxonomy.matches(label))


def known_parts(text: str, mark: str, knows: Callable[[str], object]) -> list[str]:
    """`Beer, Wine & Spirits, Food` cut at `mark` into the longest known names. A part in none of them stands alone."""
    parts, found, start = [part for part in text.split(mark) if part.strip()], [], 0
    while start < len(parts):
        ends = range(min(start + _LONGEST_NAME_PARTS, len(parts)), start + 1, -1)
        end = next((end for end in ends if knows(mark.join(parts[start:end]))), start + 1)
        found.append(mark.join(parts[start:end]).strip())
        start = end
    return found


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


def _split(text: str, mark: str) -> list[str]:
    # ">" does not split before a number, since "Age>60" is a name, unless a number comes before it too.
    parts = (
        re.split(r"(?<=\s)>(?=\s)|>(?![\d=])|(?<=\d)>", text) if mark == ">" else text.split(mark) if mark else [text]
    )
    return [part for part in map(str.strip, parts) if part]


def _detect_label_separator(cells: list[str]) -> str:
    for mark in (*_BETWEEN_LABELS, *_IN_NAMES):
        if (cell := _list_like_cell(cells, mark)) and mark in _BETWEEN_LABELS:
            return mark
        if cell:
            raise InputError(
                f"{cell[:200]!r} may be one label or several. "
                f"Give --label-separator '{mark}' to split it, or --label-separator none to keep it whole"
            )
    return ""


def _list_like_cell(cells: list[str], mark: str) -> str | None:
    """A cell that looks like a list: each part starts as some cell does, or many cells have recurring parts."""
    if not any(mark in cell for cell in cells):
        return None
    heads = {cell: [next(iter(split_path(part)), "") for part in _split(cell, mark)] for cell in cells}
    lists = {cell: parts for cell, parts in heads.items() if len(parts) > 1}
    firsts = {parts[0] for parts in heads.values() if parts}
    for cell, parts in lists.items():
        if firsts.issuperset(parts):
            return cell
    if lists and not any(" > " in cell for cell in cells):
        uses = Counter(part for parts in heads.values() for part in parts)
        recurring = [cell for cell, parts in lists.items() if any(uses[part] > 1 for part in parts)]
        if len(recurring) >= max(len(cells) / 3, 1):
            return recurring[0]
    return None


def _detect_path_separator(labels: list[str]) -> str:
    spaced = any(len(split_path(label)) > 1 for label in labels)
    for mark in (">",) if spaced else (*sorted(_BETWEEN_STEPS, key=lambda mark: -len(mark)), *_IN_STEPS):
        paths = [label for label in _path_like(labels, mark) if len(_split(label, mark)) > len(split_path(label))]
        if paths and mark in _BETWEEN_STEPS:
            return mark
        if len(paths) >= max(len(labels) / 3, 1):
            raise InputError(
                f"{paths[0][:200]!r} may be one name or a path. "
                f"Give --path-separator '{mark}' to split it, or --path-separator none to keep it whole"
            )
    return " > "


def _path_like(labels: Iterable[str], mark: str) -> list[str]:
    """The labels whose text before `mark` is also another label, or the start of one."""
    heads = {label: parts for label in labels if (parts := _split(label, mark))}
    uses = Counter(parts[0] for parts in heads.values())
    return [label for label, parts in heads.items() if len(parts) > 1 and uses[parts[0]] > 1]
