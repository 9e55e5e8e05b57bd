from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from htc_gym.agents.policies.base import View
from htc_gym.agents.policies.placement import PlacementPolicy
from htc_gym.agents.rollouts.episodes import ShortlistEpisodes
from htc_gym.agents.rollouts.play import roll_out
from htc_gym.envs.rules import Rules
from htc_gym.utils.arrays import Backend
from tests.helpers import limits, taxonomies

CPU = Backend(torch.device("cpu"))


def random_policy(taxonomy):
    torch.manual_seed(0)
    policy = PlacementPolicy(taxonomy, len(taxonomy), CPU)
    for weights in (policy.facts, *policy.parameters()):
        weights.data.normal_(std=0.3)
    return policy


def shortlist_limits():
    return limits().map(lambda drawn: drawn.model_copy(update={"min_labels": min(drawn.min_labels, 1)}))


def roll_out_by_the_general_rules(actor, rules, samples=0):
    with patch.object(ShortlistEpisodes, "supports", return_value=False):
        return roll_out(actor, rules, samples)


@pytest.mark.slow
@settings(max_examples=60, deadline=None, derandomize=True)
@given(taxonomies(), shortlist_limits(), st.sampled_from([1, 4]))
def test_it_predicts_alike_on_numpy_and_on_torch(taxonomy, limits, documents):
    policy = random_policy(taxonomy)
    rules = Rules(taxonomy, limits, CPU)
    evidence = torch.rand(documents, len(taxonomy))
    on_torch = roll_out_by_the_general_rules(policy.as_actor(policy.encode({"document": evidence})), rules)
    on_numpy = roll_out(policy.numpy_actor(sparse.csr_array(evidence.numpy())), rules.on_numpy)
    assert on_numpy.as_matrix().toarray().tolist() == on_torch.as_matrix().toarray().tolist()


@pytest.mark.slow
@settings(max_examples=60, deadline=None, derandomize=True)
@given(taxonomies(), shortlist_limits(), st.integers(0, 99))
def test_it_samples_alike_on_numpy_and_on_torch(taxonomy, limits, seed):
    policy = random_policy(taxonomy)
    rules = Rules(taxonomy, limits, CPU)
    actor = policy.as_actor(policy.encode({"document": torch.rand(3, len(taxonomy))}))
    results = []
    for play in (roll_out, roll_out_by_the_general_rules):
        torch.manual_seed(seed)
        rollout = play(actor, rules, 2)
        episodes, view, columns, probabilities = rollout.choices
        results.append((rollout.episodes, rollout.labels, episodes, columns, probabilities, *view[:4]))
    torch.testing.assert_close(*results)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(taxonomies())
def test_one_document_has_the_logits_that_it_has_in_a_batch(taxonomy):
    rng = np.random.default_rng(0)
    size = len(taxonomy)
    actor = random_policy(taxonomy).numpy_actor(sparse.csr_array(rng.random((1, size), np.float32)))
    placed = rng.random((6, size)) < 0.5
    placed[0] = False
    view = View(np.zeros(6, int), np.full(6, size), placed, np.ones((6, size + 1), bool))
    alone = actor.action_logits.of_only_document()
    np.testing.assert_allclose([alone(row) for row in placed], actor.action_logits(view), rtol=1e-4, atol=1e-5)
