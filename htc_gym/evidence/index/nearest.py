"""Finding the training documents that are nearest to a document, in a table of cosines or by an inverted index."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from torch import Tensor

from htc_gym.sparse.products import pair_products, top_columns, top_products
from htc_gym.sparse.rows import fixed_length_rows, largest
from htc_gym.utils.arrays import as_numpy

NEIGHBOURS = 30

# The pruned index between regions keeps this many documents for a term, and is asked for this many terms of a document.
_PRUNED_POSTINGS = 64
_PRUNED_TERMS = 32
# It gives this many documents, of which the best `COMPARED` that are not known already are compared exactly.
_PRUNED_RESULTS = 32
COMPARED = 12

# The same, for an inverted index that works without regions.
_INVERTED_POSTINGS = 1000
_INVERTED_TERMS = 100
# It serves thousands of labels, of which the right one is often on none of the nearest few documents.
_INVERTED_NEIGHBOURS = 64
# Ranking the postings of all terms at once would take gigabytes.
_TERMS_AT_ONCE = 20_000


class Nearest(NamedTuple):
    """Each document's neighbours, the nearest first. Both arrays are `(documents, neighbours)`."""

    closeness: np.ndarray  # Their cosines, or 0 where those are negative
    rows: np.ndarray  # Their rows in the training set

    @classmethod
    def concatenate(cls, parts: Iterable["Nearest"]) -> "Nearest":
        """Return the neighbours of all the parts' documents, in order."""
        closeness, rows = zip(*parts, strict=True)
        return cls(np.concatenate(closeness), np.concatenate(rows))

    def take(self, documents: np.ndarray) -> "Nearest":
        """Return the neighbours of some of the documents."""
        return Nearest(self.closeness[documents], self.rows[documents])

    def first(self, count: int) -> "Nearest":
        """Return only the nearest `count` neighbours of each document."""
        return Nearest(self.closeness[:, :count], self.rows[:, :count])

    def weights(self, power: int) -> np.ndarray:
        """Return weights that add up to 1 for each document. A higher power favours the very nearest."""
        weights = (self.closeness / np.maximum(self.closeness[:, :1], 1e-6)) ** power
        return weights / np.maximum(weights.sum(1, keepdims=True), 1e-6)

    def mixture(self, training_size: int, power: int = 2) -> sparse.csr_array:
        """Return `weights` as `(documents, training documents)`, by which to average anything that those have."""
        return fixed_length_rows(self.weights(power), self.rows, training_size)


def nearest_in(cosines: Tensor, own: np.ndarray | None = None) -> Nearest:
    """Pick the largest cosines. `own` is the column to leave out in each row, or -1. It is set to 0 in place."""
    if own is not None:
        rows = np.flatnonzero(own >= 0)
        cosines[rows, own[rows]] = 0
    count = min(NEIGHBOURS, cosines.shape[1])
    if cosines.is_cpu:
        top = top_columns(cosines.numpy(), count)
        return Nearest(top.values, top.columns)
    closeness, columns = cosines.topk(count)
    return Nearest(np.maximum(as_numpy(closeness), 0), as_numpy(columns))


class PrunedIndex:
    """Finds the neighbours outside a document's region, which share some rare terms with it.

    This is static index pruning (Carmel et al. 2001): a term lists only the documents in which it weighs most. The
    best that it finds are then compared exactly.
    """

    def __init__(
        self, train: sparse.csr_array, postings: sparse.csr_array | None = None, compared: int = _PRUNED_RESULTS
    ) -> None:
        if postings is None:
            postings = postings_of(train, _PRUNED_POSTINGS)
        self.postings = postings
        self._train = train
        self._compared = compared

    def improve(self, known: Nearest, new: sparse.csr_array, own: np.ndarray | None) -> Nearest:
        """Add neighbours from the index to the `known` ones. `own` are the documents' own training rows, if any."""
        top = top_products(new, self.postings, _PRUNED_TERMS, _PRUNED_RESULTS)
        is_known = (top.columns[:, :, None] == known.rows[:, None]).any(2)
        is_skipped = is_known | (top.values == 0)
        if own is not None:
            is_skipped |= top.columns == own[:, None]

        documents = np.arange(new.shape[0])[:, None]
        best = is_skipped.argsort(kind="stable")[:, : self._compared]
        is_new = ~is_skipped[documents, best]
        rows = top.columns[documents, best] * is_new
        closeness = np.maximum(pair_products(new, self._train, rows), 0) * is_new

        all_closeness = np.concatenate([known.closeness, closeness], 1)
        all_rows = np.concatenate([known.rows, rows], 1)
        return _nearest_of(all_closeness, all_rows, known.rows.shape[1])


def added_postings(new: sparse.csr_array) -> sparse.csr_array:
    """Return what new documents add to a pruned index. A term's list grows by a quarter at most, and is not pruned."""
    return postings_of(new, _PRUNED_POSTINGS // 4)


def postings_of(rows: sparse.csr_array, most: int = _INVERTED_POSTINGS) -> sparse.csr_array:
    """Return `(terms, rows)`: for each term, the `most` rows in which it weighs most."""
    by_term = rows.T.tocsr()
    starts = range(0, by_term.shape[0], _TERMS_AT_ONCE)
    return sparse.vstack([largest(by_term[start : start + _TERMS_AT_ONCE], most) for start in starts], format="csr")


def find_neighbours(
    train: sparse.csr_array, postings: sparse.csr_array, new: sparse.csr_array, own: np.ndarray | None
) -> Nearest:
    """Return the best that an inverted index finds, with exact cosines. `own` are the documents' own training rows."""
    top = top_products(new, postings, _INVERTED_TERMS, _INVERTED_NEIGHBOURS + 1)
    closeness = np.maximum(pair_products(new, train, top.columns), 0) * (top.values > 0)
    if own is not None:
        closeness[top.columns == own[:, None]] = 0
    return _nearest_of(closeness, top.columns.astype(np.int64), _INVERTED_NEIGHBOURS)


def _nearest_of(closeness: np.ndarray, rows: np.ndarray, count: int) -> Nearest:
    """Return the nearest `count` of each document's unsorted neighbours."""
    documents = np.arange(len(rows))[:, None]
    order = (-closeness).argsort(kind="stable")[:, :count]
    return Nearest(closeness[documents, order], rows[documents, order])
