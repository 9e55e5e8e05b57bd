"""Finding neighbours by an inverted index alone, which suits sparse vectors when no kernel needs their regions."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from torch import Tensor

from htc_gym.sparse.products import pair_products, top_columns, top_products
from htc_gym.sparse.rows import largest
from htc_gym.utils.arrays import as_numpy, chunks

# JOINED Finding the training documents that are nearest to a document.
NEIGHBOURS = 30
# The pruned index keeps this many documents for a term, and is asked for this many terms of a new document.
_POSTINGS, _TERMS = 64, 32
# It gives this many documents, of which the best few that are not known already are compared exactly.
_FROM_INDEX, COMPARED = 32, 12


class Nearest(NamedTuple):
    """Each document's neighbours, the nearest first. Both arrays are `(documents, neighbours)`."""

    closeness: np.ndarray
    rows: np.ndarray

    def weights(self, power: int) -> np.ndarray:
        """Return shares that add up to 1 for each document. A higher power favours the very nearest."""
        shares = (self.closeness / np.maximum(self.closeness[:, :1], 1e-6)) ** power
        return shares / np.maximum(shares.sum(1, keepdims=True), 1e-6)

    def first(self, count: int) -> "Nearest":
        return Nearest(self.closeness[:, :count], self.rows[:, :count])

    def mixture(self, training_size: int, power: int = 2) -> sparse.csr_array:
        """Return `weights` as `(documents, training documents)`, by which to average anything that those have."""
        starts = np.arange(len(self.rows) + 1, dtype=np.int32) * self.rows.shape[1]
        parts = self.weights(power).ravel(), self.rows.astype(np.int32).ravel(), starts
        return sparse.csr_array(parts, (len(self.rows), training_size))


def nearest_in(cosines: Tensor, own: np.ndarray | None = None) -> Nearest:
    """Pick the largest cosines. `own` is the column to leave out in each row, or -1. It is set to 0 in place."""
    if own is not None:
        cosines[np.flatnonzero(own >= 0), own[own >= 0]] = 0
    count = min(NEIGHBOURS, cosines.shape[1])
    if not cosines.is_cpu:
        closeness, columns = map(as_numpy, cosines.topk(count))
        return Nearest(np.maximum(closeness, 0), columns)
    return Nearest(*top_columns(cosines.numpy(), count))


def added_postings(new: sparse.csr_array) -> sparse.csr_array:
    """Return what new documents add to a pruned index. A term's list grows by a quarter at most, and is not cut."""
    return largest(new.T.tocsr(), _POSTINGS // 4)


class PrunedIndex:
    """Finds the neighbours outside a document's region, which share some rare terms with it.

    This is static index pruning (Carmel et al. 2001): a term lists only the documents in which it weighs most. The
    best that it finds are then compared exactly.
    """

    def __init__(
        self, train: sparse.csr_array, postings: sparse.csr_array | None = None, compared: int = _FROM_INDEX
    ) -> None:
        self.postings = largest(train.T.tocsr(), _POSTINGS) if postings is None else postings
        self._train = train
        self._compared = compared

    def improve(self, known: Nearest, new: sparse.csr_array, own: np.ndarray | None) -> Nearest:
        """Add neighbours from the index to the `known` ones. `own` are the documents' own training rows, if any."""
        scores, found = top_products(new, self.postings, _TERMS, _FROM_INDEX)
        stale = (scores == 0) | (found[:, :, None] == known.rows[:, None]).any(2)
        if own is not None:
            stale |= found == own[:, None]
        documents = np.arange(len(found))[:, None]
        places = stale.argsort(kind="stable")[:, : self._compared]
        found, fresh = found[documents, places], ~stale[documents, places]
        closeness = np.concatenate([known.closeness, np.maximum(pair_products(new, self._train, found), 0) * fresh], 1)
        order = (-closeness).argsort(kind="stable")[:, : known.rows.shape[1]]
        return Nearest(closeness[documents, order], np.concatenate([known.rows, found * fresh], 1)[documents, order])


# With thousands of labels, the right one is often on none of the nearest few documents.
_NEIGHBOURS = 64
# The index keeps this many documents for a term, and is asked for this many terms of a document.
POSTINGS, _SEARCHED_TERMS = 1000, 100
_TERMS_AT_ONCE = 20_000


def postings_of(rows: sparse.csr_array, most: int = POSTINGS) -> sparse.csr_array:
    """Return `(terms, rows)`: for each term, the rows in which it weighs most."""
    by_term = rows.T.tocsr()
    parts = chunks(np.arange(by_term.shape[0]), _TERMS_AT_ONCE)  # Ranking all at once would take gigabytes.
    return sparse.vstack([largest(by_term[part[0] : part[-1] + 1], most) for part in parts], format="csr")


def find_neighbours(
    train: sparse.csr_array, postings: sparse.csr_array, new: sparse.csr_array, own: np.ndarray | None
) -> Nearest:
    """Return the best that the index finds, with their exact cosines. `own` are the documents' own training rows."""
    scores, rows = top_products(new, postings, _SEARCHED_TERMS, _NEIGHBOURS + 1)
    closeness = pair_products(new, train, rows).clip(min=0) * (scores > 0)
    if own is not None:
        closeness[rows == own[:, None]] = 0
    order = np.argsort(-closeness, kind="stable")[:, :_NEIGHBOURS]
    return Nearest(np.take_along_axis(closeness, order, 1), np.take_along_axis(rows, order, 1).astype(np.int64))
