"""Turning a table into documents and their labels, and telling the user how it was read."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from htc_gym.corpus import Documents, RowNumber
from htc_gym.io.detect.columns import Columns, find_columns, with_new_columns
from htc_gym.io.detect.footers import FooterFinder, is_summary
from htc_gym.io.detect.label_columns import LabelColumns
from htc_gym.io.detect.trained_columns import TrainedColumns
from htc_gym.io.documents import verdicts
from htc_gym.io.documents.row_labels import LabelReader
from htc_gym.io.documents.rows import Rows
from htc_gym.io.options import ReadOptions, Request
from htc_gym.io.tables.excel import NO_SAVED_VALUES, is_unsaved_formula
from htc_gym.io.tables.table import Row, Table
from htc_gym.io.text import line_error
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
    top, columns = find_columns(first, request)
    if not quiet:
        _report_columns(top, columns)
    if request.taxonomy is None and request.options.label_separator is None:
        _refuse_too_many_labels(top, columns.labels)
    parts: Iterable[Table] = chain([top], (table.with_columns_of(top) for table in tables))
    merges_annotations = request.labelled and verdicts.has_annotations(top) and request.options.verdict_column != ""
    if merges_annotations or columns.verdict is not None:
        # The rows about one document may be far apart.
        whole = replace(top, rows=[row for table in parts for row in table.rows])
        parts = [verdicts.latest_annotations(whole, columns.labels.positions, quiet) if merges_annotations else whole]

    footers = FooterFinder(columns, request)
    reader = LabelReader(top, columns.labels, request.taxonomy)
    count = 0
    for table in parts:
        columns = with_new_columns(table, columns) if count else columns
        left_out = footers.find(table)
        kept = [(count + at, row) for at, row in enumerate(table.rows) if at not in left_out]
        if not quiet:
            _report_rows(table, "that are not documents", [table.rows[position] for position in sorted(left_out)])
        if kept and table.is_sheet and not (quiet or request.labelled):
            _, (line, cells) = kept[-1]
            if is_summary(cells):
                log.warning("%s, line %s: this may be a footer, but it is answered too", table.path, line)
        if request.options.fill_down:
            reader.fill_down(table.rows)  # Through the rows left out too, which may be section headings.
        _check_texts(table, columns, [row for _, row in kept], warn=not quiet and not request.labelled)
        rows = _rows(table, columns, reader, kept, request)
        if columns.verdict is not None:
            replies = [verdicts.reply_in(table, line, cells[columns.verdict]) for _, (line, cells) in kept]
            rows = verdicts.with_verdicts(rows, replies, request.taxonomy, quiet)
        yield rows
        count += len(table.rows)


def text_in(cell: Any) -> str:
    if isinstance(cell, list) and all(isinstance(token, str) for token in cell):
        cell = " ".join(cell)
    if cell and not isinstance(cell, str):
        raise InputError(f"a text or an id must be a string or a list of words, not {cell!r:.60}")
    return normalise("NFC", str(cell or ""))


def _rows(table: Table, columns: Columns, reader: LabelReader, rows: list[tuple[int, Row]], request: Request) -> Rows:
    """Each of `rows` comes with its number in the whole table, which is its id if it has no other."""
    ids = []
    texts = []
    pairs = []
    labels = []
    for number, (line, cells) in rows:
        try:
            ids.append((text_in(cells[columns.id]) if columns.id is not None else "") or RowNumber(number))
            texts.append("\n".join(filter(None, [text_in(cells[position]) for position in columns.texts])))
            pairs.append("" if columns.pair is None else text_in(cells[columns.pair]))
            labels.append(reader.read(cells) if columns.labels.positions else None)
        except InputError as error:
            raise line_error(table.path, line, error) from None
    documents = Documents(ids, texts, pairs if any(pairs) else None)
    found = Rows.of(table.path, documents, labels, [line for _, (line, _) in rows], request.options)
    names = [table.names[position] for position in columns.labels.positions]
    is_reusable = table.has_header and columns.labels.layout != "marks" and all(names) and len({*names}) == len(names)
    titles = [table.titles[position] for position in columns.labels.positions]
    trained = TrainedColumns([table.titles[position] for position in columns.texts])
    if columns.pair is not None and any(pairs):
        trained = trained._replace(pair=table.titles[columns.pair])
    return replace(
        found,
        text_columns=trained.remembered(),
        label_columns=ReadOptions.model_validate({columns.labels.setting: titles} if is_reusable else {}),
    )


def _refuse_too_many_labels(table: Table, columns: LabelColumns) -> None:
    """Count the paths that the cells start with. That is far quicker than reading the labels, and never gives more."""
    if columns.layout not in ("cells", "levels") or len(table.rows) < limits.LABELS / limits.DEPTH:
        return
    nodes: set[tuple[str, ...]] = set()
    positions = columns.positions if columns.layout == "levels" else columns.positions[:1]
    rows = zip(*(map(str, table.column(position)) for position in positions), strict=True)
    for cells in dict.fromkeys(rows):
        first_label = _AFTER_FIRST_LABEL.split(" > ".join(filter(None, cells)), maxsplit=1)[0]
        steps = tuple(first_label.split(" > ", limits.DEPTH))
        nodes.update(steps[:end] for end in range(1, len(steps) + 1))
        if len(nodes) > limits.LABELS + 1:  # A blank is among them.
            raise InputError(f"{table.path}: it has more than {limits.LABELS:,} labels, which is the limit")


def _check_texts(table: Table, columns: Columns, rows: list[Row], warn: bool) -> None:
    """Refuse texts that are formulas with no values, and a JSON record that has its text under another key."""
    for position in columns.texts if table.is_sheet else []:
        formulas = [row for row in rows if is_unsaved_formula(row[1][position])]
        if 2 * len(formulas) > len(rows):
            raise line_error(table.path, formulas[0][0], f"the texts are formulas, and {NO_SAVED_VALUES}")
    empty = rows
    for position in columns.texts:
        empty = [row for row in empty if not row[1][position]]
    if not empty:
        return
    title = table.titles[columns.texts[-1]]
    keys = {at for _, cells in rows if any(cells[at] for at in columns.texts) for at, cell in enumerate(cells) if cell}
    for line, cells in empty:
        others = [at for at, cell in enumerate(cells) if cell and at not in keys and at not in columns.used()]
        if others and all(cells[position] is None for position in columns.texts):
            cause = f"the record has no {title!r}, but has {table.titles[others[0]]!r}"
            raise line_error(table.path, line, f"{cause}. Give --text-column for each key that holds a text")
    if warn and len(table.titles) > 1:
        log.warning("%s: %d row(s) have no %r, from line %s", table.path, len(empty), title, empty[0][0])


def _report_columns(table: Table, columns: Columns) -> None:
    """Name the role of every filled column."""
    roles = {
        "text": columns.texts,
        "second text": [] if columns.pair is None else [columns.pair],
        "id": [] if columns.id is None else [columns.id],
        columns.labels.role: columns.labels.positions,
        "verdicts": [] if columns.verdict is None else [columns.verdict],
    }
    said = ", ".join(f"{role} from {table.shown(found)}" for role, found in roles.items() if found)
    if not table.has_header:
        said += ", with no header"
    unused = table.filled(columns.used())
    if unused:
        said += f". Not used: {table.shown(unused, ', ')}"
    log.info("%s: %s", table.path, said)
    _report_rows(table, "above the table", table.above)


def _report_rows(table: Table, which: str, rows: list[Row]) -> None:
    """Warn of rows that were left out, quoting how the first few begin."""
    if rows:
        starts = list_first_few([next(filter(None, cells), "") for _, cells in rows])
        log.warning("%s: left out %d row(s) %s, from line %s: %s", table.path, len(rows), which, rows[0][0], starts)
