"""How noisy a corpus's labels are, which decides how strongly the models that learn them are regularised."""

import numpy as np
from scipy import sparse

from htc_gym.evidence.index.regions import WHOLE
from htc_gym.evidence.signals.base import Batch

_SAMPLE, _POWER = 400, 4
_LEAST, _MOST = 0.4, 2.5


def label_noise(batch: Batch, gold: sparse.csr_array) -> float:
    """Return the factor by which to raise the usual penalty on weights, given the batch of all training documents.

    In a Gaussian model, the best penalty is in proportion to the variance that cannot be explained over the variance
    that can. Both are estimated from the neighbours' votes. In a small corpus those fail for want of neighbours,
    however clean the labels are, so there the factor is 1.
    """
    if len(batch.rows) <= WHOLE:
        return 1.0
    near, targets = batch.take(np.arange(_SAMPLE)).nearest()[0], gold[:_SAMPLE].toarray()
    starts = np.arange(0, near.rows.size + 1, near.rows.shape[1])
    voters = sparse.csr_array((near.weights(_POWER).ravel(), near.rows.ravel(), starts), (_SAMPLE, gold.shape[0]))
    unexplained, total = np.square(targets - voters @ gold).mean(0).sum(), targets.var(0).sum()
    ratio = unexplained / max(total - unexplained, 1e-9)
    # Rounded, so that the last bits of a sum, which depend on the number of threads, change nothing.
    return round(float(np.clip(0.8 * ratio**0.75, _LEAST, _MOST)), 1)
