"""Exports in which a row is one verdict on a document, so that a document may have several rows."""

from dataclasses import replace
from typing import Any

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
_ANNOTATION = ["id", "annotationid", "annotator"]


def reply_in(table: Table, line: int, cell: Any) -> bool | None:
    word = str(cell or "").strip().lower()
    if word not in REPLIES:
        raise line_error(table.path, line, f"an answer must be yes, no or blank, not {cell!r:.60}")
    return REPLIES[word]


def with_verdicts(rows: Rows, verdicts: list[bool | None], taxonomy: Taxonomy | None, quiet: bool) -> Rows:
    """One row for each text, with the labels that were accepted. The last verdict on a label stands.

    A rejection says nothing of other labels. So a text with nothing accepted is not labelled yet, unless every label
    has been rejected for it, as where there is only one.
    """
    documents = rows.documents
    keys = zip(documents.texts or [], documents.text_pairs or [""] * len(documents), strict=True)
    first_rows: dict[tuple[str, str], int] = {}
    said: dict[int, dict[Label, bool]] = {}
    for row, (key, labels, verdict) in enumerate(zip(keys, rows.labels, verdicts, strict=True)):
        first = first_rows.setdefault(key, row)
        if verdict is None or not (labels or rows.empty_means_none[row]):
            continue
        is_whole_list = not any(isinstance(label, Cell) for label in labels)
        if is_whole_list and verdict:
            said[first] = dict.fromkeys(labels, True)
        elif not is_whole_list:
            said.setdefault(first, {}).update(dict.fromkeys(labels, verdict))

    label_count = len(taxonomy or {label for labels in rows.labels for label in labels})
    kept = list(first_rows.values())
    if not quiet:
        message = "%s: %d row(s) accept their labels, %d reject them and %d give no verdict"
        log.info(message, rows.path, verdicts.count(True), verdicts.count(False), verdicts.count(None))
    return replace(
        rows,
        documents=documents.take(kept),
        labels=[[label for label, applies in said.get(row, {}).items() if applies] for row in kept],
        lines=[rows.lines[row] for row in kept],
        empty_means_none=[row in said and len(said[row]) in (0, label_count) for row in kept],
    )


def has_annotations(table: Table) -> bool:
    """Whether this is a flat export of Label Studio, which has a row for each annotation of a task."""
    return set(_ANNOTATION) <= set(table.names)


def latest_annotations(table: Table, label_columns: list[int], quiet: bool) -> Table:
    """Keep the row of each task's latest annotation, as its JSON export is read. A skipped one has no label."""
    task = table.names.index("id")
    time = table.first(["updatedat", "createdat"])

    def rank(row: Row) -> tuple[bool, str]:
        cells = row[1]
        return any(cells[position] for position in label_columns), "" if time is None else str(cells[time] or "")

    tasks: dict[object, list[Row]] = {}
    for line, cells in table.rows:
        tasks.setdefault(str(cells[task]) if cells[task] else len(tasks), []).append((line, cells))
    if len(tasks) < len(table.rows) and not quiet:
        log.warning("%s: %d rows annotate %d task(s). Took the latest of each", table.path, len(table.rows), len(tasks))
    return replace(table, rows=[max(reversed(rows), key=rank) for rows in tasks.values()])
