"""The paper's base models: networks from an observed document to its embedding."""

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from htc_gym.runs.config import TrainConfig


class SparseLayer(nn.Module):
    """One hidden layer over a sparse vector of unit length."""

    def __init__(self, width: int, size: int, dropout: float) -> None:
        super().__init__()
        self.bag = nn.EmbeddingBag(width, size, mode="sum", sparse=True)
        nn.init.normal_(self.bag.weight, std=0.02)
        self.bias = nn.Parameter(torch.zeros(size))
        self.dropout = nn.Dropout(dropout)

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        indices, values = observations["indices"], observations["values"]  # (B, entries)
        present = indices > 0
        counts = present.sum(1)
        summed = self.bag(indices[present].long(), counts.cumsum(0) - counts, self.dropout(values[present]))
        return self.dropout((summed + self.bias).relu())


class WordBag(SparseLayer):
    """The same layer over word ids, each word weighing the same."""

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        ids = observations["document"]  # (B, tokens)
        weight = (ids > 0).sum(1, keepdim=True).clamp(min=1) ** -0.5
        return super().forward({"indices": ids, "values": weight.expand_as(ids)})


class DenseLayer(nn.Module):
    def __init__(self, width: int, size: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, size), nn.ReLU(), nn.Dropout(dropout))
        # Inputs have about unit length rather than unit variance, which the default scale assumes.
        nn.init.normal_(self.layers[0].weight, std=0.3)  # type: ignore[arg-type]

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        return self.layers(observations["document"])


def base_model(observed: dict[str, spaces.Box], config: TrainConfig) -> nn.Module:
    """The model that reads observations in these spaces. It gives `(B, config.document_size)`."""
    if "indices" in observed:
        return SparseLayer(int(observed["indices"].high.max()) + 1, config.document_size, config.dropout)
    space = observed["document"]
    if np.issubdtype(space.dtype, np.integer):
        return WordBag(int(space.high.max()) + 1, config.document_size, config.dropout)
    return DenseLayer(space.shape[0], config.document_size, config.dropout)
