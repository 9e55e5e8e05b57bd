"""Which sheets of a workbook hold the documents. Sheets with the same columns, such as one a month, are joined."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from htc_gym.io.batches import batches
from htc_gym.io.detect import names
from htc_gym.io.detect.cells import are_marks, known_share
from htc_gym.io.detect.columns import Columns, column_readings, find_columns
from htc_gym.io.detect.header import document_tables, find_header
from htc_gym.io.detect.levels import is_grouping
from htc_gym.io.detect.readings import Reading, ask
from htc_gym.io.detect.trained_columns import TrainedColumns
from htc_gym.io.options import Request
from htc_gym.io.tables.excel import Sheet, filled_width, read_sheets
from htc_gym.io.tables.table import HEADER_WITHIN_ROWS, Row, Table, column_name, join_sheets
from htc_gym.io.text import check_unpacked
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log

_REFERENCE_SHEET = re.compile(
    r"code ?(book|list|frame)|codes$|taxonomy|hierarchy|legend|read ?me|instruction|guide|lookup|glossary|definition"
    r"|dictionary|^(categories|labels|key|notes|summary|pivot|about|info)$",
    re.IGNORECASE,
)
_COMPARED_ROWS = 200


class _Candidate(NamedTuple):
    """A sheet that has texts, with its likeliest reading."""

    sheet: Sheet
    table: Table
    columns: Columns
    is_codebook: bool  # Whether it lists each label once, and so describes the labels and does not use them

    @property
    def has_labels(self) -> bool:
        return any(map(self.table.sample, self.columns.labels.positions))

    def names(self, positions: list[int]) -> set[str]:
        return {self.table.names[position] for position in positions}


def workbook_tables(path: Path, request: Request, size: int | None, quiet: bool) -> Iterator[Table]:
    """The documents of a workbook, `size` rows at a time. Every sheet that is left out is reported."""
    if request.options.sheet:
        chosen = [read_sheets(path, name)[0] for name in dict.fromkeys(request.options.sheet)]
    else:
        sheets = read_sheets(path)
        filled = [sheet for sheet in sheets if any(any(cells) for _, cells in sheet.rows)]
        chosen = _choose(path, filled, request) if len(filled) > 1 else filled or sheets[:1]
        read = [sheet.name for sheet in chosen]
        left_out = [sheet.name for sheet in filled if sheet.name not in read]
        if len(filled) > 1 and not quiet:
            log.info("%s: reading %d sheet(s): %s", path, len(read), list_first_few(read))
        if left_out and not quiet:
            log.warning("%s: left out %d sheet(s): %s. See --sheet", path, len(left_out), list_first_few(left_out))
    table = join_sheets({sheet.name: _table(path, sheet, request) for sheet in chosen})
    return (replace(table, rows=batch) for batch in batches(table.rows, size))


def _choose(path: Path, sheets: list[Sheet], request: Request) -> list[Sheet]:
    visible = [sheet for sheet in sheets if not sheet.is_hidden] or sheets
    candidates: list[_Candidate] = []
    if len(visible) > 1 and request.options.join_sheets:
        candidates = list(filter(None, (_as_candidate(path, sheet, request) for sheet in visible)))
    if not candidates:
        return [max(visible, key=lambda sheet: _known_names_and_rows(sheet, request))]
    best = max(candidates, key=lambda candidate: _rank(candidate, request))
    others = [one for one in candidates if one is not best and not _REFERENCE_SHEET.search(one.sheet.name)]
    chosen = [one for one in candidates if one is best or (one in others and _continues(one, best))]
    rivals = [one for one in others if one not in chosen and _is_rival(one, best, request)]
    if rivals:
        if TrainedColumns.of(request.remembered).missing_from(best.table):
            find_columns(best.table, request)  # It names a column of training that was renamed.
        groups = [chosen, *([rival] for rival in rivals)]
        readings = [
            Reading(
                f"The documents are on {list_first_few([one.sheet.name for one in group])}",
                [("sheet", one.sheet.name) for one in group],
            )
            for group in groups
        ]
        doubt = "several sheets could hold documents, and their columns differ. To read them all, give them one header"
        raise ask(path, doubt, readings, rivals[0].table.top_rows())
    return [one.sheet for one in chosen]


def _known_names_and_rows(sheet: Sheet, request: Request) -> tuple[int, int]:
    top = [row for row in sheet.rows[:_COMPARED_ROWS] if any(row[1])]
    return find_header(top, names.known_columns(request)).hits if top else -1, len(top)


def _as_candidate(path: Path, sheet: Sheet, request: Request) -> _Candidate | None:
    """A sheet with a renamed column or no labels is one too, so that it is not passed over for a sheet of notes."""
    options = request.options.model_copy(update={"verdict_column": ""})
    try:
        table = _table(path, sheet, request)
    except InputError:
        table = _table(path, sheet, request._replace(options=options.model_copy(update={"header_row": 0})))
    for labelled in dict.fromkeys([request.labelled, False]):
        lenient = request._replace(options=options, labelled=labelled, requires_remembered=False)
        with suppress(InputError):
            readings = column_readings(table, lenient) if table.rows else []
            if readings:
                return _Candidate(sheet, table, readings[0], _lists_each_label_once(table, readings[0], request))
    return None


def _lists_each_label_once(table: Table, columns: Columns, request: Request) -> bool:
    known = [at for at in table.filled(columns.texts) if known_share(table.sample(at), request) > 0.9]
    rows = (tuple(cells[at] for at in columns.labels.positions or known) for _, cells in table.rows)
    labels = [row for row in rows if any(row)]
    return len(set(labels)) == len(labels) > 1


def _rank(one: _Candidate, request: Request) -> tuple[int, ...]:
    trained = TrainedColumns.of(request.remembered)
    trained_on = len(trained.texts) - len(trained.missing_from(one.table))
    is_reference = bool(_REFERENCE_SHEET.search(one.sheet.name))
    return one.has_labels, not is_reference, trained_on, one.table.has_header, not one.is_codebook, len(one.table.rows)


def _continues(one: _Candidate, best: _Candidate) -> bool:
    """Whether a sheet has the same columns in use as the best one, or all of them but the labels."""
    if not (one.table.has_header and best.table.has_header):
        return False
    own = set(filter(None, one.table.names))
    wanted = set(filter(None, best.table.names))
    labels = best.names(best.columns.labels.positions)
    has_columns = best.names(best.columns.texts) <= own and (labels <= own or own <= wanted - labels)
    return own == wanted or (has_columns and not one.is_codebook)


def _is_rival(one: _Candidate, best: _Candidate, request: Request) -> bool:
    """Whether another sheet may hold documents too, and is not of notes, of labels or of something unrelated."""
    if one.is_codebook or (request.labelled and not one.has_labels):
        return False
    if request.labelled or len(one.table.names) == len(best.table.names):
        return True
    known = names.known_columns(request)
    is_named = any(map(known, one.names(one.columns.texts)))
    is_best_named = any(map(known, best.names(best.columns.texts)))
    return one.table.has_header and (is_named or not is_best_named or bool({*one.table.names} & {*best.table.names}))


def _table(path: Path, sheet: Sheet, request: Request) -> Table:
    """A sheet's table, with every column that holds anything, and a merged label title over each of its columns."""
    width = filled_width(sheet.rows)
    check_unpacked(path, width * sum(any(cells) for _, cells in sheet.rows))
    rows = [(line, (cells + [""] * width)[:width] if any(cells) else []) for line, cells in sheet.rows]
    table = next(document_tables(path, _with_one_header_row(rows, sheet.spans), request))
    titles = list(table.titles)
    for line, span in sheet.spans:
        if line == table.header_line and span.start < width and _is_label_title(titles[span.start]):
            for position in range(span.start + 1, min(span.stop, width)):
                titles[position] = titles[span.start] if table.sample(position) else ""
    return replace(table, titles=titles)


def _with_one_header_row(rows: list[Row], spans: list[tuple[int, range]]) -> list[Row]:
    """Join a header of two rows, in which a merged title such as `Classification` stands over `Main` and `Sub`."""
    # Only titles, of one cell each, may stand above the header.
    line = next((line for line, cells in rows[:HEADER_WITHIN_ROWS] if sum(map(bool, cells)) > 1), len(rows))
    if line == len(rows) or not rows[line][1]:
        return rows
    upper = rows[line - 1][1]
    lower = rows[line][1]
    covered = [at for top, span in spans if top == line for at in range(len(upper))[span.start : span.stop]]
    beside = [at for at, title in enumerate(upper) if title and at not in covered]
    below = {at: [cells[at] for _, cells in rows[line + 1 :] if cells and cells[at]] for at in covered}
    if not covered or not beside or any(lower[at] not in ("", upper[at]) for at in beside):
        return rows
    if not all(lower[at] and lower[at] not in below[at] for at in covered):
        return rows
    # A title such as `Category` already says that its columns hold labels, which `Main` and `Detail` would not.
    if _is_label_title(upper[min(covered)]) and not all(map(are_marks, below.values())):
        return [*rows[:line], (line + 1, []), *rows[line + 1 :]]
    titles = [second or first for first, second in zip(upper, lower, strict=True)]
    return [*rows[: line - 1], (line, []), (line + 1, titles), *rows[line + 1 :]]


def _is_label_title(title: str) -> bool:
    return is_grouping(column_name(title).rstrip("s"))
