import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn import metrics

from htc_gym.metrics import score_predictions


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
    assert score_predictions(predicted, gold) == pytest.approx(expected)
