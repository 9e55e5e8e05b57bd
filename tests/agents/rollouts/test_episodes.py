from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from htc_gym.agents.policies.base import Actor
from htc_gym.agents.rollouts.episodes import DenseEpisodes, FrontierEpisodes, ShortlistEpisodes
from htc_gym.agents.rollouts.memoryless import is_memoryless, roll_out_memoryless
from htc_gym.agents.rollouts.play import mask_logits, roll_out
from htc_gym.agents.rollouts.shortlist_rules import SMALL_TAXONOMY
from htc_gym.config.settings import EnvConfig
from htc_gym.envs.batch import EpisodeBatch
from htc_gym.envs.rules import Rules
from htc_gym.envs.task import Task
from htc_gym.taxonomy import indicator
from htc_gym.utils.arrays import Backend
from tests.helpers import corpus_of, label_sets, limits, run, taxonomies

TORCH = Backend(torch.device("cpu"))


def idle_actor(documents, candidates=None):
    return Actor(documents, None, None, candidates)


@pytest.mark.slow
@settings(max_examples=200)
@given(taxonomies(), limits(), st.sampled_from([0, SMALL_TAXONOMY]), st.data())
def test_a_shortlist_plays_and_scores_as_the_whole_taxonomy_does(taxonomy, limits, small, data):
    limits = limits.model_copy(update={"min_labels": min(limits.min_labels, 1)})
    wanted = data.draw(st.sets(st.integers(0, len(taxonomy) - 1), min_size=1))
    candidates = torch.tensor(taxonomy.close(indicator([wanted], len(taxonomy))).indices).long().expand(2, -1)
    config = EnvConfig(encoder="index", reward="rare", **limits.model_dump())
    env = EpisodeBatch(Task(config, corpus_of(taxonomy, data.draw(label_sets(taxonomy, 2)))), "train", TORCH)
    env.start(torch.tensor([0, 1, 0, 1]))
    actor = idle_actor(2)
    if data.draw(st.booleans()) or not ShortlistEpisodes.supports(actor, env.rules):
        actor = idle_actor(2, candidates.contiguous())
    # It decides how the tables are made.
    with mock.patch("htc_gym.agents.rollouts.shortlist_rules.SMALL_TAXONOMY", small):
        whole, short = DenseEpisodes(actor, env.rules, 2), ShortlistEpisodes(actor, env.rules, 2)
    while len(whole.rows):
        view, other = whole.view(), short.view()
        assert [part.tolist() for part in view[:4]] == [part.tolist() for part in other[:4]]
        columns = torch.tensor([data.draw(st.sampled_from(np.flatnonzero(row).tolist())) for row in view.mask])
        env.advance(whole.rows, columns if view.actions is None else view.actions.gather(1, columns[:, None])[:, 0])
        whole.advance(view, columns)
        short.advance(other, columns)
    assert not len(short.rows)
    for episodes in (short, whole):
        assert torch.equal(torch.stack(episodes.placed(), 1), env.state.placed.nonzero())
    scores = env.score_rollout(torch.arange(2), *short.placed(), 2)
    np.testing.assert_allclose(scores.flatten(), env.scores(), atol=1e-6)


@pytest.mark.slow
@settings(max_examples=200)
@given(taxonomies(), limits(), st.data())
def test_the_frontier_is_exactly_the_legal_actions(taxonomy, limits, data):
    rules = Rules(taxonomy, limits, TORCH)
    whole, frontier = DenseEpisodes(idle_actor(3), rules, 1), FrontierEpisodes(idle_actor(3), rules, 1)
    while len(whole.rows):
        view, narrow = whole.view(), frontier.view()
        offered = [actions[mask].tolist() for actions, mask in zip(narrow.actions, narrow.mask, strict=True)]
        assert offered == [np.flatnonzero(row).tolist() for row in view.mask]
        columns = torch.tensor([data.draw(st.sampled_from(np.flatnonzero(row).tolist())) for row in narrow.mask])
        whole.advance(view, narrow.actions.gather(1, columns[:, None])[:, 0])
        frontier.advance(narrow, columns)
    assert not len(frontier.rows)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["hilap", "self-critical"])
def test_training_on_the_frontier_gives_the_same_model(shop, monkeypatch, agent):
    def weights():
        model = run(data=shop, agent=agent, encoder="sparse", epochs=1, rl_epochs=1, rl_learning_rate=0.001)
        return model.results.dev, model.agent.policy.outer.weight.detach()

    dev, whole = weights()
    monkeypatch.setattr("htc_gym.agents.rollouts.shortlist_rules.SMALL_TAXONOMY", 0)
    frontier_dev, frontier = weights()
    assert frontier_dev == pytest.approx(dev)
    torch.testing.assert_close(frontier, whole, atol=1e-4, rtol=0)


@settings(max_examples=60)
@given(taxonomies(), limits())
def test_rollouts_take_only_legal_actions_even_from_one_candidate(taxonomy, limits):
    torch.manual_seed(0)
    rules, checked = Rules(taxonomy, limits, TORCH), []
    step = rules.step

    def checking_step(state, rows, actions):
        checked.append(bool(rules.legal(state, rows, actions).all()))
        return step(state, rows, actions)

    rules.step = checking_step
    actor = Actor(2, lambda view: torch.randn(view.mask.shape), torch.zeros(2, 1), torch.zeros(2, 1, dtype=torch.int64))
    with mock.patch.object(ShortlistEpisodes, "supports", return_value=False):
        roll_out(actor, rules, samples=2)
    assert checked
    assert all(checked)


@pytest.mark.slow
@settings(max_examples=100, deadline=None, derandomize=True)
@given(taxonomies(), limits(), st.integers(0, 99), st.sampled_from([1, 30]))
def test_a_memoryless_rollout_has_the_episodes_and_the_gradient_of_any_other(taxonomy, limits, seed, sharpness):
    rules, width = Rules(taxonomy, limits, TORCH), len(taxonomy) + 1
    torch.manual_seed(seed)
    table = (sharpness * torch.randn(3, width, width)).requires_grad_()
    actor = Actor(3, lambda view: table[view.documents, view.current], state_logits=lambda *state: table[state])
    assume(is_memoryless(actor, rules))
    torch.manual_seed(seed)
    usual = roll_out(actor, rules, samples=4)
    torch.manual_seed(seed)
    episodes, labels, tabled, _ = roll_out_memoryless(actor, rules, samples=4)
    assert (episodes.tolist(), labels.tolist()) == (usual.episodes.tolist(), usual.labels.tolist())
    assert torch.equal(tabled.episodes, usual.choices.episodes)

    view, weights = usual.choices.view, torch.randn(len(tabled.episodes))
    probabilities = mask_logits(actor.action_logits(view), view.mask).log_softmax(1)
    sums = (
        probabilities.gather(1, usual.choices.columns[:, None])[:, 0] @ weights,
        tabled.sum_log_probabilities(weights),
    )
    torch.testing.assert_close(*sums, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(*(torch.autograd.grad(part, table) for part in sums))
