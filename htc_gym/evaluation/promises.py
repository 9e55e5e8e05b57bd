"""How promises of precision turn out on labelled documents."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from htc_gym.corpus import Split
from htc_gym.model.model import Model, PredictionsWithGold
from htc_gym.model.options import PredictOptions
from htc_gym.model.promises import CannotPromise
from htc_gym.model.thresholds import PrecisionThresholds
from htc_gym.model.triage import Triage
from htc_gym.utils.validation import validate

USUAL_PROMISES = (0.8, 0.9, 0.95, 0.99)
_COLUMN_TITLES = {
    "promised": "Promised",
    "precision": "Precision",
    "micro_recall": "Recall",
    "filed": "Filed",
    "filed_precision": "Precision of filed",
}
_MIN_COLUMN_WIDTH = len("0.0000")


class PromiseTally:
    """Scores several promises at once, over any number of batches in constant memory."""

    def __init__(self, model: Model, promises: Iterable[float] = USUAL_PROMISES) -> None:
        self._model = model
        self._counts: dict[float, Counter[str]] = {}
        self._thresholds: dict[float, PrecisionThresholds] = {}
        self._refusals: dict[float, str] = {}
        for promise in sorted({_checked_precision(promise) for promise in promises}):
            self._counts[promise] = Counter()
            try:
                self._thresholds[promise] = model.thresholds(promise)
            except CannotPromise as error:
                self._refusals[promise] = str(error)

    @property
    def has_any(self) -> bool:
        """Whether any of the promises can be made."""
        return bool(self._thresholds)

    def add(self, split: Split, outcome: PredictionsWithGold) -> None:
        """Count one batch, given the model's own predictions for it, which were made with no questions."""
        if not self.has_any:
            return
        model = self._model
        gold = outcome.taxonomy.close(split.gold)
        known_gold = gold[:, : len(model.taxonomy)]
        scores = model.scores_of(outcome)
        triage = Triage(model.triage_context, split.documents, scores, model.record.for_scoring())
        for promise, thresholds in self._thresholds.items():
            result = triage.with_promise(thresholds)
            is_filed = result.reasons == ""
            deepest = model.taxonomy.deepest(result.labels)
            deepest_counts = deepest.sum(axis=1)
            right_counts = (deepest * known_gold).sum(axis=1)
            self._counts[promise].update(
                documents=len(split),
                deepest=int(deepest_counts.sum()),
                right=int(right_counts.sum()),
                hits=int((result.labels * known_gold).sum()),
                gold=int(gold.sum()),
                filed=int(is_filed.sum()),
                filed_deepest=int(deepest_counts[is_filed].sum()),
                filed_right=int(right_counts[is_filed].sum()),
                out_of_scope=int((triage.out_of_scope != "").sum()),
            )

    def scores(self) -> list[dict[str, Any]]:
        """Return a row for each promise, with `refused` or with its scores. A precision over no labels is None."""
        return [{"promised": promise} | self._row(promise) for promise in self._counts]

    def _row(self, promise: float) -> dict[str, Any]:
        if promise in self._refusals:
            return {"refused": self._refusals[promise]}
        counts = self._counts[promise]
        return {
            "precision": _share(counts["right"], counts["deepest"]),
            "micro_recall": _share(counts["hits"], counts["gold"]),
            "filed": _share(counts["filed"], counts["documents"]),
            "filed_precision": _share(counts["filed_right"], counts["filed_deepest"]),
            "out_of_scope": _share(counts["out_of_scope"], counts["documents"]),
            "deepest_labels": counts["deepest"],
        }


def _checked_precision(promise: float) -> float:
    """Return a promise as `predict` takes it, or raise `InputError`."""
    precision = validate(PredictOptions, {"precision": promise}).precision
    return 0 if precision is None else precision


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def promise_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Format `PromiseTally.scores` for a terminal. Only the first refusal is explained, since it implies the rest."""
    scored = [row for row in rows if "refused" not in row]
    refusals = [row["refused"] for row in rows if "refused" in row]
    lines = []
    if scored:
        lines.append(_table_line(_COLUMN_TITLES.values()))
        for row in scored:
            lines.append(_table_line(_score_cell(row[key]) for key in _COLUMN_TITLES))
        lines.append("Precision is that of the deepest labels. Filed is the share of documents that need no review.")
    if refusals:
        reason = refusals[0]
        lines.append(f"{reason[0].upper()}{reason[1:]}.")
    return "\n".join(lines)


def _score_cell(score: float | None) -> str:
    return "-" if score is None else f"{score:.4f}"


def _table_line(cells: Iterable[str]) -> str:
    widths = [max(len(title), _MIN_COLUMN_WIDTH) for title in _COLUMN_TITLES.values()]
    return "  ".join(cell.rjust(width) for cell, width in zip(cells, widths, strict=True))
