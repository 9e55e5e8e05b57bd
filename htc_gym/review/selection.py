"""Choosing a batch of documents greedily, by the sum of several kinds of worth.

Each `Worth` holds what every candidate would add now, and lowers that as others are chosen. The weights were chosen on
the dev splits of two unlike corpora. In array shapes, N is the number of candidates and L the number of labels.
"""

from typing import Protocol

import numpy as np
from scipy import sparse

from htc_gym.review.likeness import nearest

_NEIGHBOURS = 30


class Worth(Protocol):
    """One reason to label a document."""

    gains: np.ndarray  # (N,)

    def note(self, row: int) -> None:
        """Bring `gains` up to date, now that this candidate has been chosen."""


def choose(fixed: np.ndarray, worths: list[tuple[float, Worth]], count: int) -> list[int]:
    """Return `count` candidates, best first, by their `(N,)` worth that never changes and by weighted `worths`."""
    fixed, chosen = fixed.astype(np.float64), []
    for _ in range(count):
        chosen.append(row := int(np.argmax(fixed + sum(weight * worth.gains for weight, worth in worths))))
        fixed[row] = -np.inf
        for _, worth in worths:
            worth.note(row)
    return chosen


class Coverage:
    """How much nearer a candidate would bring its neighbours to a labelled document (facility location).

    Args:
        vectors: The candidates' unit vectors.
        covered: `(N,)`: each one's cosine with the nearest document that has labels.
    """

    def __init__(self, vectors: sparse.csr_array, covered: np.ndarray) -> None:
        self._cosines, self._neighbours = nearest(vectors, vectors, _NEIGHBOURS)
        self._covered, (count, width) = covered.clip(min=0), self._cosines.shape
        lists = (self._cosines.ravel(), self._neighbours.ravel(), np.arange(0, count * width + 1, width))
        self._covers = sparse.csr_array(lists, (count, count)).T.tocsr()
        self.gains = np.zeros(count)
        self._add(np.arange(count), 1)

    def note(self, row: int) -> None:
        rows, cosines = _entries(self._covers, row)
        self._add(rows, -1)
        self._covered[rows] = np.maximum(self._covered[rows], cosines)
        self._add(rows, 1)

    def _add(self, rows: np.ndarray, sign: int) -> None:
        """Add or take away what these documents would gain from each of their neighbours."""
        gains = (self._cosines[rows] - self._covered[rows, None]).clip(min=0)
        np.add.at(self.gains, self._neighbours[rows].ravel(), sign * gains.ravel().astype(np.float64))


class Balance:
    """How far a candidate is of a kind that the labelled documents have too few of (kernel herding).

    A model learns how common each label is, and so is misled by a batch that is unlike the documents as a whole.

    Args:
        vectors: The candidates' unit vectors.
        lacking: `(terms,)`: what would have to be added to the labelled documents' sum to give it the candidates' mean.
    """

    def __init__(self, vectors: sparse.csr_array, lacking: np.ndarray) -> None:
        self._vectors, self._by_term = vectors, vectors.T.tocsr()
        self._typical = vectors @ vectors.mean(axis=0)
        self.gains = vectors @ lacking + self._typical

    def note(self, row: int) -> None:
        terms, values = _entries(self._vectors, row)
        self.gains += self._typical - values @ self._by_term[terms]


class NewLabels:
    """The chance that a candidate has a label that no document has yet.

    Args:
        chances: `(N, L)`: each candidate's chance of being filed under each label.
        missing: `(L,)`: the chance that each label has no document. It is updated in place.
    """

    def __init__(self, chances: sparse.csr_array, missing: np.ndarray) -> None:
        self._chances, self._by_label, self._missing = chances, chances.T.tocsr(), missing
        self.gains = chances @ missing

    def note(self, row: int) -> None:
        labels, chances = _entries(self._chances, row)
        found = self._missing[labels] * chances
        self._missing[labels] -= found
        self.gains -= found @ self._by_label[labels]


def _entries(matrix: sparse.csr_array, row: int) -> tuple[np.ndarray, np.ndarray]:
    span = slice(matrix.indptr[row], matrix.indptr[row + 1])
    return matrix.indices[span], matrix.data[span]
