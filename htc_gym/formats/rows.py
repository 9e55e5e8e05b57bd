"""`Rows`, which every document reader returns, and how their label cells become a matrix of gold labels."""

import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from htc_gym.corpus import Documents, Split
from htc_gym.formats.columns import Columns, find_columns, with_new_columns
from htc_gym.formats.options import ReadOptions
from htc_gym.formats.separators import Separators, as_list
from htc_gym.formats.table import Table
from htc_gym.formats.text import line_error
from htc_gym.taxonomy import Label, Taxonomy, UnknownLabel, indicator, split_path
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log, printable


class Cell(str):
    """The text of a label cell that has not been split yet, and so may hold several labels."""


@dataclass(frozen=True)
class Rows:
    """A file's documents with their labels as found, and the line that each came from."""

    path: Path
    documents: Documents
    labels: list[list[Label]]
    lines: list[int]
    text_columns: list[str] = field(default_factory=list)

    def split_label_cells(self, separators: Separators) -> "Rows":
        """A copy in which each cell is split into its labels, and each path into its steps."""
        labels = [[one for label in row for one in _split_cell(label, separators) if one] for row in self.labels]
        return replace(self, labels=labels)

    def to_split(self, taxonomy: Taxonomy, skip_unknown: bool = False) -> Split:
        return next(to_splits([self], taxonomy, skip_unknown))


def to_splits(parts: Iterable[Rows], taxonomy: Taxonomy, skip_unknown: bool) -> Iterator[Split]:
    """Convert each batch of one file to a `Split`, whose gold labels are a sparse bool `(N, L)` matrix."""
    known, find = cache(lambda label: bool(taxonomy.matches(label))), cache(taxonomy.find)
    skipped, first = 0, 0
    for rows, following in pairwise(chain(parts, [None])):
        assert rows is not None
        kept, gold = [], []
        for row, (line, labels) in enumerate(zip(rows.lines, rows.labels, strict=True)):
            if skip_unknown and not all(map(known, labels)):
                skipped, first = skipped + 1, first or line
                continue
            try:
                gold.append([find(label) for label in labels])
            except InputError as error:
                hint = " --skip-unknown-labels skips such rows" * isinstance(error, UnknownLabel)
                raise line_error(rows.path, line, f"{error}{hint}") from None
            kept.append(row)
        if skipped and following is None:
            log.warning(
                "%s: skipped %d row(s) with a label outside the taxonomy, from line %d", rows.path, skipped, first
            )
        yield Split(rows.documents.take(kept) if skipped else rows.documents, indicator(gold, len(taxonomy)))


def labelled_batches(
    parts: Iterable[Rows], separators: Separators, labels: set[Label], taxonomy: Taxonomy, skip_unknown: bool
) -> Iterator[Split]:
    """The non-empty batches of one file to score, given the `separators` and `labels` that `survey` found in it."""

    def splits() -> Iterator[Split]:
        return to_splits((rows.split_label_cells(separators) for rows in parts), taxonomy, skip_unknown)

    if not skip_unknown and any(len(taxonomy.matches(label)) != 1 for label in labels):
        deque(splits(), 0)  # Raise the error now, and not after predicting every row before the bad one.
    found = False
    for split in filter(len, splits()):
        found = True
        yield split
    if not found:
        raise InputError(f"{next(iter(parts)).path}: no document is left to score")


def rows_of(
    tables: Iterable[Table], options: ReadOptions, labelled: bool, remembered: Sequence[str] = (), quiet: bool = False
) -> Iterator[Rows]:
    """Convert each batch of one table to `Rows`. The first batch decides what each column holds."""
    columns, first = None, 0
    for table in tables:
        if not table.rows:
            yield Rows(table.path, Documents([], []), [], [])
            continue
        if columns is None:
            table, columns = find_columns(table, options, labelled, remembered)
            if not quiet:
                _log_columns(table, columns)
        else:
            columns = with_new_columns(table, columns)
        yield _rows(table, columns, first)
        first += len(table.rows)


def _rows(table: Table, columns: Columns, first: int) -> Rows:
    ids, texts, pairs, labels = [], [], [], []
    for number, (line, cells) in enumerate(table.rows, first):
        try:
            ids.append((text_in(cells[columns.id]) if columns.id is not None else "") or str(number))
            texts.append("\n".join(filter(None, (text_in(cells[position]) for position in columns.texts))))
            pairs.append("" if columns.pair is None else text_in(cells[columns.pair]))
            found = [cells[position] for position in columns.labels]
            labels.append(
                level_path(found) if columns.are_levels else [label for cell in found for label in labels_in(cell)]
            )
        except InputError as error:
            raise line_error(table.path, line, error) from None
    documents, lines = Documents(ids, texts, pairs if any(pairs) else None), [line for line, _ in table.rows]
    return Rows(table.path, documents, labels, lines, [table.names[position] for position in columns.texts])


def _log_columns(table: Table, columns: Columns) -> None:
    roles: dict[str, Sequence[Any]] = {"text": columns.texts, "second text": [columns.pair], "id": [columns.id]}
    roles["levels" if columns.are_levels else "labels"] = columns.labels
    said = [
        f"{role} from {' + '.join(repr(table.titles[position]) for position in found)}"
        for role, found in roles.items()
        if found and None not in found
    ]
    log.info("%s: %s", table.path, printable(", ".join(said)) + ("" if table.has_header else ", with no header"))


def labels_in(cell: Any) -> list[Label]:
    """The labels in one cell: a text, or a list of labels, each of which may be a list of a path's steps."""
    if not cell:
        return []
    items = as_list(cell) if isinstance(cell, str) else cell if isinstance(cell, list) else [cell]
    if items is None:
        return [Cell(cell)]
    labels: list[Label] = []
    for item in items:
        if isinstance(item, list):
            labels += level_path(item)
        elif not isinstance(item, str):
            raise InputError(f"each label must be a string, not {item!r:.60}")
        elif item.strip():
            labels.append(item)
    return labels


def level_path(cells: list[Any]) -> list[Label]:
    """The path in a row's level cells, as a list of one label, or of none if they are all empty."""
    if odd := [cell for cell in cells if cell and not isinstance(cell, str)]:
        raise InputError(f"each level must be a string, not {odd[0]!r:.60}")
    steps = tuple(" ".join(cell.split("\n")) for cell in cells if cell)
    if not all(cells[: len(steps)]):
        raise InputError(f"the label {steps[-1]!r} has an empty level above it. Fill that in")
    return [steps] if steps else []


def survey(
    files: Iterable[Iterable[Rows]], options: ReadOptions, taxonomy: Taxonomy | None
) -> tuple[Separators, list[set[Label]]]:
    """Choose the label separators once for all the files, and return them with the set of labels in each file."""
    found: list[set[tuple[bool, Label]]] = []
    path = None
    for parts in files:
        found.append(set())
        for part in parts:
            path = path or part.path
            found[-1].update((isinstance(label, Cell), label) for row in part.labels for label in row)
    cells, items = (
        {label for is_cell, label in chain(*found) if is_cell == wanted and isinstance(label, str)}
        for wanted in (True, False)
    )
    try:
        separators = Separators(cells, items, options, taxonomy)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    has_paths = any(len(split_path(one)) > 1 for text in cells | items for one in separators.of_cell(text))
    if said := separators.describe(has_paths):
        log.info("%s: %s", path, said)
    return separators, [{one for _, label in file for one in _split_cell(label, separators) if one} for file in found]


def _split_cell(label: Label, separators: Separators) -> list[Label]:
    if isinstance(label, Cell):
        return separators.of_cell(label)
    return [separators.of_item(label) if isinstance(label, str) else label]


def text_in(cell: Any) -> str:
    if isinstance(cell, list) and all(isinstance(token, str) for token in cell):
        cell = " ".join(cell)
    if cell and not isinstance(cell, str):
        raise InputError(f"a text or an id must be a string or a list of words, not {cell!r:.60}")
    return unicodedata.normalize("NFC", cell or "")
