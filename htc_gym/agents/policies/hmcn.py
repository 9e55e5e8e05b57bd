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
    """Acts as the flat policy does, on a mix of the local and the global logits.

    Args:
        options: The `agent_options` of the `hmcn` agent.

    Attributes:
        edges: `(2, E)`: the parent and the child of each edge between two labels.
    """

    def __init__(self, encoder: Encoder, config: TrainConfig, options: Any, backend: Backend) -> None:
        super().__init__(encoder, config, backend)
        taxonomy = encoder.taxonomy
        units = options.units

        def hidden_layer(n_inputs: int) -> nn.Module:
            norm = _BatchNorm(units) if options.batch_norm else nn.Identity()
            return nn.Sequential(nn.Linear(n_inputs, units), nn.ReLU(), norm, nn.Dropout(config.dropout))

        # The first level's layer reads the document. Each later one reads the layer before it too.
        self.flow = nn.ModuleList([hidden_layer(self.base.size)])
        for _ in range(1, taxonomy.depth):
            self.flow.append(hidden_layer(self.base.size + units))
        self.transitions = nn.ModuleList(hidden_layer(units) for _ in self.flow)
        self._level_sizes = np.bincount(taxonomy.levels)[1:].tolist()
        self.local = nn.ModuleList(nn.Linear(units, size) for size in self._level_sizes)
        self.whole = nn.Linear(units, len(taxonomy))  # The global output
        self._options = options
        self._labels_by_level = np.argsort(taxonomy.levels, kind="stable")
        self._to_label_order = backend.array(np.argsort(self._labels_by_level))
        self.edges = backend.array(np.stack(taxonomy.children[:-1].nonzero()), torch.int64)

    @torch.no_grad()
    def prepare(self, task: Task) -> None:
        """Start every output from the flat layer's biases, which reflect how common each label is."""
        super().prepare(task)
        biases = self.base.flat.bias
        self.whole.bias.copy_(biases)
        biases_by_level = biases[self._labels_by_level].split(self._level_sizes)
        for layer, level_biases in zip(self.local, biases_by_level, strict=True):
            layer.get_parameter("bias").copy_(level_biases)

    def outputs(self, embedding: Tensor) -> tuple[Tensor, Tensor]:
        """Return the local and the global logits, both `(B, L)` in the order of the labels."""
        state = embedding[:, :0]  # It is empty before the first level.
        logits_by_level = []
        for flow, transition, local in zip(self.flow, self.transitions, self.local, strict=True):
            state = flow(torch.cat([state, embedding], 1))
            logits_by_level.append(local(transition(state)))
        local_logits = torch.cat(logits_by_level, 1).index_select(1, self._to_label_order)
        return local_logits, self.whole(state)

    def encode(self, observations: dict[str, Tensor]) -> Encoded:
        """The features are the local and the global logits, `(B, 2, L)`, and the label logits are their mix."""
        local_logits, global_logits = self.outputs(self.base(observations).embedding)
        if self._options.mix == "logits":
            logits = torch.lerp(global_logits, local_logits, self._options.beta)
        else:
            logits = torch.lerp(global_logits.sigmoid(), local_logits.sigmoid(), self._options.beta).logit(1e-6)
        return Encoded(torch.stack([local_logits, global_logits], 1), logits)


class _BatchNorm(nn.BatchNorm1d):
    def forward(self, states: Tensor) -> Tensor:
        if len(states) > 1:
            return super().forward(states)
        # A batch of one document has no variance, so the running statistics are used.
        return nn.functional.batch_norm(states, self.running_mean, self.running_var, self.weight, self.bias)
