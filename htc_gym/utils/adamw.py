"""AdamW without the start-up cost of torch's optimizer classes."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class _Moving(NamedTuple):
    """Weights, with all that a step reads of them."""

    weights: Tensor
    gradient: Tensor
    exp_avg: Tensor
    exp_avg_sq: Tensor
    step: Tensor


class AdamW:
    """Takes the same steps as `torch.optim.AdamW(fused=True)`, and has the same `param_groups` and `state`.

    Building any of torch's optimizers imports its compiler, which takes as long as training a small network does. The
    functional form that this calls does not.

    A table with a sparse gradient moves only in the rows that have one, as under `torch.optim.SparseAdam`.

    Args:
        weights: Tensors, or dicts that each hold a group's `params` and any settings of its own.
    """

    def __init__(self, weights: Iterable[Any], weight_decay: float) -> None:
        groups = list(weights)
        if not groups or not isinstance(groups[0], dict):
            groups = [{"params": groups}]
        defaults = {"lr": 1e-3, "weight_decay": weight_decay}
        self.param_groups: list[dict[str, Any]] = [defaults | group for group in groups]
        self.state: dict[Tensor, dict[str, Any]] = {}

    def zero_grad(self) -> None:
        for group in self.param_groups:
            for weights in group["params"]:
                weights.grad = None

    @torch.no_grad()
    def step(self, rate: float | None = None, beta1: float = 0.9) -> None:
        """Move the weights that have a gradient. Without `rate`, each group learns at its `lr`."""
        for group in self.param_groups:
            group_rate = group["lr"] if rate is None else rate
            update = partial(_update, rate=group_rate, beta1=beta1, weight_decay=group["weight_decay"])
            dense = []
            for weights in group["params"]:
                if weights.grad is None:
                    continue
                state = self._state_of(weights)
                moving = _Moving(weights, weights.grad, state["exp_avg"], state["exp_avg_sq"], state["step"])
                if weights.grad.is_sparse:
                    _update_rows(moving, update)
                else:
                    dense.append(moving)
            update(dense)

    def _state_of(self, weights: Tensor) -> dict[str, Any]:
        if weights not in self.state:
            self.state[weights] = {
                "step": 0,
                "exp_avg": torch.zeros_like(weights),
                "exp_avg_sq": torch.zeros_like(weights),
            }
        state = self.state[weights]
        # The fused kernel counts in a tensor on the weights' device.
        state["step"] = torch.as_tensor(state["step"], dtype=torch.float32, device=weights.device)
        return state


def _update(parts: list[_Moving], rate: float, beta1: float, weight_decay: float) -> None:
    adamw(
        [part.weights for part in parts],
        grads=[part.gradient for part in parts],
        exp_avgs=[part.exp_avg for part in parts],
        exp_avg_sqs=[part.exp_avg_sq for part in parts],
        max_exp_avg_sqs=[],
        state_steps=[part.step for part in parts],
        fused=True,
        amsgrad=False,
        beta1=beta1,
        beta2=0.999,
        lr=rate,
        weight_decay=weight_decay,
        eps=1e-8,
        maximize=False,
    )


def _update_rows(table: _Moving, update: Callable[[list[_Moving]], None]) -> None:
    """Take the step on a copy of the rows that have a gradient, which is several times quicker than `SparseAdam`."""
    gradient = table.gradient.coalesce()
    rows = gradient.indices()[0]
    wholes = (table.weights, table.exp_avg, table.exp_avg_sq)
    weights, exp_avg, exp_avg_sq = (whole.index_select(0, rows) for whole in wholes)
    update([_Moving(weights, gradient.values(), exp_avg, exp_avg_sq, table.step)])
    for whole, part in zip(wholes, (weights, exp_avg, exp_avg_sq), strict=True):
        whole.index_copy_(0, rows, part)
