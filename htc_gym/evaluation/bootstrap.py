"""The paired bootstrap over test documents."""

import numpy as np
from scipy import sparse

from htc_gym.metrics import ratio

METRICS = ("micro_f1", "macro_f1", "samples_f1")
_RESAMPLES = 1000
_CELLS_AT_ONCE = 4_000_000


def resampled_scores(predicted: sparse.csr_array, gold: sparse.csr_array, costs: np.ndarray | float = 0) -> np.ndarray:
    """Return the `(resamples, METRICS)` scores of bootstrap resamples of the documents.

    The resamples depend only on the number of documents, so those of two methods are paired.

    Args:
        costs: What each document's questions cost. It comes off Samples-F1, which then is the return.
    """
    predicted = predicted.astype(np.float32)
    gold = gold.astype(np.float32)
    documents = gold.shape[0]
    # F1 is the sum of the first over the sum of the second.
    numerators = 2 * (predicted * gold)
    denominators = predicted + gold
    document_scores = ratio(numerators.sum(axis=1), denominators.sum(axis=1)) - costs

    rng = np.random.default_rng(0)
    uniform = np.full(documents, 1 / documents)
    batch_count = min(1 + _RESAMPLES * documents // _CELLS_AT_ONCE, _RESAMPLES)
    scores = []
    for batch in np.array_split(np.arange(_RESAMPLES), batch_count):
        times_drawn = rng.multinomial(documents, uniform, len(batch)).astype(np.float32)
        label_numerators = times_drawn @ numerators
        label_denominators = times_drawn @ denominators
        micro_f1 = ratio(label_numerators.sum(axis=1), label_denominators.sum(axis=1))
        macro_f1 = ratio(label_numerators, label_denominators).mean(axis=1)
        samples_f1 = times_drawn @ document_scores / documents
        scores.append(np.stack([micro_f1, macro_f1, samples_f1], axis=1))
    return np.concatenate(scores)


def gain_intervals(scores: np.ndarray, reference: np.ndarray) -> dict[str, list[float]]:
    """Return the 95% interval of each metric's gain over a reference, given the `resampled_scores` of both."""
    bounds = np.percentile(scores - reference, [2.5, 97.5], axis=0)
    return dict(zip(METRICS, bounds.T.tolist(), strict=True))
