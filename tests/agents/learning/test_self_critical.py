import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from htc_gym import Taxonomy
from htc_gym.agents.learning.losses import discounted_advantages
from htc_gym.agents.learning.self_critical import policy_gradient, repeat_factors
from htc_gym.agents.policies.base import Actor
from htc_gym.agents.rollouts import shortlist_rules
from htc_gym.agents.rollouts.play import mask_logits, roll_out
from htc_gym.config.settings import TrainConfig
from htc_gym.envs.batch import EpisodeBatch
from htc_gym.envs.env import HTCEnv
from htc_gym.envs.task import Task
from htc_gym.taxonomy import indicator
from htc_gym.utils.arrays import Backend
from htc_gym.utils.devices import seeded
from tests.helpers import SHOP, corpus_of, label_sets, limits, taxonomies

CPU = Backend(torch.device("cpu"))
ROLLOUTS = 3


def test_discounted_advantages_worked_out_on_paper():
    greedy = [0.5, 0.25, 0]
    sampled = [0, 0.5, -0.25]
    rewards = torch.tensor([greedy, sampled]).T[:, :, None]
    found = discounted_advantages(rewards, 0.5)[:, :, 0].T
    assert found.tolist() == [[0, 0, 0], [-0.5 + 0.25 / 2 - 0.25 / 4, 0.25 - 0.25 / 2, -0.25]]


def stepped_loss(task, table, rollout, discount):
    """Play the rollout's episodes again in a single env. Return the loss as its definition gives it, and the steps."""
    env = HTCEnv(task=task)
    stop = len(task.taxonomy)
    rewards = np.zeros((2 * (1 + ROLLOUTS), len(rollout.steps)))
    choices = []
    for episode in range(len(rewards)):
        observation, info = env.reset(options={"document": episode % 2})
        for number, step in enumerate(rollout.steps):
            action = dict(zip(step.episodes.tolist(), step.actions.tolist(), strict=True)).get(episode, stop)
            logits = mask_logits(table[episode % 2, observation["current"]], torch.tensor(info["action_mask"]).bool())
            choices.append((episode, number, logits.log_softmax(0)[action]))
            observation, rewards[episode, number], done, _, info = env.step(action)
            if done:
                break
    loss = 0
    for episode, number, log_probability in choices:
        differences = (rewards[episode] - rewards[episode % 2])[number:]
        loss = loss - log_probability * (differences @ discount ** np.arange(len(differences)))
    return loss / (2 * ROLLOUTS), len(choices)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["memoryless", "shortlist", "dense"])
@settings(max_examples=25)
@given(taxonomies(), limits(), st.data())
def test_the_agent_learns_from_the_rewards_that_the_env_pays_at_each_step(form, taxonomy, limits, data):
    config = TrainConfig(encoder="index", discount=0.7, temperature=0.5, **limits.model_dump())
    task = Task(config, corpus_of(taxonomy, data.draw(label_sets(taxonomy, 2))))
    env = EpisodeBatch(task, "train", CPU)
    width = len(taxonomy) + 1
    table = torch.randn(2, width, width, generator=torch.Generator().manual_seed(0), requires_grad=True)

    def actor_of(logits):
        state_logits = (lambda documents, current: logits[documents, current]) if form == "memoryless" else None
        return Actor(2, lambda view: logits[view.documents, view.current], state_logits=state_logits)

    with pytest.MonkeyPatch.context() as patch:
        if form == "dense":
            patch.setattr(shortlist_rules, "SMALL_TAXONOMY", 0)
        with seeded(1, CPU.device):
            measures, steps = policy_gradient(actor_of(table), env, torch.arange(2), ROLLOUTS, config)
        with seeded(1, CPU.device):
            rollout = roll_out(actor_of(2 * table), env.rules, ROLLOUTS)
    expected_loss, expected_steps = stepped_loss(task, 2 * table, rollout, 0.7)
    assert steps == expected_steps
    found, expected = (torch.autograd.grad(loss, table)[0] for loss in (measures["train/loss"], expected_loss))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


def test_a_reward_that_is_paid_at_the_end_is_not_discounted():
    losses = []
    for settings_ in ({}, {"discount": 0.5, "reward": {"paid": "at-end"}}, {"discount": 0.5}):
        config = TrainConfig(encoder="index", **settings_)
        env = EpisodeBatch(Task(config, corpus_of(Taxonomy(SHOP), [[3]])), "train", CPU)
        actor = Actor(1, lambda view: torch.arange(6.0).expand(len(view.current), 6) / -5)
        with seeded(0, CPU.device):
            losses.append(policy_gradient(actor, env, torch.arange(1), 50, config)[0]["train/loss"].item())
    assert losses[0] == losses[1] != losses[2]


def test_a_document_is_repeated_by_the_root_of_how_rare_its_rarest_label_is():
    gold = indicator([[0]] * 94 + [[0, 1]] * 4 + [[1, 2], []], 4)
    np.testing.assert_allclose(repeat_factors(gold, 0.09), [1] * 94 + [(9 / 5) ** 0.5] * 4 + [3, 1])


@pytest.mark.parametrize("encoder", ["sparse", "word-ids"])
def test_a_word_is_dropped_the_more_often_the_fewer_documents_have_it(encoder):
    task = Task(TrainConfig(encoder=encoder), corpus_of(Taxonomy(SHOP), [[0]] * 3))
    task.corpus.train.documents.texts[:] = ["often often seldom", "often", "often"]
    features = task.features("train")
    before = features.copy()
    with seeded(0, CPU.device):
        draws = [task.encoder.drop_words(features, 1) for _ in range(2000)]
    assert abs(features - before).sum() == 0
    if encoder == "sparse":
        draws = np.array([draw.toarray() for draw in draws])
        assert np.isin(np.linalg.norm(draws, axis=2).round(4), [0, 1]).all()
        kept = (draws[:, 0, features[[0]].indices] != 0).mean(0)
    else:
        draws = np.array(draws)
        assert ((draws > 0) == (features > 0)).all()
        kept = (draws[:, 0, :3] > 1).mean(0)
    assert [kept.min(), kept.max()] == pytest.approx([1 / 2, 3 / 4], abs=0.04)
