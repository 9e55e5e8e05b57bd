"""Finding the header of a table of documents by its contents, where the column names are not the usual ones."""

import re

from htc_gym.io.detect.label_columns import known_share
from htc_gym.io.documents.label_cells import are_marks, as_mark
from htc_gym.io.options import Request
from htc_gym.io.tables.table import LONGEST_NAME_WORDS, Known, Table, column_name

_TITLE_ROWS = 6
_ID = re.compile(r"(?=\D*\d)[\w#:/-]{1,40}", re.ASCII)


def unrecognised_header(table: Table, request: Request, known: Known) -> int | None:
    """The row that is the header, in a table whose first row had no usual column name."""
    top = table.rows[:_TITLE_ROWS]
    for row, (line, cells) in enumerate(top[1:], 1):
        # Below a title, one usual name marks a header if it is `text` or follows an empty line.
        follows_gap = not any(top[row - 1][1]) or line > top[row - 1][0] + 1
        for position, name in enumerate(map(column_name, cells)):
            is_name = known(name) and (follows_gap or name == "text") and all(map(_may_be_name, cells))
            if is_name and table.column(position).count(cells[position]) == 1:
                return row
    if len(table.rows) < 2 or len(table.names) < 2:
        return None
    titles = enumerate(table.rows[0][1])
    if sum(bool(cell) and _is_over_marks(cell, table.sample(at)[1:]) for at, cell in titles) > 1:
        return 0
    stands_out = request.labelled
    for position, cell in enumerate(table.rows[0][1]):
        below = table.sample(position)[bool(cell) :]
        if not _may_be_name(cell) or (cell and cell in table.column(position)[1:]):
            return None
        if cell and (known_share([cell], request) or (len(below) > 1 and _are_numbered_alike([cell, *below[:5]]))):
            return None
        stands_out = stands_out or _differs(cell, below, request)
    # To predict, a row is given up as the header only on evidence, since every document must get a prediction.
    return 0 if stands_out else None


def are_ids(cells: list[str]) -> bool:
    """Whether the cells all differ, and each is one word with a digit in it."""
    return len(set(cells)) == len(cells) and all(map(_ID.fullmatch, cells))


def _is_over_marks(cell: str, below: list[str]) -> bool:
    """Whether a cell heads the column for one label, in which case it may be any name or path."""
    return bool(below) and as_mark(cell) is None and are_marks(below)


def _may_be_name(cell: str) -> bool:
    return len(cell.split()) <= LONGEST_NAME_WORDS and not re.search(r"^\d|[>|]", cell)


def _are_numbered_alike(cells: list[str]) -> bool:
    """Whether the cells differ only in their numbers, as `p0` and `p1` do."""
    return are_ids(cells) and len({re.sub(r"\d+", "0", cell) for cell in cells}) == 1


def _differs(cell: str, below: list[str], request: Request) -> bool:
    """Whether a short first cell is unlike those below it, which are numbers, labels or much longer."""
    if not below:
        return False
    if not re.search(r"\d", cell) and all(re.search(r"\d| > ", other) for other in below):
        return True
    longer = sum(len(other.split()) > len(cell.split()) + 2 for other in below)
    return (
        longer > 0.9 * len(below)
        or (len(below) > 9 and 3 * len(set(below)) < len(below))
        or known_share(below, request) > 0.5
    )
