"""Self-critical REINFORCE, in which the greedy episode on a document is the baseline for the sampled ones."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from htc_gym.agents.learning import losses
from htc_gym.agents.learning.losses import Measures
from htc_gym.agents.learning.minibatches import MinibatchMethod
from htc_gym.agents.learning.optimizers import Optimizer
from htc_gym.agents.policies.base import Actor, Encoded, Policy
from htc_gym.agents.rollouts.memoryless import is_memoryless, roll_out_memoryless
from htc_gym.agents.rollouts.play import Choices, mask_logits, roll_out
from htc_gym.envs.batch import EpisodeBatch


def policy_gradient(
    policy: Policy, encoded: Encoded, env: EpisodeBatch, rows: Tensor, rollouts: int, entropy_weight: float = 0
) -> Measures:
    """Play one greedy and `rollouts` sampled episodes on each of `rows`, and return the loss and other measures."""
    actor = policy.as_actor(encoded)
    if is_memoryless(actor, env.rules) and not entropy_weight:
        return _memoryless_policy_gradient(actor, env, rows, rollouts)
    rollout = roll_out(actor, env.rules, rollouts)
    assert rollout.choices is not None
    returns = env.score_rollout(rows, rollout.episodes, rollout.labels, 1 + rollouts)
    advantages = losses.self_critical_advantages(returns)
    return reinforce(actor.action_logits, rollout.choices, returns, advantages, entropy_weight)


def _memoryless_policy_gradient(actor: Actor, env: EpisodeBatch, rows: Tensor, rollouts: int) -> Measures:
    episodes, labels, choices = roll_out_memoryless(actor, env.rules, rollouts)
    returns = env.score_rollout(rows, episodes, labels, 1 + rollouts)
    advantages = losses.self_critical_advantages(returns).flatten()[choices.episodes]
    loss = -choices.sum_log_probabilities(advantages) / returns[1:].numel()
    return _measures(loss, loss, choices.probabilities, returns)


def reinforce(
    action_logits: Callable[[Any], Tensor], choices: Choices, returns: Tensor, advantages: Tensor, entropy_weight: float
) -> Measures:
    """Score the sampled choices again, with gradients. The other tensors are `(1 + rollouts, B)`, greedy first."""
    advantages = advantages.flatten()[choices.episodes]
    # Many episodes tie with their baseline, and only the entropy has a gradient at their choices.
    has_gradient = (advantages != 0) | bool(entropy_weight)
    has_gradient[0] = True  # The loss needs a graph even if all tie.
    used = has_gradient.nonzero()[:, 0]

    view = choices.view.map(lambda field: field.index_select(0, used))
    log_probabilities = mask_logits(action_logits(view), view.mask).log_softmax(1)
    chosen = log_probabilities.gather(1, choices.columns[used, None])[:, 0]
    policy_loss = losses.reinforce_loss(chosen, advantages[used], returns[1:].numel())
    loss = policy_loss
    if entropy_weight:
        loss = policy_loss - entropy_weight * losses.entropy(log_probabilities)
    return _measures(loss, policy_loss, choices.probabilities, returns)


def _measures(loss: Tensor, policy_loss: Tensor, probabilities: Tensor, returns: Tensor) -> Measures:
    """`probabilities` holds those of all the sampled choices."""
    return {
        "train/loss": loss,
        "train/policy_loss": policy_loss,
        "train/entropy": -probabilities.log().mean(),
        "rollout/ep_rew_mean": returns[1:].mean(),
        "rollout/greedy_rew_mean": returns[0].mean(),
        "rollout/ep_len_mean": torch.tensor(len(probabilities) / returns[1:].numel()),
    }


class SelfCritical(MinibatchMethod):
    """The policy gradient, plus `supervised_weight` times the supervised loss if the policy has one."""

    name = "policy gradient"

    def train_epoch(self, title: str, optimizer: Optimizer) -> tuple[dict[str, float], int]:
        # Some dropout keeps memorised documents uncertain. Too much teaches the policy to hedge where it need not.
        self.policy.set_dropout(self.config.rl_dropout)
        return super().train_epoch(title, optimizer)

    def batch_loss(self, rows: Tensor) -> tuple[Measures, int]:
        config = self.config
        encoded = self.policy.encode(self._read(rows))
        measures = policy_gradient(self.policy, encoded, self._env, rows, self._rollouts, config.entropy_weight)
        if self._supervised_loss is not None:
            measures |= self._supervised_loss(encoded, self._env.all_gold.dense(rows))
            supervised_loss = config.supervised_weight * measures["train/supervised_loss"]
            measures["train/loss"] = measures["train/loss"] + supervised_loss
        steps = round(float(measures["rollout/ep_len_mean"]) * self._rollouts * len(rows))
        return measures, steps
