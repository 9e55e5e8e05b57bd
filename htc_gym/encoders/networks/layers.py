"""One hidden layer over whatever a frozen encoder gives."""

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.networks.base import Network, Reading


class SparseLayer(Network):
    """A hidden layer over a sparse vector of unit length."""

    def __init__(self, width: int, labels: int, config: TrainConfig) -> None:
        super().__init__(config.document_size, labels, config)
        self.bag = nn.EmbeddingBag(width, self.size, mode="sum", sparse=True)
        nn.init.normal_(self.bag.weight, std=0.02)
        self.bias = nn.Parameter(torch.zeros(self.size))

    def forward(self, observations: dict[str, Tensor]) -> Reading:
        indices, values = observations["indices"], observations["values"]  # (B, entries)
        present = indices > 0
        counts = present.sum(1)
        summed = self.bag(indices[present].long(), counts.cumsum(0) - counts, self.dropout(values[present]))
        return self.reading((summed + self.bias).relu())


class WordBag(SparseLayer):
    """A hidden layer over word ids, in which every word weighs the same."""

    def forward(self, observations: dict[str, Tensor]) -> Reading:
        ids = observations["document"]  # (B, tokens)
        weight = (ids > 0).sum(1, keepdim=True).clamp(min=1) ** -0.5
        return super().forward({"indices": ids, "values": weight.expand_as(ids)})


class DenseLayer(Network):
    def __init__(self, width: int, labels: int, config: TrainConfig) -> None:
        super().__init__(config.document_size, labels, config)
        self.layer = nn.Linear(width, self.size)
        # Inputs have about unit length rather than unit variance, which the default scale assumes.
        nn.init.normal_(self.layer.weight, std=0.3)

    def forward(self, observations: dict[str, Tensor]) -> Reading:
        return self.reading(self.layer(observations["document"]).relu())


def layer_for(observed: dict[str, spaces.Box], labels: int, config: TrainConfig) -> Network:
    if "indices" in observed:
        return SparseLayer(int(observed["indices"].high.max()) + 1, labels, config)
    space = observed["document"]
    if np.issubdtype(space.dtype, np.integer):
        return WordBag(int(space.high.max()) + 1, labels, config)
    return DenseLayer(space.shape[0], labels, config)
