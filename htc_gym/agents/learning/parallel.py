"""One step of training on a batch that is shared among processes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from htc_gym.agents.learning.losses import Measures
from htc_gym.utils.errors import InputError
from htc_gym.utils.processes import group

BatchLoss = Callable[[Tensor], tuple[Measures, int]]
"""A function from a batch of rows to its measures, with `train/loss` among them, and the env steps taken."""


class _Loss(nn.Module):
    """DistributedDataParallel hooks into `forward`, which a policy does not have, so this module supplies one."""

    def __init__(self, policy: nn.Module) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, batch_loss: BatchLoss, rows: Tensor) -> tuple[Tensor, dict[str, float], int]:
        measures, steps = batch_loss(rows)
        return measures["train/loss"], {tag: value.item() for tag, value in measures.items()}, steps


class DataParallel:
    """Each process takes its part of a batch, and the gradient comes out as that of the whole."""

    def __init__(self, policy: nn.Module) -> None:
        self._policy = policy
        self._loss: Any = _Loss(policy)
        if group.size > 1:
            if (kind := next(policy.parameters()).device.type) not in ("cpu", "cuda"):
                raise InputError(f"several processes can train together on cpu or cuda, but not on {kind}")
            self._loss = DistributedDataParallel(self._loss, find_unused_parameters=True)

    def __call__(self, batch_loss: BatchLoss, rows: Tensor) -> tuple[Tensor, dict[str, float], int]:
        """Return this process's loss, and the measures and the env steps of the whole batch."""
        if group.size == 1:
            return self._loss(batch_loss, rows)
        own = rows[group.rank :: group.size]
        # With no document of its own, a process must still take part in the backward pass.
        loss, measures, steps = self._loss(batch_loss, own if len(own) else rows[:1])
        share = len(own) / len(rows)
        totals = torch.tensor(
            [*(share * value for value in measures.values()), steps * bool(share)], device=rows.device
        )
        distributed.all_reduce(totals)
        *means, steps = totals.tolist()
        # DistributedDataParallel averages the gradients equally, so each loss is weighted by its share of the batch.
        return loss * share * group.size, dict(zip(measures, means, strict=True)), round(steps)

    def broadcast_buffers(self) -> None:
        """Give every process the first one's buffers, such as the statistics of batch normalisation."""
        for buffer in self._policy.buffers() if group.size > 1 else ():
            distributed.broadcast(buffer, 0)
