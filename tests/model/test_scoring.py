from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from sklearn import metrics

from htc_gym.model.ranking import Ranking
from htc_gym.model.scoring import RankingTally

DEPTHS = (1, 2, 4, 9)
# So few values that most rows have ties.
CHANCES = arrays(float, (4, 5), elements=st.sampled_from([0, 1e-19, 2e-19, 0.3, 0.9998, 0.9999, 1]))
GOLD, MASKS = arrays(bool, (4, 5)), arrays(bool, 5)
EVERY = np.ones(5, bool)


def scores_of(ranking, gold, ranked=EVERY, pooled=EVERY, unknown=None):
    tally = RankingTally(ranked, pooled, DEPTHS)
    tally.add(ranking, sparse.csr_array(gold), *(unknown or ()))
    return tally.scores()


@pytest.mark.slow
@given(CHANCES, GOLD, MASKS.filter(lambda mask: mask.sum() > 1), MASKS)
def test_ndcg_and_average_precision_are_scikit_learns(probabilities, gold, ranked, pooled):
    scores = scores_of(Ranking(probabilities), gold, ranked, pooled)
    for k in DEPTHS:
        assert scores[f"ndcg_at_{k}"] == pytest.approx(
            metrics.ndcg_score(gold[:, ranked], probabilities[:, ranked], k=k)
        )
    pairs = gold[:, pooled].ravel(), probabilities[:, pooled].ravel()
    expected = metrics.average_precision_score(*pairs) if pairs[0].any() else 0
    assert scores["micro_average_precision"] == pytest.approx(expected)


@pytest.mark.slow
@given(CHANCES, GOLD, MASKS)
def test_a_tie_scores_as_the_mean_over_its_orders(probabilities, gold, ranked):
    scores = scores_of(Ranking(probabilities), gold, ranked)
    shuffles = list(permutations(np.flatnonzero(ranked)))
    hits = [
        gold[row, sorted(labels, key=lambda at: -probabilities[row, at])] for row in range(4) for labels in shuffles
    ]
    assert scores["mrr"] == pytest.approx(np.mean([1 / (1 + row.argmax()) if row.any() else 0 for row in hits]))
    for k in DEPTHS:
        assert scores[f"precision_at_{k}"] == pytest.approx(np.mean([row[:k].sum() / k for row in hits]))
        assert scores[f"recall_at_{k}"] == pytest.approx(np.mean([row[:k].sum() / max(row.sum(), 1) for row in hits]))


@pytest.mark.slow
@given(CHANCES, GOLD, MASKS, st.integers(1, 5), st.integers(1, 3))
def test_batches_of_shortlists_score_as_one_dense_array(probabilities, gold, ranked, size, cut):
    labels = np.random.default_rng(0).permuted(np.tile(np.arange(5), (4, 1)), axis=1)
    np.put_along_axis(probabilities, labels[:, size:], 0, 1)
    listed = np.take_along_axis(probabilities, labels[:, :size], 1), labels[:, :size]
    tally = RankingTally(ranked, ~ranked, DEPTHS)
    for rows in (slice(cut), slice(cut, None)):
        padded = (np.pad(part[rows], ((0, 0), (0, 1))) for part in listed)
        tally.add(Ranking(*padded), sparse.csr_array(gold[rows]))
    assert tally.scores() == pytest.approx(scores_of(Ranking(probabilities), gold, ranked, ~ranked))


def test_a_gold_label_that_the_model_lacks_is_never_found():
    scores = scores_of(Ranking(np.eye(5)[:1]), np.eye(5, dtype=bool)[:1], unknown=(np.ones(1, int), 1))
    assert scores["precision_at_1"] == scores["mrr"] == 1
    assert scores["recall_at_9"] == scores["micro_average_precision"] == 0.5
    assert scores["ndcg_at_9"] == pytest.approx(1 / (1 + 1 / np.log2(3)))
