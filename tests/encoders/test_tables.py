"""The evidence on dense vectors: scaling, the networks and the forest."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse, special
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

from htc_gym import HTCClassifier, Taxonomy, load
from htc_gym.corpus import Documents, Split
from htc_gym.evidence.encoder import EvidenceEncoder
from htc_gym.evidence.scaling import Scaler
from htc_gym.evidence.signals import low_dimensional
from htc_gym.evidence.signals.base import Batch

RANDOM = np.random.default_rng(0)
NORMAL = RANDOM.normal(size=(300, 20))
COUNTS = RANDOM.poisson(2 / np.arange(1, 201), (300, 200))
ONE_HOT = np.eye(40)[RANDOM.integers(40, size=300)]


def documents(table):
    return Documents([str(row) for row in range(len(table))], vectors=sparse.csr_array(table, dtype=np.float32))


def scaled(train, new=None):
    scaler = Scaler.of_table(documents(train))
    return scaler.scaled(scaler.transform(documents(train if new is None else new)))


@pytest.mark.parametrize(
    ("table", "is_table"),
    [
        (NORMAL, True),
        (normalize(NORMAL), True),
        (RANDOM.integers(1, 6, (300, 10)), True),
        (np.c_[RANDOM.integers(18, 90, 300), ONE_HOT], True),
        (np.c_[COUNTS[:, 10:] > 0, COUNTS[:, 10:] == 0], True),
        (COUNTS, False),
        (COUNTS > 0, False),
        (normalize(COUNTS * np.log(np.arange(2, 202))), False),
        (COUNTS[:, 10:] * RANDOM.choice([-1, 1], 190), False),
        (np.zeros((3, 4)), False),
    ],
    ids=["dense", "embeddings", "ratings", "mixed", "nominal", "counts", "marks", "tf-idf", "hashed", "empty"],
)
def test_tables_are_told_from_weights_of_terms(table, is_table):
    assert (Scaler.of_table(documents(table)) is not None) == is_table


@given(arrays(int, 6, elements=st.integers(-9, 9)), arrays(int, 6, elements=st.integers(-50, 50)))
def test_a_columns_unit_and_origin_do_not_matter(powers, origins):
    assert scaled((NORMAL[:, :6] + origins) * 10.0**powers) == pytest.approx(scaled(NORMAL[:, :6]), abs=1e-3)


def test_columns_of_one_unit_keep_their_proportions_and_an_odd_one_is_brought_in():
    spreads = scaled(NORMAL * np.r_[2, 1e6, np.ones(18)]).std(0)
    assert spreads[0] > 1.4 * spreads[2]
    assert spreads[1] == pytest.approx(spreads[2], rel=0.3)


def test_an_outlier_moves_no_other_row_and_stays_finite():
    spoiled = NORMAL.copy()
    spoiled[NORMAL[:, 0].argmax(), 0] = 3e38
    found = scaled(spoiled)
    assert np.isfinite(found).all()
    assert (abs(found - scaled(NORMAL)) > 1e-4).sum() == 1


def test_a_zero_far_from_the_other_values_is_a_gap():
    table = NORMAL[:, :2] + [170, 0]
    table[:90] = 0
    found = scaled(table)
    assert found[:, 2] == pytest.approx(1.0 * (np.arange(300) < 90), abs=1e-5)
    assert found.shape[1] == 3
    assert not found[:90, 0].any()
    assert found[90:, 0].std() > 0.7


def test_new_rows_may_be_narrower_or_wider_or_none():
    table = np.c_[NORMAL[:, :3], np.ones(300)]
    assert scaled(table, np.c_[table, table]) == pytest.approx(scaled(table))
    assert scaled(table, table[:, :2]) == pytest.approx(scaled(table, table * [1, 1, 0, 0]))
    assert scaled(table, table[:0]).shape == (0, 4)


def rings(count, seed):
    """The labels depend on a tiny column and on a distance from the centre. The largest column is noise."""
    values = np.random.default_rng(seed).normal(size=(count, 4))
    inner = np.hypot(values[:, 1], values[:, 2]) < 1.18
    labels = [
        [f"{'up' if up else 'down'} > {'in' if near else 'out'}"]
        for up, near in zip(values[:, 0] > 0, inner, strict=True)
    ]
    return values * [1e-4, 1, 30, 1e5] + [0, -5, 1000, 0], labels


@pytest.fixture(scope="module")
def model():
    return HTCClassifier(settings={"epochs": 1, "rl_epochs": 0}).fit(*rings(400, 0))


@pytest.mark.slow
def test_a_table_of_mixed_scales_is_learned_and_stored(model, tmp_path):
    table, labels = rings(200, 1)
    assert model.score(table, labels) > 0.88
    model.save(tmp_path)
    assert np.array_equal(load(tmp_path).predict_proba(table), model.predict_proba(table))


def signal_of(encoder, name):
    return next(signal for signal in encoder._signals if signal.name == name)


def column(scores):
    return np.asarray(*scores.values())


def scores_from(name, model, table):
    encoder, given = model._model.agent.encoder, documents(table)
    train = encoder.training_set
    return column(signal_of(encoder, name).score(Batch.of(given, train.featurizer.transform(given, None), train.index)))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "gain"), [("networks", 1), ("forest", 0.3)])
def test_an_update_teaches_a_signal_and_leaves_the_old_one(model, name, gain):
    corner = np.tile([-3e-4, -2, 1090, 0], (13, 1)) * np.random.default_rng(2).normal(1, 0.005, (13, 4))
    before, up = scores_from(name, model, corner[:1]), list(model.classes_).index("up")
    updated = model.update(corner[1:], [["up > in"]] * 12, retrain=False)
    assert scores_from(name, updated, corner[:1])[0, up] > before[0, up] + gain
    assert np.array_equal(scores_from(name, model, corner[:1]), before)
    table, _ = rings(200, 1)
    assert roc_auc_score(table[:, 0] > 0, scores_from(name, updated, table)[:, up]) > 0.97


def test_ordinary_new_rows_do_an_updated_model_no_harm(model):
    table, labels = rings(400, 1)
    assert model.update(*rings(30, 2), retrain=False).score(table, labels) > model.score(table, labels) - 0.02


@pytest.fixture(scope="module")
def on_noise():
    """An encoder whose labels are random, and too rare for an output but for the first two."""
    taxonomy = Taxonomy([("", "a"), ("", "b"), ("b", "rare"), ("", "alone")])
    gold = np.c_[np.random.default_rng(1).random((300, 2)) < 0.5, np.zeros((300, 2), bool)]
    gold[:2, 1:] = True
    encoder = EvidenceEncoder(taxonomy, {}, "cpu")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(low_dimensional, "_ALWAYS_LEARNED", 2)
        encoder.fit(Split(documents(NORMAL), sparse.csr_array(gold)))
    index = encoder.training_set.index
    return encoder, Batch.of(documents(NORMAL), index.points, index)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["networks", "forest"])
def test_held_out_scores_know_nothing_of_a_documents_own_labels(on_noise, name):
    encoder, batch = on_noise
    signal, truths = signal_of(encoder, name), encoder.training_set.gold.toarray()[:, 0]
    seen, held_out = (roc_auc_score(truths, column(way(batch))[:, 0]) for way in (signal.score, signal.score_held_out))
    assert held_out < 0.6
    assert seen > 0.8


def test_a_label_without_an_output_follows_its_parent_or_keeps_its_prior(on_noise):
    encoder, batch = on_noise
    logits = column(signal_of(encoder, "networks").score(batch))
    assert np.corrcoef(logits[:, 2], np.log(special.expit(logits[:, 1])))[0, 1] > 0.99
    assert np.ptp(logits[:, 3]) == 0
