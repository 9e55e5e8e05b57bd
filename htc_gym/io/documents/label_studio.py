"""Label Studio's JSON export, in which each task holds its `data` and a list of `annotations`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from htc_gym.io.text import line_error
from htc_gym.utils.errors import InputError, unknown
from htc_gym.utils.progress import list_first_few, log

_ANNOTATIONS = ("annotations", "completions")  # Older versions use the second name.
_CLASSIFICATIONS = ("choices", "taxonomy")

Answers = dict[str, list[Any]]
"""The labels that an annotation gives, under the name of each Choices or Taxonomy control."""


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
