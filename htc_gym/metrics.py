"""Scores of predicted label sets against gold ones."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse


class Tally:
    """Micro-, Macro- and Samples-F1 and their companions, over any number of batches in constant memory.

    Macro-F1 averages over all L labels. A ratio with nothing to count is 0, as with scikit-learn's
    `zero_division=0`. scikit-learn itself would take a taxonomy of one label for a binary task.

    Where no document has two gold labels there is also `accuracy`, and where they are `ordered`, `qwk` and `smd`.
    """

    def __init__(self, labels: int, ordered: bool = False) -> None:
        self.documents, self._ordered, self._f1, self._exact, self._most = 0, ordered, 0.0, 0, 0
        self._hits, self._predicted, self._gold = np.zeros((3, labels), np.int64)
        self._moments = np.zeros((3, 3))

    def add(self, predicted: sparse.csr_array | np.ndarray, gold: sparse.csr_array) -> None:
        """Count one batch. Both arguments are bool `(N, L)`."""
        predicted, gold = sparse.csr_array(predicted, dtype=np.int32), sparse.csr_array(gold, dtype=np.int32)
        hits = predicted * gold
        for total, part in ((self._hits, hits), (self._predicted, predicted), (self._gold, gold)):
            total += part.sum(0)
        twice, sizes = 2 * hits.sum(1), predicted.sum(1) + gold.sum(1)
        self.documents += len(sizes)
        self._f1 += float(ratio(twice, sizes).sum())
        self._exact += int((twice == sizes).sum())
        self._most = max(self._most, gold.sum(1).max(initial=0))
        if self._ordered:
            # A prediction stands at the mean of its labels, or with none in the middle of the scale.
            scale, counts = np.arange(gold.shape[1]), predicted.sum(1)
            ours = np.where(counts > 0, predicted @ scale / np.maximum(counts, 1), scale.mean())
            points = np.c_[np.ones(len(ours)), ours, gold @ scale][gold.sum(1) > 0]
            self._moments += points.T @ points

    def scores(self) -> dict[str, float]:
        hits, sizes = self._hits, self._predicted + self._gold
        scores = {
            "micro_f1": ratio(2 * hits.sum(), sizes.sum()),
            "macro_f1": ratio(2 * hits, sizes).mean(),
            "samples_f1": self._f1 / self.documents,
            "micro_precision": ratio(hits.sum(), self._predicted.sum()),
            "micro_recall": ratio(hits.sum(), self._gold.sum()),
            "exact_match": self._exact / self.documents,
        }
        if self._most <= 1:
            scores["accuracy"] = scores["exact_match"]
        return {key: float(value) for key, value in (scores | (self._agreement() if self._ordered else {})).items()}

    def _agreement(self) -> dict[str, float]:
        """Quadratic weighted kappa, and the size of the standardised mean difference, over the labelled documents."""
        if not (count := self._moments[0, 0]):
            return {"qwk": 0.0, "smd": 0.0}
        means = self._moments[0, 1:] / count
        covariance = (self._moments[1:, 1:] / count - np.outer(means, means)).round(12)
        gap, spread = abs(means[0] - means[1]), covariance.trace()
        by_chance = spread + gap**2
        # With no spread to divide by, the mean difference is given in steps of the scale.
        return {"qwk": 2 * covariance[0, 1] / by_chance if by_chance else 0.0, "smd": gap / (np.sqrt(spread / 2) or 1)}


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Divide counts, giving 0 where there is nothing to count."""
    return part / np.maximum(whole, 1)


def score_predictions(
    predicted: sparse.csr_array | np.ndarray, gold: sparse.csr_array, ordered: bool = False
) -> dict[str, float]:
    """The scores of a `Tally` for one batch of at least one document."""
    tally = Tally(gold.shape[1], ordered)
    tally.add(predicted, gold)
    return tally.scores()


def selection_score(scores: Mapping[str, float]) -> float:
    """Return the score that chooses among epochs and settings: the reward, or on an ordered scale the kappa.

    Where questions have a cost it is always the reward, which counts that cost.
    """
    keys = ("mean_reward", "return") if "questions" in scores else ("qwk", "mean_reward", "samples_f1")
    return next(scores[key] for key in keys if key in scores)


def describe_scores(scores: Mapping[str, float]) -> str:
    asked = ", after {questions:.2f} questions" if "questions" in scores else ""
    if "qwk" in scores:
        return ("accuracy {accuracy:.3f}, kappa {qwk:.3f}" + asked).format_map(scores)
    return ("Micro-F1 {micro_f1:.3f}, Macro-F1 {macro_f1:.3f}, Samples-F1 {samples_f1:.3f}" + asked).format_map(scores)
