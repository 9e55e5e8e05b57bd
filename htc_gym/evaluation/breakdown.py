"""Where a model is right and wrong: by label, by level, by popularity and by document."""

from typing import Any

import numpy as np

from htc_gym.metrics import ratio, score_predictions
from htc_gym.model.model import PredictionsWithGold

_CONFUSIONS = 15


def break_down(outcome: PredictionsWithGold, popularity: np.ndarray, ordered: bool = False) -> dict[str, Any]:
    """Return the figures of a report as JSON values. `popularity` is each label's number of training documents."""
    taxonomy, predicted, gold = outcome.taxonomy, outcome.predicted, outcome.gold
    hits, given, support = (matrix.sum(axis=0) for matrix in (predicted * gold, predicted, gold))
    columns = {
        "id": taxonomy.labels,
        "name": taxonomy.names,
        "level": taxonomy.levels.tolist(),
        "documents": support.tolist(),
        "predicted": given.tolist(),
        "precision": ratio(hits, given).tolist(),
        "recall": ratio(hits, support).tolist(),
        "f1": ratio(2 * hits, given + support).tolist(),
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


def _confusions(outcome: PredictionsWithGold) -> list[dict[str, Any]]:
    """How often one label was missed where another was wrongly given. Only the highest error on a path counts."""
    below = outcome.taxonomy.children[:-1]
    errors = (outcome.gold > outcome.predicted, outcome.predicted > outcome.gold)
    missed, wrong = ((labels > labels @ below).astype(np.int32) for labels in errors)
    pairs, labels = (missed.T @ wrong).tocoo(), outcome.taxonomy.labels
    return [
        {"missed": labels[pairs.row[at]], "given": labels[pairs.col[at]], "documents": int(pairs.data[at])}
        for at in np.lexsort((pairs.col, pairs.row, -pairs.data))[:_CONFUSIONS]
    ]
