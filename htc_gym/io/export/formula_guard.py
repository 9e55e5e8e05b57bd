"""The apostrophe that keeps a spreadsheet program from running a CSV cell as a formula, put on and taken off again."""

import re
from collections.abc import Iterable
from dataclasses import replace

from htc_gym.io.tables.table import Table

# A text that starts with an apostrophe and a sign gets another, so that taking one off always gives the text back.
_FORMULA = re.compile(r"[\s']*[=+\-@\uff1d\uff0b\uff0d\uff20]|'*[\t\r]")
# A number, a telephone number or a dash may start with a sign, but can run nothing.
_HARMLESS = re.compile(r"[ ']*[+-][\d\s.,:%()-]*(?:[eE][+-]?\d+)?")

ADVICE_COLUMNS = {"suggested", "suggestednames", "current", "currentnames", "doubt"}
"""The columns of a sheet to fill in that are only there to be read by a person, as `column_name` spells them."""


def advice_columns(table: Table) -> set[int]:
    """The positions of the advice in a sheet to fill in. It is never taken for a text or a label that is missing."""
    is_ours = {"id", "suggested"} <= {*table.names} <= {"id", "text", "textpair", "labels", *ADVICE_COLUMNS}
    return {position for position, name in enumerate(table.names) if is_ours and name in ADVICE_COLUMNS}


def needs_guard(cell: str) -> bool:
    return bool(_FORMULA.match(cell)) and not _HARMLESS.fullmatch(cell)


def guard_cell(cell: str) -> str:
    return f"'{cell}" if needs_guard(cell) else cell


def unguard_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and needs_guard(cell[1:]) else cell


def is_guarded(header: Iterable[str]) -> bool:
    """Whether these are the column names of a table that we wrote. In any other, an apostrophe is the user's."""
    names = set(header)
    return "predictedids" in names or ({"id", "text", "labels"} <= names and bool(names & {"suggested", "scores"}))


def unguard_table(table: Table) -> Table:
    if not is_guarded(table.names):
        return table
    return replace(table, rows=[(line, [unguard_cell(cell).strip() for cell in cells]) for line, cells in table.rows])
