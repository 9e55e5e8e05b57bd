"""Exports of tools such as Label Studio and Prodigy, in which a document may have several annotations or verdicts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from htc_gym.corpus import Documents
from htc_gym.io.documents.label_cells import Cell
from htc_gym.io.documents.rows import Rows
from htc_gym.io.tables.table import Row, Table
from htc_gym.io.text import line_error
from htc_gym.taxonomy import Label, Taxonomy
from htc_gym.utils.errors import InputError, unknown
from htc_gym.utils.progress import list_first_few, log

# Prodigy writes accept, reject and ignore.
REPLIES = (
    dict.fromkeys(["yes", "y", "true", "1", "1.0", "accept", "accepted", "approved"], True)
    | dict.fromkeys(["no", "n", "false", "0", "0.0", "-1", "reject", "rejected"], False)
    | dict.fromkeys(["", "?", "don't know", "don\u2019t know", "unknown", "ignore", "skip"], None)
)
_ANNOTATION_COLUMNS = {"id", "annotationid", "annotator"}

_ANNOTATIONS = ("annotations", "completions")  # Older versions use the second name.
_CLASSIFICATIONS = ("choices", "taxonomy")

Answers = dict[str, list[Any]]
"""The labels that an annotation gives, under the name of each Choices or Taxonomy control."""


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


def is_task(record: Any) -> bool:
    """Whether a JSON record is a task of Label Studio: its `data`, and its `annotations` if it has any yet."""
    if not isinstance(record, dict) or not isinstance(record.get("data"), dict):
        return False
    return any(key in record for key in _ANNOTATIONS) or record.keys() <= {"id", "data", "meta", "predictions"}


def flatten_tasks(
    path: Path, records: Iterable[tuple[int, Any]], wanted: Sequence[str], quiet: bool
) -> Iterator[tuple[int, Any]]:
    """Turn each task into a plain record of its id, its data and its `labels`. Other records pass unchanged.

    The labels are those of every control. Each `wanted` control also gets a key of its own, so that `--label-column`
    can choose it. A model's predictions are never labels.
    """
    export = _Export()
    for line, record in records:
        if is_task(record):
            try:
                record = export.flatten(record, wanted)
            except (AttributeError, TypeError):
                raise line_error(path, line, "expected a list of `annotations`, each with a `result`") from None
        yield line, record
    missing = [name for name in wanted if name not in export.controls | export.keys]
    if export.controls and missing:
        raise InputError(f"{path}: --label-column names an {unknown('control', missing[0], sorted(export.controls))}")
    if not quiet:
        export.report(path, wanted)


@dataclass
class _Export:
    """Flattens the tasks of one export, and keeps track of what they have held."""

    controls: set[str] = field(default_factory=set)
    keys: set[str] = field(default_factory=lambda: {"labels"})
    other_kinds: set[str] = field(default_factory=set)
    disputed: int = 0

    def flatten(self, task: dict[str, Any], wanted: Sequence[str]) -> dict[str, Any]:
        all_answers = [self._answers(annotation.get("result") or []) for annotation in _finished_annotations(task)]
        label_sets = {frozenset(map(str, _all_labels(answers))) for answers in all_answers}
        if len(label_sets) > 1:
            self.disputed += 1
        self.keys.update(task["data"])

        record = {"id": task.get("id")} | task["data"]
        other_keys = [name for name in wanted if name not in task["data"]]
        if not all_answers:
            return record | dict.fromkeys(other_keys) | {"labels": None}
        answers = all_answers[-1]
        record |= {name: [] for name in other_keys}
        record["labels"] = _all_labels(answers)
        # A control's labels take the place of any other value under its name.
        return record | {name: answers[name] for name in wanted if name in answers}

    def report(self, path: Path, wanted: Sequence[str]) -> None:
        if len(self.controls) > 1 and not wanted:
            names = list_first_few(sorted(self.controls))
            log.warning("%s: joined the labels of the controls %s. --label-column picks one", path, names)
        if self.other_kinds:
            kinds = list_first_few(sorted(self.other_kinds))
            log.warning("%s: left out results that do not classify the whole text: %s", path, kinds)
        if self.disputed:
            log.warning(
                "%s: annotations differ on %d task(s). Took the ground truth or the latest", path, self.disputed
            )

    def _answers(self, result: list[dict[str, Any]]) -> Answers:
        answers: Answers = {}
        for part in result:
            value = part.get("value") or {}
            labels = next((value[kind] for kind in _CLASSIFICATIONS if kind in value), None)
            if labels is None or "start" in value:  # Labels with a start are those of a span.
                self.other_kinds.add(str(part.get("type")))
            else:
                control = answers.setdefault(str(part.get("from_name")), [])
                control += [labels] if isinstance(labels, str) else labels
        self.controls.update(answers)
        return answers


def _finished_annotations(task: dict[str, Any]) -> list[dict[str, Any]]:
    """The annotations that were not skipped. The last is the ground truth if there is one, and otherwise the latest."""
    annotations: list[dict[str, Any]] = []
    for key in _ANNOTATIONS:
        annotations += task.get(key) or []
    finished = [one for one in annotations if not one.get("was_cancelled") and not one.get("skipped")]
    return sorted(finished, key=lambda one: (bool(one.get("ground_truth")), str(one.get("updated_at") or "")))


def _all_labels(answers: Answers) -> list[Any]:
    return [label for labels in answers.values() for label in labels]
