"""Small chances for the labels that are off a document's shortlist, so that every label has a rank."""

import numpy as np
from scipy import sparse

from htc_gym.encoders.base import Features
from htc_gym.taxonomy import Taxonomy

# Half of the last decimal that a score is given to, so that no label here passes one whose score rounds to 0.
_LEAST_LISTED = 5e-5


def rank_unlisted(scores: np.ndarray, shortlists: Features, rough: np.ndarray, taxonomy: Taxonomy) -> np.ndarray:
    """Return the `(N, L)` scores, with those off the shortlists ranked by `rough`. None is above a parent's."""
    assert isinstance(shortlists, sparse.csr_array)
    listed = np.zeros(scores.shape, bool)
    np.put_along_axis(listed, shortlists.indices.reshape(len(scores), -1), True, axis=1)
    # Listed labels whose scores were rounded to the same number are told apart in the same way.
    scores = np.where(scores < 1, scores + 0.1 * _LEAST_LISTED * rough, 1).clip(min=0)
    scores = np.where(listed, np.maximum(scores, _LEAST_LISTED * (0.5 + rough / 2)), _LEAST_LISTED * rough / 2)
    return taxonomy.cap_by_parents(scores)
