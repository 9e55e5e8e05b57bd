"""Scores of ranked labels against gold ones: precision, recall and nDCG at k, MRR, and micro average precision."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.metrics import ratio

# A chance is counted under its float32's exponent and first 14 binary places, which keep four decimals apart.
_DROPPED_BITS = 9
_BINS = 1 + (int(np.float32(1).view(np.int32)) >> _DROPPED_BITS)


class Ranking(NamedTuple):
    """The chances of K labels for each of N documents. The other labels have a chance of 0, and so tie for last."""

    probabilities: np.ndarray  # (N, K), from 0 to 1. An entry of 0 may be padding, whose label means nothing
    labels: np.ndarray | None = None  # (N, K), or None if the K are all L labels in order

    def at_labels(self, values: np.ndarray) -> np.ndarray:
        """Return `(N, K)`: for each entry, its label's item of the `(L,)` values."""
        return np.broadcast_to(values, self.probabilities.shape) if self.labels is None else values[self.labels]

    def row(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Return one document's labels whose chances are above 0, and those chances."""
        places = np.flatnonzero(self.probabilities[row])
        return places if self.labels is None else self.labels[row, places], self.probabilities[row, places]


class RankingTally:
    """Ranking measures over any number of batches, in constant memory.

    Labels that tie count as if in random order: each measure of a document is its mean over all such orders, as in
    scikit-learn's `ndcg_score`. A document with nothing to find scores 0. Average precision is scikit-learn's too.

    Args:
        ranked: Bool `(L,)`: the labels that are ranked for each document, for the measures at k and for MRR.
        pooled: Bool `(L,)`: the labels whose chances for all documents are ranked together, for average precision.
        depths: The values of k.
    """

    def __init__(self, ranked: np.ndarray, pooled: np.ndarray, depths: Sequence[int]) -> None:
        self._ranked, self._pooled, self._depths = ranked, pooled, sorted(set(depths))
        self._count = int(ranked.sum())
        self._deepest = min(self._depths[-1], self._count)
        self._documents, self._reciprocal_ranks, self._never_found = 0, 0.0, 0
        self._at_k = np.zeros((3, len(self._depths)))
        self._pairs, self._hits = np.zeros((2, _BINS), np.int64)

    def add(self, ranking: Ranking, gold: sparse.csr_array, unknown: tuple[np.ndarray, int] | None = None) -> None:
        """Count one batch, given its bool `(N, L)` gold.

        `unknown` counts the gold labels that are not among the L, and so are never found: for each document those
        that would be ranked, and in all those that would be pooled.
        """
        is_gold, (unranked, unpooled) = _gold_at(gold, ranking.labels), unknown or (0, 0)
        self._documents += gold.shape[0]
        self._never_found += unpooled
        self._pool(ranking, is_gold, gold)
        if self._count:
            probabilities = np.where(ranking.at_labels(self._ranked), ranking.probabilities, 0)
            is_gold, relevant = is_gold & (probabilities > 0), gold @ self._ranked.astype(np.int64)
            self._add_at_k(self._expected_gains(probabilities, is_gold, relevant), relevant + unranked)
            self._add_reciprocal_ranks(probabilities, is_gold, relevant)

    def scores(self) -> dict[str, float]:
        scores = {
            f"{name}_at_{k}": total / self._documents
            for name, totals in zip(("precision", "recall", "ndcg"), self._at_k, strict=True)
            for k, total in zip(self._depths, totals, strict=True)
        }
        hits, pairs = self._hits[::-1], self._pairs[::-1]
        area = ratio(hits @ ratio(hits.cumsum(), pairs.cumsum()), hits.sum() + self._never_found)
        scores |= {"mrr": self._reciprocal_ranks / self._documents, "micro_average_precision": area}
        return {key: float(value) for key, value in scores.items()}

    def _pool(self, ranking: Ranking, is_gold: np.ndarray, gold: sparse.csr_array) -> None:
        counted = ranking.at_labels(self._pooled) & (ranking.probabilities > 0)
        bins = ranking.probabilities[counted].astype(np.float32).view(np.int32) >> _DROPPED_BITS
        totals = gold.shape[0] * self._pooled.sum(), self._pooled[gold.nonzero()[1]].sum()
        for counts, part, total in zip((self._pairs, self._hits), (bins, bins[is_gold[counted]]), totals, strict=True):
            np.add.at(counts, part, 1)
            counts[0] += total - len(part)

    def _expected_gains(self, probabilities: np.ndarray, is_gold: np.ndarray, relevant: np.ndarray) -> np.ndarray:
        """Return `(N, deepest)`: the chance that each place holds a gold label, which is their share of its tie."""
        last = min(self._deepest, probabilities.shape[1])
        least = np.partition(probabilities, -last)[:, -last, None]
        rows, columns = np.nonzero((probabilities >= least) & (probabilities > 0))
        order = np.lexsort((-probabilities[rows, columns], rows))
        values, hits = probabilities[rows, columns[order]], is_gold[rows, columns[order]]
        ties = np.cumsum((np.diff(values, prepend=-1) != 0) | (np.diff(rows, prepend=-1) != 0)) - 1
        places = np.arange(len(rows)) - np.searchsorted(rows, rows)
        # Any place that is left over goes to the labels that tie for last.
        among_the_last = ratio(relevant - is_gold.sum(1), self._count - (probabilities > 0).sum(1))
        gains, shown = np.tile(among_the_last[:, None], self._deepest), places < self._deepest
        gains[rows[shown], places[shown]] = (np.bincount(ties, hits) / np.bincount(ties))[ties[shown]]
        return gains

    def _add_at_k(self, gains: np.ndarray, relevant: np.ndarray) -> None:
        discounts = 1 / np.log2(2 + np.arange(max(self._deepest, relevant.max(initial=0))))
        ideals = np.r_[0, discounts.cumsum()]
        for at, k in enumerate(self._depths):
            top = gains[:, :k]
            found, gained = top.sum(1), top @ discounts[: top.shape[1]]
            ideal = ideals[np.minimum(relevant, k)]
            self._at_k[:, at] += found.sum() / k, ratio(found, relevant).sum(), ratio(gained, ideal).sum()

    def _add_reciprocal_ranks(self, probabilities: np.ndarray, is_gold: np.ndarray, relevant: np.ndarray) -> None:
        best = np.where(is_gold, probabilities, 0).max(1, keepdims=True)
        above, level, is_last = (probabilities > best).sum(1), probabilities == best, best[:, 0] == 0
        tied = np.where(is_last, self._count - above, level.sum(1))
        golds = np.where(is_last, relevant, (level & is_gold).sum(1))
        cases, counts = np.unique(np.c_[above, tied, golds][golds > 0], axis=0, return_counts=True)
        self._reciprocal_ranks += float(counts @ [_expected_reciprocal_rank(*case) for case in cases])


def _expected_reciprocal_rank(above: int, tied: int, golds: int) -> float:
    """Of the first of some gold labels, which are shuffled within a tie that has `above` labels before it."""
    before = np.arange(tied - golds + 1)
    is_next = golds / (tied - before)
    none_yet = np.r_[1, np.cumprod(1 - is_next[:-1])]
    return float((none_yet * is_next / (above + before + 1)).sum())


def _gold_at(gold: sparse.csr_array, labels: np.ndarray | None) -> np.ndarray:
    return gold.toarray() if labels is None else gold[np.arange(len(labels))[:, None], labels.copy()].toarray()
