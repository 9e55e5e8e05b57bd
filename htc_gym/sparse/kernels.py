"""Compiled loops over sparse matrices, for corpora with too many labels to score them all.

Import this module only where it is used: numba takes a third of a second to load, and compiles on a first run.
Indices are cast to unsigned integers, which spares numba its check for negative ones.
"""

from functools import partial

import numpy as np
from scipy import sparse

from htc_gym.utils import compiling

Csr = tuple[np.ndarray, np.ndarray, np.ndarray]
compiled = partial(compiling.compiled, fastmath=True)


def parts_of(matrix: sparse.csr_array) -> Csr:
    """Return the row starts, columns and values in fixed types, so that each loop is compiled only once."""
    parts = zip((matrix.indptr, matrix.indices, matrix.data), (np.int32, np.int32, np.float32), strict=True)
    starts, columns, values = (np.require(part, kind, ["C", "W"]) for part, kind in parts)
    return starts, columns, values


def search(queries: sparse.csr_array, postings: sparse.csr_array, terms: int, count: int) -> sparse.csr_array:
    """Return the `count` largest positive entries in each row of `queries @ postings`, the largest first.

    Only each query's `terms` largest entries are used. A row with too few is filled up with zeros in column 0.
    """
    size, width = queries.shape[0], postings.shape[1]
    found, scores = np.zeros((size, count), np.int32), np.zeros((size, count), np.float32)
    _search(parts_of(queries), parts_of(postings), terms, np.zeros(width, np.float32), found, scores)
    return sparse.csr_array((scores.ravel(), found.ravel(), np.arange(size + 1) * count), (size, width))


def chosen_products(
    left: sparse.csr_array, right: sparse.csr_array, chosen: np.ndarray, groups: np.ndarray | None = None
) -> np.ndarray:
    """Return the `(N, K)` dot products of each row of `left` with the rows of `right` that are `chosen` for it.

    With `groups`, choosing i stands for the rows from `groups[i]` up to `groups[i + 1]`, and gives their best product.
    """
    groups = np.arange(right.shape[0] + 1) if groups is None else groups.astype(np.int64)
    products, scratch = np.empty(chosen.shape, np.float32), np.zeros(left.shape[1], np.float32)
    _chosen_products(parts_of(left), parts_of(right), np.array(chosen, np.int64, order="C"), groups, scratch, products)
    return products


@compiled
def _search(queries: Csr, postings: Csr, terms: int, totals: np.ndarray, found: np.ndarray, scores: np.ndarray) -> None:
    (starts, columns, values), (firsts, listed, weights) = queries, postings
    heaviest, entries = np.zeros(terms, np.float32), np.zeros(terms, np.int32)
    for row in range(len(found)):
        heaviest[:] = 0
        for entry in range(starts[row], starts[row + 1]):
            if abs(values[entry]) > heaviest[-1]:
                _insert(heaviest, entries, abs(values[entry]), np.int32(entry))
        for place in range(terms):
            if heaviest[place] > 0:
                term, value = columns[entries[place]], values[entries[place]]
                for at in range(np.uint32(firsts[term]), np.uint32(firsts[term + 1])):
                    totals[np.uint32(listed[at])] += value * weights[at]
        least = np.float32(0)
        for column in range(len(totals)):
            if totals[column] > least:
                _insert(scores[row], found[row], totals[column], np.int32(column))
                least = scores[row, -1]
        totals[:] = 0


@compiled
def _insert(values: np.ndarray, keys: np.ndarray, value: float, key: np.int32) -> None:
    """Put a value into descending ones, after its equals, and drop the last."""
    place = len(values) - 1
    while place and values[place - 1] < value:
        values[place], keys[place] = values[place - 1], keys[place - 1]
        place -= 1
    values[place], keys[place] = value, key


@compiled
def _chosen_products(
    left: Csr, right: Csr, chosen: np.ndarray, groups: np.ndarray, scratch: np.ndarray, products: np.ndarray
) -> None:
    (starts, columns, values), (firsts, terms, weights) = left, right
    for row in range(len(chosen)):
        for entry in range(starts[row], starts[row + 1]):
            scratch[columns[entry]] = values[entry]
        for place in range(chosen.shape[1]):
            first = groups[chosen[row, place]]
            for other in range(first, groups[chosen[row, place] + 1]):
                total = np.float32(0)
                for at in range(np.uint32(firsts[other]), np.uint32(firsts[other + 1])):
                    total += scratch[np.uint32(terms[at])] * weights[at]
                products[row, place] = total if other == first else max(total, products[row, place])
        for entry in range(starts[row], starts[row + 1]):
            scratch[columns[entry]] = 0
