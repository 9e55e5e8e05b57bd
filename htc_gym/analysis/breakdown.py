"""Where a model is right and wrong: by label, by level, by popularity and by document."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.corpus import Split
from htc_gym.encoders.base import Features
from htc_gym.metrics import score_predictions
from htc_gym.pipeline.model import Model
from htc_gym.taxonomy import Taxonomy

_CONFUSIONS = 15


@dataclass(frozen=True)
class Outcome:
    """A model's labels for a split, beside the gold ones."""

    taxonomy: Taxonomy
    predicted: sparse.csr_array
    gold: sparse.csr_array
    inconsistent: float  # The share of documents whose labels lacked an ancestor until it was added

    @classmethod
    def of(cls, model: Model, split: Split, taxonomy: Taxonomy, features: Features | None = None) -> "Outcome":
        """`taxonomy` is the gold's: the model's, with any new labels after its own."""
        judged = model.predict_with_gold(split, features, taxonomy)
        return cls(taxonomy, judged.predicted, judged.gold, judged.inconsistent / len(split))

    def document_f1(self) -> np.ndarray:
        return _ratio(2 * (self.predicted * self.gold).sum(axis=1), self.predicted.sum(axis=1) + self.gold.sum(axis=1))


def break_down(outcome: Outcome, popularity: np.ndarray, ordered: bool = False) -> dict[str, Any]:
    """As JSON values. `popularity` is each label's number of training documents."""
    taxonomy, predicted, gold = outcome.taxonomy, outcome.predicted, outcome.gold
    hits, said, support = (matrix.sum(axis=0) for matrix in (predicted * gold, predicted, gold))
    columns = {
        "id": taxonomy.labels,
        "name": taxonomy.names,
        "level": taxonomy.levels.tolist(),
        "documents": support.tolist(),
        "predicted": said.tolist(),
        "precision": _ratio(hits, said).tolist(),
        "recall": _ratio(hits, support).tolist(),
        "f1": _ratio(2 * hits, said + support).tolist(),
    }

    def scores(groups: list[np.ndarray]) -> list[dict[str, float]]:
        kept = ("micro_f1", "macro_f1", "micro_precision", "micro_recall")
        found = [
            (len(labels), score_predictions(predicted[:, labels], gold[:, labels])) for labels in groups if len(labels)
        ]
        return [{"labels": count} | {key: group[key] for key in kept} for count, group in found]

    return {
        "scores": score_predictions(predicted, gold, ordered) | {"inconsistent": outcome.inconsistent},
        "labels": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        "levels": scores([np.flatnonzero(taxonomy.levels == level) for level in range(1, taxonomy.depth + 1)]),
        "popularity_thirds": scores(np.array_split(np.argsort(-popularity, kind="stable"), 3)),
        "confusions": _confusions(outcome),
    }


def _confusions(outcome: Outcome) -> list[dict[str, Any]]:
    """How often one label was missed where another was wrongly given. Only the highest slip on each path counts."""
    below = outcome.taxonomy.children[:-1]
    slips = (outcome.gold > outcome.predicted, outcome.predicted > outcome.gold)
    missed, wrong = ((labels > labels @ below).astype(np.int32) for labels in slips)
    pairs, labels = (missed.T @ wrong).tocoo(), outcome.taxonomy.labels
    return [
        {"missed": labels[pairs.row[at]], "given": labels[pairs.col[at]], "documents": int(pairs.data[at])}
        for at in np.lexsort((pairs.col, pairs.row, -pairs.data))[:_CONFUSIONS]
    ]


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.maximum(whole, 1)
