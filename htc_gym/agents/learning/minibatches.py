"""Training by gradient steps on shuffled batches of documents, which processes may share.

Supervised training is its simplest case.
"""

import math
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import chain, count
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from htc_gym.agents.learning.loop import Method
from htc_gym.agents.learning.losses import Measures, SupervisedLoss
from htc_gym.agents.learning.optimizers import Optimizer
from htc_gym.agents.policies.base import Actor, Encoded
from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.base import Observer
from htc_gym.envs.task import Task
from htc_gym.envs.vector import TorchEnv
from htc_gym.utils.devices import seeded
from htc_gym.utils.errors import InputError
from htc_gym.utils.processes import group
from htc_gym.utils.progress import track

BatchLoss = Callable[[Tensor], tuple[Measures, int]]
"""A function from a batch of rows to its measures, with `train/loss` among them, and the env steps taken."""
# Small corpora get smaller batches, so that an epoch still moves the weights.
_FEWEST_UPDATES_AN_EPOCH = 64


class BatchResult(NamedTuple):
    loss: Tensor  # What this process differentiates
    measures: dict[str, float]  # Means over the whole batch
    steps: int  # The env steps of the whole batch


class _Loss(nn.Module):
    """DistributedDataParallel hooks into `forward`, which a policy does not have, so this module supplies one."""

    def __init__(self, policy: nn.Module) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, batch_loss: BatchLoss, rows: Tensor) -> BatchResult:
        measures, steps = batch_loss(rows)
        values = {tag: value.item() for tag, value in measures.items()}
        return BatchResult(measures["train/loss"], values, steps)


class DataParallel:
    """Each process takes its part of a batch, and the gradient comes out as that of the whole."""

    def __init__(self, policy: nn.Module) -> None:
        self._policy = policy
        self._loss: Any = _Loss(policy)
        if group.size > 1:
            device_type = next(policy.parameters()).device.type
            if device_type not in ("cpu", "cuda"):
                raise InputError(f"several processes can train together on cpu or cuda, but not on {device_type}")
            self._loss = DistributedDataParallel(self._loss, find_unused_parameters=True)

    def __call__(self, batch_loss: BatchLoss, rows: Tensor) -> BatchResult:
        if group.size == 1:
            return self._loss(batch_loss, rows)
        own_rows = rows[group.rank :: group.size]
        share = len(own_rows) / len(rows)
        if len(own_rows):
            loss, measures, steps = self._loss(batch_loss, own_rows)
        else:
            # With no document of its own, a process must still take part in the backward pass.
            loss, measures, _ = self._loss(batch_loss, rows[:1])
            steps = 0

        weighted = [share * value for value in measures.values()]
        totals = torch.tensor([*weighted, steps], device=rows.device)
        distributed.all_reduce(totals)
        *means, total_steps = totals.tolist()
        # DistributedDataParallel averages the gradients equally, so each loss is weighted by its share of the batch.
        return BatchResult(loss * share * group.size, dict(zip(measures, means, strict=True)), round(total_steps))

    def broadcast_buffers(self) -> None:
        """Give every process the first one's buffers, such as the statistics of batch normalisation."""
        if group.size > 1:
            for buffer in self._policy.buffers():
                distributed.broadcast(buffer, 0)


class MinibatchMethod(Method):
    """A method that needs to give only the loss of one batch. Processes under torchrun share each batch."""

    def __init__(self, policy: Any, task: Task, config: TrainConfig, supervised_loss: SupervisedLoss | None) -> None:
        super().__init__(policy, task, config)
        self._supervised_loss = supervised_loss
        self._env = TorchEnv(task).episodes
        n_documents = len(task.corpus.train)
        if config.epoch_documents:
            n_documents = min(n_documents, config.epoch_documents)
        self._epoch_documents = n_documents
        self._rollouts = _rollouts_per_document(config, n_documents)
        fewest_updates = min(n_documents, _FEWEST_UPDATES_AN_EPOCH)
        self.updates = max(math.ceil(n_documents / config.batch_size), fewest_updates)

    @abstractmethod
    def batch_loss(self, rows: Tensor) -> tuple[Measures, int]:
        """Return the loss and the other measures for these rows of the training split, and the env steps taken."""

    def draw_documents(self) -> Tensor:
        """Return the rows for one pass over the training split, in order."""
        return torch.randperm(len(self._env.documents))[: self._epoch_documents]

    def train_epoch(self, title: str, optimizer: Optimizer, steps: int | None) -> tuple[dict[str, float], int]:
        self.policy.train()
        started = time.perf_counter()
        totals = defaultdict[str, float](float)
        n_documents = 0
        steps_taken = 0
        # All processes draw the same batches. Their dropout and rollouts must differ.
        batches = self._batches() if steps is None else self._endless_batches()
        with _seeded_by_rank(self._env.backend.device):
            for rows in track(batches, title):
                result = self._data_parallel(self.batch_loss, rows)
                if steps is not None:
                    optimizer.pace = result.steps
                optimizer.descend(result.loss)
                n_documents += len(rows)
                steps_taken += result.steps
                for tag, value in result.measures.items():
                    totals[tag] += value * len(rows)
                is_spent = steps is not None and steps_taken >= steps
                if is_spent or not math.isfinite(totals["train/loss"]):
                    break
        self._data_parallel.broadcast_buffers()
        means = {tag: total / n_documents for tag, total in totals.items()}
        means["time/documents_per_second"] = n_documents / (time.perf_counter() - started)
        return means, steps_taken

    def _batches(self) -> Sequence[Tensor]:
        return self.draw_documents().to(self._env.backend.device).tensor_split(self.updates)

    def _endless_batches(self) -> Iterator[Tensor]:
        """Return the batches of one pass after another, each drawn with a seed that all processes share."""
        first_seed = torch.initial_seed()

        def draw(seed: int) -> Sequence[Tensor]:
            with seeded(seed % 2**32, torch.device("cpu")):
                return self._batches()

        return chain.from_iterable(map(draw, count(first_seed + 1)))

    @cached_property
    def _read(self) -> Observer:
        return self.policy.reader(self.task.encoder, self._env.features, self._env.backend)

    @cached_property
    def _data_parallel(self) -> DataParallel:
        """Built on first use, because the optimizer must first decide which gradients are sparse."""
        return DataParallel(self.policy)


class Supervised(MinibatchMethod):
    """Training on the gold labels."""

    name = "supervised"
    takes_env_steps = False

    def batch_loss(self, rows: Tensor) -> tuple[Measures, int]:
        assert self._supervised_loss is not None
        gold = self._env.all_gold.dense(rows)
        measures = self._supervised_loss(self.policy.encode(self._read(rows)), gold)
        return measures | {"train/loss": measures["train/supervised_loss"]}, 0

    def actor(self, encoded: Encoded) -> Actor:
        return self.policy.as_supervised_actor(encoded)


def _rollouts_per_document(config: TrainConfig, n_documents: int) -> int:
    """Return `rollouts`, lowered as far as 1 to keep an epoch's total within `epoch_rollouts`."""
    rollouts = config.rollouts
    if config.epoch_rollouts:
        rollouts = min(rollouts, config.epoch_rollouts // max(n_documents, 1))
    return max(rollouts, 1)


def _seeded_by_rank(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context in which each process but the first draws random numbers of its own."""
    if not group.rank:
        return nullcontext()
    return seeded(torch.initial_seed() ^ group.rank, device)
