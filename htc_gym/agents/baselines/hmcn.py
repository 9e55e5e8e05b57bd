"""HMCN-F (Wehrmann, Cerri and Barros 2018): a layer and a local output for each level, and a global output."""

from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from htc_gym.agents.policy_agents import PolicyAgent
from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.base import Encoder
from htc_gym.encoders.networks.base import label_loss
from htc_gym.envs.task import Task
from htc_gym.policies.base import Encoded, Policy
from htc_gym.policies.hilap import Flat
from htc_gym.utils.arrays import Backend
from htc_gym.utils.validation import Settings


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
        self._parents, self._children = (backend.array(part, torch.int64) for part in taxonomy.children[:-1].nonzero())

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
        embedding, options = self.base(observations).embedding, self._options
        local, whole = self.outputs(embedding)
        if options.mix == "logits":
            logits = torch.lerp(whole, local, options.beta)
        else:
            logits = torch.lerp(whole.sigmoid(), local.sigmoid(), options.beta).logit(1e-6)

        def loss(gold: Tensor) -> Tensor:
            fitted = [logits] if options.mix == "logits" else [local, whole]
            chances = logits.sigmoid()
            excess = (chances.index_select(1, self._children) - chances.index_select(1, self._parents)).relu()
            violation = options.violation_weight * excess.square().sum() / len(gold)
            return sum((label_loss(part, gold, len(gold)) for part in fitted), violation)

        return Encoded(embedding, logits, flat_loss=loss)


class _BatchNorm(nn.BatchNorm1d):
    def forward(self, states: Tensor) -> Tensor:
        if len(states) > 1:
            return super().forward(states)
        # One document has no spread of its own.
        return nn.functional.batch_norm(states, self.running_mean, self.running_var, self.weight, self.bias)


class HmcnAgent(PolicyAgent):
    class Options(Settings):
        mix: Literal["logits", "probabilities"] = "logits"
        batch_norm: bool = True
        units: PositiveInt = 384
        beta: float = Field(default=0.5, ge=0, le=1)
        violation_weight: NonNegativeFloat = 0.1

    adds_ancestors = True

    def network(self) -> Policy:
        return Hmcn(self.encoder, self.config, self.options, self._backend)
