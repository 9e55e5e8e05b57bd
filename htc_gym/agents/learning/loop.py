"""The loop that every stage of training shares: epochs, scores on dev, early stopping and checkpoints."""

import math
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from scipy import sparse
from torch import Tensor

from htc_gym.agents.learning.optimizers import Optimizer
from htc_gym.agents.policies.base import Actor, Encoded
from htc_gym.agents.rollouts.play import roll_out
from htc_gym.agents.rollouts.scoring import score_episodes
from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.networks.base import load_weights, weights_of
from htc_gym.envs.batch import EpisodeBatch
from htc_gym.envs.task import Task
from htc_gym.envs.torch_env import TorchEnv
from htc_gym.metrics import describe_scores, selection_score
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
    """

    name: str
    updates: int

    def __init__(self, policy: Any, task: Task, config: TrainConfig) -> None:
        self.policy, self.task, self.config = policy, task, config

    @abstractmethod
    def train_epoch(self, title: str, optimizer: Optimizer) -> tuple[dict[str, float], int]:
        """Train for one epoch. Return the values for the curves, with `train/loss`, and the env steps taken."""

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

    Each epoch has a seed of its own, so that a run that is resumed from any checkpoint ends as an unbroken one would.
    `score_dev` replaces the greedy rollout as the way to score the current weights.
    """
    name, policy, config, checkpoints = method.name, method.policy, method.config, tracker.checkpoints
    if not len(method.task.corpus.dev):
        score_dev = dict
    score_dev = score_dev or partial(_evaluate, method, TorchEnv(method.task, split="dev").episodes)
    optimizer = Optimizer(policy, learning_rate, config.weight_decay, epochs * method.updates)
    if saved := checkpoints.load(name):
        done, tracker.step, best, kept = saved["epochs"], saved["steps"], Stage(*saved["best"]), saved["kept"]
        if "optimizer" in saved:
            load_weights(policy, saved["weights"] or kept)
            optimizer.set_state(saved["optimizer"])
            log.info("Resuming after %s epoch %d", name, done)
    else:
        done, best, kept = 0, Stage(name, 0, score_dev()), weights_of(policy)
        if not tracker.step:
            tracker.log(eval_tags(best.dev), 0)

    def finished() -> bool:
        stale = done - best.epochs >= config.patience and done * method.updates >= _UPDATES_BEFORE_STOPPING
        return stale or done >= epochs

    while not finished():
        done += 1
        title, started = f"{name} epoch {done}/{epochs}", time.perf_counter()
        with seeded(zlib.crc32(f"{config.seed} {name} {done}".encode()), next(policy.parameters()).device):
            curves, steps = method.train_epoch(title, optimizer)
        if not math.isfinite(curves["train/loss"]):
            raise InputError(f"{title}: the loss is no longer finite. Lower the learning rate")
        curves["time/fps"] = steps / (time.perf_counter() - started)
        dev = score_dev()
        tracker.log(curves | eval_tags(dev), tracker.step + steps)
        log.info("%s: loss %.3f%s", title, curves["train/loss"], f", dev {describe_scores(dev)}" if dev else "")
        if not dev or selection_score(dev) >= selection_score(best.dev):
            best, kept = Stage(name, done, dev), weights_of(policy)
        if checkpoints.enabled:
            state = {"epochs": done, "steps": tracker.step, "best": best, "kept": kept}
            if not finished():
                latest = None if best.epochs == done else weights_of(policy)
                state |= {"weights": latest, "optimizer": optimizer.get_state()}
            checkpoints.save(name, state)
    load_weights(policy, kept)
    return best


@torch.no_grad()
def _evaluate(method: Method, env: EpisodeBatch) -> dict[str, float]:
    read = method.policy.eval().reader(env.encoder, env.features, env.backend)

    def play(rows: Tensor) -> tuple[sparse.csr_array, dict[str, Tensor]]:
        rollout = roll_out(method.actor(method.policy.encode(read(rows))), env.rules)
        return rollout.as_matrix(), {"mean_reward": env.score_rollout(rows, rollout.episodes, rollout.labels)}

    return score_episodes(env, play)
