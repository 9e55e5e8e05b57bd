"""The loop that every stage of training shares: epochs, scores on dev, early stopping and checkpoints."""

import math
import time
import zlib
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.agents.learning.optimizers import Optimizer
from htc_gym.agents.policies.base import Actor, Encoded
from htc_gym.agents.rollouts.play import roll_out, score_episodes
from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.networks.base import load_weights, weights_of
from htc_gym.envs.batch import EpisodeBatch
from htc_gym.envs.task import Task
from htc_gym.envs.vector import TorchEnv
from htc_gym.metrics import describe_scores, selection_score
from htc_gym.runs.store import State
from htc_gym.runs.tracking import Tracker, eval_tags
from htc_gym.utils.devices import seeded
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

# A new network sits on a plateau at first, which early stopping must not take for the end.
_UPDATES_BEFORE_STOPPING = 600


class Stage(NamedTuple):
    """How a stage of training ended: the epoch that was kept, and its dev scores if there is a dev split."""

    name: str
    epochs: int
    dev: dict[str, float]


class Method(ABC):
    """A way of training a policy, such as supervised learning or PPO. `run_stage` runs one.

    Attributes:
        name: The name of its stage in messages, results and checkpoints.
        updates: The number of optimizer steps in an epoch.
        takes_env_steps: Whether it plays episodes. Every action of every training episode is one env step.
    """

    name: str
    updates: int
    takes_env_steps = True

    def __init__(self, policy: Any, task: Task, config: TrainConfig) -> None:
        self.policy = policy
        self.task = task
        self.config = config

    @abstractmethod
    def train_epoch(self, title: str, optimizer: Optimizer, steps: int | None) -> tuple[dict[str, float], int]:
        """Train for one epoch, or if `steps` is given until at least that many env steps are taken.

        Returns:
            The values for the curves, with `train/loss`, and the env steps taken.
        """

    def actor(self, encoded: Encoded) -> Actor:
        """Return how a policy acts when this method has trained it."""
        return self.policy.as_actor(encoded)


def run_stage(
    method: Method,
    epochs: int,
    learning_rate: float,
    tracker: Tracker,
    score_dev: Callable[[], dict[str, float]] | None = None,
) -> Stage:
    """Train for up to `epochs`, and keep the weights that do best on dev. With no dev split, keep the last.

    With `env_steps`, a method that plays episodes spends that budget instead, and an epoch is one `eval_interval`.
    Each epoch has a seed of its own, so that a run that is resumed from any checkpoint ends as an unbroken one would.
    `score_dev` replaces the greedy rollout as the way to score the current weights.
    """
    if not len(method.task.corpus.dev):
        score_dev = _no_scores
    elif score_dev is None:
        score_dev = partial(_evaluate, method, TorchEnv(method.task, split="dev").episodes)
    return _StageRunner(method, epochs, learning_rate, tracker, score_dev).run()


class _StageRunner:
    """The progress of one call of `run_stage`, which a checkpoint records."""

    _epochs_done: int
    _best: Stage
    _best_weights: dict[str, np.ndarray]

    def __init__(
        self,
        method: Method,
        max_epochs: int,
        learning_rate: float,
        tracker: Tracker,
        score_dev: Callable[[], dict[str, float]],
    ) -> None:
        self._method = method
        self._policy = method.policy
        self._max_epochs = max_epochs
        self._tracker = tracker
        self._score_dev = score_dev
        self._eval_steps = method.config.eval_steps if method.takes_env_steps and max_epochs else []
        schedule_length = max_epochs * method.updates
        if self._eval_steps:
            self._max_epochs = len(self._eval_steps)
            schedule_length = self._eval_steps[-1]
        self._optimizer = Optimizer(self._policy, learning_rate, method.config.weight_decay, schedule_length)

    def run(self) -> Stage:
        checkpoints = self._tracker.checkpoints
        checkpoint = checkpoints.load(self._method.name)
        if checkpoint:
            self._resume(checkpoint)
        else:
            self._start()
        while not self._is_finished():
            self._epochs_done += 1
            dev_scores = self._train_epoch()
            if not dev_scores or selection_score(dev_scores) >= selection_score(self._best.dev):
                self._keep_as_best(dev_scores)
            if checkpoints.enabled:
                checkpoints.save(self._method.name, self._checkpoint())
        load_weights(self._policy, self._best_weights)
        return self._best

    def _start(self) -> None:
        self._epochs_done = 0
        self._keep_as_best(self._score_dev())
        if self._max_epochs:
            self._log(eval_tags(self._best.dev), 0)

    def _is_finished(self) -> bool:
        if self._eval_steps:
            return self._tracker.step >= self._eval_steps[-1]
        if self._epochs_done >= self._max_epochs:
            return True
        may_stop_early = self._epochs_done * self._method.updates >= _UPDATES_BEFORE_STOPPING
        epochs_since_best = self._epochs_done - self._best.epochs
        return may_stop_early and epochs_since_best >= self._method.config.patience

    def _train_epoch(self) -> dict[str, float]:
        """Train for one epoch and log it. Return the scores on dev."""
        method = self._method
        title = f"{method.name} epoch {self._epochs_done}/{self._max_epochs}"
        seed = zlib.crc32(f"{method.config.seed} {method.name} {self._epochs_done}".encode())
        started = time.perf_counter()
        with seeded(seed, next(self._policy.parameters()).device):
            curves, steps = method.train_epoch(title, self._optimizer, self._steps_to_next_evaluation())
        if not math.isfinite(curves["train/loss"]):
            raise InputError(f"{title}: the loss is no longer finite. Lower the learning rate")
        if method.takes_env_steps:
            curves["time/fps"] = steps / (time.perf_counter() - started)

        dev_scores = self._score_dev()
        self._log(curves | eval_tags(dev_scores), steps)
        dev_summary = f", dev {describe_scores(dev_scores)}" if dev_scores else ""
        log.info("%s: loss %.3f%s", title, curves["train/loss"], dev_summary)
        return dev_scores

    def _steps_to_next_evaluation(self) -> int | None:
        """None without a budget. A batch is never cut short, so one may pass several evaluations."""
        if not self._eval_steps:
            return None
        taken = self._tracker.step
        return self._eval_steps[bisect_right(self._eval_steps, taken)] - taken

    def _log(self, scalars: dict[str, float], new_steps: int) -> None:
        if self._method.takes_env_steps:
            self._tracker.log(scalars, self._tracker.step + new_steps)
        else:
            self._tracker.log_supervised(scalars, self._epochs_done)

    def _keep_as_best(self, dev_scores: dict[str, float]) -> None:
        self._best = Stage(self._method.name, self._epochs_done, dev_scores)
        self._best_weights = weights_of(self._policy)

    def _checkpoint(self) -> State:
        """Return the progress so far. A finished stage needs neither its latest weights nor its optimizer."""
        checkpoint: State = {
            "epochs": self._epochs_done,
            "steps": self._tracker.step,
            "best": self._best,
            "kept": self._best_weights,
        }
        if not self._is_finished():
            latest_is_best = self._best.epochs == self._epochs_done
            checkpoint["weights"] = None if latest_is_best else weights_of(self._policy)
            checkpoint["optimizer"] = self._optimizer.get_state()
        return checkpoint

    def _resume(self, checkpoint: State) -> None:
        self._epochs_done = checkpoint["epochs"]
        self._tracker.step = checkpoint["steps"]
        self._best = Stage(*checkpoint["best"])
        self._best_weights = checkpoint["kept"]
        if "optimizer" in checkpoint:
            latest_weights = checkpoint["weights"]
            if latest_weights is None:
                latest_weights = self._best_weights
            load_weights(self._policy, latest_weights)
            self._optimizer.set_state(checkpoint["optimizer"])
            log.info("Resuming after %s epoch %d", self._method.name, self._epochs_done)


def _no_scores() -> dict[str, float]:
    return {}


@torch.no_grad()
def _evaluate(method: Method, env: EpisodeBatch) -> dict[str, float]:
    """Return the scores of one greedy episode on each of the env's documents."""
    policy = method.policy.eval()
    read = policy.reader(env.encoder, env.features, env.backend)

    def play(rows: Tensor) -> tuple[sparse.csr_array, dict[str, Tensor]]:
        actor = method.actor(policy.encode(read(rows)))
        rollout = roll_out(actor, env.rules)
        return rollout.as_matrix(), {"mean_reward": env.score_rollout(rows, rollout.episodes, rollout.labels)}

    return score_episodes(env, play)
