"""Which sheets of a workbook hold the documents. Sheets with the same columns, such as one a month, are joined."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from htc_gym.io.detect import names
from htc_gym.io.detect.cells import are_marks, count_filled, known_share
from htc_gym.io.detect.columns import Columns, column_readings, find_columns
from htc_gym.io.detect.header import document_tables, find_header
from htc_gym.io.detect.levels import is_grouping
from htc_gym.io.detect.names import TrainedColumns
from htc_gym.io.detect.readings import Reading, ask
from htc_gym.io.options import Request
from htc_gym.io.tables.excel import Sheet, filled_width, read_sheets
from htc_gym.io.tables.table import HEADER_WITHIN_ROWS, Row, Table, batches, column_name, join_sheets
from htc_gym.io.text import check_unpacked
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log

_REFERENCE_SHEET = re.compile(
    r"code ?(book|list|frame)|codes$|taxonomy|hierarchy|legend|read ?me|instruction|guide|lookup|glossary|definition"
    r"|dictionary|^(categories|labels|key|notes|summary|pivot|about|info)$",
    re.IGNORECASE,
)
_COMPARED_ROWS = 200


class _Workbook:
    """A workbook's path and what is asked of it. Each sheet's table is built only once."""

    def __init__(self, path: Path, request: Request) -> None:
        self.path = path
        self.request = request
        self._tables: dict[str, Table] = {}

    def table(self, sheet: Sheet) -> Table:
        if sheet.name not in self._tables:
            self._tables[sheet.name] = _build_table(self.path, sheet, self.request)
        return self._tables[sheet.name]


class _Candidate(NamedTuple):
    """A sheet that has texts, with its likeliest reading."""

    sheet: Sheet
    table: Table
    columns: Columns
    is_codebook: bool  # Whether it lists each label once, and so describes the labels and does not use them

    @property
    def has_labels(self) -> bool:
        return any(map(self.table.sample, self.columns.labels.positions))

    @property
    def is_reference(self) -> bool:
        """Whether the sheet's name, such as `Read me` or `Legend`, says that it holds no documents."""
        return bool(_REFERENCE_SHEET.search(self.sheet.name))

    @property
    def text_names(self) -> set[str]:
        return {self.table.names[position] for position in self.columns.texts}

    @property
    def label_names(self) -> set[str]:
        return {self.table.names[position] for position in self.columns.labels.positions}


def workbook_tables(path: Path, request: Request, size: int | None, quiet: bool) -> Iterator[Table]:
    """The documents of a workbook, `size` rows at a time. Every sheet that is left out is reported."""
    workbook = _Workbook(path, request)
    if request.options.sheet:
        chosen = [read_sheets(path, name)[0] for name in dict.fromkeys(request.options.sheet)]
    else:
        chosen = _sheets_of_documents(workbook, quiet)
    table = join_sheets({sheet.name: workbook.table(sheet) for sheet in chosen})
    return (replace(table, rows=batch) for batch in batches(table.rows, size))


def _sheets_of_documents(workbook: _Workbook, quiet: bool) -> list[Sheet]:
    path = workbook.path
    sheets = read_sheets(path)
    filled = [sheet for sheet in sheets if any(any(cells) for _, cells in sheet.rows)]
    if not filled:
        return sheets[:1]
    if len(filled) == 1:
        return filled
    chosen = _choose(workbook, filled)
    if not quiet:
        read = [sheet.name for sheet in chosen]
        left_out = [sheet.name for sheet in filled if sheet.name not in read]
        log.info("%s: reading %d sheet(s): %s", path, len(read), list_first_few(read))
        if left_out:
            log.warning("%s: left out %d sheet(s): %s. See --sheet", path, len(left_out), list_first_few(left_out))
    return chosen


def _choose(workbook: _Workbook, sheets: list[Sheet]) -> list[Sheet]:
    """The best sheet and those that continue it. If others may hold documents too, the user is asked."""
    request = workbook.request
    visible = [sheet for sheet in sheets if not sheet.is_hidden]
    if not visible:
        visible = sheets
    candidates: list[_Candidate] = []
    if len(visible) > 1 and request.options.join_sheets:
        candidates = list(filter(None, (_as_candidate(workbook, sheet) for sheet in visible)))
    if not candidates:
        return [max(visible, key=lambda sheet: _known_names_and_rows(sheet, request))]

    best = max(candidates, key=lambda candidate: _rank(candidate, request))
    chosen = []
    rivals = []
    for candidate in candidates:
        if candidate is best:
            chosen.append(candidate)
        elif candidate.is_reference:
            continue
        elif _continues(candidate, best):
            chosen.append(candidate)
        elif _is_rival(candidate, best, request):
            rivals.append(candidate)
    if rivals:
        if TrainedColumns.of(request.remembered).missing_from(best.table):
            find_columns(best.table, request)  # Its error names a column of training that was renamed.
        readings = [_as_reading(chosen)] + [_as_reading([rival]) for rival in rivals]
        doubt = "several sheets could hold documents, and their columns differ. To read them all, give them one header"
        raise ask(workbook.path, doubt, readings, rivals[0].table.top_rows())
    return [candidate.sheet for candidate in chosen]


def _as_reading(candidates: list[_Candidate]) -> Reading:
    sheet_names = [candidate.sheet.name for candidate in candidates]
    return Reading(f"The documents are on {list_first_few(sheet_names)}", [("sheet", name) for name in sheet_names])


def _known_names_and_rows(sheet: Sheet, request: Request) -> tuple[int, int]:
    """A sort key: the number of known names in the sheet's header, and then of filled rows near its top."""
    top = [row for row in sheet.rows[:_COMPARED_ROWS] if any(row[1])]
    if not top:
        return -1, 0
    return find_header(top, names.known_columns(request)).hits, len(top)


def _as_candidate(workbook: _Workbook, sheet: Sheet) -> _Candidate | None:
    """The sheet with its likeliest reading, or None if it has no texts.

    A sheet with a renamed column or no labels is a candidate too, so that it is not passed over for a sheet of notes.
    """
    request = workbook.request
    options = request.options.model_copy(update={"verdict_column": ""})
    try:
        table = workbook.table(sheet)
    except InputError:
        headerless = request._replace(options=options.model_copy(update={"header_row": 0}))
        table = _build_table(workbook.path, sheet, headerless)
    if not table.rows:
        return None
    attempts = [True, False] if request.labelled else [False]
    for labelled in attempts:
        lenient = request._replace(options=options, labelled=labelled, requires_remembered=False)
        with suppress(InputError):
            readings = column_readings(table, lenient)
            if readings:
                return _Candidate(sheet, table, readings[0], _lists_each_label_once(table, readings[0], request))
    return None


def _lists_each_label_once(table: Table, columns: Columns, request: Request) -> bool:
    positions = columns.labels.positions
    if not positions:
        others = table.filled(columns.texts)
        positions = [position for position in others if known_share(table.sample(position), request) > 0.9]
    rows = (tuple(cells[position] for position in positions) for _, cells in table.rows)
    labels = list(filter(any, rows))
    return len(labels) > 1 and len(set(labels)) == len(labels)


def _rank(candidate: _Candidate, request: Request) -> tuple[int, ...]:
    """A sort key, which is greatest for the sheet that is likeliest to hold the documents."""
    trained = TrainedColumns.of(request.remembered)
    trained_columns = len(trained.texts) - len(trained.missing_from(candidate.table))
    return (
        candidate.has_labels,
        not candidate.is_reference,
        trained_columns,
        candidate.table.has_header,
        not candidate.is_codebook,
        len(candidate.table.rows),
    )


def _continues(candidate: _Candidate, best: _Candidate) -> bool:
    """Whether a sheet has the same columns in use as the best one, or all of them but the labels."""
    if not (candidate.table.has_header and best.table.has_header):
        return False
    own_names = set(filter(None, candidate.table.names))
    best_names = set(filter(None, best.table.names))
    if own_names == best_names:
        return True
    if candidate.is_codebook or not best.text_names <= own_names:
        return False
    return best.label_names <= own_names or own_names <= best_names - best.label_names


def _is_rival(candidate: _Candidate, best: _Candidate, request: Request) -> bool:
    """Whether another sheet may hold documents too, and is not of notes, of labels or of something unrelated."""
    if candidate.is_codebook:
        return False
    if request.labelled:
        return candidate.has_labels
    if len(candidate.table.names) == len(best.table.names):
        return True
    if not candidate.table.has_header:
        return False
    known = names.known_columns(request)
    is_named = any(map(known, candidate.text_names))
    is_best_named = any(map(known, best.text_names))
    shares_a_column = not set(candidate.table.names).isdisjoint(best.table.names)
    return is_named or not is_best_named or shares_a_column


def _build_table(path: Path, sheet: Sheet, request: Request) -> Table:
    """A sheet's table, with every column that holds anything, and a merged label title over each of its columns."""
    width = filled_width(sheet.rows)
    check_unpacked(path, width * sum(any(cells) for _, cells in sheet.rows))
    rows: list[Row] = []
    for line, cells in sheet.rows:
        if any(cells):
            rows.append((line, (cells + [""] * width)[:width]))
        else:
            rows.append((line, []))
    table = next(document_tables(path, _with_one_header_row(rows, sheet.spans), request))
    titles = list(table.titles)
    for line, span in sheet.spans:
        if line == table.header_line and span.start < width and _is_label_title(titles[span.start]):
            for position in range(span.start + 1, min(span.stop, width)):
                titles[position] = titles[span.start] if table.sample(position) else ""
    return replace(table, titles=titles)


def _with_one_header_row(rows: list[Row], spans: list[tuple[int, range]]) -> list[Row]:
    """Join a header of two rows, in which a merged title such as `Classification` stands over `Main` and `Sub`.

    `rows` has a row for every line, and lines count from 1. `spans` has each merged cell's line and columns.
    """
    # Only titles, of one cell each, may stand above the header.
    line = next((line for line, cells in rows[:HEADER_WITHIN_ROWS] if count_filled(cells) > 1), len(rows))
    if line == len(rows):
        return rows
    _, upper = rows[line - 1]
    _, lower = rows[line]
    body = rows[line + 1 :]
    if not lower:
        return rows

    merged = {}  # The filled cells of the body, in each column that is under a merged title
    for span_line, span in spans:
        if span_line == line:
            for position in range(span.start, min(span.stop, len(upper))):
                merged[position] = [cells[position] for _, cells in body if cells and cells[position]]
    unmerged = [position for position, title in enumerate(upper) if title and position not in merged]
    if not merged or not unmerged:
        return rows
    # A second row of titles has nothing new under the other titles, and under the merged ones no value of the body.
    if any(lower[position] not in ("", upper[position]) for position in unmerged):
        return rows
    if any(not lower[position] or lower[position] in cells for position, cells in merged.items()):
        return rows

    above = rows[: line - 1]
    # A title such as `Category` already says that its columns hold labels, which `Main` and `Detail` would not.
    if _is_label_title(upper[min(merged)]) and not all(map(are_marks, merged.values())):
        return [*above, (line, upper), (line + 1, []), *body]
    titles = [second or first for first, second in zip(upper, lower, strict=True)]
    return [*above, (line, []), (line + 1, titles), *body]


def _is_label_title(title: str) -> bool:
    return is_grouping(column_name(title).rstrip("s"))
