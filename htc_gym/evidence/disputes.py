"""Keeping the evidence as unsure as the training labels are, near a text whose copies have different labels.

The signals learn such a text's majority label. Where all other texts are clear-cut, the blend learns to be sure of
whatever leads, so a vote of 11 to 9 would come out as 0.99. Shapes use N for documents and K for a shortlist's labels.
"""

import numpy as np
from scipy import sparse

from htc_gym.evidence.index.nearest import Nearest
from htc_gym.evidence.signals.base import TrainingSet

_NEIGHBOURS = 8
# A high power of the cosine, so that a copy outweighs texts that are merely alike.
_POWER = 8
# Not all the way, so that the model still chooses among labels that the copies leave level.
_PULL = 0.97
_ROUNDING = 1e-4


class Disputes:
    """The training rows whose gold, which is the mean over their copies, is neither 0 nor 1 for some label."""

    def __init__(self, train: TrainingSet) -> None:
        self._gold = train.gold
        self._deepest = train.taxonomy.deepest(train.gold > 0)
        self._is_disputed = _between(train.gold).sum(axis=1) > 0

    @staticmethod
    def exist(gold: sparse.csr_array) -> bool:
        return bool(_between(gold).nnz)

    def temper(self, near: Nearest, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Return the `(N, K)` chances, lowered to the share of a disputed neighbour's copies that have each label.

        What is taken goes to that neighbour's other labels. So a text that the model files elsewhere stays there.
        """
        near = near.first(_NEIGHBOURS)
        affected = np.flatnonzero(self._is_disputed[near.rows].any(1))
        if not len(affected):
            return probabilities
        rows = near.rows[affected]
        likeness = near.closeness[affected].clip(max=1) ** _POWER  # (affected, neighbours)
        own = probabilities[affected][:, None]
        gold = _at(self._gold, rows, labels[affected])  # (affected, neighbours, K)
        disputed = (gold > 0) & (gold < 1 - _ROUNDING)

        # A neighbour counts as far as the model believes in its labels, and a copy counts in any case.
        believed = (own * _at(self._deepest, rows, labels[affected])).sum(2).clip(max=1)
        weights = likeness * np.maximum(believed, likeness)
        weights /= weights.sum(1, keepdims=True).clip(min=1e-30)

        excess = disputed * (own - gold).clip(min=0)
        shortfall = disputed * (gold - own).clip(min=0)
        made_up = (excess.sum(2) / shortfall.sum(2).clip(min=_ROUNDING)).clip(max=1)
        made_up = np.maximum(made_up, likeness)  # A copy gets the shares in full.
        moves = _PULL * (made_up[..., None] * shortfall - excess)
        tempered = probabilities.copy()
        tempered[affected] += (weights[..., None] * moves).sum(1)
        return tempered


def _between(gold: sparse.csr_array) -> sparse.csr_array:
    return (gold > 0) > (gold >= 1 - _ROUNDING)


def _at(table: sparse.csr_array, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return `(N, neighbours, K)`: each neighbour's entries at its document's labels."""
    their_labels = labels.repeat(rows.shape[1], 0)
    return table[rows.reshape(-1, 1), their_labels].toarray().reshape(*rows.shape, -1)
