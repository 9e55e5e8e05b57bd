"""The apostrophe that keeps a spreadsheet program from running a CSV cell as a formula, put on and taken off again."""

import re
from dataclasses import replace

from htc_gym.io.tables.table import Table

# A text that starts with an apostrophe and a sign gets another, so that taking one off always gives the text back.
_FORMULA = re.compile(r"'*(?:\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])")
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")

ADVICE_COLUMNS = {"suggested", "suggestednames", "current", "currentnames", "doubt"}
"""The columns of a sheet to fill in that are only there to be read by a person, as `column_name` spells them."""


def advice_columns(table: Table) -> set[int]:
    """The positions of the advice in a sheet to fill in. It is never taken for a text or a label that is missing."""
    is_ours = {"id", "suggested"} <= {*table.names} <= {"id", "text", "textpair", "labels", *ADVICE_COLUMNS}
    return {position for position, name in enumerate(table.names) if is_ours and name in ADVICE_COLUMNS}


def guard_cell(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def unguard_table(table: Table) -> Table:
    """Undo `guard_cell` in a table that has the columns that we write. In any other, an apostrophe is the user's."""
    names = set(table.names)
    if not (({"id", "text", "labels"} <= names and names & {"suggested", "scores"}) or "predictedids" in names):
        return table
    return replace(table, rows=[(line, [*map(_unguard_cell, cells)]) for line, cells in table.rows])


def _unguard_cell(cell: str) -> str:
    return cell[1:].strip() if cell.startswith("'") and _FORMULA.match(cell, 1) else cell
