"""Exports in which a row is one verdict on a document, so that a document may have several rows."""

from dataclasses import replace
from typing import Any

from htc_gym.corpus import Documents
from htc_gym.io.documents.rows import Rows
from htc_gym.io.documents.separators import Cell
from htc_gym.io.tables.table import Row, Table
from htc_gym.io.text import line_error
from htc_gym.taxonomy import Label, Taxonomy
from htc_gym.utils.progress import log

# Prodigy writes accept, reject and ignore.
REPLIES = (
    dict.fromkeys(["yes", "y", "true", "1", "1.0", "accept", "accepted", "approved"], True)
    | dict.fromkeys(["no", "n", "false", "0", "0.0", "-1", "reject", "rejected"], False)
    | dict.fromkeys(["", "?", "don't know", "don\u2019t know", "unknown", "ignore", "skip"], None)
)
_ANNOTATION_COLUMNS = {"id", "annotationid", "annotator"}


def reply_in(table: Table, line: int, cell: Any) -> bool | None:
    """True for a yes, False for a no, and None for a blank or a "don't know"."""
    word = str(cell or "").strip().lower()
    if word not in REPLIES:
        raise line_error(table.path, line, f"an answer must be yes, no or blank, not {cell!r:.60}")
    return REPLIES[word]


def with_verdicts(rows: Rows, verdicts: list[bool | None], taxonomy: Taxonomy | None, quiet: bool) -> Rows:
    """One row for each text, with the labels that were accepted. The last verdict on a label stands.

    A rejection says nothing of other labels. So a text with nothing accepted is not labelled yet, unless every label
    has been rejected for it, as where there is only one.
    """
    first_rows = _first_rows(rows.documents)
    verdicts_by_text: dict[int, dict[Label, bool]] = {}  # By the text's first row
    for row, (first_row, labels, verdict) in enumerate(zip(first_rows, rows.labels, verdicts, strict=True)):
        is_blank = not labels and not rows.empty_means_none[row]
        if verdict is None or is_blank:
            continue
        is_whole_list = not any(isinstance(label, Cell) for label in labels)
        if not is_whole_list:
            verdicts_by_text.setdefault(first_row, {}).update(dict.fromkeys(labels, verdict))
        elif verdict:
            verdicts_by_text[first_row] = dict.fromkeys(labels, True)

    named_labels = {label for labels in rows.labels for label in labels}
    label_count = len(named_labels) if taxonomy is None else len(taxonomy)
    kept = sorted(set(first_rows))
    accepted = []
    empty_means_none = []
    for row in kept:
        own_verdicts = verdicts_by_text.get(row, {})
        accepted.append([label for label, applies in own_verdicts.items() if applies])
        empty_means_none.append(row in verdicts_by_text and len(own_verdicts) in (0, label_count))
    if not quiet:
        message = "%s: %d row(s) accept their labels, %d reject them and %d give no verdict"
        log.info(message, rows.path, verdicts.count(True), verdicts.count(False), verdicts.count(None))
    return replace(
        rows,
        documents=rows.documents.take(kept),
        labels=accepted,
        lines=[rows.lines[row] for row in kept],
        empty_means_none=empty_means_none,
    )


def _first_rows(documents: Documents) -> list[int]:
    """For each row, the first row that has the same text and second text."""
    texts = documents.texts or []
    pairs = documents.text_pairs or [""] * len(documents)
    first_row_of: dict[tuple[str, str], int] = {}
    return [first_row_of.setdefault(key, row) for row, key in enumerate(zip(texts, pairs, strict=True))]


def has_annotations(table: Table) -> bool:
    """Whether this is a flat export of Label Studio, which has a row for each annotation of a task."""
    return _ANNOTATION_COLUMNS.issubset(table.names)


def latest_annotations(table: Table, label_columns: list[int], quiet: bool) -> Table:
    """Keep the row of each task's latest annotation, as its JSON export is read. A skipped one has no label."""
    id_column = table.names.index("id")
    time_column = table.first(["updatedat", "createdat"])

    def preference(row: Row) -> tuple[bool, str]:
        _, cells = row
        has_labels = any(cells[position] for position in label_columns)
        time = "" if time_column is None else str(cells[time_column] or "")
        return has_labels, time

    tasks: dict[object, list[Row]] = {}
    for line, cells in table.rows:
        # A row with no id is a task of its own.
        task = str(cells[id_column]) if cells[id_column] else len(tasks)
        tasks.setdefault(task, []).append((line, cells))
    if len(tasks) < len(table.rows) and not quiet:
        log.warning("%s: %d rows annotate %d task(s). Took the latest of each", table.path, len(table.rows), len(tasks))
    return replace(table, rows=[max(reversed(rows), key=preference) for rows in tasks.values()])
