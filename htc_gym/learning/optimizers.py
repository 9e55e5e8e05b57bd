"""Adam for networks with large embedding tables and pretrained parts."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn, optim

from htc_gym.runs.store import State
from htc_gym.utils.processes import group

_WARM_UP_SHARE = 0.06


class Optimizer:
    """The learning rate falls in a straight line to 0 over `updates`.

    Sparse tables are updated only in the rows that a batch uses, and the other weights decay as in AdamW. Dense Adam
    with an L2 penalty shrinks unused weights into denormal floats, which slow a CPU several times over.

    A part with a `rate_share` is pretrained. It learns at that share of the rate, after a warm-up, with clipped
    gradients.
    """

    def __init__(self, network: nn.Module, rate: float, weight_decay: float, updates: int) -> None:
        tables = [
            part for part in network.modules() if isinstance(part, nn.EmbeddingBag | nn.Embedding) and part.sparse
        ]
        for table in tables:
            # Sparse gradients are not safe to assume on MPS, and NCCL cannot sum them.
            table.sparse = table.weight.is_cpu or (table.weight.is_cuda and group.size == 1)
        lazy = {table.weight for table in tables if table.sparse}
        pretrained = [part for part in network.modules() if hasattr(part, "rate_share")]
        shares = {weights: part.rate_share for part in pretrained for weights in part.parameters()}
        self._clipped = [weights for weights in shares if weights not in lazy]

        def groups(sparse: bool) -> list[dict[str, Any]]:
            by_share = defaultdict(list)
            for weights in network.parameters():
                if (weights in lazy) == sparse:
                    by_share[shares.get(weights)].append(weights)
            return [{"params": members, "share": share} for share, members in by_share.items()]

        dense = optim.AdamW(groups(False), rate, weight_decay=weight_decay, fused=True)
        self._optimizers = [dense, optim.SparseAdam(groups(True), rate)] if lazy else [dense]
        self._network, self._rate, self._updates, self._done = network, rate, max(updates, 1), 0
        # SB3 sets the rate of each of these. The schedule here decides instead.
        self.param_groups: list[dict[str, Any]] = []

    def zero_grad(self) -> None:
        self._network.zero_grad()

    def step(self) -> None:
        rate = self._rate * max(1 - self._done / self._updates, 0)
        self._done += 1
        warm_up = min(self._done / (_WARM_UP_SHARE * self._updates), 1)
        if self._clipped:
            nn.utils.clip_grad_norm_(self._clipped, 1)
        for optimizer in self._optimizers:
            for members in optimizer.param_groups:
                members["lr"] = rate if members["share"] is None else rate * members["share"] * warm_up
            optimizer.step()

    def descend(self, loss: Tensor) -> None:
        self.zero_grad()
        loss.backward()
        self.step()

    def get_state(self) -> State:
        states = [optimizer.state_dict()["state"].items() for optimizer in self._optimizers]
        return {"done": self._done, "moments": [[[at, _as_arrays(kept)] for at, kept in part] for part in states]}

    def set_state(self, state: State) -> None:
        self._done = state["done"]
        for optimizer, moments in zip(self._optimizers, state["moments"], strict=True):
            restored = {at: _as_tensors(kept) for at, kept in moments}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": restored})


def _as_arrays(values: State) -> State:
    return {key: value.cpu().numpy() if torch.is_tensor(value) else value for key, value in values.items()}


def _as_tensors(values: State) -> State:
    return {key: torch.tensor(value) if isinstance(value, np.ndarray) else value for key, value in values.items()}
