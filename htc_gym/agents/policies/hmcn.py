"""HMCN-F (Wehrmann, Cerri and Barros 2018): a layer and a local output for each level, and a global output."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from htc_gym.agents.policies.base import Encoded
from htc_gym.agents.policies.flat import Flat
from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.base import Encoder
from htc_gym.envs.task import Task
from htc_gym.utils.arrays import Backend


class Hmcn(Flat):
    def __init__(self, encoder: Encoder, config: TrainConfig, options: Any, backend: Backend) -> None:
        super().__init__(encoder, config, backend)
        taxonomy, size, units = encoder.taxonomy, self.base.size, options.units

        def layer(inputs: int) -> nn.Module:
            norm = _BatchNorm(units) if options.batch_norm else nn.Identity()
            return nn.Sequential(nn.Linear(inputs, units), nn.ReLU(), norm, nn.Dropout(config.dropout))

        self.flow = nn.ModuleList(layer(size + units * bool(level)) for level in range(taxonomy.depth))
        self.transitions = nn.ModuleList(layer(units) for _ in self.flow)
        self.local = nn.ModuleList(nn.Linear(units, int(count)) for count in np.bincount(taxonomy.levels)[1:])
        self.whole = nn.Linear(units, len(taxonomy))
        self._options, self._by_level = options, np.argsort(taxonomy.levels, kind="stable")
        self._places = backend.array(np.argsort(self._by_level))
        self.edges = backend.array(np.stack(taxonomy.children[:-1].nonzero()), torch.int64)  # (2, E): parent, child

    def prepare(self, task: Task) -> None:
        super().prepare(task)
        with torch.no_grad():
            self.whole.bias.copy_(start := self.base.flat.bias)
            layers: list[Any] = list(self.local)
            for layer, part in zip(layers, start[self._by_level].split([len(one.bias) for one in layers]), strict=True):
                layer.bias.copy_(part)

    def outputs(self, embedding: Tensor) -> tuple[Tensor, Tensor]:
        """The local and the global logits, both in action order. Every level's layer sees the document again."""
        state, parts = embedding[:, :0], []
        for flow, transition, local in zip(self.flow, self.transitions, self.local, strict=True):
            state = flow(torch.cat([state, embedding], 1))
            parts.append(local(transition(state)))
        return torch.cat(parts, 1).index_select(1, self._places), self.whole(state)

    def encode(self, observations: dict[str, Tensor]) -> Encoded:
        """The features are the local and the global logits, `(B, 2, L)`, and the label logits are their mix."""
        local, whole = self.outputs(self.base(observations).embedding)
        if self._options.mix == "logits":
            logits = torch.lerp(whole, local, self._options.beta)
        else:
            logits = torch.lerp(whole.sigmoid(), local.sigmoid(), self._options.beta).logit(1e-6)
        return Encoded(torch.stack([local, whole], 1), logits)


class _BatchNorm(nn.BatchNorm1d):
    def forward(self, states: Tensor) -> Tensor:
        if len(states) > 1:
            return super().forward(states)
        # A batch of one document has no variance, so the running statistics stand in.
        return nn.functional.batch_norm(states, self.running_mean, self.running_var, self.weight, self.bias)
