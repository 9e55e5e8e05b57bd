"""Merging several rankings of labels into each document's candidates. Shapes use N for documents and L for labels."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from htc_gym.sparse.products import largest, row_numbers
from htc_gym.taxonomy import Taxonomy

_RANK_OFFSET = 3


def by_rank(scores: sparse.csr_array, weight: float) -> sparse.csr_array:
    """Return the reciprocal ranks of the positive `(N, L)` scores, in which rankings of any scale can be added up."""
    scores = scores.tocsr()
    rows = row_numbers(scores)
    order = np.lexsort((-scores.data, rows))
    values = weight / (_RANK_OFFSET + np.arange(scores.nnz) - scores.indptr[rows]) * (scores.data[order] > 0)
    ranks = sparse.csr_array((values.astype(np.float32), scores.indices[order], scores.indptr.copy()), scores.shape)
    ranks.eliminate_zeros()
    return ranks


def choose_candidates(
    rankings: Iterable[sparse.csr_array], taxonomy: Taxonomy, commonest: np.ndarray, size: int
) -> np.ndarray:
    """Return `(N, C)` labels for `size` documents, ascending and closed over ancestors.

    Args:
        rankings: Positive `(N, L)` scores, which are added up.
        commonest: C labels that hold their ancestors, those first. They fill any places that are left.
    """
    count = len(commonest)
    spare = np.tile(1e-7 / np.arange(1, 1 + count), size), np.tile(commonest, size), np.arange(size + 1) * count
    total = sum(rankings, sparse.csr_array(spare, (size, len(taxonomy))))
    # A label ranks just above the best below it.
    lineages = taxonomy.lineage[total.indices]
    lengths = np.diff(lineages.indptr)
    keys, places = np.unique(row_numbers(total).repeat(lengths) * len(taxonomy) + lineages.indices, return_inverse=True)
    best = np.zeros(len(keys))
    np.maximum.at(best, places, total.data.repeat(lengths))
    rows, labels = np.divmod(keys, len(taxonomy))
    closed = sparse.csr_array((best * (1 - 1e-4 * taxonomy.levels[labels]), (rows, labels)), total.shape)
    return np.sort(largest(closed, count).indices.reshape(size, count)).astype(np.int64)
