"""What the evidence learns from a file of unlabelled texts."""

import numpy as np

import htc_gym
from htc_gym import HTCClassifier, Taxonomy
from htc_gym.evidence.featurizer import smoothed
from htc_gym.evidence.shares import fit_offsets, with_offsets
from htc_gym.evidence.shortlist import Evidence
from htc_gym.taxonomy import indicator
from tests.job import JOB, job_file

FLAT = Taxonomy([("", str(number)) for number in range(10)])


def evidence_for(gold, rng):
    """The first label draws the others' texts."""
    logits = 3 * np.eye(10)[gold] + rng.normal(size=(len(gold), 10)) + 2 * np.eye(10)[0]
    return Evidence(np.tile(np.arange(10), (len(gold), 1)), np.exp(logits) / np.exp(logits).sum(1, keepdims=True))


def test_an_even_file_takes_texts_back_from_a_label_that_draws_too_many():
    rng = np.random.default_rng(0)
    gold = rng.integers(10, size=2000)
    evidence = evidence_for(gold, rng)
    moved = with_offsets(evidence, fit_offsets(FLAT, indicator([], 10), evidence), FLAT)
    assert np.allclose(moved.probabilities.sum(1), 1)
    assert np.mean(moved.probabilities.argmax(1) == gold) > np.mean(evidence.probabilities.argmax(1) == gold) + 0.05


def test_a_file_with_labels_of_very_different_sizes_is_left_alone():
    rng = np.random.default_rng(0)
    gold = rng.geometric(0.35, size=2000).clip(max=10) - 1
    assert fit_offsets(FLAT, indicator([], 10), evidence_for(gold, rng)) is None


def test_smoothing_draws_a_subject_together_and_treats_a_landmark_as_a_new_text():
    rng = np.random.default_rng(0)
    subjects = np.arange(200) % 4
    points = (3 * np.eye(16)[subjects] + rng.normal(size=(200, 16)) / 2).astype(np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    moved = smoothed(points, points)
    assert moved[np.arange(200), subjects].mean() > points[np.arange(200), subjects].mean() + 0.05
    assert np.allclose(moved[0], smoothed(points[:1], points[1:])[0], atol=1e-5)


def test_a_run_keeps_what_it_learned_from_the_file(bert, tmp_path):
    texts, gold = job_file(300)
    rng = np.random.default_rng(0)
    texts = [f"{text} {' '.join(rng.choice(['mud', 'lace', 'peg', 'toe', 'pole', 'camp'], 4))}" for text in texts]
    model = HTCClassifier(taxonomy=JOB, encoder=f"evidence:{bert}").fit(texts, gold[:60] + [None] * 240)
    state = model._model.agent.encoder.get_state()
    assert len(state["landmarks"]) == 300 - model._model.data_info.documents["dev"]
    assert state["offsets"] is not None
    adjusted = model.update(texts[60:62], gold[60:62])
    adjusted.save(tmp_path / "run")
    assert np.allclose(htc_gym.load(tmp_path / "run").predict_proba(texts), adjusted.predict_proba(texts), atol=1e-4)
    assert np.abs(adjusted.predict_proba(texts[100:]) - model.predict_proba(texts[100:])).mean() < 0.02


def test_a_name_with_underscores_matches_as_its_words_do():
    def scores(names):
        return HTCClassifier(taxonomy={name: [] for name in names}).fit([]).predict_proba(["pay my gas bill"])

    assert np.array_equal(scores(["pay_bill", "gas_type"]), scores(["pay bill", "gas type"]))
