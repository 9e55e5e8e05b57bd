"""Copies of a document: merging them, and keeping the evidence unsure where their labels differ.

The training set has one row for each distinct document, or each copy would see its own labels through the others.
Shapes use N for documents and K for a shortlist's labels.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.evidence.index.nearest import Nearest
from htc_gym.evidence.signals.base import TrainingSet

_NEIGHBOURS = 8
# A high power of the cosine, so that a copy outweighs texts that are merely alike.
_POWER = 8
# Not all the way, so that the model still chooses among labels on which the copies are tied.
_SHARE_OF_MOVE = 0.97
_ROUNDING = 1e-4


class Distinct(NamedTuple):
    """The D distinct documents among N, in a fixed random order."""

    rows: np.ndarray  # (D,): the row of each one's first copy
    copy_of: np.ndarray  # (N,): for each document, which of the D it is a copy of
    keys: np.ndarray  # uint64 (D,): their hashes


def distinct(documents: Documents) -> Distinct:
    """Group the documents that are copies of each other. Texts that differ only in case are copies."""
    if documents.vectors is None:
        documents = Documents(documents.ids, [text.casefold() for text in documents.full_texts()])
    keys, first_rows, inverse = np.unique(documents.hashes(), return_index=True, return_inverse=True)
    order = np.argsort(first_rows)[np.random.default_rng(0).permutation(len(first_rows))]
    return Distinct(first_rows[order], np.argsort(order)[inverse], keys[order])


def copy_keys(documents: Documents) -> np.ndarray:
    """Return uint64 `(N,)` keys that are equal for the documents that `distinct` takes as copies."""
    _, copy_of, keys = distinct(documents)
    return keys[copy_of]


def mean_gold(groups: Distinct, gold: sparse.csr_array) -> sparse.csr_array:
    """Return `(D, L)`: for each distinct document, the mean of its copies' `(N, L)` gold."""
    count = len(groups.copy_of)
    shares = 1 / np.bincount(groups.copy_of)[groups.copy_of]
    averaging = sparse.csr_array((shares, (groups.copy_of, np.arange(count))), (len(groups.rows), count))
    return (averaging @ gold).astype(np.float32)


class Disputes:
    """The training rows whose gold, which is the mean over their copies, is neither 0 nor 1 for some label.

    The signals learn such a text's majority label. Where all other texts are clear-cut, the blend learns to be sure of
    whatever leads, so without `temper` a vote of 11 to 9 would come out as 0.99.
    """

    def __init__(self, train: TrainingSet) -> None:
        self._gold = train.gold
        self._deepest = train.taxonomy.deepest(train.gold > 0)
        self._is_disputed = _fractional(train.gold).sum(axis=1) > 0

    @staticmethod
    def exist(gold: sparse.csr_array) -> bool:
        return bool(_fractional(gold).nnz)

    def temper(self, neighbours: Nearest, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Lower the `(N, K)` probabilities to the share of a disputed neighbour's copies that have each label.

        What is taken goes to that neighbour's other labels. So a text that the model files elsewhere stays there.
        """
        neighbours = neighbours.first(_NEIGHBOURS)
        affected = np.flatnonzero(self._is_disputed[neighbours.rows].any(1))
        if not len(affected):
            return probabilities
        rows = neighbours.rows[affected]
        similarity = neighbours.closeness[affected].clip(max=1) ** _POWER  # (affected, neighbours)
        predicted = probabilities[affected][:, None]
        gold = _entries_at(self._gold, rows, labels[affected])  # (affected, neighbours, K)
        disputed = (gold > 0) & (gold < 1 - _ROUNDING)

        # A neighbour counts as far as the model believes in its labels, and a copy counts in any case.
        believed = (predicted * _entries_at(self._deepest, rows, labels[affected])).sum(2).clip(max=1)
        weights = similarity * np.maximum(believed, similarity)
        weights /= weights.sum(1, keepdims=True).clip(min=1e-30)

        excess = disputed * (predicted - gold).clip(min=0)
        shortfall = disputed * (gold - predicted).clip(min=0)
        made_up = (excess.sum(2) / shortfall.sum(2).clip(min=_ROUNDING)).clip(max=1)
        made_up = np.maximum(made_up, similarity)  # A copy gets the shares in full.
        moves = _SHARE_OF_MOVE * (made_up[..., None] * shortfall - excess)
        tempered = probabilities.copy()
        tempered[affected] += (weights[..., None] * moves).sum(1)
        return tempered


def _fractional(gold: sparse.csr_array) -> sparse.csr_array:
    """Return a mask of the entries that are above 0 and below 1."""
    return (gold > 0) > (gold >= 1 - _ROUNDING)


def _entries_at(table: sparse.csr_array, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return `(N, neighbours, K)`: the entries of each document's neighbours' `rows` at that document's `labels`."""
    columns = labels.repeat(rows.shape[1], 0)
    return table[rows.reshape(-1, 1), columns].toarray().reshape(*rows.shape, -1)
