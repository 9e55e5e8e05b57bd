"""Outlines, in which a label's parent is the nearest line above it at a lesser depth."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from htc_gym.io.taxonomies.draft import Steps
from htc_gym.io.text import line_error
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError

Outline = list[tuple[int, str]]
"""Each line's depth and its name. Only the order of the depths matters, and not the steps between them."""

# Bullets, runs of dashes and the branches that `tree` draws count as indentation.
_INDENT = re.compile(r"(?:[\s│├└─]|[|`+]-+\s|\|\s|[*+•◦▪·]\s|[-\u2013\u2014]+\s|-{2,}(?=[^\W\d]))*+")
_NUMBERING = re.compile(r"(?:\d+(?:\.\d+)*|[a-zA-Z]|[ivxIVX]+)[.)]\s+")
_HEADING = re.compile(r"(#{1,6})\s+")
_NUMBER = re.compile(r"(\(?)([0-9]{1,4}|[a-z]|[A-Z]|[ivx]{2,6}|[IVX]{2,6})([.)])\s+\S")
_ROMAN_UNITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
_ROMAN = {"x" * (value // 10) + _ROMAN_UNITS[value % 10]: value for value in range(1, 40)}


def by_indents(texts: Sequence[str]) -> Outline:
    """Markdown's headings rank above any indent."""
    outline = []
    for text in texts:
        heading = _HEADING.match(text)
        prefix = (heading or _INDENT.match(text))[0]  # type: ignore[index]
        depth = len(heading[1]) - 7 if heading else len(prefix.expandtabs(4))
        outline.append((depth, text[len(prefix) :].strip() or text.strip()))
    if len({depth for depth, _ in outline}) < 2:
        return outline
    are_numbered = all(_NUMBERING.match(name) for _, name in outline)
    return [(depth, _NUMBERING.sub("", name, 1) if are_numbered else name) for depth, name in outline]


def by_column(cells: Sequence[str], names: Sequence[str]) -> Outline:
    """Depths that are words, such as `Section` and `Division`, rank in the order in which they first come."""
    depths = {cell: rank for rank, cell in enumerate(dict.fromkeys(cells))}
    if all(re.fullmatch("[0-9]{1,2}", cell) for cell in depths):
        depths = {cell: int(cell) for cell in depths}
    return [(depths[cell], name) for cell, name in zip(cells, names, strict=True)]


def by_numbering(texts: Sequence[str], may_skip: bool = True) -> Outline:
    """Each style of number, such as `I.`, `A.` or `1.`, is a level. Return nothing unless every line has a number."""
    branch: dict[str, int] = {}  # The last number of each open level, by its style
    outline = []
    for text in texts:
        values = number_values(text)
        # "I." after "H." is a letter, so going on with a level comes before starting one.
        styles = [style for style in reversed(branch) if values.get(style) == branch[style] + 1]
        styles += [style for style in values if values[style] == 1 and style not in branch]
        if may_skip:
            styles += [style for style in reversed(branch) if style in values]
        if not styles:
            return []
        branch[styles[0]] = values[styles[0]]
        depth = list(branch).index(styles[0])
        branch = dict(list(branch.items())[: depth + 1])
        outline.append((depth, text.split(maxsplit=1)[1]))
    return outline


def number_values(text: str) -> dict[str, int]:
    """The value of a line's number in each style that it may have. A style is named by its first number."""
    match = _NUMBER.match(text)
    if not match:
        return {}
    opening, number, closing = match.groups()
    values = {"1": int(number)} if number.isdigit() else {}
    if number.lower() in _ROMAN:
        values["I" if number.isupper() else "i"] = _ROMAN[number.lower()]
    if number.isalpha() and len(number) == 1:
        values["A" if number.isupper() else "a"] = ord(number.lower()) - ord("a") + 1
    return {opening + style + closing: value for style, value in values.items()}


def by_headings(lines: Sequence[int], texts: Sequence[str]) -> Outline:
    """A heading ends with a colon, or else has a number, is in capitals, or follows an empty line."""
    marks = (
        [text.endswith(":") for text in texts],
        [bool(number_values(text)) for text in texts],
        [text.isupper() and len(text) > 4 for text in texts],  # A shorter name in capitals is likelier an acronym.
        [True, *(line > above + 1 for above, line in pairwise(lines))],
    )
    for are_headings in marks:
        if are_headings[0] and 1 < sum(are_headings) < len(texts):
            return [(int(not is_heading), text) for is_heading, text in zip(are_headings, texts, strict=True)]
    return []


def outline_paths(path: Path, lines: Sequence[int], outline: Outline) -> list[Steps]:
    """Return each line's path."""
    branch: Outline = []
    paths = []
    for line, (depth, name) in zip(lines, outline, strict=True):
        closed = None
        while branch and branch[-1][0] >= depth:
            closed = branch.pop()[0]
        # In Markdown a subheading may follow the list that its heading holds.
        if closed is not None and closed != depth and (depth >= 0 or not branch):
            raise line_error(path, line, f"{name[:60]!r} lines up with no label above it, so its level is unclear")
        branch.append((depth, name.removesuffix(":")))
        if len(branch) > limits.DEPTH:
            raise InputError(f"the taxonomy is more than {limits.DEPTH} levels deep, which is the limit")
        paths.append(tuple(name for _, name in branch))
    return paths
