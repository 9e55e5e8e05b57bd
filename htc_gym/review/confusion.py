"""Pairs of labels that are confused so often that they may be one."""

from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.taxonomy import Taxonomy

_LEAST_DOCUMENTS = 5
_LEAST_CONFUSION = 0.5
# A label that gets far less than its share of the two is one that the evidence has not learned, and is not confused.
_LEAST_CHANCE = 0.25


def confused_pairs(probabilities: sparse.csr_array, gold: sparse.csr_array, taxonomy: Taxonomy) -> list[dict[str, Any]]:
    """List the pairs of labels that held-out `(N, L)` chances do not tell apart, the best supported first.

    Take the documents that are filed under one of two labels and do not have the other. `confusion` is the chance that
    they get of the other label, over the chance that they get of their own, as a geometric mean of both directions.
    If one label were dealt out at random under two names, that would be 1, however uneven the two shares.
    """
    filed, closed = taxonomy.deepest(gold).astype(np.float32), gold.astype(np.float32)
    # Entry (a, b) of each matrix is a sum over the documents that are filed under a.
    crossed = (filed.T @ (probabilities - probabilities * closed)).tocsr()
    first, second = sparse.coo_array(sparse.triu(crossed * crossed.T, 1)).coords
    if not len(first):
        return []
    a, b = np.stack([first, second]), np.stack([second, first])

    def without_other(values: sparse.csr_array) -> np.ndarray:
        return values.sum(axis=0)[a] - (values.T @ closed).tocsr()[a.ravel(), b.ravel()].reshape(2, -1)

    documents, own = without_other(filed), without_other(filed * probabilities).clip(min=1e-6)
    other = crossed[a.ravel(), b.ravel()].reshape(2, -1)
    confusion, fewer = np.sqrt((other / own).prod(0)).clip(max=1), documents.min(0)
    is_learned = (other * documents.sum(0) >= _LEAST_CHANCE * documents.prod(0)).all(0)
    found = np.flatnonzero((confusion >= _LEAST_CONFUSION) & (fewer >= _LEAST_DOCUMENTS) & is_learned)
    support = confusion * fewer / (fewer + 4 * _LEAST_DOCUMENTS)
    return [
        {
            "labels": [taxonomy.labels[label] for label in a[:, pair]],
            "names": [taxonomy.names[label] for label in a[:, pair]],
            "documents": documents[:, pair].astype(int).tolist(),
            "confusion": round(float(confusion[pair]), 2),
        }
        for pair in found[np.argsort(-support[found], kind="stable")]
    ]
