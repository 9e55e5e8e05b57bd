"""Taxonomies as plain lines: a label, a path, an edge or a numbered heading on each."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from htc_gym.io.detect.readings import Reading
from htc_gym.io.detect.taxonomies import codes, headers
from htc_gym.io.detect.taxonomies.cells import require_labels
from htc_gym.io.detect.taxonomies.choice import Alternative, offer_alternatives, read_grid
from htc_gym.io.tables.table import Table, column_name
from htc_gym.io.taxonomies.draft import Draft
from htc_gym.io.taxonomies.layout import CODE_TREES, Grid
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.io.text import line_error, plain_name
from htc_gym.taxonomy import check_label_count
from htc_gym.utils.progress import log

# Google writes `187 - Shoes > Boots`, and Shopify `gid://shopify/TaxonomyCategory/aa-8 : Shoes > Boots`.
_ID_AND_LABEL = re.compile(r"(\d+(?=\s+-)|\S+(?=\s+:))\s+[-:]\s+(.+)")
_MAY_BE_TITLES = ("group", "topic", "class", "type", "tag", "intent", "theme", "subject", "description")
_CODE_AND_NAME = re.compile("(\\S+?)\\.?[:)]?\\s+(?:[-:\u2013]\\s+)?(.+)")


class Line(NamedTuple):
    """A line's number and its text, with its indentation still in front."""

    number: int
    text: str


def from_lines(path: Path, numbered_lines: Iterable[tuple[int, str]], options: TaxonomyOptions) -> Draft:
    """Read the lines that hold anything. The first may be a title."""
    lines = _without_comments(path, [Line(number, text) for number, text in numbered_lines])
    header_line = headers.header_row(options)
    if header_line is not None:
        return _read(path, [line for line in lines if line.number > header_line], options)
    if len(lines) < 2 or lines[1].text[0].isspace():  # Above an indented line, the first is a label.
        return _read(path, lines, options)
    first = lines[0]
    name = column_name(first.text)
    if name in headers.LIST_TITLES:
        log.info("%s: %r is read as the list's title. `--taxonomy-header-row 0` makes it a label", path, first.text)
        return _read(path, lines[1:], options)
    if not headers.is_known(name) and name not in _MAY_BE_TITLES:
        return _read(path, lines, options)
    as_header = Reading("With a header", [("taxonomy_header_row", str(first.number))])
    as_label = Reading("No header", [("taxonomy_header_row", "0")])
    alternatives = [
        Alternative(as_header, partial(_read, path, lines[1:], options)),
        Alternative(as_label, partial(_read, path, lines, options)),
    ]
    return offer_alternatives(f"line {first.number} may be a header, or may be a label", alternatives)


def _without_comments(path: Path, lines: list[Line]) -> list[Line]:
    """Drop comments and rules. In Markdown `# ` starts a heading and not a comment, but a lone one is the title."""
    with_one_hash = [line for line in lines if re.match(r"\s*#(\s|$)", line.text)]
    skipped = {line for line in lines if re.fullmatch(r"\s*[-=#]{3,}\s*", line.text)}
    if not _is_markdown(path, lines):
        skipped.update(with_one_hash)
        skipped.update(line for line in lines if re.match(r"##+\s", line.text))
    elif with_one_hash == lines[:1]:
        skipped.update(with_one_hash)
    return [line for line in lines if line not in skipped]


def _is_markdown(path: Path, lines: Sequence[Line]) -> bool:
    if plain_name(path).suffix == ".md":
        return True
    subheadings = sum(line.text.startswith("## ") for line in lines)
    return subheadings > 1 and not any(" > " in line.text for line in lines)


def _read(path: Path, lines: Sequence[Line], options: TaxonomyOptions) -> Draft:
    """Make a table of the lines: of edges, of ids and labels, or else of one column."""
    texts = [line.text.strip() for line in lines]
    tree = options.value("tree")
    if not tree and not options.column_titles():
        require_labels(texts)  # Markup must be seen whole, before a separator such as `>` splits it.
    edges = _edges(path, texts, tree)
    if edges:
        rows = [(line.number, edge) for line, edge in zip(lines, edges, strict=True)]
        table = Table(path, ["1", "2"], rows, has_header=False)
        flags = (("taxonomy_tree", "rows"), *options.flags)
        return read_grid(Grid(table, is_text=True), replace(options, flags=flags))

    check_label_count(len(set(texts)))
    rows = []
    indents = {}
    for line, text in zip(lines, texts, strict=True):
        rows.append((line.number, [text]))
        indents[line.number, text] = line.text.removesuffix(line.text.lstrip())
    table = _with_ids(Table(path, ["1"], rows, has_header=False), texts, tree)
    draft = read_grid(Grid(table, lambda: indents, is_text=True), options)
    return replace(draft, top_rows=rows)


def _edges(path: Path, texts: Sequence[str], tree: str | None) -> list[list[str]]:
    """Split lines such as `A -> B` or `A B` into edges, or return nothing.

    Two words may also be one name. They are edges if a flag or the file's name says so, or some child is a parent too.
    """
    if not texts or tree not in (None, "rows"):
        return []
    for separator in ("->", None):  # None splits at any white space.
        if any(len(text.split(separator, 2)) != 2 for text in texts):
            continue
        edges = [list(map(str.strip, text.split(separator))) for text in texts]
        is_named_edges = separator is None and "edge" in path.name.lower()
        parents = {parent for parent, _ in edges}
        if tree or is_named_edges or any(child in parents for _, child in edges):
            return edges
    return []


def _with_ids(table: Table, texts: Sequence[str], tree: str | None) -> Table:
    """Split lines that start with an id into two columns: paths with their numbers, or names with their codes."""
    with_ids = [match for match in map(_ID_AND_LABEL.fullmatch, texts) if match]
    if 2 * len(with_ids) > len(texts) and any(" > " in match[2] for match in with_ids):
        return _split(table, _ID_AND_LABEL, ["id", "path"], "an id and a path")
    first_words = [match[1] for match in map(_CODE_AND_NAME.fullmatch, texts) if match]
    if not first_words:
        return table
    if tree not in CODE_TREES:
        if len(set(first_words)) < len(first_words) or not codes.are_codes(first_words):
            return table
        all_have_ids = len(with_ids) == len(texts)
        if not all_have_ids and (tree or not _may_make_a_tree(first_words, len(texts))):
            return table
    return _split(table, _CODE_AND_NAME, ["code", "name"], "a code and a name")


def _may_make_a_tree(first_words: list[str], line_count: int) -> bool:
    """Whether most lines start with codes that plainly make a tree, or all with codes that may."""
    if 2 * len(first_words) > line_count and codes.plain_tree(first_words):
        return True
    return len(first_words) == line_count and any(codes.possible_trees(first_words))


def _split(table: Table, pattern: re.Pattern[str], titles: list[str], expected: str) -> Table:
    """Split a table of one column into the pattern's groups. `expected` says what they are, for an error."""
    rows = []
    for line, (text,) in table.rows:
        match = pattern.fullmatch(text)
        if not match:
            raise line_error(table.path, line, f"expected {expected}, as on the other lines, but found {text[:60]!r}")
        rows.append((line, list(match.groups())))
    return Table(table.path, titles, rows)
