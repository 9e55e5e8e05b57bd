"""How well a model ranks labels: precision, recall and nDCG at k, MRR, and micro average precision."""

from collections.abc import Callable, Sequence
from numbers import Integral

import numpy as np
from scipy import sparse

from htc_gym.config.settings import AskConfig
from htc_gym.corpus import Split
from htc_gym.encoders.base import Features
from htc_gym.metrics import ratio
from htc_gym.model.model import Model, PredictionsWithGold
from htc_gym.model.ranking import Ranking
from htc_gym.taxonomy import Taxonomy, leaves
from htc_gym.utils.errors import InputError

USUAL_DEPTHS = (1, 3, 5)

# A probability is counted under its float32's exponent and first 14 binary places, which keep four decimals apart.
_DROPPED_BITS = 9
_BINS = 1 + (int(np.float32(1).view(np.int32)) >> _DROPPED_BITS)


def all_measures(model: Model, split: Split, features: Callable[[], Features] | None = None) -> dict[str, float]:
    """Return the scores of `Model.evaluate`, and the usual ranking measures. `features` gives those of the split."""
    scorer = RankingScorer(model)
    outcome = scorer.predict(split, model.agent.config.ask, features)
    tally = model.new_tally()
    tally.add(outcome.predicted, outcome.gold, outcome.questions.sum())
    return tally.scores() | scorer.scores()


class RankingScorer:
    """Predicts any number of batches, and scores the rankings that come with those predictions.

    Args:
        gold_taxonomy: The taxonomy of the gold, if it has new labels after the model's own. Those are never found.
        depths: The values of k.
        leave_out: Labels that no measure counts. Their descendants still count.
    """

    def __init__(
        self,
        model: Model,
        gold_taxonomy: Taxonomy | None = None,
        depths: Sequence[int] = USUAL_DEPTHS,
        leave_out: Sequence[str] = (),
    ) -> None:
        if not len(depths) or not all(map(_is_positive_integer, depths)):
            raise InputError(f"top_k takes one or more whole numbers from 1 up, not {list(depths)}")
        self._model = model
        self._taxonomy = gold_taxonomy or model.taxonomy
        known = len(model.taxonomy)
        counted = np.ones(len(self._taxonomy), bool)
        counted[[self._taxonomy.find(label) for label in leave_out]] = False
        ranked = model.assignable_labels & counted[:known]
        self._unknown_ranked = (leaves(self._taxonomy) & counted)[known:]
        self._unknown_pooled = counted[known:]
        self._tally = RankingTally(ranked, counted[:known], depths)
        self._ranker = model.ranker(ranked, max(depths))._replace(record=model.record.for_scoring(), llm=None)

    def predict(
        self, split: Split, ask: AskConfig | None = None, features: Callable[[], Features] | None = None
    ) -> PredictionsWithGold:
        """As `Model.predict_with_gold`, and the same pass ranks the labels. It calls `features` if they are enough."""
        gold = self._taxonomy.close(split.gold)
        known = len(self._model.taxonomy)

        def count(rows: np.ndarray, ranking: Ranking) -> None:
            batch_gold = gold[rows]
            unknown = batch_gold[:, known:].astype(np.int64)
            missed_ranked = unknown @ self._unknown_ranked
            missed_pooled = int((unknown @ self._unknown_pooled).sum())
            self._tally.add(ranking, batch_gold[:, :known], missed_ranked, missed_pooled)

        encoded = None
        if features is not None and not self._ranker.needs_blend:
            encoded = features()
        return self._model.predict_with_gold(split, encoded, self._taxonomy, ask, self._ranker, count)

    def scores(self) -> dict[str, float]:
        return self._tally.scores()


class RankingTally:
    """Ranking measures over any number of batches, in constant memory.

    Labels that tie count as if in random order: each measure of a document is its mean over all such orders, as in
    scikit-learn's `ndcg_score`. A document with nothing to find scores 0. Average precision is scikit-learn's too.

    Args:
        ranked: Bool `(L,)`: the labels that are ranked for each document, for the measures at k and for MRR.
        pooled: Bool `(L,)`: the labels that are ranked together over all documents, for average precision.
        depths: The values of k.
    """

    def __init__(self, ranked: np.ndarray, pooled: np.ndarray, depths: Sequence[int]) -> None:
        self._ranked = ranked
        self._pooled = pooled
        self._depths = sorted(set(depths))
        self._ranked_count = int(ranked.sum())
        self._max_depth = min(self._depths[-1], self._ranked_count)
        self._documents = 0
        self._reciprocal_ranks = 0.0
        self._sums_at_k = {name: np.zeros(len(self._depths)) for name in ("precision", "recall", "ndcg")}
        # For average precision: histograms of the probabilities of all pooled labels, and of the gold ones.
        self._pair_counts = np.zeros(_BINS, np.int64)
        self._gold_counts = np.zeros(_BINS, np.int64)
        self._never_found = 0

    def add(
        self, ranking: Ranking, gold: sparse.csr_array, missed_ranked: np.ndarray | int = 0, missed_pooled: int = 0
    ) -> None:
        """Count one batch.

        Args:
            gold: Bool `(N, L)`.
            missed_ranked: For each document, how many gold labels would be ranked, but are not among the L.
            missed_pooled: In all, how many gold labels would be pooled, but are not among the L.
        """
        is_gold = _gold_at(gold, ranking.labels)
        self._documents += gold.shape[0]
        self._never_found += missed_pooled
        self._add_to_histograms(ranking, is_gold, gold)
        if not self._ranked_count:
            return
        probabilities = np.where(ranking.at_labels(self._ranked), ranking.probabilities, 0)
        is_gold = is_gold & (probabilities > 0)
        relevant = gold @ self._ranked.astype(np.int64)
        gains = self._expected_gains(probabilities, is_gold, relevant)
        self._add_at_k(gains, relevant + missed_ranked)
        self._add_reciprocal_ranks(probabilities, is_gold, relevant)

    def scores(self) -> dict[str, float]:
        scores = {}
        for name, sums in self._sums_at_k.items():
            for k, total in zip(self._depths, sums, strict=True):
                scores[f"{name}_at_{k}"] = float(total / self._documents)
        scores["mrr"] = self._reciprocal_ranks / self._documents

        hits = self._gold_counts[::-1]
        precisions = ratio(hits.cumsum(), self._pair_counts[::-1].cumsum())
        scores["micro_average_precision"] = float(ratio(hits @ precisions, hits.sum() + self._never_found))
        return scores

    def _add_to_histograms(self, ranking: Ranking, is_gold: np.ndarray, gold: sparse.csr_array) -> None:
        is_counted = ranking.at_labels(self._pooled) & (ranking.probabilities > 0)
        bins = ranking.probabilities[is_counted].astype(np.float32).view(np.int32) >> _DROPPED_BITS
        gold_bins = bins[is_gold[is_counted]]
        np.add.at(self._pair_counts, bins, 1)
        np.add.at(self._gold_counts, gold_bins, 1)
        # All the rest have a probability of 0.
        _, gold_labels = gold.nonzero()
        self._pair_counts[0] += gold.shape[0] * self._pooled.sum() - len(bins)
        self._gold_counts[0] += self._pooled[gold_labels].sum() - len(gold_bins)

    def _expected_gains(self, probabilities: np.ndarray, is_gold: np.ndarray, relevant: np.ndarray) -> np.ndarray:
        """Return `(N, max depth)`: how likely each rank is to hold a gold label, which is their share of its tie."""
        depth = min(self._max_depth, probabilities.shape[1])
        thresholds = np.partition(probabilities, -depth)[:, -depth, None]
        rows, columns = np.nonzero((probabilities >= thresholds) & (probabilities > 0))
        columns = columns[np.lexsort((-probabilities[rows, columns], rows))]
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)

        starts_tie = (np.diff(probabilities[rows, columns], prepend=-1) != 0) | (np.diff(rows, prepend=-1) != 0)
        ties = np.cumsum(starts_tie) - 1
        gold_shares = np.bincount(ties, is_gold[rows, columns]) / np.bincount(ties)

        # Any rank that is left over goes to the labels that tie for last.
        last_shares = ratio(relevant - is_gold.sum(1), self._ranked_count - (probabilities > 0).sum(1))
        gains = np.tile(last_shares[:, None], self._max_depth)
        is_shown = ranks < self._max_depth
        gains[rows[is_shown], ranks[is_shown]] = gold_shares[ties[is_shown]]
        return gains

    def _add_at_k(self, gains: np.ndarray, relevant: np.ndarray) -> None:
        discounts = 1 / np.log2(2 + np.arange(max(self._max_depth, relevant.max(initial=0))))
        ideal_dcgs = np.r_[0, discounts.cumsum()]
        for index, k in enumerate(self._depths):
            top = gains[:, :k]
            hits = top.sum(1)
            dcg = top @ discounts[: top.shape[1]]
            self._sums_at_k["precision"][index] += hits.sum() / k
            self._sums_at_k["recall"][index] += ratio(hits, relevant).sum()
            self._sums_at_k["ndcg"][index] += ratio(dcg, ideal_dcgs[np.minimum(relevant, k)]).sum()

    def _add_reciprocal_ranks(self, probabilities: np.ndarray, is_gold: np.ndarray, relevant: np.ndarray) -> None:
        best_gold = np.where(is_gold, probabilities, 0).max(1, keepdims=True)
        above = (probabilities > best_gold).sum(1)
        is_tied = probabilities == best_gold
        is_last = best_gold[:, 0] == 0
        tied = np.where(is_last, self._ranked_count - above, is_tied.sum(1))
        tied_gold = np.where(is_last, relevant, (is_tied & is_gold).sum(1))
        cases, counts = np.unique(np.c_[above, tied, tied_gold][tied_gold > 0], axis=0, return_counts=True)
        self._reciprocal_ranks += float(counts @ [_expected_reciprocal_rank(*case) for case in cases])


def _expected_reciprocal_rank(above: int, tied: int, tied_gold: int) -> float:
    """Of the first of some gold labels, which are shuffled within a tie that has `above` labels before it."""
    before = np.arange(tied - tied_gold + 1)
    comes_next = tied_gold / (tied - before)
    none_yet = np.r_[1, np.cumprod(1 - comes_next[:-1])]
    return float((none_yet * comes_next / (above + before + 1)).sum())


def _gold_at(gold: sparse.csr_array, labels: np.ndarray | None) -> np.ndarray:
    """Return bool `(N, K)`: whether each label of a ranking is gold."""
    if labels is None:
        return gold.toarray()
    rows = np.arange(len(labels))[:, None]
    return gold[rows, labels.copy()].toarray()


def _is_positive_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0
