"""Taxonomies as plain lines: a label, a path, an edge or a numbered heading on each."""

import re
from collections.abc import Sequence
from pathlib import Path

from htc_gym.io.tables.table import Table, column_name
from htc_gym.io.taxonomies import checks, headers, outlines
from htc_gym.io.taxonomies.codes import are_codes, parents_from_codes
from htc_gym.io.taxonomies.draft import Draft, from_paths
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.io.taxonomies.outlines import Line
from htc_gym.io.taxonomies.paths import split_paths
from htc_gym.io.taxonomies.tables import from_table
from htc_gym.io.text import line_error, plain_name
from htc_gym.taxonomy import split_path
from htc_gym.utils.progress import log

# Google writes `187 - Shoes > Boots`, and Shopify `gid://shopify/TaxonomyCategory/aa-8 : Shoes > Boots`.
_ID_AND_LABEL = re.compile(r"(\d+(?=\s+-)|\S+(?=\s+:))\s+[-:]\s+(.+)")
_CODE_AND_NAME = re.compile("(\\S+?)[:)]?\\s+(?:[-:\u2013]\\s+)?(.+)")


def from_lines(path: Path, lines: Sequence[Line], options: TaxonomyOptions) -> Draft:
    """Read the lines that hold anything, with their indentation still in front."""
    lines = _without_comments_and_title(path, lines)
    texts = [text.strip() for _, text in lines]
    checks.require_labels(texts)  # Markup must be seen whole, before a sign such as `>` splits it.
    if edges := _edges(path, texts):
        return Draft(path, edges)
    if draft := _from_ids_and_labels(path, lines, options):
        return draft
    if not any(" > " in text for text in texts) and (outline := outlines.from_indented(path, lines)):
        checks.require_short(path, [steps[-1] for steps in outline])
        return outlines.outline_draft(path, outline, texts)[0]
    paths = split_paths(path, texts, options)
    checks.require_short(path, [steps[-1] for steps in paths if steps])
    return from_paths(path, paths)[0]


def _without_comments_and_title(path: Path, lines: Sequence[Line]) -> list[Line]:
    """`# ` starts a comment, except in Markdown, where it is a heading. A lone heading at the top is a title."""
    marked = [line for line in lines if re.match(r"\s*#(\s|$)", line[1])]
    subheadings = sum(text.startswith("## ") for _, text in lines)
    is_markdown = plain_name(path).suffix == ".md" or (subheadings > 1 and not any(" > " in text for _, text in lines))
    skipped = set() if is_markdown and marked != lines[:1] else set(marked)
    skipped |= set() if is_markdown else {line for line in lines if re.match(r"##+\s", line[1])}
    lines = [line for line in lines if line not in skipped and not re.fullmatch(r"\s*[-=#]{3,}\s*", line[1])]
    if len(lines) > 1 and not lines[1][1][0].isspace():
        if headers.is_list_title(lines[0][1]):
            log.warning("%s: %r is read as the list's title, and not as a label", path, lines[0][1])
            return lines[1:]
        if headers.is_known(name := column_name(lines[0][1])) or name in ("group", "topic", "class", "type"):
            log.warning("%s: %r is read as a label. Remove that line if it is a header", path, lines[0][1])
    return lines


def _edges(path: Path, texts: Sequence[str]) -> list[tuple[str, str]]:
    """Two words may also be one name. They are edges if some child is a parent on another line."""
    for sign, is_named in ((None, "edge" in path.name.lower()), ("->", False)):
        if texts and all(len(text.split(sign, 2)) == 2 for text in texts):
            edges = [(parent.strip(), child.strip()) for parent, child in (text.split(sign) for text in texts)]
            if is_named or {parent for parent, _ in edges} & {child for _, child in edges}:
                return edges
    return []


def _from_ids_and_labels(path: Path, lines: Sequence[Line], options: TaxonomyOptions) -> Draft | None:
    """Read lines that start with an id: paths with their numbers, or names with codes that make a tree."""
    with_ids = {line: _ID_AND_LABEL.fullmatch(text.strip()) for line, text in lines}
    found = [match.groups() for match in with_ids.values() if match]
    if 2 * len(found) > len(lines) and any(" > " in label for _, label in found):
        for line, text in lines:
            if not with_ids[line]:
                raise line_error(
                    path, line, f"expected an id and a path, as on the other lines, but found {text[:60]!r}"
                )
        draft, labels = from_paths(path, [split_path(label) for _, label in found])
        draft.aliases = {alias: label for (alias, _), label in zip(found, labels, strict=True)}
        return draft

    rows = [(line, [*match.groups()]) for line, text in lines if (match := _CODE_AND_NAME.fullmatch(text.strip()))]
    codes = [cells[0].removesuffix(".") for _, cells in rows]
    if len(set(codes)) < len(rows) or not are_codes(codes):
        return None
    is_tree = 2 * len(rows) > len(lines) and bool(parents_from_codes(codes))
    if is_tree and len(rows) < len(lines):
        coded = {line for line, _ in rows}
        line, text = next(line for line in lines if line[0] not in coded)
        raise line_error(path, line, f"expected a code and a name, as on the other lines, but found {text[:60]!r}")
    if is_tree or len(found) == len(lines):
        rows = [(line, [code, cells[1]]) for (line, cells), code in zip(rows, codes, strict=True)]
        return from_table(Table(path, ["code", "name"], rows), options)
    return None
