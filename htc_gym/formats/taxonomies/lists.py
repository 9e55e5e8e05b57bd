"""Taxonomies with no header: paths, edges, a parent with its children, and RCV1's own."""

import re
from pathlib import Path

from htc_gym.formats.rows import level_path
from htc_gym.formats.table import Row
from htc_gym.formats.taxonomies.tables import from_paths, rooted
from htc_gym.formats.text import filled_lines, line_error
from htc_gym.taxonomy import Label, Taxonomy
from htc_gym.utils.errors import InputError

_NUMBERED = re.compile(r"(\d+)\s+-\s+(.+)")
_LYRL2004 = re.compile(r"parent:\s+(\S+)\s+child:\s+(\S+)(?:\s+child-description:\s*(.*))?")


def from_lines(path: Path, text: str) -> Taxonomy:
    """Read lines that each hold a path, perhaps after `ID - `, or that each hold a parent and a child as two words."""
    lines = [content for _, content in filled_lines(path, [text]) if not content.startswith("# ")]
    if lines and all(len(line.split(maxsplit=2)) == 2 for line in lines):
        edges = [(parent, child) for parent, child in map(str.split, lines)]
        # Two words may also be one name. They are edges if some child is a parent on another line.
        if {up for up, _ in edges} & {down for _, down in edges} or "edge" in path.name.lower():
            return rooted(edges, {})
    return _from_path_lines(lines)


def from_rows(path: Path, rows: list[Row]) -> Taxonomy:
    """Read each row as a parent and its children, or as one path if rows of three or more cells share a first cell."""
    rows = [(line, cells) for line, cells in rows if not cells[0].startswith("# ")]
    filled = [[cell for cell in cells if cell] for _, cells in rows]
    if all(len(cells) == 1 for cells in filled) and all(cells[0] for _, cells in rows):
        return _from_path_lines([cells[0] for cells in filled])
    repeats = len({cells[0] for cells in filled}) < len(filled)
    with_ids = all(len(cells) == 2 and " > " not in cells[0] for cells in filled) and not repeats
    if with_ids and any(" > " in cells[1] for cells in filled):
        return from_paths([(alias, label) for alias, label in filled])
    if max(map(len, filled)) > 2 and repeats:
        paths: list[tuple[str, Label]] = []
        for line, cells in rows:
            try:
                paths += [("", label) for label in level_path(cells)]
            except InputError as error:
                raise line_error(path, line, error) from None
        return from_paths(paths)
    edges: list[tuple[str, str]] = []
    for _, (parent, *children) in rows:
        edges += [(parent, child) for child in children if child] or [("", parent)]
    # A label alone on its line is top-level only if nothing else places it.
    placed = {child for parent, child in edges if parent}
    return rooted([(parent, child) for parent, child in edges if parent or child not in placed], {})


def from_lyrl2004(path: Path, text: str) -> Taxonomy:
    """Read RCV1's lines, such as `parent: Root  child: CCAT  child-description: CORPORATE/INDUSTRIAL`."""
    edges, names = [], {}
    for line, content in filled_lines(path, [text]):
        if not (match := _LYRL2004.fullmatch(content)):
            raise line_error(path, line, f"expected `parent: A child: B`, but found {content[:60]!r}")
        if match[2] != "Root":
            edges.append(("" if match[1] == "None" else match[1], match[2]))
            names[match[2]] = match[3] or ""
    return rooted(edges, names)


def _from_path_lines(lines: list[str]) -> Taxonomy:
    if all(map(_NUMBERED.fullmatch, lines)):
        return from_paths([_NUMBERED.fullmatch(line).groups() for line in lines])  # type: ignore[union-attr, misc]
    return from_paths([("", line) for line in lines])
