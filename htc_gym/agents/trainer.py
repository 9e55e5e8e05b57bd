"""Supervised pre-training, then self-critical REINFORCE, each stopped early on dev."""

import copy
import math
import time
from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor

from htc_gym.agents import losses
from htc_gym.agents.base import Stage
from htc_gym.agents.evaluation import describe_scores, eval_tags, score_episodes
from htc_gym.agents.optimizers import Optimizer
from htc_gym.agents.policy import Encoded, Policy
from htc_gym.agents.rollout import mask_logits, roll_out
from htc_gym.arrays import Backend
from htc_gym.envs.batch import EpisodeBatch
from htc_gym.envs.task import Task
from htc_gym.errors import InputError
from htc_gym.progress import log, track
from htc_gym.runs.config import TrainConfig
from htc_gym.runs.tracking import Tracker

# Small corpora get smaller batches, so that an epoch still moves the weights.
_FEWEST_UPDATES_AN_EPOCH = 64
# A new network sits on a plateau at first, which early stopping must not take for the end.
_UPDATES_BEFORE_STOPPING = 600

Measures = dict[str, Tensor]
Step = Callable[[Tensor], Measures]


def policy_gradient(policy: Policy, encoded: Encoded, env: EpisodeBatch, rows: Tensor, rollouts: int) -> Measures:
    """Play one greedy and `rollouts` sampled episodes on each of `rows`, for the loss and what to log beside it."""
    env.start(rows.repeat(1 + rollouts))
    choices = roll_out(policy.action_logits, encoded, env.state, env.advance)
    assert choices is not None
    returns = env.scores().view(1 + rollouts, len(rows))
    advantages = losses.self_critical_advantages(returns).flatten()[choices.episodes]
    log_probabilities = mask_logits(policy.action_logits(encoded, choices.view), choices.view.mask).log_softmax(1)
    chosen = log_probabilities.gather(1, choices.columns[:, None])[:, 0]
    return {
        "train/policy_loss": losses.reinforce_loss(chosen, advantages, rollouts * len(rows)),
        "train/entropy": losses.entropy(log_probabilities),
        "rollout/ep_rew_mean": returns[1:].mean(),
        "rollout/greedy_rew_mean": returns[0].mean(),
        "rollout/ep_len_mean": torch.tensor(len(chosen) / (rollouts * len(rows))),
    }


class Trainer:
    def __init__(self, policy: Policy, task: Task, config: TrainConfig, backend: Backend, tracker: Tracker) -> None:
        self._policy, self._config, self._tracker = policy, config, tracker
        self._env = EpisodeBatch(task, "train", backend)
        self._dev = EpisodeBatch(task, "dev", backend) if len(task.corpus.dev) else None
        documents = len(task.corpus.train)
        self._batches = max(math.ceil(documents / config.batch_size), min(documents, _FEWEST_UPDATES_AN_EPOCH))
        self._steps = 0

    def pretrain(self) -> Stage:
        epochs = self._config.epochs if self._policy.supervised else 0
        return self._run("supervised", self._supervised_step, epochs, self._config.learning_rate, reinforced=False)

    def reinforce(self) -> Stage:
        config = self._config
        # Some dropout keeps memorised documents uncertain. Too much teaches the policy to hedge where it need not.
        for part in self._policy.modules():
            if isinstance(part, torch.nn.Dropout):
                part.p = config.rl_dropout
        return self._run(
            "policy gradient", self._mixed_step, config.rl_epochs, config.rl_learning_rate, reinforced=True
        )

    def _supervised_step(self, rows: Tensor) -> Measures:
        gold = self._env.all_gold.dense(rows)
        measures = self._supervised_losses(self._policy.encode(self._env.observe_documents(rows)), gold)
        # As many steps as placing the gold labels and stopping would take, so that both stages share an axis.
        self._steps += int(gold.sum()) + len(rows)
        return measures | {"train/loss": measures["train/supervised_loss"]}

    def _mixed_step(self, rows: Tensor) -> Measures:
        config = self._config
        encoded = self._policy.encode(self._env.observe_documents(rows))
        measures = policy_gradient(self._policy, encoded, self._env, rows, config.rollouts)
        loss = measures["train/policy_loss"]
        if config.entropy_weight:
            loss = loss - config.entropy_weight * measures["train/entropy"]
        if self._policy.supervised:
            measures |= self._supervised_losses(encoded, self._env.gold[: len(rows)])
            loss = loss + config.supervised_weight * measures["train/supervised_loss"]
        self._steps += round(float(measures["rollout/ep_len_mean"]) * config.rollouts * len(rows))
        return measures | {"train/loss": loss}

    def _supervised_losses(self, encoded: Encoded, gold: Tensor) -> Measures:
        return {f"train/{name}": loss for name, loss in self._policy.supervised_losses(encoded, gold).items()}

    def _run(self, name: str, step: Step, epochs: int, rate: float, reinforced: bool) -> Stage:
        """Train for up to `epochs`, and keep the weights with the best dev return: the last, if there is no dev."""
        policy, config = self._policy, self._config
        best, weights = Stage(name, 0, self._evaluate(reinforced)), copy.deepcopy(policy.state_dict())
        if not self._steps:
            self._tracker.log(eval_tags(best.dev), 0)
        optimizer = Optimizer(policy, rate, config.weight_decay, updates=epochs * self._batches)
        for epoch in range(1, epochs + 1):
            title = f"{name} epoch {epoch}/{epochs}"
            curves = self._epoch(title, step, optimizer)
            dev = self._evaluate(reinforced)
            self._tracker.log(curves | eval_tags(dev), self._steps)
            log.info("%s: loss %.3f%s", title, curves["train/loss"], f", dev {describe_scores(dev)}" if dev else "")
            if not dev or dev["mean_reward"] >= best.dev["mean_reward"]:
                best, weights = Stage(name, epoch, dev), copy.deepcopy(policy.state_dict())
            elif epoch - best.epochs >= config.patience and epoch * self._batches >= _UPDATES_BEFORE_STOPPING:
                break
        policy.load_state_dict(weights)
        return best

    def _epoch(self, title: str, step: Step, optimizer: Optimizer) -> dict[str, float]:
        self._policy.train()
        documents, started, steps_before = len(self._env.documents), time.perf_counter(), self._steps
        means: dict[str, float] = defaultdict(float)
        for rows in track(torch.randperm(documents).to(self._env.backend.device).tensor_split(self._batches), title):
            measures = step(rows)
            optimizer.descend(measures["train/loss"])
            for tag, value in measures.items():
                means[tag] += value.item() * len(rows) / documents
            if not math.isfinite(means["train/loss"]):
                raise InputError(f"{title}: the loss is no longer finite. Lower the learning rate")
        seconds = time.perf_counter() - started
        means["time/documents_per_second"] = documents / seconds
        means["time/fps"] = (self._steps - steps_before) / seconds
        return dict(means)

    @torch.no_grad()
    def _evaluate(self, reinforced: bool) -> dict[str, float]:
        if self._dev is None:
            return {}
        policy = self._policy.eval()

        def play(env: EpisodeBatch) -> None:
            encoded = policy.encode(env.observe_documents(env.document_rows))
            roll_out(policy.action_logits if reinforced else policy.pretrained_logits, encoded, env.state, env.advance)

        return score_episodes(self._dev, play)
