"""The paired bootstrap over test documents."""

import numpy as np
from scipy import sparse

from htc_gym.metrics import ratio

METRICS = ("micro_f1", "macro_f1", "samples_f1")
_RESAMPLES, _CELLS_AT_ONCE = 1000, 4_000_000


def interval(ours: np.ndarray, theirs: np.ndarray) -> dict[str, list[float]]:
    """The 95% interval of each metric's difference."""
    return dict(zip(METRICS, np.percentile(ours - theirs, [2.5, 97.5], axis=0).T.tolist(), strict=True))


def resampled_scores(predicted: sparse.csr_array, gold: sparse.csr_array, spent: np.ndarray | float = 0) -> np.ndarray:
    """`(resamples, METRICS)`. The resamples depend only on the number of documents, so two methods' are paired.

    `spent` is what each document's questions cost. It comes off Samples-F1, which then is the return.
    """
    predicted, gold = predicted.astype(np.float32), gold.astype(np.float32)
    hits, sizes, documents = 2 * (predicted * gold), predicted + gold, gold.shape[0]
    by_document = ratio(hits.sum(axis=1), sizes.sum(axis=1)) - spent
    rng, parts = np.random.default_rng(0), []
    for part in np.array_split(np.arange(_RESAMPLES), min(1 + _RESAMPLES * documents // _CELLS_AT_ONCE, _RESAMPLES)):
        counts = rng.multinomial(documents, np.full(documents, 1 / documents), len(part)).astype(np.float32)
        top, bottom = counts @ hits, counts @ sizes
        micro, macro = ratio(top.sum(1), bottom.sum(1)), ratio(top, bottom).mean(1)
        parts.append(np.stack([micro, macro, counts @ by_document / documents], 1))
    return np.concatenate(parts)
