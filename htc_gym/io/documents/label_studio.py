"""Label Studio's JSON export, in which each task holds its `data` and a list of `annotations`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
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
    """A task to import, which has no annotations yet, counts too."""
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
        try:
            yield line, export.flatten(record, wanted) if is_task(record) else record
        except (AttributeError, TypeError):
            raise line_error(path, line, "expected a list of `annotations`, each with a `result`") from None
    if export.controls and (missing := [name for name in wanted if name not in export.controls | export.keys]):
        raise InputError(f"{path}: --label-column names an {unknown('control', missing[0], sorted(export.controls))}")
    if not quiet:
        export.report(path, wanted)


@dataclass
class _Export:
    """What the tasks have held so far."""

    controls: set[str] = field(default_factory=set)
    keys: set[str] = field(default_factory=lambda: {"labels"})
    other_kinds: set[str] = field(default_factory=set)
    disputed: int = 0

    def flatten(self, task: dict[str, Any], wanted: Sequence[str]) -> dict[str, Any]:
        annotations = chain(*(task.get(key) or [] for key in _ANNOTATIONS))
        done = [one for one in annotations if not one.get("was_cancelled") and not one.get("skipped")]
        # The last is then the ground truth if there is one, and otherwise the latest.
        done.sort(key=lambda one: (bool(one.get("ground_truth")), str(one.get("updated_at") or "")))
        answers = [self._answers(one.get("result") or []) for one in done]
        self.disputed += len({frozenset(map(str, chain(*one.values()))) for one in answers}) > 1
        self.keys.update(task["data"])
        chosen = {name: answers[-1].get(name, []) if answers else None for name in wanted if name not in task["data"]}
        labels = list(chain(*answers[-1].values())) if answers else None
        named = {name: answers[-1][name] for name in wanted if answers and name in answers[-1]}
        return {"id": task.get("id")} | task["data"] | chosen | {"labels": labels} | named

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
