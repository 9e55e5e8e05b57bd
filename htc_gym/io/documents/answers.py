"""Files of yes/no answers about single labels: a row for each answer, or a record with `answers` for each document."""

from dataclasses import replace
from typing import NamedTuple

from htc_gym.corpus import Documents
from htc_gym.io.detect import names
from htc_gym.io.documents.table_rows import rows_of
from htc_gym.io.documents.verdicts import reply_in
from htc_gym.io.options import Request
from htc_gym.io.tables.table import Table
from htc_gym.io.text import line_error

Answers = dict[str, bool | None]


class AnswerRows(NamedTuple):
    """A document for each row of a table, with the row's answers and its line."""

    documents: Documents
    answers: list[Answers]
    lines: list[int]


def read_answers(table: Table, request: Request) -> AnswerRows:
    """Read a table that `holds_answers`: a row for each answer, or a record with `answers` for each document."""
    answers_column = table.first(["answers"])
    columns = [answers_column]
    if answers_column is None:
        columns = [table.first(names.LABELS), table.first(names.VERDICTS)]
    without_answers = _emptied(table, {*columns, table.first(["labels"]), table.first(["scores"])})
    rows = next(rows_of([without_answers], request._replace(labelled=False)))

    answers = []
    for line, cells in table.rows:
        answer_cells = [cells[column] or "" for column in columns if column is not None]
        replies = answer_cells[0] or {}
        if answers_column is None and isinstance(answer_cells[0], str) and any(answer_cells):
            label, reply = answer_cells
            replies = {label: reply}
        if not isinstance(replies, dict) or "" in replies:
            raise line_error(table.path, line, "an answer must be about one label")
        answers.append({label: reply_in(table, line, reply) for label, reply in replies.items()})
    return AnswerRows(rows.documents, answers, rows.lines)


def _emptied(table: Table, columns: set[int | None]) -> Table:
    """A copy with nothing in these columns, so that none of them is taken for the text."""
    rows = []
    for line, cells in table.rows:
        copy = list(cells)
        for column in columns:
            if column is not None:
                copy[column] = ""
        rows.append((line, copy))
    return replace(table, rows=rows)
