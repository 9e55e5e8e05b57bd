"""Scores of predicted label sets against gold ones."""

import numpy as np
from scipy import sparse


def score_predictions(predicted: sparse.csr_array | np.ndarray, gold: sparse.csr_array) -> dict[str, float]:
    """Micro-, Macro- and Samples-F1 and their companions, from bool `(N, L)` matrices with N above 0.

    Macro-F1 averages over all L labels. A ratio with nothing to count is 0, as with scikit-learn's
    `zero_division=0`. scikit-learn itself would take a taxonomy of one label for a binary task.
    """
    predicted, gold = sparse.csr_array(predicted, dtype=np.int32), sparse.csr_array(gold, dtype=np.int32)
    hits, sizes = predicted * gold, predicted + gold

    def ratio(part: np.ndarray, whole: np.ndarray) -> float:
        return float(np.mean(part / np.maximum(whole, 1)))

    return {
        "micro_f1": ratio(2 * hits.sum(), sizes.sum()),
        "macro_f1": ratio(2 * hits.sum(0), sizes.sum(0)),
        "samples_f1": ratio(2 * hits.sum(1), sizes.sum(1)),
        "micro_precision": ratio(hits.sum(), predicted.sum()),
        "micro_recall": ratio(hits.sum(), gold.sum()),
        "exact_match": float(np.mean(2 * hits.sum(1) == sizes.sum(1))),
    }
