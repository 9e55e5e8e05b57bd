"""The rules within each document's own few labels. A property test holds this equal to `rules.Rules`."""

import torch
from torch import Tensor

from htc_gym.envs.rules import Rules


class ShortlistRules:
    """For `(B, K)` candidates, each row ascending and closed over ancestors, and a `min_labels` of 0 or 1.

    A state is two bool `(S, K)`: the candidates placed, and those that a parent has opened.
    """

    def __init__(self, rules: Rules, candidates: Tensor) -> None:
        self.candidates, self._limits, (count, size) = candidates, rules.limits, candidates.shape
        self._top = rules.top[candidates]
        children = rules.parents.links(candidates).mT
        self._lineage = None if rules.lineage is None else rules.lineage.links(candidates)
        if self._lineage is None:
            places = torch.eye(size, dtype=torch.bool, device=candidates.device).expand(count, -1, -1)
        else:
            places = self._lineage
            children = children if self._limits.paths == "one" else places.float() @ children.float() > 0
        self._places, self._opens = places.flatten(0, 1), children.flatten(0, 1)

    def start(self, documents: Tensor) -> tuple[Tensor, Tensor]:
        opened = self._top[documents]
        return torch.zeros_like(opened), opened

    def step(self, chosen: Tensor, placed: Tensor, opened: Tensor) -> tuple[Tensor, Tensor]:
        """`chosen` are positions in the flat candidates."""
        opens = self._opens.index_select(0, chosen)
        return placed | self._places.index_select(0, chosen), opens if self._limits.paths == "one" else opens | opened

    def mask(self, documents: Tensor, placed: Tensor, opened: Tensor, begun: Tensor) -> Tensor:
        """`(S, K + 1)`, with STOP last. `begun` is whether a state has placed anything."""
        legal = opened > placed
        if self._limits.max_labels is not None:
            added = 1 if self._lineage is None else (self._lineage[documents] & ~placed[:, None]).sum(2)
            legal &= placed.sum(1, keepdim=True) + added <= self._limits.max_labels
        return torch.cat([legal, (begun >= self._limits.min_labels)[:, None]], 1)
