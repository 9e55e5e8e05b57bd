"""An epoch of gradient steps on shuffled batches of documents, which processes under torchrun share."""

import math
import time
from abc import abstractmethod
from collections import defaultdict
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from htc_gym.agents.learning.loop import Method
from htc_gym.agents.learning.losses import Measures, SupervisedLoss
from htc_gym.agents.learning.optimizers import Optimizer
from htc_gym.agents.learning.parallel import DataParallel
from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.base import Observer
from htc_gym.envs.task import Task
from htc_gym.envs.torch_env import TorchEnv
from htc_gym.utils.devices import seeded
from htc_gym.utils.processes import group
from htc_gym.utils.progress import track

# Small corpora get smaller batches, so that an epoch still moves the weights.
_FEWEST_UPDATES_AN_EPOCH = 64


class MinibatchMethod(Method):
    """A method that needs to say only what the loss of one batch is."""

    def __init__(self, policy: Any, task: Task, config: TrainConfig, supervised_loss: SupervisedLoss | None) -> None:
        super().__init__(policy, task, config)
        self._supervised_loss, self._env = supervised_loss, TorchEnv(task).episodes
        self._documents = documents = min(len(task.corpus.train), config.epoch_documents or len(task.corpus.train))
        self.updates = max(math.ceil(documents / config.batch_size), min(documents, _FEWEST_UPDATES_AN_EPOCH))
        affordable = config.epoch_rollouts // max(documents, 1) if config.epoch_rollouts else config.rollouts
        self._rollouts = max(min(config.rollouts, affordable), 1)

    @abstractmethod
    def batch_loss(self, rows: Tensor) -> tuple[Measures, int]:
        """Return the loss and the other measures for these rows of the training split, and the env steps taken."""

    def train_epoch(self, title: str, optimizer: Optimizer) -> tuple[dict[str, float], int]:
        self.policy.train()
        documents, device, started = self._documents, self._env.backend.device, time.perf_counter()
        means, steps = defaultdict[str, float](float), 0
        batches = torch.randperm(len(self._env.documents))[:documents].to(device).tensor_split(self.updates)
        # All processes have drawn the same batches. Their dropout and rollouts must differ.
        with seeded(torch.initial_seed() ^ group.rank, device) if group.rank else nullcontext():
            for rows in track(batches, title):
                loss, measures, taken = self._data_parallel(self.batch_loss, rows)
                optimizer.descend(loss)
                steps += taken
                for tag, value in measures.items():
                    means[tag] += value * len(rows) / documents
                if not math.isfinite(means["train/loss"]):
                    break
        self._data_parallel.broadcast_buffers()
        return dict(means) | {"time/documents_per_second": documents / (time.perf_counter() - started)}, steps

    @cached_property
    def _read(self) -> Observer:
        return self.policy.reader(self.task.encoder, self._env.features, self._env.backend)

    @cached_property
    def _data_parallel(self) -> DataParallel:
        """Built on first use, because the optimizer must first decide which gradients are sparse."""
        return DataParallel(self.policy)
