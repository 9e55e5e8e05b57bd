"""Adam for networks with large embedding tables."""

from torch import Tensor, nn, optim


class Optimizer:
    """The learning rate falls in a straight line to 0 over `updates`.

    Sparse tables are updated only in the rows that a batch uses, and the other weights decay as in AdamW. Dense Adam
    with an L2 penalty shrinks unused weights into denormal floats, which slow a CPU several times over.
    """

    def __init__(self, network: nn.Module, rate: float, weight_decay: float, updates: int) -> None:
        tables = [part for part in network.modules() if isinstance(part, nn.EmbeddingBag) and part.sparse]
        for table in tables:
            table.sparse = table.weight.device.type != "mps"  # Sparse gradients are not safe to assume there.
        lazy = [table.weight for table in tables if table.sparse]
        dense = [weights for weights in network.parameters() if not any(weights is other for other in lazy)]
        optimizers: list[optim.Optimizer] = [optim.AdamW(dense, rate, weight_decay=weight_decay, fused=True)]
        if lazy:
            optimizers.append(optim.SparseAdam(lazy, rate))
        self._network = network
        self._schedules = [optim.lr_scheduler.LinearLR(optimizer, 1, 0, updates) for optimizer in optimizers]

    def descend(self, loss: Tensor) -> None:
        self._network.zero_grad()
        loss.backward()
        for schedule in self._schedules:
            schedule.optimizer.step()
            schedule.step()
