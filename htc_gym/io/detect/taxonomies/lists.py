"""Taxonomies as plain lines: a label, a path, an edge or a numbered heading on each."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from htc_gym.io.detect.readings import Reading
from htc_gym.io.detect.taxonomies import checks, codes, headers
from htc_gym.io.detect.taxonomies.choice import either, read_grid
from htc_gym.io.tables.table import Table, column_name
from htc_gym.io.taxonomies.draft import Draft
from htc_gym.io.taxonomies.layout import CODE_TREES, Grid
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.io.text import line_error, plain_name
from htc_gym.taxonomy import check_label_count
from htc_gym.utils.progress import log

Line = tuple[int, str]
"""A line's number and its text, with its indentation still in front."""

# Google writes `187 - Shoes > Boots`, and Shopify `gid://shopify/TaxonomyCategory/aa-8 : Shoes > Boots`.
_ID_AND_LABEL = re.compile(r"(\d+(?=\s+-)|\S+(?=\s+:))\s+[-:]\s+(.+)")
_TITLES = ("group", "topic", "class", "type", "tag", "intent", "theme", "subject", "description")
_CODE_AND_NAME = re.compile("(\\S+?)\\.?[:)]?\\s+(?:[-:\u2013]\\s+)?(.+)")


def from_lines(path: Path, lines: Sequence[Line], options: TaxonomyOptions) -> Draft:
    """Read the lines that hold anything. The first may be a title."""
    lines = _without_comments(path, lines)
    given = headers.header_row(options)
    if given is not None or len(lines) < 2 or lines[1][1][0].isspace():
        return _read(path, [line for line in lines if line[0] > (given or 0)], options)
    line, first = lines[0]
    if column_name(first) in headers.LIST_TITLES:
        log.info("%s: %r is read as the list's title. `--taxonomy-header-row 0` makes it a label", path, first)
        return _read(path, lines[1:], options)
    if not headers.is_known(column_name(first)) and column_name(first) not in _TITLES:
        return _read(path, lines, options)
    as_header = Reading("With a header", [("taxonomy_header_row", str(line))])
    as_label = Reading("No header", [("taxonomy_header_row", "0")])
    ways = [(as_header, partial(_read, path, lines[1:], options)), (as_label, partial(_read, path, lines, options))]
    return either(f"line {line} may be a header, or may be a label", ways)


def _without_comments(path: Path, lines: Sequence[Line]) -> list[Line]:
    """`# ` starts a comment, except in Markdown, where it is a heading. A lone heading at the top is a title."""
    marked = [line for line in lines if re.match(r"\s*#(\s|$)", line[1])]
    subheadings = sum(text.startswith("## ") for _, text in lines)
    is_markdown = plain_name(path).suffix == ".md" or (subheadings > 1 and not any(" > " in text for _, text in lines))
    skipped = set() if is_markdown and marked != lines[:1] else set(marked)
    skipped |= set() if is_markdown else {line for line in lines if re.match(r"##+\s", line[1])}
    return [line for line in lines if line not in skipped and not re.fullmatch(r"\s*[-=#]{3,}\s*", line[1])]


def _read(path: Path, lines: Sequence[Line], options: TaxonomyOptions) -> Draft:
    """Make a table of the lines: of edges, of ids and labels, or else of one column."""
    texts = [text.strip() for _, text in lines]
    tree = options.value("tree")
    if not (tree or options.column_titles()):
        checks.require_labels(texts)  # Markup must be seen whole, before a sign such as `>` splits it.
    table = Table(path, ["1"], [(line, [text.strip()]) for line, text in lines], has_header=False)
    edges = _edges(path, texts, tree)
    if edges:
        table = replace(
            table, titles=["1", "2"], rows=[(line, edge) for (line, _), edge in zip(lines, edges, strict=True)]
        )
        return read_grid(Grid(table, is_text=True), replace(options, flags=(("taxonomy_tree", "rows"), *options.flags)))
    check_label_count(len(set(texts)))
    indents = {(line, text.strip()): text[: len(text) - len(text.lstrip())] for line, text in lines}
    draft = read_grid(Grid(_with_ids(table, texts, tree) or table, lambda: indents, is_text=True), options)
    return replace(draft, top_rows=table.rows)


def _edges(path: Path, texts: Sequence[str], tree: str | None) -> list[list[str]]:
    """Two words may also be one name. They are edges if some child is a parent on another line."""
    for sign in ("->", None) if tree in (None, "rows") else ():
        if texts and all(len(text.split(sign, 2)) == 2 for text in texts):
            edges = [[part.strip() for part in text.split(sign)] for text in texts]
            is_named = tree or (sign is None and "edge" in path.name.lower())
            if is_named or {parent for parent, _ in edges} & {child for _, child in edges}:
                return edges
    return []


def _with_ids(table: Table, texts: Sequence[str], tree: str | None) -> Table | None:
    """Split lines that start with an id: paths with their numbers, or names with codes that may make a tree."""
    with_ids = [match for match in map(_ID_AND_LABEL.fullmatch, texts) if match]
    if 2 * len(with_ids) > len(texts) and any(" > " in match[2] for match in with_ids):
        return _split(table, _ID_AND_LABEL, ["id", "path"], "an id and a path")
    found = [match[1] for match in map(_CODE_AND_NAME.fullmatch, texts) if match]
    if tree not in CODE_TREES:
        if len(set(found)) < len(found) or not codes.are_codes(found):
            return None
        is_tree = not tree and 2 * len(found) > len(texts) and codes.plain_tree(found)
        may_be_tree = not tree and len(found) == len(texts) and any(codes.possible_trees(found))
        if not (is_tree or may_be_tree or len(with_ids) == len(texts)):
            return None
    return _split(table, _CODE_AND_NAME, ["code", "name"], "a code and a name") if found else None


def _split(table: Table, pattern: re.Pattern[str], titles: list[str], expected: str) -> Table:
    rows = []
    for line, (text,) in table.rows:
        match = pattern.fullmatch(text)
        if not match:
            raise line_error(table.path, line, f"expected {expected}, as on the other lines, but found {text[:60]!r}")
        rows.append((line, list(match.groups())))
    return Table(table.path, titles, rows)
