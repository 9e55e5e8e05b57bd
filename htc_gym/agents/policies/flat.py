"""The flat policies, which score each label whatever has been placed: one sigmoid for each, and HMCN."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from htc_gym.agents.policies.base import Encoded, Policy, View
from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.base import Encoder
from htc_gym.envs.task import Task
from htc_gym.utils.arrays import Backend

# On an ordered scale the likeliest label is too often the commonest. Dividing each label's probability by this power of
# its share of the training documents corrects that.
_TILT_POWER = 0.5


class Flat(Policy):
    """Places each label to which the base model gives a probability above 0.5, and the ancestors of those."""

    tilt: Tensor  # (L,): added to the logits on an ordered scale

    def __init__(self, encoder: Encoder, config: TrainConfig, backend: Backend) -> None:
        super().__init__()
        self.base = encoder.network(config)
        self._uses_tilt = config.ordered and self.base.gives_probabilities
        self.register_buffer("tilt", torch.zeros(len(encoder.taxonomy)))
        # Every pair of a label and one of its ancestors, or itself.
        descendants, ancestors = encoder.taxonomy.lineage.tocoo().coords
        self._descendants = backend.array(descendants, torch.int64)
        self._ancestors = backend.array(ancestors, torch.int64)

    def prepare(self, task: Task) -> None:
        gold = task.gold("train")
        shares = (gold.sum(axis=0) + 0.5) / (gold.shape[0] + 1)
        self.base.start_from(shares)
        if self._uses_tilt:
            self.tilt.copy_(-_TILT_POWER * torch.tensor(shares * len(shares)).log())

    def set_dropout(self, probability: float) -> None:
        self.base.dropout.p = probability

    def encode(self, observations: dict[str, Tensor]) -> Encoded:
        reading = self.base(observations)
        return Encoded(reading.embedding, reading.label_logits, flat_loss=reading.loss)

    def action_logits(self, encoded: Encoded, view: View) -> Tensor:
        # A label is worth placing if it, or any label below it, beats STOP's logit of 0.
        assert encoded.label_logits is not None
        logits = encoded.label_logits[view.documents] + self.tilt
        ancestors = self._ancestors.expand(len(logits), -1)
        best_in_subtree = logits.scatter_reduce(1, ancestors, logits[:, self._descendants], "amax")
        return pad(best_in_subtree, (0, 1))


class Hmcn(Flat):
    """HMCN-F (Wehrmann, Cerri and Barros 2018): a layer and a local output for each level, and a global output.

    It acts as the flat policy does, on a mix of the local and the global logits.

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
