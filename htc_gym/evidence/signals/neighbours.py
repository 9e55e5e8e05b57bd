"""The votes of the nearest training documents. A training document is never its own neighbour."""

from functools import cached_property, partial

import numpy as np
from scipy import sparse

from htc_gym.evidence.candidates import by_rank
from htc_gym.evidence.change import Change
from htc_gym.evidence.index.comparison import Comparison
from htc_gym.evidence.index.nearest import Nearest
from htc_gym.evidence.signals.base import Batch, Columns, Signal
from htc_gym.sparse.rows import row_numbers, take_rows
from htc_gym.utils.arrays import NUMPY
from htc_gym.utils.progress import track
from htc_gym.utils.threads import map_in_threads

# The powers of a neighbour's closeness that weigh its vote.
_BROAD_POWER = 2
_SHARP_POWER = 8


class NeighbourVotes(Signal):
    """Gives four columns for the neighbours by sparse vector, and four more for any by embedding. It has no state."""

    name = "neighbours"

    def prior_weights(self) -> dict[str, float]:
        """Among candidates there is no kernel ridge, and the broad vote takes its weight."""
        if self.train.candidates is None:
            return {}
        return {"sparse_broad_vote": 4.0 * self.train.coverage**2}

    def fit(self, batch: Batch) -> None:
        """There is nothing to learn, but finding all the neighbours now is quicker than finding them in parts."""
        if self.train.index.is_inverted:
            return
        comparison = batch.comparison
        for region, parts in track(comparison.by_region(np.flatnonzero(comparison.pending)), "comparing documents"):
            map_in_threads(partial(_compare, comparison, region), parts, self.device)

    def update(self, old: Signal, change: Change) -> None:
        """The training set holds all that it needs."""

    def nominate(self, batch: Batch) -> None:
        """Without an inverted index, the signal that prunes the labels to candidates reads the votes itself."""
        if self.train.index.is_inverted:
            batch.nominations[self.name] = by_rank(batch.votes(self.train.gold) * self._is_filed_under, 1)

    def score(self, batch: Batch) -> Columns:
        columns: Columns = {}
        for kind, near in zip(("sparse", "embedding"), batch.nearest(), strict=False):
            for name, column in _votes(near, self.train.gold, batch.candidates).items():
                columns[f"{kind}_{name}"] = column
        return columns

    score_held_out = score

    @cached_property
    def _is_filed_under(self) -> np.ndarray:
        """The mask of the labels that are the deepest of some document.

        The other labels come with their descendants, and would only push those down the ranking.
        """
        return self.train.taxonomy.deepest(self.train.gold > 0).sum(axis=0) > 0


def _compare(comparison: Comparison, region: int, rows: np.ndarray) -> None:
    comparison.cosines(region, rows)  # The cosines are dropped at once, since all of them would not fit in memory.


def _votes(near: Nearest, gold: sparse.csr_array, labels: np.ndarray | None) -> Columns:
    """Return `(N, C)` columns for each document's ascending `labels`, or `(N, L)` columns if those are None."""
    count, neighbours = near.rows.shape
    # Each entry of the neighbours' gold is one vote, for a cell of the flattened result.
    votes = take_rows(gold, near.rows.ravel())
    voters = row_numbers(votes)
    documents = voters // neighbours
    if labels is None:
        width = gold.shape[1]
        cells = documents * width + votes.indices
        shares = votes.data
    else:
        width = labels.shape[1]
        cells, is_candidate = NUMPY.find_in_rows(labels, documents, votes.indices)
        shares = votes.data * is_candidate

    def by_label(weights: np.ndarray, combine: np.ufunc) -> np.ndarray:
        totals = np.zeros(count * width, np.float32)
        combine.at(totals, cells, (weights.take(voters) * shares).astype(np.float32, copy=False))
        return totals.reshape(count, width)

    return {
        "broad_vote": np.sqrt(by_label(near.weights(_BROAD_POWER), np.add)),
        "sharp_vote": np.sqrt(by_label(near.weights(_SHARP_POWER), np.add)),
        "nearest_with_label": by_label(near.closeness, np.maximum),
        "nearest_of_all": near.closeness[:, :1].repeat(width, 1),
    }
