"""Files of yes/no answers about single labels: a row for each answer, or a record with `answers` for each document."""

from dataclasses import replace
from typing import Any

from htc_gym.corpus import Documents
from htc_gym.io.detect.label_columns import LABEL_NAMES
from htc_gym.io.documents.table_rows import rows_of
from htc_gym.io.options import Request
from htc_gym.io.tables.table import Table
from htc_gym.io.text import line_error

Answers = dict[str, bool | None]

# Prodigy writes accept, reject and ignore.
_REPLIES = (
    dict.fromkeys(["yes", "y", "true", "1", "1.0", "accept"], True)
    | dict.fromkeys(["no", "n", "false", "0", "0.0", "-1", "reject"], False)
    | dict.fromkeys(["", "?", "don't know", "don\u2019t know", "unknown", "ignore", "skip"], None)
)
_ANSWER_NAMES = ("answer", "applies", "correct")


def holds_answers(table: Table) -> bool:
    """Whether its labels are only what was asked about. Read as documents, each no would pass for a yes."""
    if (position := table.first(["answers"])) is not None:
        return any(isinstance(cell, dict) for cell in table.column(position))
    if (position := table.first(_ANSWER_NAMES)) is None or table.first(LABEL_NAMES) is None:
        return False
    cells = table.sample(position)
    return not cells or 2 * sum(cell.strip().lower() in _REPLIES for cell in cells) >= len(cells)


def read_answers(table: Table, request: Request) -> tuple[Documents, list[Answers], list[int]]:
    """Return a document for each row of a table that `holds_answers`, with its answers and its line."""
    per_document = table.first(["answers"])
    used = [per_document] if per_document is not None else [table.first(LABEL_NAMES), table.first(_ANSWER_NAMES)]
    hidden = {*used, table.first(["labels"]), table.first(["scores"])}
    rest = [(line, ["" if at in hidden else cell for at, cell in enumerate(cells)]) for line, cells in table.rows]
    rows = next(rows_of([replace(table, rows=rest)], request._replace(labelled=False)))
    # Rows that are no documents, such as a footer, have been left out.
    remaining, answers = iter(table.rows), []
    for line in rows.lines:
        cells = next(cells for number, cells in remaining if number == line)
        found = [cells[at] or "" for at in used if at is not None]
        if per_document is None and isinstance(found[0], str):
            found = [{found[0]: found[1]} if found[0] or found[1] else {}]
        if not isinstance(given := found[0] or {}, dict) or "" in given:
            raise line_error(table.path, line, "an answer must be about one label")
        answers.append({label: _reply(table, line, cell) for label, cell in given.items()})
    return rows.documents, answers, rows.lines


def _reply(table: Table, line: int, cell: Any) -> bool | None:
    if (word := str(cell).strip().lower()) not in _REPLIES:
        raise line_error(table.path, line, f"an answer must be yes, no or blank, not {cell!r:.60}")
    return _REPLIES[word]
