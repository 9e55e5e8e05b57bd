"""Taxonomies as rows of cells, from a CSV file or a sheet. With no header, the cells' contents decide the reading."""

import re
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

from htc_gym.io.detect.header import find_header
from htc_gym.io.tables.table import Row, Table, column_name, tables_under
from htc_gym.io.taxonomies import checks, headers, outlines
from htc_gym.io.taxonomies.codes import are_codes, parents_from_codes
from htc_gym.io.taxonomies.draft import ROOT_WORDS, Draft, from_paths
from htc_gym.io.taxonomies.lists import from_lines
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.io.taxonomies.tables import from_table
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

_URI = re.compile(r"<\w+:\S+>|\w+://\S+")
_ADD_A_HEADER = "Add a header, such as `parent,child`, `id,name` or `level 1,level 2`"
_MOST_TITLE_ROWS = 3


def from_rows(
    path: Path, rows: list[Row], delimiter: str, options: TaxonomyOptions, indents: outlines.Indents
) -> Draft:
    """Read a sheet's rows, or a text file's if there is a `delimiter`."""
    # A row of dashes is the rule under a header that was typed as plain text.
    rows = [row for row in rows if any(row[1]) and not all(re.fullmatch(r"(:?-{3,}:?)?", cell) for cell in row[1])]
    if not rows:
        raise InputError("the file is empty")
    known = headers.known_in(rows)
    header = find_header(rows, known)
    if not header.hits:
        return _without_header(path, rows, options, indents)
    (start, titles), body = rows[header.row], rows[header.row + 1 :]
    if above := [line for line, cells in rows[: header.row] if not cells[0].startswith("#")]:
        report = log.warning if len(above) > _MOST_TITLE_ROWS else log.info
        report("%s: skipped %d row(s) above the header, which is on line %d", path, len(above), start)
    if not delimiter:
        width = max(len(cells) for _, cells in rows)
        # One title over several columns of a sheet heads an outline, or levels.
        if sum(map(bool, titles)) == 1 and any(
            any(cells[len(titles) :]) or sum(map(bool, cells)) > 1 for _, cells in body
        ):
            return from_paths(path, outlines.from_level_cells(path, _without_empty_columns(body)))[0]
        rows[header.row] = (start, titles + [""] * (width - len(titles)))  # Untitled columns are then reported.
    return from_table(
        next(
            tables_under(
                path, [(n, c + [""] * (len(titles) - len(c))) for n, c in rows], start, True, delimiter, False, None
            )
        ),
        options,
        indents,
    )


def _without_empty_columns(rows: Sequence[Row]) -> list[Row]:
    """Drop the margin to the left of the cells, and the empty cells at the end of each row."""
    filled = [[column for column, cell in enumerate(cells) if cell] for _, cells in rows]
    margin = min((columns[0] for columns in filled), default=0)
    return [(line, cells[margin : columns[-1] + 1]) for (line, cells), columns in zip(rows, filled, strict=True)]


def _without_header(path: Path, rows: list[Row], options: TaxonomyOptions, indents: outlines.Indents) -> Draft:
    if all(len(cells) == 1 for _, cells in _without_empty_columns(rows)):
        cells = [(line, cells[0]) for line, cells in _without_empty_columns(rows)]
        return from_lines(path, outlines.restore_indents(cells, indents), options)
    if not (rows := _without_empty_columns([row for row in rows if not row[1][0].startswith("# ")])):
        raise InputError("the taxonomy has no labels")
    width = max(len(cells) for _, cells in rows)
    if width == 1:
        return from_lines(path, [(line, cells[0]) for line, cells in rows], options)
    first = next(row for row, (_, cells) in enumerate(rows) if len(cells) > 1)
    # Rows of one cell at the top may be titles, unless they are ids or come again as labels.
    below = {cell for _, cells in rows[first:] for cell in cells}
    lone = [cells[0] for _, cells in rows[:first]]
    has_titles = 0 < first <= _MOST_TITLE_ROWS and all(cells[0] for _, cells in rows[first : first + 1])
    has_titles = has_titles and below.isdisjoint(lone) and not are_codes(lone) and not _URI.fullmatch(lone[0])
    body = rows[first:] if has_titles else rows
    if titles := _titles_from_contents(body, width):
        log.info("%s: no header, so the columns are read as %s", path, ", ".join(titles))
        if has_titles:
            log.warning("%s: %r is read as a title, and not as a label", path, lone[0][:60])
        # A word above a column of codes is a header in words that are not known.
        heading, ids = body[0][1][0], [cells[0] for _, cells in body[1:]]
        if titles[0] != "name" and len(heading) > 3 and not re.search(r"[\d:]", heading) and are_codes(ids):
            log.warning("%s, line %d: %r is read as a header", path, body[0][0], ", ".join(body.pop(0)[1])[:80])
        table = Table(path, titles, [(line, cells + [""] * (width - len(cells))) for line, cells in body])
        return from_table(table, options)
    if has_titles:
        log.warning("%s: %r is read as a label. Remove that line if it is a title", path, lone[0][:60])

    _report_a_possible_header(path, rows)
    if _are_levels(path, rows, width):
        draft = from_paths(path, outlines.from_level_cells(path, rows))[0]
        checks.require_short(path, list(draft.names.values()))
        if _never_branch(draft.edges):
            log.warning("%s: the last column is read as a level, but subdivides nothing. %s", path, _ADD_A_HEADER)
        return draft
    edges: list[tuple[str, str]] = []
    for _, (parent, *children) in rows:
        edges += [(parent, child) for child in children if child] or [("", parent)]
    checks.require_short(path, list({label for edge in edges for label in edge if label}))
    # A label alone on its line is top-level only if nothing else places it.
    placed = {child for parent, child in edges if parent}
    links = [(parent, child) for parent, child in edges if parent]
    parents = {parent for parent, _ in links}
    if width == 2 and len(parents) == len(links) > 1 and (len(links) >= 2 * len(placed) or parents.isdisjoint(placed)):
        message = "%s: the first column is read as the parents, but each has one child. If they are the children, %s"
        log.warning(message, path, "add the header `child,parent`")
    return Draft(path, [(parent, child) for parent, child in edges if parent or child not in placed])


def _never_branch(edges: Sequence[tuple[str, str]]) -> bool:
    """Whether every label of the deepest level is an only child, as the values in a column of remarks would be."""
    depth = max(child.count(" > ") for _, child in edges)
    parents = [parent for parent, child in edges if child.count(" > ") == depth]
    return depth > 1 and len(set(parents)) == len(parents) > 2


def _titles_from_contents(rows: Sequence[Row], width: int) -> list[str]:
    """Name the columns, if one holds ids or prose, and so the cells cannot all be labels."""
    columns = [[cells[at] if at < len(cells) else "" for _, cells in rows] for at in range(min(width, 3))]
    first, second = columns[:2]
    is_key = [all(column) and len(set(column)) == len(column) for column in columns]
    is_coded = [are_codes(list(filter(None, column))) for column in columns]
    further = [f"column {number}" for number in range(4, width + 1)]
    if width == 3:
        for child, parent, name in permutations(range(3)):
            parents = {cell for cell in columns[parent] if cell.casefold() not in {"", "0", "-1", "null", *ROOT_WORDS}}
            if is_key[child] and is_coded[child] and not is_coded[name] and parents and parents < set(columns[child]):
                return [{child: "id", parent: "parent", name: "name"}[column] for column in range(3)]
    uris = [sum(bool(_URI.fullmatch(cell)) for cell in column) for column in (first, second)]
    if min(uris) == 0 and 2 * max(uris) > len(rows):  # This is Annif's vocabulary.
        return [*(["uri", "name"] if uris[0] else ["name", "uri"]), "notation", *further][:width]
    if not is_key[0] or set(first) & {cell for _, cells in rows for cell in cells[1:]}:
        return []
    if (
        width == 2
        and all(second)
        and any(" > " in cell for cell in second)
        and not any(" > " in cell for cell in first)
    ):
        return ["id", "path"]
    if is_coded[0] and not is_coded[1]:
        if width == 2 or checks.are_sentences(columns[2]):
            return ["code", "name", "description", *further][:width]
        return ["id", *(f"level {number}" for number in range(1, width))]
    if width == 2 and is_key[1] and is_coded[1] and not is_coded[0] and parents_from_codes(second, False):
        return ["name", "code"]
    if width == 2 and checks.are_sentences(second) and not checks.are_sentences(first):
        return ["name", "description"]
    if width == 2 and len(rows) > 1 and not is_coded[0] and all(map(str.isdigit, second)):
        raise InputError(f"the numbers beside the names may be ids, counts or children. {_ADD_A_HEADER}")
    return []


def _are_levels(path: Path, rows: Sequence[Row], width: int) -> bool:
    """Whether each row is a path. If not, it is a parent and its children, and an empty parent is the root."""
    firsts = [cells[0] for _, cells in rows if cells[0]]
    repeats = len(set(firsts)) < len(firsts)
    # In a list of edges, parents turn up as children in other rows. In paths that is only chance.
    children = {cell for _, cells in rows for cell in cells[1:] if cell != cells[0]}
    chained = sum(first in children or first.casefold() in ROOT_WORDS for first in set(firsts))
    if len(firsts) == len(rows):
        # Paths fill their rows, and with a column for each parent no row is longer than the one above.
        lengths = [len(cells) for _, cells in rows]
        if width > 2 and not repeats and not chained and len(rows) > 1 and lengths == sorted(lengths, reverse=True):
            message = "%s: each row is read as a parent and its children. If it is a path, or the columns are lists: %s"
            log.warning(message, path, _ADD_A_HEADER)
        return width > 2 and repeats
    if not rows[0][1][0]:
        return False
    if all(sum(map(bool, cells)) == 1 for _, cells in rows) or any(not any(cells[:2]) for _, cells in rows):
        return True
    are_edges = 3 * chained >= len(set(firsts)) or (repeats and width == 2)
    if are_edges and not repeats and chained < len(firsts):
        log.warning("%s: an empty first cell is read as the root. If it repeats the row above: %s", path, _ADD_A_HEADER)
    return not are_edges


def _report_a_possible_header(path: Path, rows: Sequence[Row]) -> None:
    """A first row that shares nothing with rows that share much may be a header in words that are not known."""
    line, cells = rows[0]
    rest = [cell for _, others in rows[1:] for cell in others if cell]
    tops = [others[0] for _, others in rows[1:]]
    is_full = len(cells) > 1 and all(cells) and len(cells) >= max((len(others) for _, others in rows[1:]), default=0)
    is_apart = set(cells).isdisjoint(rest) and column_name(cells[0]) not in ROOT_WORDS and tops[:1] != [""]
    if is_full and is_apart and (len(set(tops)) < len(tops) or "" in tops):
        message = (
            "%s, line %d: %r is read as labels. If it is a header, name the columns `parent,child` or `level 1,...`"
        )
        log.warning(message, path, line, ", ".join(cells)[:80])
