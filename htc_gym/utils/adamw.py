"""AdamW without the start-up cost of torch's optimizer classes."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class AdamW:
    """Takes the same steps as `torch.optim.AdamW(fused=True)`, and has the same `param_groups` and `state`.

    Building any of torch's optimizers imports its compiler, which takes as long as training a small network does. The
    functional form that this calls does not.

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
            moving = [weights for weights in group["params"] if weights.grad is not None]
            states = [self._state_of(weights) for weights in moving]
            adamw(
                moving,
                grads=[weights.grad for weights in moving],
                exp_avgs=[state["exp_avg"] for state in states],
                exp_avg_sqs=[state["exp_avg_sq"] for state in states],
                max_exp_avg_sqs=[],
                state_steps=[state["step"] for state in states],
                fused=True,
                amsgrad=False,
                beta1=beta1,
                beta2=0.999,
                lr=group["lr"] if rate is None else rate,
                weight_decay=group["weight_decay"],
                eps=1e-8,
                maximize=False,
            )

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
