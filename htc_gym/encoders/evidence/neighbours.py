"""The training documents nearest to a new one, and their votes on its labels."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.encoders.evidence.products import PairProducts, largest, top_columns

COUNT = 30
# The pruned index keeps this many documents for a term, and is asked for this many terms of a new document.
_POSTINGS, _TERMS = 64, 32
_FROM_INDEX = 32


class Nearest(NamedTuple):
    """Both `(documents, neighbours)`, the nearest first."""

    closeness: np.ndarray
    rows: np.ndarray


def nearest_in(cosines: Tensor, own: np.ndarray | None = None) -> Nearest:
    """From all the cosines, which are overwritten. `own` is each document's own column to leave out, or -1."""
    if own is not None:
        cosines[np.flatnonzero(own >= 0), own[own >= 0]] = 0
    closeness, columns = cosines.topk(min(COUNT, cosines.shape[1]))
    return Nearest(closeness.clamp(min=0).cpu().numpy(), columns.cpu().numpy())


class PrunedIndex:
    """Finds the neighbours outside a document's region, which share some rare terms with it.

    This is static index pruning (Carmel et al. 2001): a term lists only the documents in which it weighs most. The
    best that it finds are then compared exactly.
    """

    def __init__(self, train: sparse.csr_array, postings: sparse.csr_array | None = None) -> None:
        self.postings = largest(train.T.tocsr(), _POSTINGS) if postings is None else postings
        self._cosines = PairProducts(train)

    def improve(self, known: Nearest, new: sparse.csr_array, own: np.ndarray | None) -> Nearest:
        """`own` are the new documents' rows, if they are training documents."""
        found = top_columns(largest(new, _TERMS) @ self.postings, _FROM_INDEX)
        stale = (found < 0) | (found[:, :, None] == known.rows[:, None]).any(2)
        if own is not None:
            stale |= found == own[:, None]
        found = np.where(stale, -1, found)
        # Only the new ones are compared, up to the most that any document has.
        found = np.sort(found)[:, -max((~stale).sum(1).max(), 1) :]
        closeness = np.where(found < 0, 0, self._cosines(new, found.clip(min=0)).clip(min=0))
        closeness, rows = np.hstack([known.closeness, closeness]), np.hstack([known.rows, found.clip(min=0)])
        order = np.argsort(-closeness, kind="stable")[:, : known.rows.shape[1]]
        return Nearest(*(np.take_along_axis(part, order, 1) for part in (closeness, rows)))


def weights(closeness: np.ndarray, power: int) -> np.ndarray:
    shares = (closeness / closeness[:, :1].clip(min=1e-6)) ** power
    return shares / shares.sum(1, keepdims=True).clip(min=1e-6)


def votes(near: Nearest, gold: sparse.csr_array, labels: np.ndarray | None) -> list[Tensor]:
    """A broad vote, a vote of the very nearest, the nearest document with each label, and the nearest of all.

    Each is `(documents, C)`, for the ascending `labels` of each document, or else for all.
    """
    (count, size), theirs = near.rows.shape, gold[near.rows.ravel()]
    voters, shares = np.arange(count * size).repeat(np.diff(theirs.indptr)), theirs.data
    places, width = voters // size * gold.shape[1] + theirs.indices, gold.shape[1]
    if labels is not None:
        keys, width = (labels + np.arange(count)[:, None] * width).ravel(), labels.shape[1]
        found = np.searchsorted(keys, places).clip(max=len(keys) - 1)
        places, shares = found, shares * (keys[found] == places)

    def spread(values: np.ndarray, way: str) -> Tensor:
        cast = torch.as_tensor(values.ravel()[voters] * shares)
        return torch.zeros(count * width).scatter_reduce_(0, torch.as_tensor(places), cast, way).view(count, width)

    shared = [spread(weights(near.closeness, power), "sum").sqrt() for power in (2, 8)]
    return [*shared, spread(near.closeness, "amax"), torch.as_tensor(near.closeness[:, :1]).expand(-1, width)]
