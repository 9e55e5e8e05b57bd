"""Which columns of a table hold the labels, and how they are laid out."""

from contextlib import suppress
from itertools import takewhile
from typing import Literal, NamedTuple

from htc_gym.io.detect import levels, names
from htc_gym.io.detect.cells import PATH, are_marks, are_texts, known_share, mostly_repeat, multi_hot_width
from htc_gym.io.documents.label_cells import labels_in
from htc_gym.io.options import ReadOptions, Request
from htc_gym.io.tables.table import LONGEST_NAME_WORDS, Table
from htc_gym.utils.errors import InputError

_CHECKED_COLUMNS = 50
_COMPARED_COLUMNS = 12
_ROWS_TO_REPEAT = 30  # In fewer, any column of words may be labels that have not come again yet.
_ROLES = {"cells": "labels", "levels": "levels", "marks": "one label each", "multi-hot": "multi-hot labels"}


class LabelColumns(NamedTuple):
    """The label columns' positions, and what they hold.

    With `cells`, each holds labels. With `levels`, together they spell one path, top first. With `marks`, each is
    named after a label and says whether it applies. With `multi-hot`, the one column holds vectors of `width` bits.
    """

    positions: list[int]
    layout: Literal["cells", "levels", "marks", "multi-hot"] = "cells"
    width: int = 0

    @property
    def role(self) -> str:
        return _ROLES[self.layout]

    @property
    def setting(self) -> str:
        return "level_column" if self.layout == "levels" else "label_column"


def label_readings(table: Table, request: Request, taken: set[int | None]) -> list[LabelColumns]:
    """The choices of label columns that fit, likeliest first. One with no columns says that nothing is labelled."""
    flagged = _flagged(table, request)
    if flagged:
        return [flagged]
    named = _by_name(table, taken)
    if not named:
        return [LabelColumns([])] if _lacks_labels(table, request, taken) else _by_content(table, request, taken)
    first, *others = named
    others = [other for other in others if not levels.determine(table, first.positions, other.positions)]
    readings = [first, *others, *_with_level_below(table, first, taken)]
    if request.taxonomy is None or first.layout not in ("cells", "levels"):
        return readings
    shares = [_known_share(table, request, reading) for reading in readings]
    if any(shares):
        return [reading for reading, share in zip(readings, shares, strict=True) if 2 * share > max(shares)]
    return _neighbours(table, request, first, taken)[:1] or readings


def named_labels(table: Table, request: Request, taken: set[int | None]) -> list[LabelColumns]:
    """The label columns that flags or usual names point to."""
    flagged = _flagged(table, request)
    return [flagged] if flagged else _by_name(table, taken)


def possible_labels(table: Table, taken: set[int | None]) -> list[LabelColumns]:
    """Whatever could be labels at all, to offer to the user: levels that nest, and then each column."""
    samples = {position: table.sample(position) for position in _readable(table, taken)}
    columns = sorted(samples, key=lambda at: (len(set(samples[at])) == 1, not are_texts(samples[at])))
    compared = [position for position in columns if mostly_repeat(samples[position])][:_COMPARED_COLUMNS]
    chains = [levels.with_nested(table, [position], compared) for position in compared]
    # Too few rows may repeat to bear levels out, but people keep those side by side.
    for position in columns[:_COMPARED_COLUMNS]:
        chain = [position]
        while chain[-1] + 1 in samples and levels.nests(table, chain[-1], chain[-1] + 1, must_recur=False):
            chain.append(chain[-1] + 1)
        chains += [chain[:end] for end in range(2, len(chain) + 1) if are_texts(samples[chain[end - 1]])]
    found = [LabelColumns(list(chain), "levels") for chain in dict.fromkeys(map(tuple, chains)) if len(chain) > 1]
    return found + [_laid_out(table, [position]) for position in columns]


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
    flagged = _flagged_in(table, request.options)
    with suppress(InputError):  # This file may not have the columns that an earlier one had.
        if not flagged and request.earlier.label_column != ("none",):
            flagged = _flagged_in(table, request.earlier)
    return flagged


def _flagged_in(table: Table, options: ReadOptions) -> LabelColumns | None:
    if options.level_column and options.label_column:
        raise InputError("give --label-column or --level-column, not both")
    if options.level_column:
        return LabelColumns([table.named(column, "--level-column") for column in options.level_column], "levels")
    if options.label_column == ("none",) and "none" not in table.names:
        return LabelColumns([])
    if options.label_column:
        return _laid_out(table, [table.named(column, "--label-column") for column in options.label_column])
    return None


def _laid_out(table: Table, positions: list[int]) -> LabelColumns:
    """Columns of labels, unless what they hold is bits."""
    if len(positions) > 1:
        is_marks = all(are_marks(table.sample(position)) for position in positions)
        return LabelColumns(positions, "marks" if is_marks else "cells")
    cells = (cells[positions[0]] for _, cells in table.sample_rows())
    width = multi_hot_width([cell for cell in cells if cell and cell != "[]"])
    return LabelColumns(positions, "multi-hot" if width else "cells", width)


def _by_name(table: Table, taken: set[int | None]) -> list[LabelColumns]:
    if {"accept", "answer"} <= set(table.names):  # The options that were chosen in Prodigy
        return [LabelColumns([table.names.index("accept")])]
    family, are_levels = levels.level_columns(table)
    ranks = ([table.names.index(name) for name in rank if name in table.names] for rank in names.LABEL_RANKS)
    usual = next(filter(None, ranks), [])
    is_called_label = bool(usual) and table.names[usual[0]] in names.LABEL_RANKS[0]
    if len(family) > 1 and "labels" not in table.names:
        rivals = [LabelColumns([position]) for position in usual[:1] if is_called_label and position not in family]
        if levels.is_numbered_label(table.names[family[-1]]):
            if all(are_marks(table.sample(position), numbers_only=True) for position in family):
                return [LabelColumns(family, "marks")]
            if not are_levels:
                return [LabelColumns(family)]
        return [_with_groupings(table, family, taken), *rivals]
    if is_called_label:
        usual = usual[:1]
    usual = [position for position in usual if table.sample(position)] or usual[:1]
    if usual:
        return [_under_one_title(table, position, taken) for position in usual]
    if family:
        return [_with_groupings(table, family, taken)]
    return [LabelColumns(chain, "levels") for chain in levels.named_chains(table, table.filled(taken))]


def _under_one_title(table: Table, first: int, taken: set[int | None]) -> LabelColumns:
    """A column, with those on its right that repeat its title or that a title merged across them has left untitled."""

    def continues(position: int) -> bool:
        if table.names[position]:
            return table.names[position] == table.names[first]
        cells = table.sample(position)
        if not cells or any(len(cell.split()) > 2 * LONGEST_NAME_WORDS for cell in cells):
            return False
        return levels.nests(table, position - 1, position) or levels.share_values(table, first, position)

    found = [first, *takewhile(continues, range(first + 1, len(table.names)))]
    if len(found) == 1:
        table.first([table.names[first]])  # It refuses two columns of one name that are not side by side.
    elif levels.share_values(table, *found[:2]) or table.names[first] in ("labels", "tags"):
        return LabelColumns(found, "levels" if levels.is_chain(table, found) else "cells")
    return _with_groupings(table, found, taken)


def _with_groupings(table: Table, found: list[int], taken: set[int | None]) -> LabelColumns:
    """`Department` may be the level above `Category`, but not above `label`, which names all that is wanted."""
    if _may_be_a_level(table, found[0]):
        groupings = [at for at in table.filled(taken | set(found)) if levels.is_grouping(table.names[at])]
        found = levels.with_nested(table, found, groupings)
    return LabelColumns(found, "levels") if len(found) > 1 else _laid_out(table, found)


def _may_be_a_level(table: Table, position: int) -> bool:
    name = table.names[position]
    has_paths = any(" > " in cell for cell in table.sample(position))
    return levels.is_grouping(name) and not name.startswith(("label", "tag")) and not has_paths


def _with_level_below(table: Table, found: LabelColumns, taken: set[int | None]) -> list[LabelColumns]:
    """The next column may be a level under any name, if it subdivides the last."""
    last = found.positions[-1]
    is_path = found.layout == "levels" or (found == LabelColumns([last]) and _may_be_a_level(table, last))
    if is_path and last + 1 in table.filled(taken | set(found.positions)) and levels.nests(table, last, last + 1):
        return [LabelColumns([*found.positions, last + 1], "levels")]
    return []


def _known_share(table: Table, request: Request, columns: LabelColumns) -> float:
    if columns.layout != "levels":
        return known_share(table.sample(columns.positions[0]), request)
    paths = (tuple(str(cells[at]) for at in columns.positions if cells[at]) for _, cells in table.sample_rows())
    return known_share([path for path in paths if path], request)


def _neighbours(table: Table, request: Request, found: LabelColumns, taken: set[int | None]) -> list[LabelColumns]:
    """The readings with more levels than `found`, or with one of them, whose labels the taxonomy holds."""
    groupings = [at for at in table.filled(taken | set(found.positions)) if levels.is_grouping(table.names[at])]
    columns = sorted(found.positions + groupings)
    readings = [LabelColumns(order, "levels") for order in (columns, levels.coarsest_first(table, columns))]
    if request.taxonomy and request.taxonomy.depth == 1:  # In a deeper one, the other levels hold labels that are new.
        readings += [LabelColumns([position]) for position in reversed(columns)]
    return [reading for reading in readings if _known_share(table, request, reading) > 0.9]


def _by_content(table: Table, request: Request, taken: set[int | None]) -> list[LabelColumns]:
    """The readings that the strongest kind of evidence points to."""
    columns = _readable(table, taken)
    marks = _mark_columns(table, request, taken)
    repeating = [at for at in columns if len(set(table.sample(at))) < len(table.sample(at))]
    others = [position for position in repeating if position not in marks]
    known = [at for at in others[:_CHECKED_COLUMNS] if known_share(table.sample(at), request) > 0.5]
    paths = [position for position in columns if any(map(PATH.search, table.sample(position)))]
    chain = LabelColumns(levels.coarsest_first(table, repeating), "levels")
    are_known = known_share([table.titles[position] for position in marks], request) > 0.5
    if are_known or (not known and not paths and len(marks) > len(others) + 1):
        return [LabelColumns(marks, "marks")]
    if not paths and levels.is_chain(table, chain.positions):
        if not known or _known_share(table, request, chain) > 0.5:
            return [chain]
        known = known[-1:]  # The finest level that the taxonomy holds
    if len(table.rows) < _ROWS_TO_REPEAT:
        repeating = [position for position in columns if position in repeating or are_texts(table.sample(position))]
    found = known or paths or repeating or columns
    if len(found) == 1 or known or paths:
        return [_laid_out(table, [position]) for position in found]
    return [LabelColumns(marks, "marks"), *possible_labels(table, taken)] if marks else possible_labels(table, taken)


def _lacks_labels(table: Table, request: Request, taken: set[int | None]) -> bool:
    """Whether the table may be without labels, and none of its other columns or their titles could be one."""
    if not request.may_lack_labels:
        return False
    columns = [[table.titles[at], *table.sample(at)] for at in table.filled(taken)]
    return not any(known_share(cells, request) or any(map(PATH.search, cells)) for cells in columns)


def _readable(table: Table, taken: set[int | None]) -> list[int]:
    """The filled columns, without those of JSON objects that spell no labels."""
    found = []
    for position in table.filled(taken):
        with suppress(InputError):
            labels_in(next(filter(None, table.column(position))))
            found.append(position)
    return found


def _mark_columns(table: Table, request: Request, taken: set[int | None]) -> list[int]:
    """The columns that say yes or no for one label each. A taxonomy that the user gave says which are labels."""
    titled = [at for at, title in enumerate(table.titles) if title and at not in taken and table.has_header]
    marks = [position for position in titled if are_marks(table.sample(position))]
    if request.taxonomy and not request.taxonomy.derived:
        marks = [position for position in marks if known_share([table.titles[position]], request)] or marks
    # An empty column is a rare label only among others.
    filled = [position for position in marks if table.sample(position)]
    return marks if len(filled) > 1 else []
