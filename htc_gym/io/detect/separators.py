"""Splitting label cells into labels, and paths into steps. An ambiguous separator is an error, never a guess."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache

from htc_gym.io.options import ReadOptions
from htc_gym.taxonomy import Label, Taxonomy, split_path
from htc_gym.utils.errors import InputError

# Names seldom contain the _BETWEEN marks, so those split wherever the column shows that their parts recur.
# Names often contain the _IN marks, so those split only when a flag or a taxonomy confirms it.
_BETWEEN_LABELS, _IN_NAMES = (";", "\n"), (",",)
_BETWEEN_STEPS, _IN_STEPS = (">", "::", "->", "=>", "\u00bb", "\u203a", "\u2192", "--"), ("/", "\\")
_ITEM = r"""(?:'((?:[^'\\]|\\.)*+)'|"((?:[^"\\]|\\.)*+)"|(-?\d[\d.]*+))"""
_LIST = re.compile(rf"\[\s*+(?:{_ITEM}[\s,]*+)*+\]")
_URI = re.compile(r"https?://\S+")
_URIS = re.compile(r"(?:<[A-Za-z][\w+.-]*+:[^\s<>]++>[\s,;|]*+)++|(?:https?://[^\s,;|]++\s*+)++")
_FLOAT = re.compile(r"-?[0-9]+[.,]0")
# What people and spreadsheets put in a cell that has no label. "NA" and "None" are not here, since they can be names.
_PLACEHOLDER = re.compile(r"[-*?_.\u2013\u2014]+|#(?:N/A|REF!|VALUE!|NAME\?|DIV/0!|NULL!|NUM!)")
_LONGEST_NAME_PARTS = 8


class Separators:
    """The separators between labels and between the steps of a path, chosen once for a whole corpus.

    Each of `cells` may hold several labels. Each of `items`, which come from lists and level columns, is one label.
    With a taxonomy, text is split or respelled only where it is not a label and the result is.

    Attributes:
        doubt: A warning about labels that were kept whole but may be paths, or "".
    """

    def __init__(
        self,
        cells: Iterable[str],
        items: Collection[Label],
        options: ReadOptions,
        taxonomy: Taxonomy | None,
        has_blanks: bool = False,
    ) -> None:
        self._taxonomy, self.of_cell, self.of_item = taxonomy, cache(self._of_cell), cache(self._of_item)
        self._knows = cache(lambda label: taxonomy is not None and bool(label) and bool(taxonomy.matches(label)))
        self._detects_labels, self._detects_steps = options.label_separator is None, options.path_separator is None
        self.labels, self.steps, self.doubt = [*filter(None, [options.label_separator])], options.path_separator, ""
        cells = sorted(cells)
        texts = [*cells, *(item for item in items if isinstance(item, str))]
        # Detection is for labels that no taxonomy vouches for.
        is_open = not self._verifies and not all(map(self._knows, texts))
        if self._detects_labels:
            self.labels = _detect_label_separators(cells) if is_open else ["|"] * any("|" in cell for cell in cells)
        names = sorted({*texts[len(cells) :], *(part for cell in cells for part in self._parts(cell))})
        if self._detects_steps and is_open:
            self.steps = _detect_path_separator([name for name in names if not _URI.fullmatch(name)])
            self.doubt = _doubt_of_paths(names) if self.steps == " > " else ""
        self._splits_numbers = self.steps == ">" and not any(len(split_path(name)) > 1 for name in names)
        paths = [item for item in items if isinstance(item, tuple)] + [(name,) for name in names]
        self._float_levels = _float_levels(paths, has_blanks) if not self._verifies else set()
        # Signs such as "-" and "***" are labels where most labels are signs, as on a scale of stars.
        self._has_placeholders = self._verifies or 2 * sum(
            bool(_PLACEHOLDER.fullmatch(path[0])) for path in paths
        ) < len(paths)

    @property
    def _verifies(self) -> bool:
        """Whether the user gave a taxonomy, against which each way of splitting a cell can be checked."""
        return self._taxonomy is not None and not self._taxonomy.derived

    def describe(self, has_paths: bool) -> str:
        marks = {"labels": self.labels, "levels": [self.steps] if has_paths and self.steps else []}
        return " and ".join(f"{' or '.join(map(repr, found))} between {what}" for what, found in marks.items() if found)

    def _parts(self, cell: str) -> list[str]:
        parts = [cell]
        for mark in self.labels:
            parts = [piece for part in parts for piece in _split(part, mark)]
        return parts

    def _of_cell(self, cell: str) -> list[Label]:
        if self._knows(self.of_item(cell)):
            return [self.of_item(cell)]
        labels = [self.of_item(part) for part in self._parts(cell)]
        if self._taxonomy is None or not self._detects_labels or all(map(self._knows, labels)):
            return labels
        if "|" in cell:
            return [label for part in _split(cell, "|") for label in self.of_cell(part)]
        for mark in (*_BETWEEN_LABELS, *_IN_NAMES, " "):
            if mark not in cell:
                continue
            found = [*map(self.of_item, known_parts(cell, mark, lambda part: self._knows(self.of_item(part))))]
            if all(map(self._knows, found)):
                return found
            # If only some parts are known, split anyway, so that the error names the unknown part.
            if mark != " " and self._verifies and len(labels) == 1 and any(map(self._knows, found)):
                labels = found
        return labels

    def _of_item(self, item: Label) -> Label:
        """One label, with its path split. It is empty if the cell only marks a blank, as "-" and "#N/A" do."""
        if self._knows(item) and (self._detects_steps or isinstance(item, tuple)):
            return item
        if isinstance(item, tuple):
            return self._cleaned(item)
        item = re.sub(r"\s*\n\s*", " ", item)
        if self._taxonomy is not None and self._detects_steps:
            for spelling in _spellings(item):
                if self._knows(spelling):
                    return spelling
        if self.steps is None or (self.steps == " > " and self._detects_steps) or _URI.fullmatch(item):
            cleaned = self._cleaned((item,))
            return cleaned and cleaned[0]
        return self._cleaned(
            tuple(_split_path_with_numbers(item) if self._splits_numbers else _split(item, self.steps))
        )

    def _cleaned(self, steps: tuple[str, ...]) -> tuple[str, ...]:
        """A path without the placeholders at its end, and with whole numbers as they were before pandas saved them."""
        while steps and self._has_placeholders and _PLACEHOLDER.fullmatch(steps[-1]) and not self._knows(steps):
            steps = steps[:-1]
        if self._knows(steps):
            return steps
        if self._knows(whole := tuple(step[:-2] if _FLOAT.fullmatch(step) else step for step in steps)):
            return whole
        return tuple(whole[at] if at in self._float_levels else step for at, step in enumerate(steps))


def _spellings(item: str) -> Iterator[Label]:
    """The ways that a taxonomy may know a label: as typed, as a path, or by a URI's brackets or its last part."""
    yield item
    if _URI.fullmatch(item):
        yield from (f"<{item}>", re.split(r"[/#]", item.rstrip("/"))[-1])
    yield from (tuple(item.split(mark)) for mark in (*_BETWEEN_STEPS, *_IN_STEPS) if mark in item)


def _float_levels(paths: list[tuple[str, ...]], has_blanks: bool) -> set[int]:
    """The levels that hold only numbers such as `11.0` and have gaps, which is how pandas saves whole numbers."""
    shortest = 0 if has_blanks else min(map(len, paths), default=0)
    levels = {at for path in paths for at in range(shortest, len(path))}
    return levels - {at for path in paths for at, step in enumerate(path) if not _FLOAT.fullmatch(step)}


def as_uris(cell: str) -> list[str] | None:
    """The URIs in `<http://a/1> <http://a/2>`, which is how Annif lists subjects. The brackets are optional."""
    if not cell.startswith(("<", "http")) or not _URIS.fullmatch(cell):
        return None
    return re.findall(r"<([^>]+)>", cell) if cell.startswith("<") else cell.split()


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


def _split_path_with_numbers(text: str) -> list[str]:
    """Split at ">" in a column of such paths, where `TV>4K` is one too. `Patients>Age>60` still ends in `Age>60`."""
    first, *others = re.split(r"(?<=.)>(?!=)", text, maxsplit=1)
    rest = [step for other in others for step in re.split(r">(?!=|[\d.]+(?:>|$))|(?<=\d)>", other)]
    return [step for step in map(str.strip, [first, *rest]) if step]


def _detect_label_separators(cells: list[str]) -> list[str]:
    """A column that was typed by several people may use more than one."""
    found = ["|"] * any("|" in cell for cell in cells)
    for mark in (*_BETWEEN_LABELS, *_IN_NAMES):
        if found:
            cells = sorted({part for cell in cells for part in _split(cell, found[-1])})
        cell = _list_of_known_labels(cells, mark) if found else _list_like_cell(cells, mark)
        if cell and mark in _BETWEEN_LABELS:
            found.append(mark)
        elif cell:
            whole = f"'{found[0]}'" if found else "none"
            raise InputError(
                f"{cell[:200]!r} may be one label or several. "
                f"Give --label-separator '{mark}' to split it, or --label-separator {whole} to keep it whole"
            )
    return found


def _list_of_known_labels(cells: list[str], mark: str) -> str | None:
    """A cell whose parts are all paths under known top labels, or for a sign that names seldom hold, all labels."""
    alone = {cell for cell in cells if mark not in cell}
    tops = {steps[0] for cell in alone if (steps := split_path(cell))}
    for cell in cells:
        if len(parts := _split(cell, mark)) > 1:
            are_paths = all(len(steps := split_path(part)) > 1 and steps[0] in tops for part in parts)
            if are_paths or (mark in _BETWEEN_LABELS and alone.issuperset(parts)):
                return cell
    return None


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


def _doubt_of_paths(labels: list[str]) -> str:
    """A warning if most labels are like `TV>4K` and `TV>8K`, which may as well be comparisons such as `Age>60`."""
    paths = [label for label in labels if re.search(r"[^\s>]>\d+[^\d.]", label)]
    if 2 * len(paths) <= len(labels):
        return ""
    return f"{paths[0][:200]!r} is read as one name. If it is a path, give --path-separator '>'"


def _path_like(labels: Iterable[str], mark: str) -> list[str]:
    """The labels whose text before `mark` is also another label, or the start of one."""
    heads = {label: parts for label in labels if (parts := _split(label, mark))}
    # `Printers>3D` is no evidence by itself, but it bears out `Printers>Laser`.
    uses = Counter(parts[0].partition(mark)[0].strip() or parts[0] for parts in heads.values())
    return [label for label, parts in heads.items() if len(parts) > 1 and uses[parts[0]] > 1]
