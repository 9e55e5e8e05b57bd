"""The rules within each document's own few labels, as table lookups. A property test holds them equal to `Rules`."""

import torch
from torch import Tensor

from htc_gym.envs.rules import Rules


class ShortlistRules:
    """The rules for `(B, K)` candidates, each row ascending and closed over ancestors. `min_labels` must be 0 or 1.

    S states are two bool `(S, K)` tensors: the candidates that are placed, and those that a placed parent has made
    reachable, which are called opened.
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
        """Return the next states. `chosen` holds `(S,)` positions in the flattened candidates."""
        opens = self._opens.index_select(0, chosen)
        return placed | self._places.index_select(0, chosen), opens if self._limits.paths == "one" else opens | opened

    def mask(self, documents: Tensor, placed: Tensor, opened: Tensor, begun: Tensor) -> Tensor:
        """Return the legal actions, `(S, K + 1)` with STOP last. `begun` is whether a state has placed anything."""
        legal = opened > placed
        if self._limits.max_labels is not None:
            added = 1 if self._lineage is None else (self._lineage[documents] & ~placed[:, None]).sum(2)
            legal &= placed.sum(1, keepdim=True) + added <= self._limits.max_labels
        return torch.cat([legal, (begun >= self._limits.min_labels)[:, None]], 1)
