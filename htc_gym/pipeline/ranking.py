"""Small chances for the labels that are off a document's shortlist, so that every label has a rank."""

import numpy as np

from htc_gym.encoders.base import Features
from htc_gym.taxonomy import Taxonomy

# Less than the last decimal that a score is given to, so that adding it settles ties and changes no order.
_STEP = 4e-5
_SMALL = 0.01


def rank_unlisted(scores: np.ndarray, shortlists: Features, rough: np.ndarray, taxonomy: Taxonomy) -> np.ndarray:
    """Return the `(N, L)` scores, with the small ones told apart by `rough` chances. None is 0 or above a parent's."""
    listed = np.zeros(scores.shape)
    listed[shortlists.nonzero()] = 1
    return taxonomy.cap_by_parents(scores + (scores < _SMALL) * _STEP * (listed + rough.clip(min=1e-12)) / 2)
