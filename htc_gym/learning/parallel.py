"""One step of training on a batch that is shared among processes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from htc_gym.utils.processes import group

Measures = dict[str, Tensor]
Step = Callable[[Tensor], tuple[Measures, int]]
"""From a batch of rows to the loss, with what to log beside it, and the env steps taken."""


class _Loss(nn.Module):
    """DistributedDataParallel follows `forward`, which a policy does not have."""

    def __init__(self, policy: nn.Module) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, step: Step, rows: Tensor) -> tuple[Tensor, dict[str, float], int]:
        measures, steps = step(rows)
        return measures["train/loss"], {tag: value.item() for tag, value in measures.items()}, steps


class SharedSteps:
    """Each process takes its part of a batch, and the gradient comes out as that of the whole."""

    def __init__(self, policy: nn.Module) -> None:
        self._policy = policy
        self._loss: Any = _Loss(policy)
        if group.size > 1:
            self._loss = DistributedDataParallel(self._loss, find_unused_parameters=True)

    def __call__(self, step: Step, rows: Tensor) -> tuple[Tensor, dict[str, float], int]:
        """The loss to descend, and for the whole batch the measures and the env steps."""
        if group.size == 1:
            return self._loss(step, rows)
        own = rows[group.rank :: group.size]
        # With no document of its own, a process must still take part in the backward pass.
        loss, measures, steps = self._loss(step, own if len(own) else rows[:1])
        share = len(own) / len(rows)
        totals = torch.tensor(
            [*(share * value for value in measures.values()), steps * bool(share)], device=rows.device
        )
        distributed.all_reduce(totals)
        *means, steps = totals.tolist()
        # The processes' gradients are averaged, whatever their shares.
        return loss * share * group.size, dict(zip(measures, means, strict=True)), round(steps)

    def align(self) -> None:
        """Give every process the first one's buffers, such as the statistics of batch normalisation."""
        for buffer in self._policy.buffers() if group.size > 1 else ():
            distributed.broadcast(buffer, 0)
