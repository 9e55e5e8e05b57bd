"""Adam for networks with large embedding tables and pretrained parts."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from htc_gym.runs.migrate import migrate_optimizer
from htc_gym.runs.store import State
from htc_gym.utils.adamw import AdamW
from htc_gym.utils.processes import group

_WARM_UP_SHARE = 0.06
_MOMENTS = ("exp_avg", "exp_avg_sq")


class Optimizer:
    """AdamW with a learning rate that falls linearly from `rate` to 0 over `updates`.

    Sparse tables are updated only in the rows that a batch uses, where the device allows that, and never decay. The
    other weights decay as in AdamW. Dense Adam with an L2 penalty shrinks unused weights into denormal floats, which
    slow a CPU several times over.

    A part with a `rate_share` is pretrained. It learns at that share of the rate, after a warm-up, with the gradients
    of all but its tables clipped.

    Attributes:
        pace: How far an update moves along the schedule. Where `updates` counts env steps, it is those of an update.
    """

    def __init__(self, network: nn.Module, rate: float, weight_decay: float, updates: int) -> None:
        self._network = network
        self._rate = rate
        self._total_updates = max(updates, 1)
        self._updates_done: float = 0
        self.pace: float = 1
        # SB3 sets the rate of each of these. The schedule here decides instead.
        self.param_groups: list[dict[str, Any]] = []

        tables = _tables_built_sparse(network)
        for table in tables:
            if not _supports_sparse_gradients(table.weight):
                table.sparse = False
        table_weights = {table.weight for table in tables}
        self._names: dict[Tensor, str] = {weights: name for name, weights in network.named_parameters()}
        self._table_names = {self._names[weights] for weights in table_weights}
        self._rate_shares = _rate_shares(network)
        self._clipped = [weights for weights in self._rate_shares if weights not in table_weights]

        groups = self._param_groups(set(self._names) - table_weights)
        for table_group in self._param_groups(table_weights):
            groups.append(table_group | {"weight_decay": 0})
        self._adam = AdamW(groups, weight_decay)

    def zero_grad(self) -> None:
        self._network.zero_grad()

    def step(self) -> None:
        rate = self._rate * max(1 - self._updates_done / self._total_updates, 0)
        self._updates_done += self.pace
        warm_up = min(self._updates_done / (_WARM_UP_SHARE * self._total_updates), 1)
        if self._clipped:
            nn.utils.clip_grad_norm_(self._clipped, 1)
        for param_group in self._adam.param_groups:
            share = param_group["share"]
            param_group["lr"] = rate if share is None else rate * share * warm_up
        self._adam.step()

    def descend(self, loss: Tensor) -> None:
        """Take one step down the gradient of `loss`."""
        self.zero_grad()
        loss.backward()
        self.step()

    def get_state(self) -> State:
        """Return Adam's moments by the name of their weights, in one form whether or not a table is sparse here."""
        moments = {}
        for weights, adam_state in self._adam.state.items():
            arrays = {key: adam_state[key].cpu().numpy() for key in _MOMENTS}
            moments[self._names[weights]] = {"step": int(adam_state["step"])} | arrays
        return {"done": self._updates_done, "moments": moments}

    def set_state(self, state: State) -> None:
        shares_by_name = {name: self._rate_shares.get(weights) for weights, name in self._names.items()}
        state = migrate_optimizer(state, shares_by_name, self._table_names)
        self._updates_done = state["done"]
        self._adam.state.clear()
        for weights, name in self._names.items():
            saved = state["moments"].get(name)
            if saved is not None:  # Weights that have never had a gradient have no moments.
                tensors = {key: torch.tensor(saved[key]).to(weights) for key in _MOMENTS}
                self._adam.state[weights] = {"step": int(saved["step"])} | tensors

    def _param_groups(self, selected: set[Tensor]) -> list[dict[str, Any]]:
        """Return the selected weights in the network's order, in one group for each share of the learning rate."""
        by_share = defaultdict(list)
        for weights in self._names:
            if weights in selected:
                by_share[self._rate_shares.get(weights)].append(weights)
        return [{"params": params, "share": share} for share, params in by_share.items()]


def _tables_built_sparse(network: nn.Module) -> list[Any]:
    """Return the tables that were built sparse. They are marked, since a device or PPO may then make them dense."""
    tables: list[Any] = [part for part in network.modules() if isinstance(part, nn.EmbeddingBag | nn.Embedding)]
    for table in tables:
        table.built_sparse = table.sparse or getattr(table, "built_sparse", False)
    return [table for table in tables if table.built_sparse]


def _supports_sparse_gradients(weights: Tensor) -> bool:
    """Sparse gradients are not safe to assume on MPS, and NCCL cannot sum them."""
    return weights.is_cpu or (weights.is_cuda and group.size == 1)


def _rate_shares(network: nn.Module) -> dict[Tensor, Any]:
    """Return the share of the learning rate for each of the weights in the network's pretrained parts."""
    shares: dict[Tensor, Any] = {}
    for part in network.modules():
        if hasattr(part, "rate_share"):
            shares |= dict.fromkeys(part.parameters(), part.rate_share)
    return shares
