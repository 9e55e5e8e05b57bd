"""Finding the training documents that are nearest to a document."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from torch import Tensor

from htc_gym.encoders.evidence.products import PairProducts, largest, top_columns

NEIGHBOURS = 30
# The pruned index keeps this many documents for a term, and is asked for this many terms of a new document.
_POSTINGS, _TERMS = 64, 32
_FROM_INDEX = 32


class Nearest(NamedTuple):
    """Each document's neighbours, the nearest first. Both arrays are `(documents, neighbours)`."""

    closeness: np.ndarray
    rows: np.ndarray

    def weights(self, power: int) -> np.ndarray:
        """Return shares that add up to 1 for each document. A higher power favours the very nearest."""
        shares = (self.closeness / self.closeness[:, :1].clip(min=1e-6)) ** power
        return shares / shares.sum(1, keepdims=True).clip(min=1e-6)


def nearest_in(cosines: Tensor, own: np.ndarray | None = None) -> Nearest:
    """Pick the largest cosines. `own` is the column to leave out in each row, or -1. It is set to 0 in place."""
    if own is not None:
        cosines[np.flatnonzero(own >= 0), own[own >= 0]] = 0
    closeness, columns = cosines.topk(min(NEIGHBOURS, cosines.shape[1]))
    return Nearest(closeness.clamp(min=0).cpu().numpy(), columns.cpu().numpy())


def extend_postings(postings: sparse.csr_array, new: sparse.csr_array) -> sparse.csr_array:
    """Add documents to a pruned index. A term's list grows by a quarter at most, which saves pruning it again."""
    return sparse.hstack([postings, largest(new.T.tocsr(), _POSTINGS // 4)], format="csr")


class PrunedIndex:
    """Finds the neighbours outside a document's region, which share some rare terms with it.

    This is static index pruning (Carmel et al. 2001): a term lists only the documents in which it weighs most. The
    best that it finds are then compared exactly.
    """

    def __init__(self, train: sparse.csr_array, postings: sparse.csr_array | None = None) -> None:
        self.postings = largest(train.T.tocsr(), _POSTINGS) if postings is None else postings
        self._cosines = PairProducts(train)

    def improve(self, known: Nearest, new: sparse.csr_array, own: np.ndarray | None) -> Nearest:
        """Add neighbours from the index to the `known` ones. `own` are the documents' own training rows, if any."""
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
