import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from htc_gym.config.settings import EnvConfig
from htc_gym.envs.batch import EpisodeBatch
from htc_gym.envs.rules import Rules
from htc_gym.envs.task import Task
from htc_gym.policies.base import Encoded
from htc_gym.rollouts import play
from htc_gym.rollouts.episodes import FrontierBoard, LabelBoard, ShortlistBoard
from htc_gym.taxonomy import indicator
from htc_gym.utils.arrays import Backend
from tests.helpers import corpus_of, label_sets, limits, run, taxonomies

TORCH = Backend(torch.device("cpu"))


def whole_board(encoded, rules, episodes, kind=LabelBoard, *extra):
    state = rules.start(episodes)
    return kind(encoded, state, lambda rows, actions: rules.step(state, rows, actions), *extra)


@settings(max_examples=200)
@given(taxonomies(), limits(), st.data())
def test_a_shortlist_plays_and_scores_as_the_whole_taxonomy_does(taxonomy, limits, data):
    limits = limits.model_copy(update={"min_labels": min(limits.min_labels, 1)})
    wanted = data.draw(st.sets(st.integers(0, len(taxonomy) - 1), min_size=1))
    candidates = torch.tensor(taxonomy.close(indicator([wanted], len(taxonomy))).indices).long().expand(2, -1)
    config = EnvConfig(encoder="index", reward="rare", **limits.model_dump())
    env = EpisodeBatch(Task(config, corpus_of(taxonomy, data.draw(label_sets(taxonomy, 2)))), "train", TORCH)
    env.start(torch.tensor([0, 1, 0, 1]))
    encoded = Encoded(torch.zeros(2), None)
    if data.draw(st.booleans()) or not ShortlistBoard.fits(encoded, env.rules):
        encoded = encoded._replace(candidates=candidates.contiguous())
    whole, short = LabelBoard(encoded, env.state, env.advance), ShortlistBoard(encoded, env.rules, 2)
    while len(whole.rows):
        view, other = whole.view(), short.view()
        assert [part.tolist() for part in view[:4]] == [part.tolist() for part in other[:4]]
        columns = torch.tensor([data.draw(st.sampled_from(np.flatnonzero(row).tolist())) for row in view.mask])
        whole.advance(view, columns)
        short.advance(other, columns)
    assert not len(short.rows)
    np.testing.assert_array_equal(short.placed().toarray(), whole.placed().toarray())
    scores = env.shortlist_scores(torch.arange(2), short.candidates.expand(2, -1), short.chosen.view(2, 2, -1))
    np.testing.assert_allclose(scores.flatten(), env.scores(), atol=1e-6)


@settings(max_examples=200)
@given(taxonomies(), limits(), st.data())
def test_the_frontier_is_exactly_the_legal_actions(taxonomy, limits, data):
    rules, encoded = Rules(taxonomy, limits, TORCH), Encoded(torch.zeros(3), None)
    whole, frontier = whole_board(encoded, rules, 3), whole_board(encoded, rules, 3, FrontierBoard, rules)
    while len(whole.rows):
        view, narrow = whole.view(), frontier.view()
        offered = [actions[mask].tolist() for actions, mask in zip(narrow.actions, narrow.mask, strict=True)]
        assert offered == [np.flatnonzero(row).tolist() for row in view.mask]
        columns = torch.tensor([data.draw(st.sampled_from(np.flatnonzero(row).tolist())) for row in narrow.mask])
        whole.advance(view, narrow.actions.gather(1, columns[:, None])[:, 0])
        frontier.advance(narrow, columns)
    assert not len(frontier.rows)


@pytest.mark.parametrize("agent", ["hilap", "self-critical"])
def test_training_on_the_frontier_gives_the_same_model(shop, monkeypatch, agent):
    def weights():
        model = run(data=shop, agent=agent, encoder="sparse", epochs=1, rl_epochs=1, rl_learning_rate=0.001)
        return model.results["stages"][-1]["dev"], model.agent.policy.outer.weight.detach()

    dev, whole = weights()
    monkeypatch.setattr(play, "FRONTIER_LABELS", 0)
    frontier_dev, frontier = weights()
    assert frontier_dev == pytest.approx(dev)
    torch.testing.assert_close(frontier, whole, atol=1e-4, rtol=0)
