"""Which labels a document is filed under directly, as against those that only lie above these."""

import numpy as np
from scipy import sparse

from htc_gym.sparse.products import row_numbers
from htc_gym.taxonomy import Taxonomy, leaves


def assignable_labels(taxonomy: Taxonomy, gold: list[sparse.csr_array]) -> np.ndarray:
    """Return bool `(L,)`: the leaves, and the inner labels at which some document's gold labels end."""
    filing = leaves(taxonomy)
    for labels in gold:
        filing[taxonomy.deepest(labels).indices] = True
    return filing


def implying_labels(taxonomy: Taxonomy, filing: np.ndarray) -> np.ndarray:
    """Return `(L,)`: the highest label from which each follows with certainty, which for most labels is itself.

    An only child follows from its parent if no document is filed under that parent directly.
    """
    children, parents, sources = taxonomy.children, taxonomy.parents, np.arange(len(taxonomy))
    above = np.flatnonzero((np.diff(children.indptr)[:-1] == 1) & ~filing)
    below = children.indices[children.indptr[above]]
    has_one_parent = np.diff(parents.indptr)[below] == 1
    sources[below[has_one_parent]] = above[has_one_parent]
    while not np.array_equal(higher := sources[sources], sources):
        sources = higher
    return sources


def with_implied(probabilities: sparse.csr_array, implying: np.ndarray) -> sparse.csr_array:
    """Raise the stored `(N, L)` chances to those of the labels that imply them, so that none is held back in vain."""
    if not probabilities.nnz:
        return probabilities
    rows = row_numbers(probabilities)
    raised = np.maximum(probabilities.data, probabilities[rows, implying[probabilities.indices]])
    return sparse.csr_array((raised, probabilities.indices, probabilities.indptr), probabilities.shape)
