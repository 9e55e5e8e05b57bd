"""Adam for networks with large embedding tables and pretrained parts."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn, optim

from htc_gym.runs.store import State
from htc_gym.utils.adamw import AdamW
from htc_gym.utils.processes import group

_WARM_UP_SHARE = 0.06
_MOMENTS = ("exp_avg", "exp_avg_sq")


class Optimizer:
    """The learning rate falls in a straight line to 0 over `updates`.

    Sparse tables are updated only in the rows that a batch uses, where the device allows that, and never decay. The
    other weights decay as in AdamW. Dense Adam with an L2 penalty shrinks unused weights into denormal floats, which
    slow a CPU several times over.

    A part with a `rate_share` is pretrained. It learns at that share of the rate, after a warm-up, with the gradients
    of all but its tables clipped.
    """

    def __init__(self, network: nn.Module, rate: float, weight_decay: float, updates: int) -> None:
        tables = _sparse_tables(network)
        for table in tables:
            # Sparse gradients are not safe to assume on MPS, and NCCL cannot sum them.
            table.sparse &= table.weight.is_cpu or (table.weight.is_cuda and group.size == 1)
        self._tables, lazy = {table.weight for table in tables}, {table.weight for table in tables if table.sparse}
        pretrained = [part for part in network.modules() if hasattr(part, "rate_share")]
        self._shares: dict[Tensor, Any] = {
            weights: part.rate_share for part in pretrained for weights in part.parameters()
        }
        self._clipped = [weights for weights in self._shares if weights not in self._tables]
        self._names: dict[Tensor, str] = {weights: name for name, weights in network.named_parameters()}

        decaying = self._by_share(weights for weights in self._names if weights not in self._tables)
        dense_tables = self._by_share(weights for weights in self._names if weights in self._tables - lazy)
        groups = [*decaying, *(members | {"weight_decay": 0} for members in dense_tables)]
        self._optimizers: list[AdamW | optim.SparseAdam] = [AdamW(groups, weight_decay)]
        if lazy:
            sparse_tables = self._by_share(weights for weights in self._names if weights in lazy)
            self._optimizers.append(optim.SparseAdam(sparse_tables, rate))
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
        """Return Adam's moments by the name of their weights, in one form whether or not a table is sparse here."""
        moments = {
            self._names[weights]: {"step": int(kept["step"])} | {key: kept[key].cpu().numpy() for key in _MOMENTS}
            for optimizer in self._optimizers
            for weights, kept in optimizer.state.items()
        }
        return {"done": self._done, "moments": moments}

    def set_state(self, state: State) -> None:
        self._done, moments = state["done"], state["moments"]
        if isinstance(moments, list):
            moments = self._name_numbered_moments(moments)
        for optimizer in self._optimizers:
            optimizer.state.clear()
            for weights in _members(optimizer.param_groups):
                if kept := moments.get(self._names[weights]):
                    restored = {key: torch.tensor(kept[key]).to(weights) for key in _MOMENTS}
                    optimizer.state[weights] = {"step": int(kept["step"])} | restored

    def _name_numbered_moments(self, parts: list[list[tuple[int, State]]]) -> State:
        """Read a checkpoint of format 1. It numbers the dense weights and then, if they were sparse, the tables."""
        apart = self._tables if len(parts) > 1 else set()
        named: State = {}
        for is_sparse, part in enumerate(parts):
            order = _members(self._by_share(weights for weights in self._names if (weights in apart) == is_sparse))
            named |= {self._names[order[at]]: kept for at, kept in part}
        return named

    def _by_share(self, chosen: Iterable[Tensor]) -> list[dict[str, Any]]:
        """Return a parameter group for each share of the learning rate."""
        members = defaultdict(list)
        for weights in chosen:
            members[self._shares.get(weights)].append(weights)
        return [{"params": params, "share": share} for share, params in members.items()]


def _sparse_tables(network: nn.Module) -> list[Any]:
    """Return the tables that were built sparse. They are marked, since a device or PPO may then make them dense."""
    tables: list[Any] = [part for part in network.modules() if isinstance(part, nn.EmbeddingBag | nn.Embedding)]
    for table in tables:
        table.built_sparse = table.sparse or getattr(table, "built_sparse", False)
    return [table for table in tables if table.built_sparse]


def _members(groups: list[dict[str, Any]]) -> list[nn.Parameter]:
    """Return the weights in the order in which torch numbers them."""
    return [weights for members in groups for weights in members["params"]]
