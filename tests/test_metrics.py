import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn import metrics

from htc_gym.metrics import Tally, score_predictions


@given(arrays(bool, st.tuples(st.just(2), st.integers(1, 6), st.integers(2, 6))))
def test_every_metric_equals_scikit_learns(sets):
    predicted, gold = sets
    expected = {
        f"{way}_f1": metrics.f1_score(gold, predicted, average=way, zero_division=0)
        for way in ("micro", "macro", "samples")
    }
    expected["micro_precision"] = metrics.precision_score(gold, predicted, average="micro", zero_division=0)
    expected["micro_recall"] = metrics.recall_score(gold, predicted, average="micro", zero_division=0)
    expected["exact_match"] = metrics.accuracy_score(gold, predicted)
    if gold.sum(1).max() <= 1:
        expected["accuracy"] = expected["exact_match"]
    assert score_predictions(predicted, gold) == pytest.approx(expected)


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=2).filter(lambda pairs: np.var(pairs, 0).any())
)
def test_scores_on_a_scale_are_scikit_learns(pairs):
    ours, theirs = np.transpose(pairs)
    scores = score_predictions(np.eye(6, dtype=bool)[ours], np.eye(6, dtype=bool)[theirs], ordered=True)
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(theirs, ours))
    assert scores["qwk"] == pytest.approx(
        metrics.cohen_kappa_score(theirs, ours, labels=range(6), weights="quadratic"), abs=1e-9
    )


@given(arrays(bool, (2, 6, 3)), st.integers(0, 6), st.booleans())
def test_a_tally_of_batches_scores_as_the_whole(sets, cut, ordered):
    tally = Tally(3, ordered)
    tally.add(*sets[:, :cut])
    tally.add(*sets[:, cut:])
    assert tally.scores() == pytest.approx(score_predictions(*sets, ordered))


def test_the_standardised_mean_difference():
    scores = score_predictions(np.eye(5, dtype=bool)[[0, 2]], np.eye(5, dtype=bool)[[0, 4]], ordered=True)
    assert scores["smd"] == pytest.approx(1 / ((1 + 4) / 2) ** 0.5)
