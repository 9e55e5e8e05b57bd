"""One step of training on a batch that is shared among processes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from htc_gym.agents.learning.losses import Measures
from htc_gym.utils.errors import InputError
from htc_gym.utils.processes import group

BatchLoss = Callable[[Tensor], tuple[Measures, int]]
"""A function from a batch of rows to its measures, with `train/loss` among them, and the env steps taken."""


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
