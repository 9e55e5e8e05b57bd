"""Outlines, in which a label's parent is the nearest line above it that starts further left."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path

from htc_gym.io.tables.table import Row
from htc_gym.io.taxonomies.draft import Draft, Steps, from_paths
from htc_gym.io.taxonomies.numbering import depths_from_numbering, may_mark_levels
from htc_gym.io.text import line_error
from htc_gym.utils import limits
from htc_gym.utils.progress import log

Line = tuple[int, str]
"""A line's number and its text."""

Indents = Callable[[], dict[Line, str]]
"""Finds the space in front of each cell, which the readers of tables strip. It is called only for a flat table."""

# Bullets, runs of dashes and the branches that `tree` draws count as indentation.
_INDENT = re.compile(r"(?:[\s│├└─]|[|`+]-+\s|\|\s|[*+•◦▪·]\s|[-\u2013\u2014]+\s|-{2,}(?=[^\W\d]))*+")
_NUMBERING = re.compile(r"(?:\d+(?:\.\d+)*|[a-zA-Z]|[ivxIVX]+)[.)]\s+")
_HEADING = re.compile(r"(#{1,6})\s+")


def outline_draft(path: Path, outline: Sequence[Steps], texts: Sequence[str]) -> tuple[Draft, list[str]]:
    """As `from_paths`. Documents may also name a label by its line's whole text, such as `A. Mammals`."""
    draft, labels = from_paths(path, outline, short_ids=True)
    uses, names = Counter(texts), set(draft.names.values())
    pairs = zip(texts, labels, strict=False)  # An outline that is too deep is cut short.
    draft.aliases = {
        text: label for text, label in pairs if uses[text] == 1 and text not in names and text[:1].isalnum()
    }
    return draft, labels


def from_indented(path: Path, lines: Sequence[Line]) -> list[Steps]:
    """Return each line's path, or nothing if the lines are a plain list. Markdown headings rank above any indent."""
    names, depths = [], []
    for line, text in lines:
        heading = _HEADING.match(text)
        prefix = (heading or _INDENT.match(text))[0]  # type: ignore[index]
        names.append((line, text[len(prefix) :].strip() or text.strip()))
        depths.append(len(heading[1]) - 7 if heading else len(prefix.expandtabs(4)))
    if len(set(depths)) < 2:
        if outline := _from_unindented(path, names):
            return outline
        has_bullets = any(name != text.strip() for (_, name), (_, text) in zip(names, lines, strict=True))
        return [(name,) for _, name in names] if has_bullets else []
    indented = [line for (line, _), depth in zip(lines, depths, strict=True) if depth > min(depths)]
    if set(depths) == {0, 1} and (depths[0] or 3 * len(indented) <= len(lines)):
        message = "%s, line %d: a single space in front is ignored. Indent by two or more to make a child"
        log.warning(message, path, indented[0])
        return []
    if all(_NUMBERING.match(name) for _, name in names):
        names = [(line, _NUMBERING.sub("", name, 1)) for line, name in names]
    log.info("%s: read as an outline, by indentation", path)
    return from_depths(path, [(line, name.removesuffix(":")) for line, name in names], depths)


def _from_unindented(path: Path, lines: Sequence[Line]) -> list[Steps]:
    """Return each line's path if numbers or colons show the levels. Weaker signs of an outline are only reported."""
    texts = [text for _, text in lines]
    if any(depths := depths_from_numbering(texts)):
        log.info("%s: read as an outline, by the styles of its numbers", path)
        return from_depths(path, [(line, text.split(maxsplit=1)[1]) for line, text in lines], depths)
    depths = [int(not text.endswith(":")) for text in texts]
    if depths[:1] == [0] and 1 < depths.count(0) < len(depths):
        log.info("%s: read as an outline, in which a line that ends with a colon is a parent", path)
        return from_depths(path, [(line, text.removesuffix(":")) for line, text in lines], depths)
    if may_mark_levels(texts) or _has_headings(lines):
        log.warning("%s: it may be an outline, but is read as a flat list. Indent a line to make it a child", path)
    return []


def _has_headings(lines: Sequence[Line]) -> bool:
    """Whether empty lines cut the list into groups of several labels, or words in capitals stand over others."""
    starts = [at for at, ((above, _), (line, _)) in enumerate(pairwise(lines), 1) if line > above + 1]
    if len(starts) < 2 or not all(end - start > 1 for start, end in pairwise([0, *starts, len(lines)])):
        # Short names in capitals are likelier to be acronyms.
        cases = "".join("H" if text.isupper() and len(text) > 4 else "x" for _, text in lines)
        return bool(re.fullmatch("(Hx++){2,}", cases))
    return True


def from_depths(path: Path, names: Sequence[Line], depths: Sequence[int]) -> list[Steps]:
    """Return each line's path. Only the order of the depths matters, and not the steps between them."""
    branch: list[tuple[int, str]] = []
    paths = []
    for (line, name), depth in zip(names, depths, strict=True):
        closed = None
        while branch and branch[-1][0] >= depth:
            closed = branch.pop()[0]
        # In Markdown a subheading may follow the list that its heading holds.
        if closed is not None and closed != depth and (depth >= 0 or not branch):
            raise line_error(path, line, f"{name[:60]!r} lines up with no label above it, so its level is unclear")
        branch.append((depth, name))
        paths.append(tuple(name for _, name in branch))
        if len(branch) > limits.DEPTH:
            break  # `Taxonomy` will report that the path is too deep.
    return paths


def from_level_cells(path: Path, rows: Sequence[Row]) -> list[Steps]:
    """Return the path in each row of level columns. Empty cells at the start of a row repeat the row above."""
    paths: list[Steps] = []
    above: Steps = ()
    filled_down = []
    for line, cells in rows:
        if odd := [cell for cell in cells if cell and not isinstance(cell, str)]:
            raise line_error(path, line, f"each level must be a string, not {odd[0]!r:.60}")
        columns = [column for column, cell in enumerate(cells) if cell]
        if not columns:
            paths.append(())
            continue
        if columns[0] > len(above) or columns[-1] - columns[0] >= len(columns):
            raise line_error(path, line, f"the label {cells[columns[-1]]!r} has an empty level above it. Fill that in")
        filled_down += [line] * (columns[0] > 0)
        paths.append(above := above[: columns[0]] + tuple(cells[column].replace("\n", " ") for column in columns))
    if filled_down:
        log.info("%s: empty levels repeat the row above, from line %d", path, filled_down[0])
    return paths


def restore_indents(cells: Sequence[Line], indents: Indents) -> list[Line]:
    found = indents()
    return [(line, found.get((line, text), "") + text) for line, text in cells]


def text_indents(text: str, rows: Sequence[Row]) -> dict[Line, str]:
    """Find the space in front of each row's first cell, inside or outside its quotes."""
    spaces = re.findall(r'^([^\S\n\t]*)"?([^\S\n]*)', text, re.MULTILINE)
    return {(line, cells[0]): "".join(spaces[line - 1]) for line, cells in rows if cells and line <= len(spaces)}
