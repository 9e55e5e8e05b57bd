"""Which sheets of a workbook hold the documents. Sheets with the same columns, such as one a month, are joined."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self

from htc_gym.io.batches import batches
from htc_gym.io.detect.columns import Columns, find_columns, known_columns
from htc_gym.io.detect.levels import is_grouping
from htc_gym.io.documents.label_cells import are_marks
from htc_gym.io.documents.trained_columns import TrainedColumns
from htc_gym.io.options import Request
from htc_gym.io.tables.excel import Sheet, read_sheets, sheet_with_best_header
from htc_gym.io.tables.table import HEADER_WITHIN_ROWS, Row, Table, column_name, under_header
from htc_gym.io.text import check_unpacked
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log

_REFERENCE_SHEET = re.compile(
    r"code ?(book|list|frame)|codes$|taxonomy|hierarchy|legend|read ?me|instruction|guide|lookup|glossary|definition"
    r"|dictionary|^(categories|labels|key|notes|summary|pivot)$",
    re.IGNORECASE,
)


class _SheetLine(int):
    """A row's number, which names its sheet too when a message prints it."""

    sheet: str

    def __new__(cls, line: int, sheet: str) -> Self:
        self = super().__new__(cls, line)
        self.sheet = sheet
        return self

    def __str__(self) -> str:
        return f"{int(self)} of the sheet {self.sheet!r}"


class _Candidate(NamedTuple):
    name: str
    table: Table
    columns: Columns

    def lists_each_label_once(self) -> bool:
        """Whether it may be a codebook, which describes the labels and does not use them."""
        positions = self.columns.labels.positions
        labels = [found for _, cells in self.table.rows if any(found := tuple(cells[at] for at in positions))]
        return len(set(labels)) == len(labels) > 1

    def rank(self, request: Request) -> tuple[int, ...]:
        trained = TrainedColumns.of(request.remembered)
        trained_on = len(trained.texts) - len(trained.missing_from(self.table))
        is_reference = bool(_REFERENCE_SHEET.search(self.name))
        has_labels = any(map(self.table.sample, self.columns.labels.positions)) or not request.labelled
        is_plain = not self.lists_each_label_once()
        return has_labels, not is_reference, trained_on, self.table.has_header, is_plain, len(self.table.rows)


def workbook_tables(path: Path, request: Request, size: int | None, quiet: bool) -> Iterator[Table]:
    """The documents of a workbook, `size` rows at a time. Every sheet that is left out is reported."""
    sheets = read_sheets(path, request.options.sheet)
    filled = [sheet for sheet in sheets if any(any(cells) for _, cells in sheet.rows)]
    visible = [sheet for sheet in filled if not sheet.is_hidden]
    candidates = _candidates(path, visible, request) if len(visible) > 1 and request.options.join_sheets else []
    if candidates:
        best = max(candidates, key=lambda candidate: candidate.rank(request))
        chosen = [candidate for candidate in candidates if candidate is best or _is_like(candidate, best)]
        headers, table = {one.name: one.table.header_line for one in chosen}, _joined(chosen, best.table)
    else:
        sheet = sheet_with_best_header(sheets, known_columns(request))
        table = _table(path, sheet, request)
        headers = {sheet.name: table.header_line}
    names = list(headers)
    if len(filled) > 1 and not quiet:
        log.info("%s: reading %d sheet(s): %s", path, len(names), list_first_few(names))
        if others := [sheet.name for sheet in filled if sheet.name not in names]:
            log.warning("%s: left out %d sheet(s): %s. --sheet reads one", path, len(others), list_first_few(others))
    return (replace(table, rows=batch, sheets=headers) for batch in batches(table.rows, size))


def _table(path: Path, sheet: Sheet, request: Request) -> Table:
    """A sheet's table, with every column that holds anything, and a merged label title over each of its columns."""
    width = max((at + 1 for _, cells in sheet.rows for at, cell in enumerate(cells) if cell), default=0)
    rows = [(line, [*cells[:width], *[""] * (width - len(cells))] if any(cells) else []) for line, cells in sheet.rows]
    check_unpacked(path, width * sum(bool(cells) for _, cells in rows))
    rows = _with_one_header_row(rows, sheet.spans)
    table = next(under_header(path, rows, known_columns(request), "", not request.labelled))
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
    (_, upper), (_, lower) = rows[line - 1 : line + 1]
    covered = [at for top, span in spans if top == line for at in range(len(upper))[span.start : span.stop]]
    beside = [at for at, title in enumerate(upper) if title and at not in covered]
    below = {at: [cells[at] for _, cells in rows[line + 1 :] if cells and cells[at]] for at in covered}
    if not covered or not beside or any(lower[at] not in ("", upper[at]) for at in beside):
        return rows
    if not all(lower[at] and lower[at] not in below[at] for at in covered):
        return rows
    # A title such as `Category` already says that its columns hold labels, which `Main` and `Detail` would not.
    if _is_label_title(upper[min(covered)]) and not all(map(are_marks, below.values())):
        return rows
    titles = [second or first for first, second in zip(upper, lower, strict=True)]
    return [*rows[: line - 1], (line, []), (line + 1, titles), *rows[line + 1 :]]


def _is_label_title(title: str) -> bool:
    return is_grouping(column_name(title).rstrip("s"))


def _candidates(path: Path, sheets: list[Sheet], request: Request) -> list[_Candidate]:
    """The sheets that have texts. One with no labels yet may still continue one that has."""
    # A sheet with a renamed column must be refused by that name, and not be passed over for a sheet of notes.
    request = request._replace(requires_remembered=False)
    candidates = []
    for sheet in sheets:
        table = _table(path, sheet, request)
        for labelled in dict.fromkeys([request.labelled, False]):
            with suppress(InputError):
                candidates.append(_Candidate(sheet.name, *find_columns(table, request._replace(labelled=labelled))))
                break
    return [candidate for candidate in candidates if candidate.table.rows]


def _is_like(one: _Candidate, best: _Candidate) -> bool:
    """Whether a sheet continues the best one: it has the same columns in use, or all of them but the labels."""
    if not (one.table.has_header and best.table.has_header) or _REFERENCE_SHEET.search(one.name):
        return False
    if one.table.names == best.table.names:
        return True
    names, best_names = ({*filter(None, candidate.table.names)} for candidate in (one, best))
    texts = {best.table.names[position] for position in best.columns.texts}
    labels = {best.table.names[position] for position in best.columns.labels.positions}
    if names == best_names:
        return True
    return not one.lists_each_label_once() and texts <= names and (labels <= names or names <= best_names - labels)


def _joined(candidates: list[_Candidate], best: Table) -> Table:
    """One table of the sheets' rows in workbook order, under the best sheet's header and any other named columns."""
    if len(candidates) == 1:
        return best
    extra = {column_name(title): title for one in candidates for title in one.table.titles if title}
    titles = best.titles + [title for name, title in extra.items() if name not in best.names]
    keys = _column_keys(list(map(column_name, titles)))
    rows: list[Row] = []
    for name, table, _ in candidates:
        source = {key: position for position, key in enumerate(_column_keys(table.names))}
        for line, cells in table.rows:
            rows.append((_SheetLine(line, name), [cells[source[key]] if key in source else "" for key in keys]))
    return replace(best, titles=titles, rows=rows, above=[row for one in candidates for row in one.table.above])


def _column_keys(names: list[str]) -> list[tuple[str, int]]:
    """Each name with the number of earlier columns of that name, which tells repeated and empty names apart."""
    counters: dict[str, Iterator[int]] = defaultdict(count)
    return [(name, next(counters[name])) for name in names]
