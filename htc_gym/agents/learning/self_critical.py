"""Self-critical REINFORCE, in which the greedy episode on a document is the baseline for the sampled ones."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.agents.learning import losses
from htc_gym.agents.learning.losses import Measures
from htc_gym.agents.learning.minibatches import MinibatchMethod
from htc_gym.agents.learning.optimizers import Optimizer
from htc_gym.agents.policies.base import Actor
from htc_gym.agents.rollouts.episodes import Step
from htc_gym.agents.rollouts.memoryless import MemorylessRollout, is_memoryless, roll_out_memoryless
from htc_gym.agents.rollouts.play import Choices, Rollout, mask_logits, roll_out
from htc_gym.config.settings import TrainConfig
from htc_gym.envs.batch import EpisodeBatch


def policy_gradient(
    actor: Actor, env: EpisodeBatch, rows: Tensor, rollouts: int, config: TrainConfig
) -> tuple[Measures, int]:
    """Play one greedy and `rollouts` sampled episodes on each of `rows`.

    Returns:
        The loss and the other measures, and the env steps that all the episodes took.
    """
    if config.temperature != 1:
        actor = _at_temperature(actor, config.temperature)
    rollout: Rollout | MemorylessRollout
    if is_memoryless(actor, env.rules) and not config.entropy_weight:
        rollout = roll_out_memoryless(actor, env.rules, rollouts)
    else:
        rollout = roll_out(actor, env.rules, rollouts)
    choices = rollout.choices
    assert choices is not None

    returns = env.score_rollout(rows, rollout.episodes, rollout.labels, 1 + rollouts)
    # A discount on a reward that is paid at the end would only teach the policy to stop early.
    if config.discount < 1 and env.reward.stepwise:
        advantages = _stepwise_advantages(env, rows, rollouts, rollout.steps, config.discount)
    else:
        advantages = losses.self_critical_advantages(returns).flatten()[choices.episodes]

    if isinstance(choices, Choices):
        measures = reinforce(actor.action_logits, choices, returns, advantages, config.entropy_weight)
    else:
        loss = -choices.sum_log_probabilities(advantages) / returns[1:].numel()
        measures = _measures(loss, loss, choices.probabilities, returns)
    return measures, count_env_steps(rollout.steps, returns.numel(), env.rules.stop)


def count_env_steps(steps: Sequence[Step], n_episodes: int, stop: int) -> int:
    """Return the number of labels chosen, plus one STOP for each episode."""
    return sum(int((step.actions != stop).sum()) for step in steps) + n_episodes


def _at_temperature(actor: Actor, temperature: float) -> Actor:
    """Return the actor with its logits divided by `temperature`, which changes no greedy choice."""
    action_logits = actor.action_logits
    state_logits = actor.state_logits
    actor = actor._replace(action_logits=lambda view: action_logits(view) / temperature)
    if state_logits is None:
        return actor
    return actor._replace(state_logits=lambda documents, current: state_logits(documents, current) / temperature)


def _stepwise_advantages(
    env: EpisodeBatch, rows: Tensor, rollouts: int, steps: Sequence[Step], discount: float
) -> Tensor:
    """Return the advantage of each sampled choice, from the rewards that the env pays when the steps are replayed."""
    env.start(rows.repeat(1 + rollouts))
    rewards = []
    is_choice = []
    for step in steps:
        actions = torch.full_like(env.rows, env.rules.stop)
        actions[step.episodes] = torch.as_tensor(step.actions)
        is_choice.append(~env.state.done)
        rewards.append(env.step(actions)[0])
    shape = (len(steps), 1 + rollouts, len(rows))
    advantages = losses.discounted_advantages(torch.stack(rewards).view(shape), discount)
    # A rollout lists its choices by step, and then by episode.
    return advantages[:, 1:][torch.stack(is_choice).view(shape)[:, 1:]]


def reinforce(
    action_logits: Callable[[Any], Tensor], choices: Choices, returns: Tensor, advantages: Tensor, entropy_weight: float
) -> Measures:
    """Score the sampled choices again, with gradients.

    Args:
        returns: `(1 + rollouts, B)`, greedy first.
        advantages: One for each choice.
    """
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


def repeat_factors(gold: sparse.csr_array, share: float) -> np.ndarray:
    """Return how much more often to draw each document, by its rarest label (Gupta, Dollar and Girshick 2019).

    The factor is 1 unless that label has less than `share` of the documents, and then grows as the square root.
    """
    label_shares = np.maximum(gold.sum(axis=0), 1) / gold.shape[0]
    label_factors = np.sqrt(share / label_shares)
    return np.maximum((gold * label_factors).max(axis=1).toarray(), 1)


class SelfCritical(MinibatchMethod):
    """The policy gradient, plus `supervised_weight` times the supervised loss if the policy has one.

    A network gets nearly every reward on the documents that it has memorised, and so learns nothing from them.
    Dropping words and units makes them as uncertain as new ones. Too much teaches it to hedge where it need not.
    """

    name = "policy gradient"

    def train_epoch(self, title: str, optimizer: Optimizer, steps: int | None) -> tuple[dict[str, float], int]:
        self.policy.set_dropout(self.config.rl_dropout)
        return super().train_epoch(title, optimizer, steps)

    def draw_documents(self) -> Tensor:
        env = self._env
        if self.config.word_dropout:
            features = env.encoder.drop_words(env.features, self.config.word_dropout)
            self._read = self.policy.reader(env.encoder, features, env.backend)
        if not self.config.oversample:
            return super().draw_documents()
        weights = torch.from_numpy(repeat_factors(env.sparse_gold, self.config.oversample))
        return torch.multinomial(weights, self._epoch_documents, replacement=True)

    def batch_loss(self, rows: Tensor) -> tuple[Measures, int]:
        config = self.config
        encoded = self.policy.encode(self._read(rows))
        measures, steps = policy_gradient(self.policy.as_actor(encoded), self._env, rows, self._rollouts, config)
        if self._supervised_loss is not None:
            measures |= self._supervised_loss(encoded, self._env.all_gold.dense(rows))
            supervised_loss = config.supervised_weight * measures["train/supervised_loss"]
            measures["train/loss"] = measures["train/loss"] + supervised_loss
        return measures, steps
