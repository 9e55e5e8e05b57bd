"""How noisy a corpus's labels are, which decides how strongly the models that learn them are regularised."""

import numpy as np
from scipy import sparse

from htc_gym.evidence.index.regions import WHOLE
from htc_gym.evidence.signals.base import Batch

_SAMPLE = 400
_POWER = 4
_LEAST_FACTOR = 0.4
_GREATEST_FACTOR = 2.5


def label_noise(batch: Batch, gold: sparse.csr_array) -> float:
    """Return the factor by which to raise the usual penalty on weights, given the batch of all training documents.

    In a Gaussian model, the best penalty is in proportion to the variance that cannot be explained over the variance
    that can. Both are estimated from the neighbours' votes. In a small corpus those fail for want of neighbours,
    however clean the labels are, so there the factor is 1.
    """
    if len(batch.rows) <= WHOLE:
        return 1.0
    neighbours = batch.take(np.arange(_SAMPLE)).nearest()[0]
    votes = neighbours.mixture(gold.shape[0], _POWER) @ gold
    targets = gold[:_SAMPLE].toarray()
    unexplained = np.square(targets - votes).mean(0).sum()
    total = targets.var(0).sum()
    ratio = unexplained / max(total - unexplained, 1e-9)
    # Rounded, so that the last bits of a sum, which depend on the number of threads, change nothing.
    return round(float(np.clip(0.8 * ratio**0.75, _LEAST_FACTOR, _GREATEST_FACTOR)), 1)
