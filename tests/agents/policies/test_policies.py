import copy
from functools import partial

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from htc_gym import Taxonomy
from htc_gym.agents.learning.losses import hilap_loss
from htc_gym.agents.learning.self_critical import policy_gradient
from htc_gym.agents.policies import hilap
from htc_gym.agents.policies.base import View
from htc_gym.agents.policies.flat import Flat
from htc_gym.agents.policies.placement import PlacementPolicy
from htc_gym.agents.rollouts.play import roll_out
from htc_gym.config.settings import Limits, TrainConfig
from htc_gym.envs.batch import EpisodeBatch
from htc_gym.envs.task import Task
from htc_gym.utils.arrays import Backend
from tests.helpers import SHOP, SlowEpisode, corpus_of, with_ancestors

CPU = Backend(torch.device("cpu"))
TAXONOMY = Taxonomy(SHOP)
SHOES, OUTDOOR, SANDALS, BOOTS, TENTS, STOP = range(6)


def build(network, **settings):
    """A small random policy, its env, and what it makes of the first document, whose gold is boots."""
    torch.manual_seed(0)
    config = TrainConfig(encoder="sparse", document_size=6, hidden_size=8, label_size=4, **settings)
    task = Task(config, corpus_of(TAXONOMY, [[BOOTS], [TENTS]]))
    env = EpisodeBatch(task, "train", CPU)
    if network is PlacementPolicy:
        policy, observations = network(TAXONOMY, 5, CPU), {"document": torch.tensor([[0.7, 0.6, 0.3, 0.4, 0.5]])}
    else:
        policy, observations = network(task.encoder, config, CPU), env.observe_documents(torch.tensor([0]))
    for weights in policy.parameters():
        weights.data.normal_(std=0.2 if network is PlacementPolicy else 0.5)
    return policy.eval(), env, policy.encode(observations)


def view_of(encoded, episode):
    order = list(range(STOP)) if encoded.candidates is None else encoded.candidates[0].tolist()
    placed = torch.tensor([[TAXONOMY.labels[i] in episode.placed for i in order]])
    mask = torch.tensor([episode.mask()])[:, [*order, STOP]]
    return [*order, STOP], View(torch.tensor([0]), torch.tensor([TAXONOMY.index.get(episode.last, STOP)]), placed, mask)


def expected_f1(policy, encoded, episode):
    """Exactly, by listing every episode."""
    actions, view = view_of(encoded, episode)
    probabilities = policy.action_logits(encoded, view).masked_fill(~view.mask, -torch.inf).softmax(1)[0]
    gold = with_ancestors(TAXONOMY, ["boots"])
    total = probabilities[-1] * 2 * len(gold & episode.placed) / (len(gold) + len(episode.placed))
    for column in view.mask[0, :-1].nonzero()[:, 0]:
        following = copy.copy(episode)
        following.place(actions[column])
        total = total + probabilities[column] * expected_f1(policy, encoded, following)
    return total


def sample(policy, encoded, env, rollouts, **settings):
    return policy_gradient(policy.as_actor(encoded), env, torch.tensor([0]), rollouts, TrainConfig(**settings))[0]


def gradient(value, policy):
    parts = torch.autograd.grad(value, list(policy.parameters()), retain_graph=True, materialize_grads=True)
    return torch.cat([part.to_dense().flatten() for part in parts])


@pytest.mark.slow
@pytest.mark.parametrize("network", [hilap.HiLAP, hilap.ResidualHiLAP, PlacementPolicy])
@pytest.mark.parametrize("limits", [{}, {"min_labels": 1, "max_labels": 3}])
def test_the_mean_sampled_gradient_is_the_exact_gradient_of_expected_f1(network, limits):
    policy, env, encoded = build(network, **limits)
    exact = expected_f1(policy, encoded, SlowEpisode(TAXONOMY, Limits(**limits)))
    measures = sample(policy, encoded, env, 200_000)
    assert measures["rollout/ep_rew_mean"].item() == pytest.approx(exact.item(), abs=0.003)
    wanted, sampled = gradient(exact, policy), gradient(-measures["train/policy_loss"], policy)
    assert (sampled - wanted).norm() < 0.04 * wanted.norm()


@pytest.mark.parametrize("network", [hilap.HiLAP, PlacementPolicy])
def test_leaving_out_episodes_that_tie_changes_no_gradient_and_the_entropy_is_estimated_truly(network):
    policy, env, encoded = build(network)
    found = []
    for entropy_weight in (0, 0.5):  # With a weight, every choice is scored again.
        torch.manual_seed(1)
        found.append(sample(policy, encoded, env, 20_000, entropy_weight=entropy_weight))
    without, whole = found
    wanted = gradient(whole["train/policy_loss"], policy)
    assert (gradient(without["train/loss"], policy) - wanted).norm() < 1e-3 * wanted.norm()
    entropy = (whole["train/policy_loss"] - whole["train/loss"]) / 0.5
    assert without["train/entropy"].item() == pytest.approx(entropy.item(), rel=0.02)
    assert gradient(entropy, policy).norm() > 0


def test_a_batch_in_which_every_episode_ties_has_a_zero_gradient():
    policy, env, encoded = build(hilap.HiLAP)
    env.reward.function = lambda placed, gold: [1.0] * len(placed)
    assert not gradient(sample(policy, encoded, env, 5)["train/loss"], policy).any()


def embedding(policy, env):
    return policy.base(env.observe_documents(torch.tensor([0]))).embedding


def paper_state(policy, env, current):
    inner, outer = policy.inner.weight, policy.outer.weight
    return (outer @ (inner @ torch.cat([embedding(policy, env)[0], policy.labels.weight[current]])).relu()).relu()


def test_hilap_is_the_papers_equation():
    policy, env, encoded = build(hilap.HiLAP)
    episode = SlowEpisode(TAXONOMY, Limits())
    episode.place(OUTDOOR)
    expected = torch.cat([policy.labels.weight[:STOP], policy.stop]) @ paper_state(policy, env, OUTDOOR)
    assert expected.abs().sum() > 0
    torch.testing.assert_close(policy.action_logits(encoded, view_of(encoded, episode)[1])[0], expected)


def test_the_supervised_loss_follows_gold_paths_and_mixes_by_lambda():
    policy, env, encoded = build(hilap.HiLAP, flat_weight=0.3)
    gold = torch.tensor([[True, False, True, False, False]])
    loss = partial(binary_cross_entropy_with_logits, reduction="sum")
    local = sum(
        loss(policy.labels.weight[children] @ paper_state(policy, env, parent), gold[0, children].float())
        for parent, children in ((STOP, [SHOES, OUTDOOR]), (SHOES, [SANDALS, BOOTS]))
    )
    expected = 0.3 * loss(policy.base.flat(embedding(policy, env)), gold.float()) + 0.7 * local
    torch.testing.assert_close(hilap_loss(policy, 0.3, encoded, gold)["train/supervised_loss"], expected)


def test_flat_adds_the_ancestors_of_what_it_predicts():
    policy, env, encoded = build(Flat)
    logits = torch.tensor([[-1.0, -2.0, -1.0, -1.0, 1.0]])
    rollout = roll_out(policy.as_actor(encoded._replace(label_logits=logits)), env.rules)
    assert rollout.labels.tolist() == [OUTDOOR, TENTS]


def test_the_placement_policy_ranks_labels_by_what_it_has_placed():
    policy, _, encoded = build(PlacementPolicy)
    _, view = view_of(encoded, SlowEpisode(TAXONOMY, Limits()))
    before, after = (
        policy.action_logits(encoded, view._replace(placed=placed))[0] for placed in (view.placed, ~view.placed)
    )
    assert (before[0] - before[1]).item() != pytest.approx((after[0] - after[1]).item(), abs=1e-3)
    assert before[-1].item() != pytest.approx(after[-1].item(), abs=1e-3)
