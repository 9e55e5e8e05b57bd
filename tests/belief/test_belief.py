import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from htc_gym.belief import fitting
from htc_gym.belief.belief import Belief
from htc_gym.belief.fitting import fit_belief
from htc_gym.belief.focus import unlisted_rates
from htc_gym.config.settings import ErrorRates
from htc_gym.envs.task import Task, task_settings
from htc_gym.taxonomy import Taxonomy, indicator
from tests.asking import vague_rows
from tests.helpers import SHOP, taxonomies, texts


def untrained(taxonomy, error_rates=(0, 0), shortlist=1, rate=0.2):
    state = {"error_rates": error_rates, "shortlist": shortlist, "frequency": np.ones(len(taxonomy)), "one_path": False}
    return Belief(taxonomy, state | {"rates": np.full(len(taxonomy), rate, np.float32)}, "cpu")


@settings(max_examples=80)
@given(taxonomies(), st.sampled_from([(0, 0), (0, 0), (0.1, 0.1), (0.5, 0.5), (1, 1), (0, 0.3), (0.3, 0)]), st.data())
def test_any_weights_and_any_answers_give_probabilities_that_obey_the_hierarchy(taxonomy, error, data):
    belief = untrained(taxonomy, error)
    size = len(taxonomy)
    torch.manual_seed(0)
    for weights in belief.network.parameters():
        weights.normal_(0, 0.5)
    evidence = np.zeros((1, size), np.float32)
    evidence[0, taxonomy.levels.argmin()] = data.draw(st.sampled_from([1e-20, 0.3, 1]))
    answers = np.array([data.draw(st.lists(st.sampled_from([0, 0, 1, -1, 2]), min_size=size, max_size=size))], np.int8)
    probabilities = belief.probabilities(sparse.csr_array(evidence), answers)
    assert ((probabilities >= 0) & (probabilities <= 1)).all()
    assert (probabilities == taxonomy.cap_by_parents(probabilities)).all()
    unknown_is_silent = belief.probabilities(
        sparse.csr_array(evidence), np.where(answers == 2, 0, answers).astype(np.int8)
    )
    assert (probabilities == unknown_is_silent).all()
    if not any(error):
        confirmed = taxonomy.close(answers == 1).toarray()
        denied = taxonomy.cap_by_parents(np.where((answers == -1) & ~confirmed, 0, 1)) == 0
        assert (probabilities[confirmed] > 1 - 1e-6).all()
        assert (probabilities[denied] < 1e-6).all()


@pytest.mark.parametrize(("false_yes", "false_no"), [(0, 0), (0.1, 0.1), (0.2, 0.11), (0, 0.3), (0.3, 0)])
def test_untrained_it_follows_bayes_rule_along_a_path(false_yes, false_no):
    chain = Taxonomy([("", "a"), ("a", "b")])
    priors = np.array([0.6, 0.3])
    belief = untrained(chain, (false_yes, false_no), shortlist=2)
    evidence = sparse.csr_array(priors[None].astype(np.float32))
    np.testing.assert_allclose(belief.probabilities(evidence)[0], priors, atol=1e-4)
    # The three possible sets of labels.
    worlds = np.array([[0, 0], [1, 0], [1, 1]])
    probabilities = np.array([0.4, 0.3, 0.3])
    for label, answer in ((0, 1), (0, -1), (1, 1), (1, -1)):
        says_yes = np.where(worlds[:, label], 1 - false_no, false_yes)
        after = probabilities * (says_yes if answer > 0 else 1 - says_yes)
        answers = np.zeros((1, 2), np.int8)
        answers[0, label] = answer
        np.testing.assert_allclose(belief.probabilities(evidence, answers)[0], after @ worlds / after.sum(), atol=0.04)


def test_a_label_off_the_shortlist_has_a_probability_and_comes_into_focus():
    wide = Taxonomy([("", "listed"), ("", "far"), *(("", f"t{i}") for i in range(30)), ("far", "x"), ("x", "y")])
    belief = untrained(wide)
    evidence = sparse.csr_array(indicator([[0]], len(wide)) * np.float32(0.5))
    far, x, y = map(wide.find, ("far", "x", "y"))
    answers = np.zeros((1, len(wide)), np.int8)
    assert (belief.probabilities(evidence) > 0).all()
    assert x not in belief.focus(evidence).labels
    answers[0, 2:32] = -1
    assert {far, x, y} <= set(belief.focus(evidence, answers).labels[0].tolist())
    answers[0] = np.arange(len(wide)) == y
    assert belief.probabilities(evidence, answers)[0, [far, x, y]] == pytest.approx(1)


def test_the_rate_off_the_shortlist_counts_only_documents_that_had_the_parent_and_left_the_label_out():
    shop = Taxonomy(SHOP)
    shoes = shop.find("shoes")
    sandals = shop.find("sandals")
    gold = indicator([[shoes, sandals]] * 300 + [[shoes]] * 300 + [[]] * 400, len(shop))
    listed = indicator([[shoes, sandals]] * 200 + [[shoes]] * 800, len(shop))
    assert unlisted_rates(shop, listed * 0.5, gold)[sandals] == pytest.approx(100 / 400, abs=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("error", [0, 0.15])
def test_it_is_calibrated_after_any_number_of_answers_and_beats_the_logic(vague, error):
    task = Task.of(task_settings(vague, {"encoder": "evidence", "ask": {"error": error}, "device": "cpu"}))
    logic = Belief(task.taxonomy, {k: v for k, v in task.belief.get_state().items() if k != "weights"}, "cpu")
    # On the test split's 300 documents, chance alone would take up most of the allowance below.
    rows = vague_rows(2000, 3)
    evidence = task.encoder.transform(texts([row["text"] for row in rows]))
    listed = indicator([[task.taxonomy.find(label) for label in row["labels"]] for row in rows], len(task.taxonomy))
    gold = task.taxonomy.close(listed).toarray()
    rng = np.random.default_rng(0)
    replies = (2 * (gold ^ (rng.random(gold.shape) < error)) - 1).astype(np.int8)
    shares = []
    for count in (0, 2, 6, 14):
        answers = replies * (rng.random(gold.shape).argsort(1) < count)
        learned, implied = (belief.probabilities(evidence, answers) for belief in (task.belief, logic))
        bins = (learned * 5).astype(int).ravel()
        assert np.abs(np.bincount(bins, (learned - gold).ravel())).sum() / gold.size < 0.02
        shares.append(np.square(learned - gold).mean() / np.square(implied - gold).mean())
    assert max(shares[1:]) < 1
    assert shares[-1] < 0.9


def test_a_documents_probabilities_do_not_depend_on_its_batch_or_on_the_cache(vague):
    task = Task.of(task_settings(vague, {"encoder": "evidence", "device": "cpu"}))
    evidence = task.features("dev")
    answers = np.random.default_rng(0).integers(-1, 2, (150, 16), np.int8)
    answers[::2] = 0
    alone = np.vstack([task.belief.probabilities(evidence[[row]], answers[[row]]) for row in range(150)])
    again = fit_belief(task.taxonomy, task.features("train"), task.gold("train"), ErrorRates(), "cpu")
    np.testing.assert_allclose(again.probabilities(evidence, answers), alone, atol=1e-4)


def test_a_belief_that_another_version_cached_is_not_read(monkeypatch, tmp_path):
    monkeypatch.setenv("HTC_GYM_DATA", str(tmp_path))
    shop = Taxonomy(SHOP)
    gold = indicator([[shop.find("shoes")]] * 3, len(shop))
    evidence = gold * np.float32(0.5)
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "_source_digest", lambda: "another version")
        fit_belief(shop, evidence, gold, ErrorRates(), "cpu")
    for _ in range(2):
        fit_belief(shop, evidence, gold, ErrorRates(), "cpu")
    assert len(list(tmp_path.glob("cache/Belief-*"))) == 2
