"""Supervised pre-training, then self-critical REINFORCE."""

import math
import time
from collections import defaultdict
from contextlib import nullcontext
from functools import cached_property, partial

import torch
from torch import Tensor

from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.networks.base import Network
from htc_gym.envs.batch import EpisodeBatch
from htc_gym.envs.task import Task
from htc_gym.envs.torch_env import TorchEnv
from htc_gym.learning import losses
from htc_gym.learning.loop import SUPERVISED, Stage, Stages
from htc_gym.learning.optimizers import Optimizer
from htc_gym.learning.parallel import Measures, SharedSteps, Step
from htc_gym.policies.base import Encoded, Policy
from htc_gym.rollouts.play import mask_logits, play
from htc_gym.runs.tracking import Tracker
from htc_gym.utils.devices import seeded
from htc_gym.utils.processes import group
from htc_gym.utils.progress import track

# Small corpora get smaller batches, so that an epoch still moves the weights.
_FEWEST_UPDATES_AN_EPOCH = 64


def policy_gradient(
    policy: Policy, encoded: Encoded, env: EpisodeBatch, rows: Tensor, rollouts: int, entropy_weight: float = 0
) -> Measures:
    """Play one greedy and `rollouts` sampled episodes on each of `rows`, for the loss and what to log beside it."""
    _, choices, returns = play(policy.action_logits, encoded, env, rows, 1 + rollouts, policy.takes_frontier)
    assert choices is not None
    advantages = losses.self_critical_advantages(returns).flatten()[choices.episodes]
    # Many episodes tie with the greedy one, and only the entropy has a gradient at their choices.
    matters = (advantages != 0) | bool(entropy_weight)
    matters[0] = True  # The loss needs a graph even if all tie.
    used = matters.nonzero()[:, 0]
    view = choices.view.map(lambda part: part.index_select(0, used))
    log_probabilities = mask_logits(policy.action_logits(encoded, view), view.mask).log_softmax(1)
    chosen = log_probabilities.gather(1, choices.columns[used, None])[:, 0]
    loss = losses.reinforce_loss(chosen, advantages[used], rollouts * len(rows))
    return {
        "train/loss": loss - entropy_weight * losses.entropy(log_probabilities) if entropy_weight else loss,
        "train/policy_loss": loss,
        "train/entropy": -choices.chances.log().mean(),
        "rollout/ep_rew_mean": returns[1:].mean(),
        "rollout/greedy_rew_mean": returns[0].mean(),
        "rollout/ep_len_mean": torch.tensor(len(advantages) / (rollouts * len(rows))),
    }


class Trainer:
    def __init__(self, policy: Policy, task: Task, config: TrainConfig, tracker: Tracker) -> None:
        self._policy, self._config = policy, config
        self._env = TorchEnv(task).episodes
        self._read = policy.reader(task.encoder, self._env.features, self._env.backend)
        self.stages = Stages(policy, task, config, tracker)
        documents = len(task.corpus.train)
        self._batches = max(math.ceil(documents / config.batch_size), min(documents, _FEWEST_UPDATES_AN_EPOCH))

    def pretrain(self) -> Stage:
        epoch, epochs = partial(self._epoch, self._supervised_step), self._config.epochs * self._policy.supervised
        return self.stages.run(SUPERVISED, epoch, epochs, self._batches, self._config.learning_rate)

    def reinforce(self) -> Stage:
        config, epoch = self._config, partial(self._epoch, self._mixed_step)
        # Some dropout keeps memorised documents uncertain. Too much teaches the policy to hedge where it need not.
        for part in self._policy.children():
            if isinstance(part, Network):
                part.dropout.p = config.rl_dropout
        return self.stages.run("policy gradient", epoch, config.rl_epochs, self._batches, config.rl_learning_rate)

    @cached_property
    def _shared(self) -> SharedSteps:
        """Not before the optimizer, which decides whose gradients are sparse."""
        return SharedSteps(self._policy)

    def _supervised_step(self, rows: Tensor) -> tuple[Measures, int]:
        gold = self._env.all_gold.dense(rows)
        measures = self._supervised_losses(self._policy.encode(self._read(rows)), gold)
        # As many steps as placing the gold labels and stopping would take, so that both stages share an axis.
        return measures | {"train/loss": measures["train/supervised_loss"]}, int(gold.sum()) + len(rows)

    def _mixed_step(self, rows: Tensor) -> tuple[Measures, int]:
        config = self._config
        encoded = self._policy.encode(self._read(rows))
        measures = policy_gradient(self._policy, encoded, self._env, rows, config.rollouts, config.entropy_weight)
        loss = measures["train/loss"]
        if self._policy.supervised:
            measures |= self._supervised_losses(encoded, self._env.all_gold.dense(rows))
            loss = loss + config.supervised_weight * measures["train/supervised_loss"]
        steps = round(float(measures["rollout/ep_len_mean"]) * config.rollouts * len(rows))
        return measures | {"train/loss": loss}, steps

    def _supervised_losses(self, encoded: Encoded, gold: Tensor) -> Measures:
        return {f"train/{name}": loss for name, loss in self._policy.supervised_losses(encoded, gold).items()}

    def _epoch(self, step: Step, title: str, optimizer: Optimizer) -> tuple[dict[str, float], int]:
        self._policy.train()
        documents, started, steps = len(self._env.documents), time.perf_counter(), 0
        means: dict[str, float] = defaultdict(float)
        device = self._env.backend.device
        batches = torch.randperm(documents).to(device).tensor_split(self._batches)
        # All processes have drawn the same batches. Their dropout and rollouts must differ.
        with seeded(torch.initial_seed() ^ group.rank, device) if group.rank else nullcontext():
            for rows in track(batches, title):
                loss, measures, taken = self._shared(step, rows)
                optimizer.descend(loss)
                steps += taken
                for tag, value in measures.items():
                    means[tag] += value * len(rows) / documents
                if not math.isfinite(means["train/loss"]):
                    break
        self._shared.align()
        return dict(means) | {"time/documents_per_second": documents / (time.perf_counter() - started)}, steps
