"""The loop of every stage of training: epochs, scores on dev, early stopping and checkpoints."""

import math
import time
import zlib
from collections.abc import Callable
from typing import NamedTuple

import torch
from scipy import sparse
from torch import Tensor

from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.networks.base import load_weights, weights_of
from htc_gym.envs.task import Task
from htc_gym.envs.torch_env import TorchEnv
from htc_gym.learning.optimizers import Optimizer
from htc_gym.metrics import describe_scores, selection_score
from htc_gym.policies.base import Policy
from htc_gym.rollouts.play import play
from htc_gym.rollouts.scoring import score_episodes
from htc_gym.runs.tracking import Tracker, eval_tags
from htc_gym.utils.devices import seeded
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

SUPERVISED = "supervised"
# A new network sits on a plateau at first, which early stopping must not take for the end.
_UPDATES_BEFORE_STOPPING = 600

Epoch = Callable[[str, Optimizer], tuple[dict[str, float], int]]
"""Trains for one epoch under a title, and gives its curves and the env steps that it took."""


class Stage(NamedTuple):
    """How a stage of training ended: the epoch that was kept, and its dev scores if there is a dev split."""

    name: str
    epochs: int
    dev: dict[str, float]


class Stages:
    """Each epoch has a seed of its own, so that a run resumed from any checkpoint ends as an unbroken one."""

    def __init__(self, policy: Policy, task: Task, config: TrainConfig, tracker: Tracker) -> None:
        self._policy, self._config, self._tracker = policy, config, tracker
        self._dev = TorchEnv(task, split="dev").episodes if len(task.corpus.dev) else None
        self._device = next(policy.parameters()).device
        self._steps = 0

    def run(self, name: str, epoch: Epoch, epochs: int, updates: int, rate: float) -> Stage:
        """Train for up to `epochs` of `updates` each, and keep the weights that do best on dev, or else the last."""
        policy, config, checkpoints = self._policy, self._config, self._tracker.checkpoints
        optimizer = Optimizer(policy, rate, config.weight_decay, epochs * updates)
        if saved := checkpoints.load(name):
            done, self._steps, best, kept = saved["epochs"], saved["steps"], Stage(*saved["best"]), saved["kept"]
            if "optimizer" in saved:
                load_weights(policy, saved["weights"] or kept)
                optimizer.set_state(saved["optimizer"])
                log.info("Resuming after %s epoch %d", name, done)
        else:
            done, best, kept = 0, Stage(name, 0, self._evaluate(name)), weights_of(policy)
            if not self._steps:
                self._tracker.log(eval_tags(best.dev), 0)

        def over() -> bool:
            stale = done - best.epochs >= config.patience and done * updates >= _UPDATES_BEFORE_STOPPING
            return stale or done >= epochs

        while not over():
            done += 1
            title, started = f"{name} epoch {done}/{epochs}", time.perf_counter()
            with seeded(zlib.crc32(f"{config.seed} {name} {done}".encode()), self._device):
                curves, steps = epoch(title, optimizer)
            if not math.isfinite(curves["train/loss"]):
                raise InputError(f"{title}: the loss is no longer finite. Lower the learning rate")
            self._steps += steps
            curves["time/fps"] = steps / (time.perf_counter() - started)
            dev = self._evaluate(name)
            self._tracker.log(curves | eval_tags(dev), self._steps)
            log.info("%s: loss %.3f%s", title, curves["train/loss"], f", dev {describe_scores(dev)}" if dev else "")
            if not dev or selection_score(dev) >= selection_score(best.dev):
                best, kept = Stage(name, done, dev), weights_of(policy)
            if checkpoints.enabled:
                state = {"epochs": done, "steps": self._steps, "best": best, "kept": kept}
                if not over():
                    latest = None if best.epochs == done else weights_of(policy)
                    state |= {"weights": latest, "optimizer": optimizer.get_state()}
                checkpoints.save(name, state)
        load_weights(policy, kept)
        return best

    @torch.no_grad()
    def _evaluate(self, name: str) -> dict[str, float]:
        if self._dev is None:
            return {}
        policy, env = self._policy.eval(), self._dev
        read = policy.reader(env.encoder, env.features, env.backend)

        def greedy(rows: Tensor) -> tuple[sparse.csr_array, Tensor]:
            encoded = policy.encode(read(rows))
            logits_of = policy.pretrained_actor(encoded) if name == SUPERVISED else policy.action_logits
            board, _, returns = play(logits_of, encoded, env, rows, 1, name != SUPERVISED and policy.takes_frontier)
            return board.placed(), returns

        return score_episodes(env, greedy)
