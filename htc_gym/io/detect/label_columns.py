"""Which columns of a table hold the labels, and how they are laid out."""

from contextlib import suppress
from typing import Literal, NamedTuple

from htc_gym.io.detect import levels, names
from htc_gym.io.detect.cells import PATH, are_marks, are_texts, known_share, mostly_repeat, multi_hot_width
from htc_gym.io.documents.label_cells import labels_in
from htc_gym.io.options import ReadOptions, Request
from htc_gym.io.tables.table import LONGEST_NAME_WORDS, Table
from htc_gym.utils.errors import InputError

_CHECKED_COLUMNS = 50
_COMPARED_COLUMNS = 12
_ROWS_TO_REPEAT = 30  # In fewer, any column of words may be labels that have not repeated yet.
_ROLES = {"cells": "labels", "levels": "levels", "marks": "one label each", "multi-hot": "multi-hot labels"}

Layout = Literal["cells", "levels", "marks", "multi-hot"]

Taken = set[int | None]
"""The positions of the columns that have another role. None stands for a role that has no column."""


class LabelColumns(NamedTuple):
    """The label columns' positions, and what they hold.

    With `cells`, each holds labels. With `levels`, together they spell one path, top first. With `marks`, each is
    named after a label and says whether it applies. With `multi-hot`, the one column holds vectors of `width` bits.
    """

    positions: list[int]
    layout: Layout = "cells"
    width: int = 0

    @property
    def role(self) -> str:
        """What a message calls these columns."""
        return _ROLES[self.layout]

    @property
    def setting(self) -> str:
        """The setting of `ReadOptions` that names such columns."""
        return "level_column" if self.layout == "levels" else "label_column"


def label_readings(table: Table, request: Request, taken: Taken) -> list[LabelColumns]:
    """The choices of label columns that fit, likeliest first. One with no columns says that nothing is labelled."""
    flagged = _flagged(table, request)
    if flagged:
        return [flagged]
    named = _by_name(table, taken)
    if not named:
        if _lacks_labels(table, request, taken):
            return [LabelColumns([])]
        return _by_content(table, request, taken)

    first, *others = named
    others = [other for other in others if not levels.determine(table, first.positions, other.positions)]
    readings = [first, *others, *_with_level_below(table, first, taken)]
    if request.taxonomy is None or first.layout not in ("cells", "levels"):
        return readings
    shares = [_known_share(table, request, reading) for reading in readings]
    if any(shares):
        return [reading for reading, share in zip(readings, shares, strict=True) if 2 * share > max(shares)]
    alternatives = _known_alternatives(table, request, first, taken)
    if alternatives:
        return alternatives[:1]
    return readings


def named_labels(table: Table, request: Request, taken: Taken) -> list[LabelColumns]:
    """The label columns that flags or usual names point to."""
    flagged = _flagged(table, request)
    if flagged:
        return [flagged]
    return _by_name(table, taken)


def possible_labels(table: Table, taken: Taken) -> list[LabelColumns]:
    """Whatever could be labels at all, to offer to the user: levels that nest, and then each column."""

    def rank(position: int) -> tuple[bool, bool]:
        cells = table.sample(position)
        is_constant = len(set(cells)) == 1
        return is_constant, not are_texts(cells)

    columns = sorted(_readable(table, taken), key=rank)
    repeating = [position for position in columns if mostly_repeat(table.sample(position))][:_COMPARED_COLUMNS]
    chains = [levels.with_nested(table, [position], repeating) for position in repeating]
    for position in columns[:_COMPARED_COLUMNS]:
        chains += _adjacent_levels(table, position, columns)
    distinct = dict.fromkeys(map(tuple, chains))
    as_levels = [LabelColumns(list(chain), "levels") for chain in distinct if len(chain) > 1]
    return as_levels + [_with_layout(table, [position]) for position in columns]


def _adjacent_levels(table: Table, first: int, columns: list[int]) -> list[list[int]]:
    """The runs of adjacent columns from `first` that nest and end in words.

    Their values need not recur: a table may have too few rows for that, but people keep levels side by side.
    """
    runs = []
    last = first
    while last + 1 in columns and levels.nests(table, last, last + 1, must_recur=False):
        last += 1
        if are_texts(table.sample(last)):
            runs.append(list(range(first, last + 1)))
    return runs


def top_level_names(table: Table, columns: LabelColumns) -> set[str]:
    """The labels whose `Parent Category` is empty because they have none, and not because it was given above."""
    if columns.layout != "levels" or len(columns.positions) < 2:
        return set()
    parent, child = columns.positions[:2]
    if not table.names[parent].startswith("parent"):
        return set()
    orphans = {str(cells[child]) for _, cells in table.rows if not cells[parent]}
    placed = {str(cells[child]) for _, cells in table.rows if cells[parent]}
    return (orphans - placed) | (orphans & set(table.sample(parent)))


def _flagged(table: Table, request: Request) -> LabelColumns | None:
    """The label columns that this file's flags name, or else those of an earlier file's flags."""
    flagged = _flagged_in(table, request.options)
    if flagged or request.earlier.label_column == ("none",):
        return flagged
    try:
        return _flagged_in(table, request.earlier)
    except InputError:  # This file may not have the columns that an earlier one had.
        return None


def _flagged_in(table: Table, options: ReadOptions) -> LabelColumns | None:
    if options.level_column and options.label_column:
        raise InputError("give --label-column or --level-column, not both")
    if options.level_column:
        return LabelColumns([table.named(column, "--level-column") for column in options.level_column], "levels")
    if options.label_column == ("none",) and "none" not in table.names:
        return LabelColumns([])
    if options.label_column:
        return _with_layout(table, [table.named(column, "--label-column") for column in options.label_column])
    return None


def _with_layout(table: Table, positions: list[int]) -> LabelColumns:
    """Tell by their cells whether columns hold labels, yes/no marks or multi-hot vectors."""
    if len(positions) > 1:
        if all(are_marks(table.sample(position)) for position in positions):
            return LabelColumns(positions, "marks")
        return LabelColumns(positions)
    column = [cells[positions[0]] for _, cells in table.sample_rows()]
    width = multi_hot_width([cell for cell in column if cell and cell != "[]"])
    if width:
        return LabelColumns(positions, "multi-hot", width)
    return LabelColumns(positions)


def _by_name(table: Table, taken: Taken) -> list[LabelColumns]:
    """The readings that the columns' names point to, likeliest first."""
    if {"accept", "answer"} <= set(table.names):  # The options that were chosen in Prodigy
        return [LabelColumns([table.names.index("accept")])]
    family = levels.level_columns(table)
    usual = _usual_label_columns(table)
    if len(family.positions) > 1 and "labels" not in table.names:
        return _family_readings(table, family, usual, taken)
    if usual:
        filled = [position for position in usual if table.sample(position)]
        return [_under_one_title(table, position, taken) for position in filled or usual[:1]]
    if family.positions:
        return [_with_groupings(table, family.positions, taken)]
    return [LabelColumns(chain, "levels") for chain in levels.named_chains(table, table.filled(taken))]


def _usual_label_columns(table: Table) -> list[int]:
    """The columns whose names are of the best rank that the table has. A name such as `label` excludes all others."""
    for rank in names.LABEL_RANKS:
        positions = [table.names.index(name) for name in rank if name in table.names]
        if not positions:
            continue
        return positions[:1] if _is_called_label(table, positions[0]) else positions
    return []


def _is_called_label(table: Table, position: int) -> bool:
    return table.names[position] in names.LABEL_RANKS[0]


def _family_readings(table: Table, family: levels.ColumnFamily, usual: list[int], taken: Taken) -> list[LabelColumns]:
    """The reading of columns such as `Tag 1, Tag 2`. Beside levels, a column called `label` is a further reading."""
    positions = family.positions
    if levels.is_numbered_label(table.names[positions[-1]]):
        if all(are_marks(table.sample(position), numbers_only=True) for position in positions):
            return [LabelColumns(positions, "marks")]
        if not family.are_levels:
            return [LabelColumns(positions)]
    readings = [_with_groupings(table, positions, taken)]
    if usual and _is_called_label(table, usual[0]) and usual[0] not in positions:
        readings.append(LabelColumns(usual))
    return readings


def _under_one_title(table: Table, first: int, taken: Taken) -> LabelColumns:
    """A column, with those on its right that repeat its title or that a title merged across them has left untitled."""
    positions = [first]
    for position in range(first + 1, len(table.names)):
        if not _shares_title(table, first, position):
            break
        positions.append(position)
    if len(positions) == 1:
        table.first([table.names[first]])  # It refuses two columns of one name that are not side by side.
    elif levels.share_values(table, first, positions[1]) or table.names[first] in ("labels", "tags"):
        layout: Layout = "levels" if levels.is_chain(table, positions) else "cells"
        return LabelColumns(positions, layout)
    return _with_groupings(table, positions, taken)


def _shares_title(table: Table, first: int, position: int) -> bool:
    """Whether a column has the title of the column `first`, or has none and holds further labels."""
    if table.names[position]:
        return table.names[position] == table.names[first]
    cells = table.sample(position)
    if not cells or any(len(cell.split()) > 2 * LONGEST_NAME_WORDS for cell in cells):
        return False
    return levels.nests(table, position - 1, position) or levels.share_values(table, first, position)


def _with_groupings(table: Table, positions: list[int], taken: Taken) -> LabelColumns:
    """Add the columns that nest with these as further levels.

    `Department` may be the level above `Category`, but not above `label`, which names all that is wanted.
    """
    if _may_be_a_level(table, positions[0]):
        positions = levels.with_nested(table, positions, _grouping_columns(table, taken.union(positions)))
    if len(positions) > 1:
        return LabelColumns(positions, "levels")
    return _with_layout(table, positions)


def _grouping_columns(table: Table, taken: Taken) -> list[int]:
    return [position for position in table.filled(taken) if levels.is_grouping(table.names[position])]


def _may_be_a_level(table: Table, position: int) -> bool:
    name = table.names[position]
    has_paths = any(" > " in cell for cell in table.sample(position))
    return levels.is_grouping(name) and not name.startswith(("label", "tag")) and not has_paths


def _with_level_below(table: Table, columns: LabelColumns, taken: Taken) -> list[LabelColumns]:
    """The reading with the next column as a further level, under any name, if it subdivides the last level."""
    last = columns.positions[-1]
    is_lone_level = columns == LabelColumns([last]) and _may_be_a_level(table, last)
    if columns.layout != "levels" and not is_lone_level:
        return []
    below = last + 1
    if below in table.filled(taken.union(columns.positions)) and levels.nests(table, last, below):
        return [LabelColumns([*columns.positions, below], "levels")]
    return []


def _known_share(table: Table, request: Request, columns: LabelColumns) -> float:
    """As `known_share`, for the first of the columns, or for the paths that levels spell."""
    if columns.layout != "levels":
        return known_share(table.sample(columns.positions[0]), request)
    paths = []
    for _, cells in table.sample_rows():
        path = tuple(str(cells[position]) for position in columns.positions if cells[position])
        if path:
            paths.append(path)
    return known_share(paths, request)


def _known_alternatives(table: Table, request: Request, named: LabelColumns, taken: Taken) -> list[LabelColumns]:
    """The readings with more levels than `named`, or with just one level, whose labels the taxonomy holds."""
    columns = sorted(named.positions + _grouping_columns(table, taken.union(named.positions)))
    readings = [LabelColumns(columns, "levels"), LabelColumns(levels.coarsest_first(table, columns), "levels")]
    if request.taxonomy and request.taxonomy.depth == 1:  # In a deeper one, the other levels hold labels that are new.
        readings += [LabelColumns([position]) for position in reversed(columns)]
    return [reading for reading in readings if _known_share(table, request, reading) > 0.9]


def _by_content(table: Table, request: Request, taken: Taken) -> list[LabelColumns]:
    """The readings that the strongest kind of evidence points to: marks, levels, known labels, paths or repeats."""
    columns = _readable(table, taken)
    marks = _mark_columns(table, request, taken)
    repeating = [position for position in columns if _has_repeats(table.sample(position))]
    others = [position for position in repeating if position not in marks]
    known = [position for position in others[:_CHECKED_COLUMNS] if known_share(table.sample(position), request) > 0.5]
    paths = [position for position in columns if any(map(PATH.search, table.sample(position)))]

    has_known_titles = known_share([table.titles[position] for position in marks], request) > 0.5
    is_mostly_marks = not known and not paths and len(marks) > len(others) + 1
    if has_known_titles or is_mostly_marks:
        return [LabelColumns(marks, "marks")]
    chain = LabelColumns(levels.coarsest_first(table, repeating), "levels")
    if not paths and levels.is_chain(table, chain.positions):
        if not known or _known_share(table, request, chain) > 0.5:
            return [chain]
        known = known[-1:]  # The finest level that the taxonomy holds
    if known or paths:
        return [_with_layout(table, [position]) for position in known or paths]

    if len(table.rows) < _ROWS_TO_REPEAT:
        repeating = [position for position in columns if position in repeating or are_texts(table.sample(position))]
    remaining = repeating or columns
    if len(remaining) == 1:
        return [_with_layout(table, remaining)]
    readings = possible_labels(table, taken)
    if marks:
        readings.insert(0, LabelColumns(marks, "marks"))
    return readings


def _has_repeats(cells: list[str]) -> bool:
    return len(set(cells)) < len(cells)


def _lacks_labels(table: Table, request: Request, taken: Taken) -> bool:
    """Whether the table may be without labels, and none of its other columns or their titles could be one."""
    if not request.may_lack_labels:
        return False
    for position in table.filled(taken):
        cells = [table.titles[position], *table.sample(position)]
        if known_share(cells, request) or any(map(PATH.search, cells)):
            return False
    return True


def _readable(table: Table, taken: Taken) -> list[int]:
    """The filled columns, without those of JSON objects that spell no labels."""
    positions = []
    for position in table.filled(taken):
        first_cell = next(filter(None, table.column(position)))
        with suppress(InputError):
            labels_in(first_cell)
            positions.append(position)
    return positions


def _mark_columns(table: Table, request: Request, taken: Taken) -> list[int]:
    """The columns that say yes or no for one label each. A taxonomy that the user gave says which are labels."""
    if not table.has_header:
        return []
    titled = [position for position, title in enumerate(table.titles) if title and position not in taken]
    marks = [position for position in titled if are_marks(table.sample(position))]
    if request.taxonomy and not request.taxonomy.derived:
        known = [position for position in marks if known_share([table.titles[position]], request)]
        if known:
            marks = known
    # An empty column counts as a rare label only beside several filled ones.
    filled = [position for position in marks if table.sample(position)]
    return marks if len(filled) > 1 else []
