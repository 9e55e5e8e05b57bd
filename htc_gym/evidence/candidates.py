"""Merging several rankings of labels into each document's candidates. Shapes use N for documents and L for labels."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from htc_gym.sparse.rows import largest, row_numbers
from htc_gym.taxonomy import Taxonomy

_RANK_OFFSET = 3
# In a deep taxonomy, the ancestors of all the ranked labels of a whole batch would take a gigabyte.
_ROWS_AT_ONCE = 64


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
    tiny_scores = np.tile(1e-7 / np.arange(1, 1 + count), size)
    starts = np.arange(size + 1) * count
    fillers = sparse.csr_array((tiny_scores, np.tile(commonest, size), starts), (size, len(taxonomy)))
    totals = sum(rankings, fillers)
    candidates = np.empty((size, count), np.int64)
    for start in range(0, size, _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        best = largest(_raise_ancestors(totals[part], taxonomy), count)
        candidates[part] = np.sort(best.indices.reshape(-1, count))
    return candidates


def _raise_ancestors(scores: sparse.csr_array, taxonomy: Taxonomy) -> sparse.csr_array:
    """Return `(N, L)` scores in which each label ranks just above the best one below it."""
    lineages = taxonomy.lineage[scores.indices]
    lengths = np.diff(lineages.indptr)
    cells = row_numbers(scores).repeat(lengths) * len(taxonomy) + lineages.indices
    distinct_cells, inverse = np.unique(cells, return_inverse=True)
    best = np.zeros(len(distinct_cells))
    np.maximum.at(best, inverse, scores.data.repeat(lengths))
    rows, labels = np.divmod(distinct_cells, len(taxonomy))
    return sparse.csr_array((best * (1 - 1e-4 * taxonomy.levels[labels]), (rows, labels)), scores.shape)
