"""Scores of predicted label sets against gold ones."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.taxonomy import Taxonomy

_AT_LEVEL = "accuracy_at_level_"
_Z_95 = 1.96


class LevelAccuracy(NamedTuple):
    """How many documents are exactly right down to a level, with Wilson's 95% interval for their share."""

    level: int
    right: int
    documents: int
    accuracy: float
    low: float
    high: float


class Tally:
    """Micro-, Macro- and Samples-F1 and related scores, over any number of batches in constant memory.

    Macro-F1 averages over all L labels. A ratio with nothing to count is 0, as with scikit-learn's
    `zero_division=0`. scikit-learn itself would take a taxonomy of one label for a binary task.

    Where no document has two gold labels there is also `accuracy`, and where they are `ordered`, `qwk` and `smd`.
    Given the `cost` of a question, there are `questions`, the mean per document, and `return`, which is Samples-F1
    less their cost. Given the `taxonomy`, and where each document has one code, there are the number of `documents`
    and `accuracy_at_level_1` and so on, down to the deepest level.
    """

    def __init__(
        self, labels: int, ordered: bool = False, cost: float | None = None, taxonomy: Taxonomy | None = None
    ) -> None:
        self._ordered = ordered
        self._cost = cost
        self.documents = 0
        self._questions = 0
        self._f1_sum = 0.0
        self._exact_matches = 0
        self._most_gold_labels = 0
        # Counts of documents for each label
        self._true_positives = np.zeros(labels, np.int64)
        self._predicted = np.zeros(labels, np.int64)
        self._gold = np.zeros(labels, np.int64)
        # It is dropped at the first document that has no code or several.
        self._taxonomy = taxonomy
        self._right_by_level: Counter[int] = Counter()
        # The sum of the outer products of (1, predicted rank, gold rank), over the labelled documents
        self._moments = np.zeros((3, 3))

    def add(self, predicted: sparse.csr_array | np.ndarray, gold: sparse.csr_array, questions: int = 0) -> None:
        """Count one batch of bool `(N, L)` labels, and all the questions that were asked about it."""
        predicted = sparse.csr_array(predicted, dtype=np.int32)
        gold = sparse.csr_array(gold, dtype=np.int32)
        true_positives = predicted * gold
        self._true_positives += true_positives.sum(axis=0)
        self._predicted += predicted.sum(axis=0)
        self._gold += gold.sum(axis=0)

        gold_sizes = gold.sum(axis=1)
        f1_numerators = 2 * true_positives.sum(axis=1)
        f1_denominators = predicted.sum(axis=1) + gold_sizes
        self.documents += len(gold_sizes)
        self._questions += questions
        self._f1_sum += float(ratio(f1_numerators, f1_denominators).sum())
        self._exact_matches += int((f1_numerators == f1_denominators).sum())
        self._most_gold_labels = max(self._most_gold_labels, gold_sizes.max(initial=0))
        if self._ordered:
            self._add_moments(predicted, gold)
        if self._taxonomy is not None and (self._taxonomy.deepest(gold).sum(axis=1) != 1).any():
            self._taxonomy = None
        if self._taxonomy is not None:
            for level in range(1, self._taxonomy.depth + 1):
                self._right_by_level[level] += int(are_right_at(predicted, gold, self._taxonomy, level).sum())

    def scores(self) -> dict[str, float]:
        true_positives = self._true_positives
        f1_denominators = self._predicted + self._gold
        scores = {
            "micro_f1": ratio(2 * true_positives.sum(), f1_denominators.sum()),
            "macro_f1": ratio(2 * true_positives, f1_denominators).mean(),
            "samples_f1": self._f1_sum / self.documents,
            "micro_precision": ratio(true_positives.sum(), self._predicted.sum()),
            "micro_recall": ratio(true_positives.sum(), self._gold.sum()),
            "exact_match": self._exact_matches / self.documents,
        }
        if self._most_gold_labels <= 1:
            scores["accuracy"] = scores["exact_match"]
        if self._taxonomy is not None:
            scores["documents"] = self.documents
            scores |= {f"{_AT_LEVEL}{level}": right / self.documents for level, right in self._right_by_level.items()}
        if self._cost is not None:
            scores["questions"] = self._questions / self.documents
            scores["return"] = scores["samples_f1"] - self._cost * scores["questions"]
        if self._ordered:
            scores |= self._agreement()
        return {key: float(value) for key, value in scores.items()}

    def _add_moments(self, predicted: sparse.csr_array, gold: sparse.csr_array) -> None:
        """A prediction's rank is the mean of its labels' ranks, or the middle of the scale if it has no label."""
        scale = np.arange(gold.shape[1])
        sizes = predicted.sum(axis=1)
        predicted_ranks = np.where(sizes > 0, ratio(predicted @ scale, sizes), scale.mean())
        points = np.column_stack([np.ones(len(sizes)), predicted_ranks, gold @ scale])
        labelled = points[gold.sum(axis=1) > 0]
        self._moments += labelled.T @ labelled

    def _agreement(self) -> dict[str, float]:
        """Quadratic weighted kappa, and the absolute standardised mean difference, over the labelled documents."""
        count = self._moments[0, 0]
        if not count:
            return {"qwk": 0.0, "smd": 0.0}
        means = self._moments[0, 1:] / count
        covariance = (self._moments[1:, 1:] / count - np.outer(means, means)).round(12)
        mean_difference = abs(means[0] - means[1])
        total_variance = covariance.trace()
        expected_disagreement = total_variance + mean_difference**2
        kappa = 0.0
        if expected_disagreement:
            kappa = 2 * covariance[0, 1] / expected_disagreement
        # With no variance to divide by, the mean difference is given in steps of the scale.
        deviation = np.sqrt(total_variance / 2) if total_variance else 1.0
        return {"qwk": kappa, "smd": mean_difference / deviation}


def f1_by_document(predicted: sparse.csr_array, gold: sparse.csr_array) -> np.ndarray:
    """Return `(N,)`, given bool `(N, L)` labels. It is 0 for a document that has none in either."""
    return ratio(2 * (predicted * gold).sum(axis=1), predicted.sum(axis=1) + gold.sum(axis=1))


def are_right_at(predicted: sparse.csr_array, gold: sparse.csr_array, taxonomy: Taxonomy, level: int) -> np.ndarray:
    """Return bool `(N,)`: whether the `(N, L)` labels and their ancestors are exactly the gold ones down to a level."""
    differences = taxonomy.close(predicted) != taxonomy.close(gold)
    return ~(differences @ (taxonomy.levels <= level))


def level_accuracies(scores: Mapping[str, float]) -> list[LevelAccuracy]:
    """Return what a `Tally`'s scores say of each level, from the top down. It is nothing unless each has one code."""
    rows: list[LevelAccuracy] = []
    while f"{_AT_LEVEL}{len(rows) + 1}" in scores:
        accuracy = scores[f"{_AT_LEVEL}{len(rows) + 1}"]
        count = int(scores["documents"])
        spread = _Z_95**2 / count
        centre = (accuracy + spread / 2) / (1 + spread)
        margin = math.sqrt(spread * accuracy * (1 - accuracy) + spread**2 / 4) / (1 + spread)
        rows.append(
            LevelAccuracy(len(rows) + 1, round(accuracy * count), count, accuracy, centre - margin, centre + margin)
        )
    return rows


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Divide counts, giving 0 where there is nothing to count."""
    return part / np.maximum(whole, 1)


def score_predictions(
    predicted: sparse.csr_array | np.ndarray,
    gold: sparse.csr_array,
    ordered: bool = False,
    taxonomy: Taxonomy | None = None,
) -> dict[str, float]:
    """The scores of a `Tally` for one batch of at least one document."""
    tally = Tally(gold.shape[1], ordered, taxonomy=taxonomy)
    tally.add(predicted, gold)
    return tally.scores()


def selection_score(scores: Mapping[str, float]) -> float:
    """Return the score that chooses among epochs and settings: the reward, or on an ordered scale the kappa.

    Where questions have a cost it is always the reward, which counts that cost.
    """
    keys = ["qwk", "mean_reward", "samples_f1"]
    if "questions" in scores:
        keys = ["mean_reward", "return"]
    return next(scores[key] for key in keys if key in scores)


def describe_scores(scores: Mapping[str, float]) -> str:
    """The main scores in one line, for the log."""
    if "qwk" in scores:
        template = "accuracy {accuracy:.3f}, kappa {qwk:.3f}"
    else:
        template = "Micro-F1 {micro_f1:.3f}, Macro-F1 {macro_f1:.3f}, Samples-F1 {samples_f1:.3f}"
    if "questions" in scores:
        template += ", after {questions:.2f} questions"
    return template.format_map(scores)
