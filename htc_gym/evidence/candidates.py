"""Merging several rankings of labels into each document's candidates. Shapes use N for documents and L for labels."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from htc_gym.sparse.rows import fixed_length_rows, largest, row_lengths, row_numbers
from htc_gym.taxonomy import Taxonomy

_RANK_OFFSET = 3


def by_rank(scores: sparse.csr_array, weight: float) -> sparse.csr_array:
    """Return the reciprocal ranks of the positive `(N, L)` scores, in which rankings of any scale can be added up."""
    scores = scores.tocsr()
    rows = row_numbers(scores)
    order = np.lexsort((-scores.data, rows))
    ranks = np.arange(scores.nnz) - scores.indptr[rows]
    values = weight / (_RANK_OFFSET + ranks) * (scores.data[order] > 0)
    result = sparse.csr_array((values.astype(np.float32), scores.indices[order], scores.indptr.copy()), scores.shape)
    result.eliminate_zeros()
    return result


def choose_candidates(
    rankings: Iterable[sparse.csr_array], taxonomy: Taxonomy, commonest: np.ndarray, size: int
) -> np.ndarray:
    """Return `(N, C)` labels for `size` documents, ascending and closed over ancestors.

    Args:
        rankings: Positive `(N, L)` scores, which are added up.
        commonest: C labels that hold their ancestors, those first. They fill any places that are left.
    """
    count = len(commonest)
    tiny_scores = 1e-7 / np.arange(1, 1 + count)
    fillers = fixed_length_rows(np.tile(tiny_scores, (size, 1)), np.tile(commonest, (size, 1)), len(taxonomy))
    # The best C fill the places already, so the ancestors of the others need not be looked up.
    scores = _raise_ancestors(largest(sum(rankings, fillers), count), taxonomy)
    return np.sort(largest(scores, count).indices.reshape(size, count)).astype(np.int64)


def _raise_ancestors(scores: sparse.csr_array, taxonomy: Taxonomy) -> sparse.csr_array:
    """Return `(N, L)` scores in which each label ranks just above the best one below it."""
    lineages = taxonomy.lineage[scores.indices]
    lengths = row_lengths(lineages)
    cells = row_numbers(scores).repeat(lengths) * len(taxonomy) + lineages.indices
    distinct_cells, inverse = np.unique(cells, return_inverse=True)
    best = np.zeros(len(distinct_cells))
    np.maximum.at(best, inverse, scores.data.repeat(lengths))
    rows, labels = np.divmod(distinct_cells, len(taxonomy))
    return sparse.csr_array((best * (1 - 1e-4 * taxonomy.levels[labels]), (rows, labels)), scores.shape)
