"""Two tables that `update` reads: yes/no answers about single labels, and what became of a taxonomy's old labels."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from htc_gym.corpus import Documents
from htc_gym.io.detect import names
from htc_gym.io.detect.readings import Ambiguous
from htc_gym.io.documents.annotation_tools import reply_in
from htc_gym.io.documents.stream import RowStream
from htc_gym.io.documents.table_rows import rows_of
from htc_gym.io.options import ReadOptions, Request
from htc_gym.io.tables.table import Table
from htc_gym.io.text import line_error
from htc_gym.utils.errors import InputError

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
    without_answers = _emptied(table, {*columns, *(table.first([name]) for name in ("labels", "scores", "llm"))})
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


class MappedLabel(NamedTuple):
    """What became of one old label."""

    place: str  # The file and the line, for messages
    old: str
    new: str  # "" for a label that was removed


def read_label_map(path: Path) -> list[tuple[str, str, str]]:
    """Read a table with the columns `old` and `new`, as a `MappedLabel` for each new label of each row."""
    options = ReadOptions.model_validate({"text_column": ["old"], "label_column": ["new"]})
    table = None
    with suppress(Ambiguous):  # Its header would be clear if it had these columns.
        table = RowStream(path, options, whole=True).first_table()
    if table is None or not {"old", "new"} <= set(table.names):
        raise InputError(f"{path}: a map needs the columns old and new")
    old_column = table.named("old", "--map")
    new_column = table.named("new", "--map")
    mappings: list[tuple[str, str, str]] = []
    for line, cells in table.rows:
        old_label = cells[old_column] or ""
        new_labels = cells[new_column] or ""
        if not isinstance(new_labels, list):
            new_labels = [new_labels]
        if not all(isinstance(label, str) for label in [old_label, *new_labels]):
            raise line_error(path, line, "each label must be text")
        if old_label:
            mappings += [MappedLabel(f"{path}, line {line}", old_label, new_label) for new_label in new_labels]
        elif not any(new_labels) and any(cells):
            raise line_error(path, line, "the row has neither an old label nor a new one")
    return mappings
