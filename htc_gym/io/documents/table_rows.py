"""Turning a table into documents and their labels, and telling the user how it was read."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from htc_gym.corpus import Documents, RowNumber
from htc_gym.io.detect.columns import Columns, find_columns, with_new_columns
from htc_gym.io.detect.header import FooterFinder, is_summary
from htc_gym.io.detect.label_columns import LabelColumns, top_level_names
from htc_gym.io.detect.names import TrainedColumns
from htc_gym.io.documents.annotation_tools import has_annotations, latest_annotations, reply_in, with_verdicts
from htc_gym.io.documents.label_cells import as_mark, labels_in, level_path, multi_hot_labels, position_labels
from htc_gym.io.documents.rows import Rows
from htc_gym.io.options import ReadOptions, Request
from htc_gym.io.tables.excel import NO_SAVED_VALUES, is_unsaved_formula
from htc_gym.io.tables.table import Row, Table
from htc_gym.io.text import line_error
from htc_gym.taxonomy import Label, Taxonomy
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError
from htc_gym.utils.normalising import normalise
from htc_gym.utils.progress import list_first_few, log

_AFTER_FIRST_LABEL = re.compile(r"[|;,#+&~^@{\n\u3001\uff00-\uff65]")


def rows_of(tables: Iterable[Table], request: Request, quiet: bool = False) -> Iterator[Rows]:
    """Convert each batch of one table to `Rows`. The first batch decides what each column holds."""
    tables = iter(tables)
    first = next(tables)
    if not first.rows:
        yield Rows(first.path, Documents([], []), [], [], [])
        return
    first, columns = find_columns(first, request)
    if not quiet:
        _report_columns(first, columns)
    if request.taxonomy is None and request.options.label_separator is None:
        _refuse_too_many_labels(first, columns.labels)
    batches = _batches_to_read(first, tables, columns, request, quiet)

    footers = FooterFinder(columns, request)
    label_reader = _LabelReader(first, columns.labels, request.taxonomy)
    rows_before = 0
    for table in batches:
        if rows_before:
            columns = with_new_columns(table, columns)
        left_out = footers.find(table)
        positions = [position for position in range(len(table.rows)) if position not in left_out]
        kept = replace(table, rows=[table.rows[position] for position in positions])
        if not quiet:
            _report_rows(table, "that are not documents", [table.rows[position] for position in sorted(left_out)])
        if not quiet and not request.labelled:
            _report_possible_footer(kept)
        if request.options.fill_down:
            label_reader.fill_down(table.rows)  # Through the rows left out too, which may be section headings.
        _refuse_formula_texts(kept, columns)
        _check_empty_texts(kept, columns, warn=not quiet and not request.labelled)

        row_numbers = [rows_before + position for position in positions]
        rows = _read_rows(kept, row_numbers, columns, label_reader, request.options)
        if columns.verdict is not None:
            replies = [reply_in(table, line, cells[columns.verdict]) for line, cells in kept.rows]
            rows = with_verdicts(rows, replies, request.taxonomy, quiet)
        yield rows
        rows_before += len(table.rows)


def text_in(cell: Any) -> str:
    """The text of a cell that holds a string or a list of words, normalised to NFC."""
    if isinstance(cell, list) and all(isinstance(token, str) for token in cell):
        cell = " ".join(cell)
    if cell and not isinstance(cell, str):
        raise InputError(f"a text or an id must be a string or a list of words, not {cell!r:.60}")
    return normalise("NFC", str(cell or ""))


class _LabelReader:
    """Reads the labels of a table's rows in turn, in any layout of its columns. It is made from the first batch."""

    def __init__(self, table: Table, columns: LabelColumns, taxonomy: Taxonomy | None) -> None:
        self._columns = columns
        self._is_sheet = table.is_sheet
        self._titles = [table.titles[position] for position in columns.positions]
        self._above: list[Any] = [""] * len(columns.positions)
        self._position_labels = position_labels(columns.width, taxonomy)
        self._top_level_names = top_level_names(table, columns)

    def fill_down(self, rows: list[Row]) -> None:
        """Copy the labels above into blank cells. A filled level starts a new path, so none is copied below it."""
        positions = self._columns.positions
        for _, row in rows:
            cells = [row[position] for position in positions]
            if any(cells) and self._columns.layout == "levels":
                first_filled = next(level for level, cell in enumerate(cells) if cell)
                self._above = self._above[:first_filled] + cells[first_filled:]
            elif any(cells):
                self._above = cells
            for position, cell in zip(positions, self._above, strict=True):
                row[position] = cell

    def read(self, row: list[Any]) -> list[Label] | None:
        """The labels of a row, or None if its label cells are blank."""
        if not self._columns.positions:
            return None
        cells = [row[position] for position in self._columns.positions]
        if self._is_sheet:
            for cell in cells:
                if is_unsaved_formula(cell):
                    raise InputError(f"the label is the formula {cell[:60]!r}, and {NO_SAVED_VALUES}")
        match self._columns.layout:
            case "levels":
                return self._path(cells)
            case "marks":
                return self._marked(cells)
            case "multi-hot":
                return multi_hot_labels(cells[0], self._position_labels)
        if len(cells) == 1:
            return labels_in(cells[0])
        filled = [labels for labels in map(labels_in, cells) if labels is not None]
        if not filled:
            return None
        return [label for labels in filled for label in labels]

    def _path(self, cells: list[Any]) -> list[Label] | None:
        if not cells[0] and self._top_level_names and str(cells[1]) in self._top_level_names:
            cells = cells[1:]
        try:
            return level_path(cells) or None
        except InputError as error:
            if cells[0]:
                raise
            raise InputError(f"{error}, or give --fill-down if an empty cell repeats the one above") from None

    def _marked(self, cells: list[Any]) -> list[Label] | None:
        labels: list[Label] = []
        for title, cell in zip(self._titles, cells, strict=True):
            is_set = as_mark(cell) if cell else False
            if is_set is None:
                raise InputError(f"the column {title!r} is for one label, so it must hold 0 or 1, not {cell!r:.60}")
            if is_set:
                labels.append(title)
        return labels if any(cells) else None


def _batches_to_read(
    first: Table, later: Iterable[Table], columns: Columns, request: Request, quiet: bool
) -> Iterable[Table]:
    """Every batch, with the columns of the first. If a document may have several rows, far apart, there is just one."""
    batches = chain([first], (table.with_columns_of(first) for table in later))
    merges_annotations = request.labelled and has_annotations(first) and request.options.verdict_column != ""
    if not merges_annotations and columns.verdict is None:
        return batches
    whole = replace(first, rows=[row for table in batches for row in table.rows])
    if merges_annotations:
        whole = latest_annotations(whole, columns.labels.positions, quiet)
    return [whole]


def _read_rows(
    table: Table, row_numbers: list[int], columns: Columns, label_reader: _LabelReader, options: ReadOptions
) -> Rows:
    """Read a document from each row. Its number in the whole table is its id if it has no other."""
    ids = []
    texts = []
    pairs = []
    labels = []
    for number, (line, cells) in zip(row_numbers, table.rows, strict=True):
        try:
            own_id = "" if columns.id is None else text_in(cells[columns.id])
            ids.append(own_id or RowNumber(number))
            parts = [text_in(cells[position]) for position in columns.texts]
            texts.append("\n".join(filter(None, parts)))
            pairs.append("" if columns.pair is None else text_in(cells[columns.pair]))
            labels.append(label_reader.read(cells))
        except InputError as error:
            raise line_error(table.path, line, error) from None
    lines = [line for line, _ in table.rows]
    rows = Rows.of(table.path, Documents.of_texts(ids, texts, pairs), labels, lines, options)
    trained = TrainedColumns([table.titles[position] for position in columns.texts])
    if columns.pair is not None and any(pairs):
        trained = trained._replace(pair=table.titles[columns.pair])
    return replace(rows, text_columns=trained.remembered(), label_columns=_label_options(table, columns.labels))


def _label_options(table: Table, columns: LabelColumns) -> ReadOptions:
    """The options that name these label columns, if their titles would find them in another file."""
    names = [table.names[position] for position in columns.positions]
    has_own_titles = table.has_header and all(names) and len(set(names)) == len(names)
    if not has_own_titles or columns.layout == "marks":
        return ReadOptions()
    titles = [table.titles[position] for position in columns.positions]
    return ReadOptions.model_validate({columns.setting: titles})


def _refuse_too_many_labels(table: Table, columns: LabelColumns) -> None:
    """Count the paths that the cells start with. That is far quicker than reading the labels, and never gives more."""
    if columns.layout not in ("cells", "levels") or len(table.rows) < limits.LABELS / limits.DEPTH:
        return
    nodes: set[tuple[str, ...]] = set()
    positions = columns.positions
    if columns.layout == "cells":
        positions = positions[:1]
    label_columns = [map(str, table.column(position)) for position in positions]
    distinct_rows = dict.fromkeys(zip(*label_columns, strict=True))
    for cells in distinct_rows:
        path = " > ".join(filter(None, cells))
        first_label = _AFTER_FIRST_LABEL.split(path, maxsplit=1)[0]
        steps = tuple(first_label.split(" > ", limits.DEPTH))
        nodes.update(steps[:end] for end in range(1, len(steps) + 1))
        if len(nodes) > limits.LABELS + 1:  # A blank is among them.
            raise InputError(f"{table.path}: it has more than {limits.LABELS:,} labels, which is the limit")


def _refuse_formula_texts(table: Table, columns: Columns) -> None:
    """Refuse a text column that is mostly formulas with no saved values."""
    if not table.is_sheet:
        return
    for position in columns.texts:
        lines = [line for line, cells in table.rows if is_unsaved_formula(cells[position])]
        if 2 * len(lines) > len(table.rows):
            raise line_error(table.path, lines[0], f"the texts are formulas, and {NO_SAVED_VALUES}")


def _check_empty_texts(table: Table, columns: Columns, warn: bool) -> None:
    """Refuse a JSON record that has its text under another key. With `warn`, report the other rows that have none."""
    empty_rows = table.rows
    for position in columns.texts:
        empty_rows = [(line, cells) for line, cells in empty_rows if not cells[position]]
    if not empty_rows:
        return
    usual_columns = set(columns.used())
    for _, cells in table.rows:
        if any(cells[position] for position in columns.texts):
            usual_columns.update(position for position, cell in enumerate(cells) if cell)
    title = table.titles[columns.texts[-1]]
    for line, cells in empty_rows:
        lacks_text_keys = all(cells[position] is None for position in columns.texts)
        unusual = [position for position, cell in enumerate(cells) if cell and position not in usual_columns]
        if lacks_text_keys and unusual:
            cause = f"the record has no {title!r}, but has {table.titles[unusual[0]]!r}"
            raise line_error(table.path, line, f"{cause}. Give --text-column for each key that holds a text")
    if warn and len(table.titles) > 1:
        first_line, _ = empty_rows[0]
        log.warning("%s: %d row(s) have no %r, from line %s", table.path, len(empty_rows), title, first_line)


def _report_possible_footer(table: Table) -> None:
    if table.is_sheet and table.rows:
        line, cells = table.rows[-1]
        if is_summary(cells):
            log.warning("%s, line %s: this may be a footer, but it is answered too", table.path, line)


def _report_columns(table: Table, columns: Columns) -> None:
    """Name the role of every filled column."""
    roles = {
        "text": columns.texts,
        "second text": [] if columns.pair is None else [columns.pair],
        "id": [] if columns.id is None else [columns.id],
        columns.labels.role: columns.labels.positions,
        "verdicts": [] if columns.verdict is None else [columns.verdict],
    }
    message = ", ".join(f"{role} from {table.shown(positions)}" for role, positions in roles.items() if positions)
    if not table.has_header:
        message += ", with no header"
    unused = table.filled(columns.used())
    if unused:
        message += f". Not used: {table.shown(unused, ', ')}"
    log.info("%s: %s", table.path, message)
    _report_rows(table, "above the table", table.above)


def _report_rows(table: Table, which: str, rows: list[Row]) -> None:
    """Warn of rows that were left out, quoting how the first few begin."""
    if rows:
        starts = list_first_few([next(filter(None, cells), "") for _, cells in rows])
        first_line, _ = rows[0]
        log.warning("%s: left out %d row(s) %s, from line %s: %s", table.path, len(rows), which, first_line, starts)
