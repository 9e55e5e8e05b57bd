"""Backing off: keeping only as many of a document's labels as are worth their risk."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from htc_gym.sparse.products import row_numbers
from htc_gym.taxonomy import Taxonomy

# Chances are summed as whole numbers of this fraction, so that no result depends on the rest of its batch.
UNITS = 10_000


class BackoffParams(NamedTuple):
    """How readily labels are given up.

    A document keeps the labels that maximise the expected number of right ones, less `price` times the amount by which
    the chances of the deepest ones fall short of `bar`. A mistake counts once however deep it is, so a step that gains
    four levels may take more risk than one that gains a single level.
    """

    price: float
    bar: float


class BackoffOrder(NamedTuple):
    """The labels of N documents, each document's surest first, so that every first few of them hold their ancestors.

    A step is one label of one document. All arrays but `starts` have one entry a step.
    """

    starts: np.ndarray  # (N + 1,): each document's first step
    labels: np.ndarray
    probabilities: np.ndarray
    replaced: np.ndarray  # The step at which a descendant takes this label's place among the deepest, or -1

    @classmethod
    def of(cls, probabilities: sparse.csr_array, taxonomy: Taxonomy) -> Self:
        """Order the stored entries of `(N, L)` chances, none of which may be above an ancestor's."""
        rows = row_numbers(probabilities)
        order = np.lexsort((probabilities.indices, taxonomy.levels[probabilities.indices], -probabilities.data, rows))
        labels, count = probabilities.indices[order].astype(np.int64), len(order)
        keys = rows * len(taxonomy) + labels
        by_key, replaced = np.argsort(keys), np.full(count, count)
        steps, ancestors = taxonomy.lineage[labels].nonzero()
        wanted = rows[steps] * len(taxonomy) + ancestors
        above = by_key[np.searchsorted(keys[by_key], wanted).clip(max=count - 1)]
        is_above = (keys[above] == wanted) & (above != steps)
        np.minimum.at(replaced, above[is_above], steps[is_above])
        replaced = np.where(replaced < count, np.maximum(replaced, np.arange(count)), -1)
        return cls(probabilities.indptr.astype(np.int64), labels, probabilities.data[order], replaced)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def rows(self) -> np.ndarray:
        """The document that each step belongs to."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    @property
    def units(self) -> np.ndarray:
        """The chances as whole numbers."""
        return np.rint(self.probabilities * UNITS).astype(np.int64)

    def over_deepest(self, values: np.ndarray) -> np.ndarray:
        """Return, for each step, the sum of whole `values` over the deepest labels if that step is the last."""
        changes, is_replaced = values.astype(np.int64), self.replaced >= 0
        np.subtract.at(changes, self.replaced[is_replaced], changes[is_replaced])
        return self._running_sums(changes)

    def at_last(self, values: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """Return `(N,)`: the value at the last of each document's `kept` steps, or 0 if it keeps none."""
        return np.append(values, 0)[np.where(kept > 0, self.starts[:-1] + kept - 1, -1)]

    def kept(self, cautions: list[BackoffParams]) -> np.ndarray:
        """Return `(cautions, N)`: how many steps each document keeps."""
        units = self.units
        right, deepest_right = self._running_sums(units), self.over_deepest(units)
        deepest_count, sizes = self.over_deepest(np.ones_like(units)), self.sizes
        rows, firsts = self.rows, self.starts[:-1][sizes > 0]
        counts = np.arange(len(units)) - self.starts[rows] + 1
        kept, best = np.zeros((len(cautions), len(sizes)), np.int32), np.zeros(len(sizes))
        for found, (price, bar) in zip(kept, cautions, strict=True):
            worth = right - price * (bar * UNITS * deepest_count - deepest_right)
            best[sizes > 0] = np.maximum.reduceat(worth, firsts).clip(min=0)
            found[sizes > 0] = np.maximum.reduceat(counts * (worth >= best[rows]), firsts)
        return kept

    def _running_sums(self, values: np.ndarray) -> np.ndarray:
        totals = np.r_[0, np.cumsum(values)]
        return totals[1:] - totals[self.starts[:-1]].repeat(self.sizes)
