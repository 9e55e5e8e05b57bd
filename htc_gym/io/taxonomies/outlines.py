"""Outlines, in which a label's parent is the nearest line above it at a lesser depth."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from htc_gym.io.taxonomies.draft import Draft, Steps, from_paths
from htc_gym.io.taxonomies.layout import Grid, Layout
from htc_gym.io.text import line_error
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError

# Bullets, runs of dashes and the branches that `tree` draws count as indentation.
_INDENT = re.compile(r"(?>(?:[\s│├└─]++|[|`+]-+\s|\|\s|[*+•◦▪·]\s|[-\u2013\u2014]+\s|-{2,}(?=[^\W\d]))*)")
_NUMBERING = re.compile(r"(?:\d+(?:\.\d+)*|[a-zA-Z]|[ivxIVX]+)[.)]\s+")
_HEADING = re.compile(r"(#{1,6})\s+")
_NUMBER = re.compile(r"(\(?)([0-9]{1,4}|[a-z]|[A-Z]|[ivx]{2,6}|[IVX]{2,6})([.)])\s+\S")
_ROMAN_UNITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
_ROMAN = {"x" * (value // 10) + _ROMAN_UNITS[value % 10]: value for value in range(1, 40)}


class Entry(NamedTuple):
    """One line of an outline. Only the order of the depths matters, and not the steps between them."""

    depth: int
    name: str


Outline = list[Entry]


def from_outline(grid: Grid, layout: Layout) -> tuple[Draft, list[str]]:
    """Return the tree of an outline, and each row's label."""
    texts = grid.first_filled(layout.label_columns)
    outline = find_outline(grid, layout)
    if not outline:
        raise InputError(f"its lines show no {layout.kind}")
    paths = _paths(grid.table.path, grid.lines(), outline)
    draft, labels = from_paths(grid.table.path, paths, short_ids=True)
    names = set(draft.names.values())
    aliases = []
    for row, text in enumerate(texts):
        if not text:
            labels[row] = ""
        elif text not in names and text[0].isalnum():
            # Documents may also name a label by its line's whole text, such as `A. Mammals`.
            aliases.append((text, labels[row]))
    draft.add_aliases(aliases)
    return draft, labels


def find_outline(grid: Grid, layout: Layout) -> Outline:
    """Return each row's depth and name, or nothing if the rows lack the numbers or headings that the layout wants."""
    texts = grid.first_filled(layout.label_columns)
    if layout.depth:
        return by_column(grid.texts(layout.depth[0]), texts)
    indents = grid.indents()
    indented = [indents.get((line, text), "") + text for line, text in zip(grid.lines(), texts, strict=True)]
    outline = _by_indents(indented)
    names = [entry.name for entry in outline]
    if layout.kind == "numbering":
        return by_numbering(names)
    if layout.kind == "headings":
        return by_headings(grid.lines(), names)
    return outline


def _by_indents(texts: Sequence[str]) -> Outline:
    """A line's depth is the width of its indentation. Markdown's headings have negative depths, above any indent."""
    outline = []
    for text in texts:
        heading = _HEADING.match(text)
        if heading:
            prefix = heading[0]
            depth = len(heading[1]) - 7
        else:
            prefix = _INDENT.match(text)[0]  # type: ignore[index]
            depth = len(prefix.expandtabs(4))
        name = text[len(prefix) :].strip()
        outline.append(Entry(depth, name or text.strip()))
    has_levels = len({entry.depth for entry in outline}) > 1
    if has_levels and all(_NUMBERING.match(entry.name) for entry in outline):
        return [Entry(entry.depth, _NUMBERING.sub("", entry.name, count=1)) for entry in outline]
    return outline


def by_column(cells: Sequence[str], names: Sequence[str]) -> Outline:
    """Take the depths from `cells`. Words, such as `Section` and `Division`, rank in the order of their first use."""
    depths = {cell: rank for rank, cell in enumerate(dict.fromkeys(cells))}
    if all(re.fullmatch("[0-9]{1,2}", cell) for cell in depths):
        depths = {cell: int(cell) for cell in depths}
    return [Entry(depths[cell], name) for cell, name in zip(cells, names, strict=True)]


def by_numbering(texts: Sequence[str], may_skip: bool = True) -> Outline:
    """Each style of number, such as `I.`, `A.` or `1.`, is a level. Return nothing unless every line has a number.

    Without `may_skip`, each level must also count up by one.
    """
    branch: dict[str, int] = {}  # The last number of each open level by its style, from the top level down
    outline = []
    for text in texts:
        values = _number_values(text)
        # "I." after "H." is a letter, so going on with a level comes before starting one.
        styles = [style for style in reversed(branch) if values.get(style) == branch[style] + 1]
        styles += [style for style in values if values[style] == 1 and style not in branch]
        if may_skip:
            styles += [style for style in reversed(branch) if style in values]
        if not styles:
            return []
        style = styles[0]
        branch[style] = values[style]
        depth = list(branch).index(style)
        while len(branch) > depth + 1:
            branch.popitem()
        _, name = text.split(maxsplit=1)
        outline.append(Entry(depth, name))
    return outline


def _number_values(text: str) -> dict[str, int]:
    """The value of a line's number in each style that it may have. A style is named by its first number."""
    match = _NUMBER.match(text)
    if not match:
        return {}
    opening, number, closing = match.groups()
    values = {}
    if number.isdigit():
        values["1"] = int(number)
    if number.lower() in _ROMAN:
        first = "I" if number.isupper() else "i"
        values[first] = _ROMAN[number.lower()]
    if number.isalpha() and len(number) == 1:
        first = "A" if number.isupper() else "a"
        values[first] = ord(number) - ord(first) + 1
    return {opening + style + closing: value for style, value in values.items()}


def by_headings(lines: Sequence[int], texts: Sequence[str]) -> Outline:
    """A heading ends with a colon, or else has a number, is in capitals, or follows an empty line."""
    has_colon = [text.endswith(":") for text in texts]
    has_number = [bool(_number_values(text)) for text in texts]
    in_capitals = [text.isupper() and len(text) > 4 for text in texts]  # A shorter name is likelier an acronym.
    follows_gap = [True] + [line > above + 1 for above, line in pairwise(lines)]
    for are_headings in (has_colon, has_number, in_capitals, follows_gap):
        if are_headings[0] and 1 < sum(are_headings) < len(texts):
            depths = [int(not is_heading) for is_heading in are_headings]
            return list(map(Entry, depths, texts))
    return []


def _paths(path: Path, lines: Sequence[int], outline: Outline) -> list[Steps]:
    """Return each line's path."""
    branch: Outline = []
    paths = []
    for line, (depth, name) in zip(lines, outline, strict=True):
        closed_depth = depth
        while branch and branch[-1].depth >= depth:
            closed_depth = branch.pop().depth
        # In Markdown a subheading may follow the list that its heading holds.
        is_subheading = depth < 0 and bool(branch)
        if closed_depth != depth and not is_subheading:
            raise line_error(path, line, f"{name[:60]!r} lines up with no label above it, so its level is unclear")
        branch.append(Entry(depth, name.removesuffix(":")))
        if len(branch) > limits.DEPTH:
            raise InputError(f"the taxonomy is more than {limits.DEPTH} levels deep, which is the limit")
        paths.append(tuple(entry.name for entry in branch))
    return paths
