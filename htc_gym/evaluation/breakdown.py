"""Where a model is right and wrong: by label, by level, by popularity and by document."""

from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.metrics import ratio, score_predictions
from htc_gym.model.model import PredictionsWithGold
from htc_gym.taxonomy import Taxonomy

_GROUP_METRICS = ("micro_f1", "macro_f1", "micro_precision", "micro_recall")
_SHOWN_CONFUSIONS = 15


def break_down(outcome: PredictionsWithGold, popularity: np.ndarray, ordered: bool = False) -> dict[str, Any]:
    """Return the figures of a report as JSON values. `popularity` is each label's number of training documents."""
    taxonomy = outcome.taxonomy
    scores = score_predictions(outcome.predicted, outcome.gold, ordered)
    levels = [np.flatnonzero(taxonomy.levels == level) for level in range(1, taxonomy.depth + 1)]
    thirds = np.array_split(np.argsort(-popularity, kind="stable"), 3)
    return {
        "scores": scores | {"inconsistent": outcome.inconsistent},
        "labels": _label_scores(outcome),
        "levels": _group_scores(outcome, levels),
        "popularity_thirds": _group_scores(outcome, thirds),
        "confusions": _confusions(outcome),
    }


def _label_scores(outcome: PredictionsWithGold) -> list[dict[str, Any]]:
    hits = (outcome.predicted * outcome.gold).sum(axis=0)
    predicted = outcome.predicted.sum(axis=0)
    support = outcome.gold.sum(axis=0)
    columns = {
        "id": outcome.taxonomy.labels,
        "name": outcome.taxonomy.names,
        "level": outcome.taxonomy.levels.tolist(),
        "documents": support.tolist(),
        "predicted": predicted.tolist(),
        "precision": ratio(hits, predicted).tolist(),
        "recall": ratio(hits, support).tolist(),
        "f1": ratio(2 * hits, predicted + support).tolist(),
    }
    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _group_scores(outcome: PredictionsWithGold, groups: list[np.ndarray]) -> list[dict[str, float]]:
    """Score each group of labels that is not empty."""
    rows = []
    for labels in groups:
        if len(labels):
            scores = score_predictions(outcome.predicted[:, labels], outcome.gold[:, labels])
            rows.append({"labels": len(labels)} | {metric: scores[metric] for metric in _GROUP_METRICS})
    return rows


def _confusions(outcome: PredictionsWithGold) -> list[dict[str, Any]]:
    """Count how often one label was missed where another was wrongly given. Only the highest error on a path counts."""
    missed = _highest(outcome.gold > outcome.predicted, outcome.taxonomy)
    wrong = _highest(outcome.predicted > outcome.gold, outcome.taxonomy)
    pairs = (missed.T @ wrong).tocoo()
    commonest = np.lexsort((pairs.col, pairs.row, -pairs.data))[:_SHOWN_CONFUSIONS]
    ids = outcome.taxonomy.labels
    return [
        {"missed": ids[pairs.row[pair]], "given": ids[pairs.col[pair]], "documents": int(pairs.data[pair])}
        for pair in commonest
    ]


def _highest(labels: sparse.csr_array, taxonomy: Taxonomy) -> sparse.csr_array:
    """Return int32 `(N, L)`: 1 for each of a row's bool `labels` that has no parent among them."""
    children = labels @ taxonomy.children[:-1]
    return (labels > children).astype(np.int32)
