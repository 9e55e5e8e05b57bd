"""Files of yes/no answers about single labels: a row for each answer, or a record with `answers` for each document."""

from dataclasses import replace

from htc_gym.corpus import Documents
from htc_gym.io.detect import names
from htc_gym.io.documents.table_rows import rows_of
from htc_gym.io.documents.verdicts import reply_in
from htc_gym.io.options import Request
from htc_gym.io.tables.table import Table
from htc_gym.io.text import line_error

Answers = dict[str, bool | None]


def read_answers(table: Table, request: Request) -> tuple[Documents, list[Answers], list[int]]:
    """Return a document for each row of a table that `holds_answers`, with its answers and its line."""
    per_document = table.first(["answers"])
    used = [per_document] if per_document is not None else [table.first(names.LABELS), table.first(names.VERDICTS)]
    hidden = {*used, table.first(["labels"]), table.first(["scores"])}
    rest = [(line, ["" if at in hidden else cell for at, cell in enumerate(cells)]) for line, cells in table.rows]
    rows = next(rows_of([replace(table, rows=rest)], request._replace(labelled=False)))
    answers = []
    for line, cells in table.rows:
        found = [cells[at] or "" for at in used if at is not None]
        if per_document is None and isinstance(found[0], str):
            found = [{found[0]: found[1]} if found[0] or found[1] else {}]
        if not isinstance(given := found[0] or {}, dict) or "" in given:
            raise line_error(table.path, line, "an answer must be about one label")
        answers.append({label: reply_in(table, line, cell) for label, cell in given.items()})
    return rows.documents, answers, rows.lines
