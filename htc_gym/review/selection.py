"""Choosing a batch of documents greedily, by the sum of several kinds of worth.

Each `Worth` holds what every candidate would add now, and lowers that as others are chosen. The weights were chosen on
the dev splits of two unlike corpora. In array shapes, N is the number of candidates and L the number of labels.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from htc_gym.review.likeness import nearest

# What each kind of worth counts for, beside `Balance`.
_COVERAGE, _NEW_LABELS, _UNCERTAINTY, _LENGTH = 30.0, 2.0, 2.0, 3.0
# Where even the best guess would lose more F1 than this, the labels are often just noisy, so more doubt adds nothing.
_FULL_UNCERTAINTY = 0.35
_NEIGHBOURS = 30
# Comparing every document with every other takes quadratic time, so a large file is dealt into random parts.
_PART = 16_000
_SAME = 0.9999


class Candidates(NamedTuple):
    """What is known of the N documents to choose from."""

    vectors: sparse.csr_array  # (N, terms), of unit length
    covered: np.ndarray  # (N,): the cosine with the nearest labelled document whose vector is not given
    uncertainty: np.ndarray  # (N,), from 0 to 1
    probabilities: sparse.csr_array  # (N, L), of being filed under each label


def choose_batch(candidates: Candidates, labelled: sparse.csr_array, missing: np.ndarray, count: int) -> np.ndarray:
    """Return the rows of `count` candidates, best first.

    Args:
        labelled: The vectors of the documents that have labels.
        missing: Float `(L,)`: 1 for each label that has no document, and else 0.
    """
    total, missing = len(candidates.covered), missing.copy()
    parts = np.array_split(np.random.default_rng(0).permutation(total), math.ceil(total / _PART))
    chosen, ranks = [], []
    # Each part gives its share, knowing what the earlier ones gave.
    for rows, places in zip(parts[:count], np.array_split(np.arange(count), len(parts)), strict=False):
        part = Candidates._make(field[rows] for field in candidates)
        chosen.append(rows[_choose_from_part(part, labelled, missing, len(places))])
        ranks.append(np.arange(len(places)))
        labelled = sparse.vstack([labelled, candidates.vectors[chosen[-1]]], format="csr")
    return np.concatenate(chosen)[np.argsort(np.concatenate(ranks), kind="stable")]


def _choose_from_part(part: Candidates, labelled: sparse.csr_array, missing: np.ndarray, count: int) -> list[int]:
    vectors, known = part.vectors, labelled.shape[0]
    covered = np.maximum(part.covered, nearest(vectors, labelled, 1)[0][:, 0]) if known else part.covered
    uncertainty = (part.uncertainty / _FULL_UNCERTAINTY).clip(0.05, 1)
    # A longer text teaches more words. A document that is as good as a labelled one comes last.
    fixed = _UNCERTAINTY * uncertainty + _LENGTH * np.log1p(np.diff(vectors.indptr)) - 1e6 * (covered > _SAME)
    # A small batch cannot make up for all that a large training set lacks.
    lacking = (known * vectors.mean(axis=0) - labelled.sum(axis=0)) * min(1, count / max(known, 1))
    # A document that the model already gets right has little to gain from a labelled neighbour.
    weights = uncertainty / uncertainty.mean()
    worths: list[tuple[float, Worth]] = [
        (1.0, Balance(vectors, lacking)),
        # Its gains are sums over neighbours, and so are larger where few of the documents will have labels.
        (_COVERAGE * np.clip((known + count) / len(covered), 0.1, 1), Coverage(vectors, covered, weights)),
        (_NEW_LABELS, NewLabels(part.probabilities, missing)),
    ]
    return choose(fixed, worths, count)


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
        weights: `(N,)`: how much it matters to cover each.
    """

    def __init__(self, vectors: sparse.csr_array, covered: np.ndarray, weights: np.ndarray) -> None:
        self._weights = weights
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
        gains = (self._cosines[rows] - self._covered[rows, None]).clip(min=0) * self._weights[rows, None]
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

    def __init__(self, probabilities: sparse.csr_array, missing: np.ndarray) -> None:
        self._probabilities, self._by_label, self._missing = probabilities, probabilities.T.tocsr(), missing
        self.gains = probabilities @ missing

    def note(self, row: int) -> None:
        labels, probabilities = _entries(self._probabilities, row)
        found = self._missing[labels] * probabilities
        self._missing[labels] -= found
        self.gains -= found @ self._by_label[labels]


def _entries(matrix: sparse.csr_array, row: int) -> tuple[np.ndarray, np.ndarray]:
    span = slice(matrix.indptr[row], matrix.indptr[row + 1])
    return matrix.indices[span], matrix.data[span]
