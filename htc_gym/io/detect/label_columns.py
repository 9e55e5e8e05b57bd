"""Which columns of a table hold the labels, and how they are laid out."""

import re
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any, Literal, NamedTuple

from htc_gym.io.detect import levels
from htc_gym.io.detect.separators import Separators
from htc_gym.io.documents.label_cells import are_marks, labels_in, multi_hot_width
from htc_gym.io.documents.rows import split_cell
from htc_gym.io.options import ReadOptions, Request
from htc_gym.io.tables.table import LONGEST_NAME_WORDS, NotDocuments, Table, column_names
from htc_gym.utils.errors import InputError

# In order of preference, and spelled as `column_name` returns them.
LABEL_NAMES = column_names(
    "labels label doclabel goldlabel categories category categorypath labelpath path paths tags tag topics topic "
    "classes class targets target genres genre intent taxonomy cats subjecturis"
)
_PATH = re.compile(r" > |^\[\{.taxonomy.: \[|^<https?:")  # A path, Label Studio's form of one, or Annif's URIs
_CHECKED_CELLS, _LONGEST_CHECKED, _MOST_CHECKED_COLUMNS = 50, 500, 50
_TOO_MANY_TO_ALL_DIFFER = 20


class LabelColumns(NamedTuple):
    """The label columns' positions, and what they hold.

    With `cells`, each holds labels. With `levels`, together they spell one path, top first. With `marks`, each is
    named after a label and says whether it applies. With `multi-hot`, the one column holds vectors of `width` bits.
    """

    positions: list[int]
    layout: Literal["cells", "levels", "marks", "multi-hot"] = "cells"
    width: int = 0


def named_labels(table: Table, request: Request, taken: set[int | None]) -> LabelColumns:
    """The label columns that flags or usual names point to, which may be none."""
    if flagged := _flagged(table, request.options):
        return flagged
    with suppress(InputError):  # This file may not have the columns that an earlier one had.
        if flagged := _flagged(table, request.earlier):
            return flagged
    found = _by_name(table, taken)
    if found.layout in ("cells", "levels") and found.positions and request.labelled:
        return _checked_by_taxonomy(table, request, found, taken)
    return found


def guess_labels(table: Table, request: Request, taken: set[int | None], text: int) -> LabelColumns:
    """The label columns by their contents, or an error if they could be others just as well."""
    left = {position: table.sample(position) for position in table.filled(taken)}
    marks = set(_mark_columns(table, request, taken))
    repeating = [at for at, cells in left.items() if len(set(cells)) < len(cells)]
    others = [at for at in repeating if at not in marks]
    known = [at for at in others[:_MOST_CHECKED_COLUMNS] if known_share(left[at], request) > 0.5]
    paths = [at for at, cells in left.items() if any(map(_PATH.search, cells))]
    are_known = known_share([table.titles[at] for at in sorted(marks)], request) > 0.5
    if are_known or (len(paths) != 1 and len(known) != 1 and len(marks) > len(others) + 1):
        return LabelColumns(sorted(marks), "marks")
    if len(paths) != 1 and levels.is_chain(table, chain := levels.coarsest_first(table, repeating)):
        return _checked_by_taxonomy(table, request, LabelColumns(chain, "levels"), taken)
    for found in (known, paths, repeating, list(left)):
        if len(found) == 1:
            if not known:
                _refuse_taxonomy(table, request, found[0], text)
            return _laid_out(table, found)
    raise NotDocuments(
        f"{table.path}: cannot tell which column holds the labels: {table.listing()}. "
        "Give --label-column, or --level-column for each level"
    )


def lacks_labels(table: Table, request: Request, taken: set[int | None]) -> bool:
    """Whether the table may be without labels, and none of its other columns or their titles could be one."""
    if not request.may_lack_labels:
        return False
    columns = [[table.titles[at], *table.sample(at)] for at in table.filled(taken)]
    return not any(known_share(cells, request) or any(map(_PATH.search, cells)) for cells in columns)


def known_share(cells: list[Any], request: Request) -> float:
    """The share of a few distinct cells whose labels are all in the taxonomy. It is 0 if there is no taxonomy."""
    if (taxonomy := request.taxonomy) is None or not cells:
        return 0.0
    separators, known = Separators((), (), request.options, taxonomy), 0
    for cell in (cells := list(islice(dict.fromkeys(cells), _CHECKED_CELLS))):
        with suppress(InputError):
            found = [cell] if isinstance(cell, tuple) else labels_in(cell) if len(cell) <= _LONGEST_CHECKED else None
            labels = [one for label in found or [] for one in split_cell(label, separators)]
            known += bool(labels) and all(map(taxonomy.matches, labels))
    return known / len(cells)


def _flagged(table: Table, options: ReadOptions) -> LabelColumns | None:
    if options.level_column and options.label_column:
        raise InputError("give --label-column or --level-column, not both")
    if options.level_column:
        return LabelColumns([table.named(column, "--level-column") for column in options.level_column], "levels")
    if options.label_column:
        return _laid_out(table, [table.named(column, "--label-column") for column in options.label_column])
    return None


def _laid_out(table: Table, positions: list[int]) -> LabelColumns:
    """Columns of labels, unless what they hold is bits."""
    if len(positions) > 1:
        is_marks = all(are_marks(table.sample(at)) for at in positions)
        return LabelColumns(positions, "marks" if is_marks else "cells")
    filled = [cell for _, cells in table.sample_rows() if (cell := cells[positions[0]]) and cell != "[]"]
    width = multi_hot_width(filled)
    return LabelColumns(positions, "multi-hot" if width else "cells", width)


def _by_name(table: Table, taken: set[int | None]) -> LabelColumns:
    found, are_levels = levels.level_columns(table)
    single = next((table.names.index(name) for name in LABEL_NAMES if name in table.names), None)
    if len(found) > 1 and "labels" not in table.names:
        is_numbered = levels.is_numbered_label(table.names[found[-1]])
        if is_numbered and all(are_marks(table.sample(at), numbers_only=True) for at in found):
            return LabelColumns(found, "marks")
        if not are_levels:
            return LabelColumns(found)
    elif single is not None:
        if len(found := _under_one_title(table, single)) == 1:
            table.first([table.names[single]])  # It refuses two columns of one name that are not side by side.
        elif levels.share_values(table, *found[:2]) or table.names[single] in ("labels", "tags"):
            return LabelColumns(found, "levels" if levels.is_chain(table, found) else "cells")
    elif not found:
        return _with_sub_column(table, taken)
    # `Department` may be the level above `Category`, but not above `label`, which names the whole of what is wanted.
    if levels.is_grouping(name := table.names[found[0]]) and not name.startswith(("label", "tag")):
        groupings = [at for at in table.filled(taken | set(found)) if levels.is_grouping(table.names[at])]
        if groupings and not any(" > " in cell for cell in table.sample(found[0])):
            found = levels.with_nested(table, found, groupings)
    return LabelColumns(found, "levels") if len(found) > 1 or single is None else _laid_out(table, found)


def _under_one_title(table: Table, first: int) -> list[int]:
    """A column, with those on its right that repeat its title or that a title merged across them has left untitled."""

    def continues(position: int) -> bool:
        if table.names[position]:
            return table.names[position] == table.names[first]
        cells = table.sample(position)
        if not cells or any(len(cell.split()) > 2 * LONGEST_NAME_WORDS for cell in cells):
            return False
        return levels.nests(table, position - 1, position) or 2 * len({*cells} & {*table.sample(first)}) > len({*cells})

    return [first, *takewhile(continues, range(first + 1, len(table.names)))]


def _with_sub_column(table: Table, taken: set[int | None]) -> LabelColumns:
    """Levels such as `Product, Sub-product`, or `Segment, Family`, whose values must bear the names out."""
    free = {table.names[at]: at for at in table.filled(taken)}
    runs = [[free[one] for one in (name, f"sub{name}", f"subsub{name}") if one in free] for name in free if name]
    runs.append(levels.coarsest_first(table, [at for name, at in free.items() if levels.is_grouping(name)]))
    chains = [run for run in runs if levels.is_chain(table, run)]
    # Of two hierarchies side by side, neither is chosen for the user.
    longest = max(chains, key=len) if chains else []
    is_only = longest and all(set(chain) <= set(longest) for chain in chains)
    return LabelColumns(longest, "levels") if is_only else LabelColumns([])


def _checked_by_taxonomy(table: Table, request: Request, found: LabelColumns, taken: set[int | None]) -> LabelColumns:
    """`found`, unless the taxonomy holds hardly any of its labels and does hold those of a neighbouring reading."""

    def share(columns: LabelColumns) -> float:
        if columns.layout != "levels":
            return known_share(table.sample(columns.positions[0]), request)
        rows = (tuple(str(cells[at]) for at in columns.positions if cells[at]) for _, cells in table.sample_rows())
        return known_share([row for row in rows if row], request)

    groupings = [at for at in table.filled(taken | set(found.positions)) if levels.is_grouping(table.names[at])]
    if request.taxonomy is None or len(columns := sorted(found.positions + groupings)) == 1 or share(found) > 0:
        return found
    readings = [LabelColumns(order, "levels") for order in (columns, levels.coarsest_first(table, columns))]
    if request.taxonomy.depth == 1:  # In a deeper one, the other levels hold labels that are new.
        readings += [LabelColumns([at]) for at in reversed(found.positions)]
    return next((reading for reading in readings if share(reading) > 0.9), found)


def _mark_columns(table: Table, request: Request, taken: set[int | None]) -> list[int]:
    """The columns that say yes or no for one label each. A taxonomy that the user gave says which are labels."""
    titled = [at for at, title in enumerate(table.titles) if title and at not in taken and table.has_header]
    marks = [at for at in titled if are_marks(table.sample(at))]
    if (taxonomy := request.taxonomy) and not taxonomy.derived:
        marks = [at for at in marks if known_share([table.titles[at]], request)] or marks
    # An empty column is a rare label only among others.
    filled = [at for at in marks if table.sample(at)]
    return marks if len(filled) > 1 else []


def _refuse_taxonomy(table: Table, request: Request, label: int, text: int) -> None:
    """In a list of labels, the two columns hold the same names, or no two rows have the same "label"."""
    labels, texts = ([str(cell) for cell in table.column(position) if cell] for position in (label, text))
    all_differ = len(set(labels)) == len(labels) and not any(re.search(r"^\[|[|;]|> <", cell) for cell in labels)
    is_vocabulary = all(re.fullmatch(r"<\S+:\S+>", cell) for cell in table.sample(0) or [""])  # As Annif keeps it
    is_list = all_differ and (is_vocabulary or len(labels) >= _TOO_MANY_TO_ALL_DIFFER)
    if not request.options.text_column and (is_list or len({*labels} & {*texts}) > max(len({*labels}) / 3, 1)):
        raise NotDocuments(
            f"{table.path}: this looks like a taxonomy, not documents. Pass it as --taxonomy, or give --text-column"
        )
