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
COLUMNS = {
    "promised": "Promised",
    "precision": "Precision",
    "micro_recall": "Recall",
    "filed": "Filed",
    "filed_precision": "Precision of filed",
}


class PromiseTally:
    """Scores several promises at once, over any number of batches in constant memory."""

    def __init__(self, model: Model, promises: Iterable[float] = USUAL_PROMISES) -> None:
        self._model = model
        self._counts: dict[float, Counter[str]] = {}
        self._cuts: dict[float, PrecisionThresholds] = {}
        self._refusals: dict[float, str] = {}
        for promise in sorted({validate(PredictOptions, {"precision": p}).precision or 0 for p in promises}):
            self._counts[promise] = Counter()
            try:
                self._cuts[promise] = model.thresholds(promise)
            except CannotPromise as error:
                self._refusals[promise] = str(error)

    @property
    def has_any(self) -> bool:
        """Whether any of the promises can be made."""
        return bool(self._cuts)

    def add(self, split: Split, found: PredictionsWithGold) -> None:
        """Count one batch, given the model's own predictions for it, which were made with no questions."""
        if not self.has_any:
            return
        model, gold = self._model, found.taxonomy.close(split.gold)
        triage = Triage(model.triage_context, split.documents, model.scores_of(found), model.corrections.for_scoring())
        known = gold[:, : len(model.taxonomy)]
        for promise, cuts in self._cuts.items():
            verdicts = triage.with_promise(cuts)
            lowest, filed = model.taxonomy.deepest(verdicts.labels), verdicts.reasons == ""
            given, right = lowest.sum(axis=1), (lowest * known).sum(axis=1)
            self._counts[promise].update(
                documents=len(split),
                given=int(given.sum()),
                right=int(right.sum()),
                hits=int((verdicts.labels * known).sum()),
                gold=int(gold.sum()),
                filed=int(filed.sum()),
                filed_given=int(given[filed].sum()),
                filed_right=int(right[filed].sum()),
                out_of_scope=int((triage.out_of_scope != "").sum()),
            )

    def scores(self) -> list[dict[str, Any]]:
        """Return a row for each promise, with `refused` or with its scores. A precision over no labels is None."""
        return [{"promised": promise} | self._row(promise) for promise in self._counts]

    def _row(self, promise: float) -> dict[str, Any]:
        if promise in self._refusals:
            return {"refused": self._refusals[promise]}
        counts = self._counts[promise]

        def share(part: str, whole: str) -> float | None:
            return counts[part] / counts[whole] if counts[whole] else None

        return {
            "precision": share("right", "given"),
            "micro_recall": share("hits", "gold"),
            "filed": share("filed", "documents"),
            "filed_precision": share("filed_right", "filed_given"),
            "out_of_scope": share("out_of_scope", "documents"),
            "deepest_labels": counts["given"],
        }


def promise_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Format `PromiseTally.scores` for a terminal. Only the first refusal is explained, since it implies the rest."""
    kept, lines = [row for row in rows if "refused" not in row], []
    if kept:
        table = [list(COLUMNS.values())]
        table += [["-" if row[key] is None else f"{row[key]:.4f}" for key in COLUMNS] for row in kept]
        lines = ["  ".join(map(str.rjust, cells, (max(len(title), 6) for title in table[0]))) for cells in table]
        lines.append("Precision is that of the deepest labels. Filed is the share of documents that need no review.")
    refusals = [row["refused"] for row in rows if "refused" in row]
    return "\n".join(lines + [f"{text[0].upper()}{text[1:]}." for text in refusals[:1]])
