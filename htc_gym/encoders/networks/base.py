"""What every base model provides, and the default one: a hidden layer over whatever a frozen encoder gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from htc_gym.config.settings import TrainConfig


class Reading(NamedTuple):
    """A base model's output for B documents."""

    embedding: Tensor  # (B, size)
    label_logits: Tensor  # (B, L)
    loss: Callable[[Tensor], Tensor]  # From bool (B, L) gold to the flat loss, as a mean over documents


class Network(nn.Module, ABC):
    """Embeds documents, and gives every label a logit: the paper's flat component.

    Attributes:
        gives_probabilities: Whether its logits stand for probabilities, and not for a decision that it made itself.
    """

    gives_probabilities = True

    def __init__(self, size: int, labels: int, config: TrainConfig) -> None:
        super().__init__()
        self.size = size
        self.dropout = nn.Dropout(config.dropout)
        self.flat = nn.Linear(size, labels)
        nn.init.constant_(self.flat.bias, -3.0)  # Most labels are absent from most documents.
        self._flat_shapes_embedding = True

    def start_from(self, shares: np.ndarray) -> None:
        """Begin at each label's share of the documents, so that the first updates are not spent on learning it."""
        with torch.no_grad():
            self.flat.bias.copy_(self.logits_of(torch.tensor(shares)))

    def logits_of(self, probabilities: Tensor) -> Tensor:
        return probabilities.logit()

    def detach_flat(self) -> None:
        """Stop the flat layer's gradient at the embedding. The layer still learns, but no longer shapes its input."""
        self._flat_shapes_embedding = False

    @abstractmethod
    def forward(self, observations: dict[str, Tensor]) -> Reading: ...

    def label_logits(self, states: Tensor) -> Tensor:
        if not self._flat_shapes_embedding:
            states = states.detach()
        return self.flat(states)

    def reading(self, embedding: Tensor) -> Reading:
        """Apply dropout and the flat layer to a `(B, size)` embedding."""
        embedding = self.dropout(embedding)
        logits = self.label_logits(embedding)
        return Reading(embedding, logits, partial(label_loss, logits, documents=len(logits)))


def label_loss(logits: Tensor, gold: Tensor, documents: int) -> Tensor:
    """Binary cross-entropy, summed over each document's labels."""
    return binary_cross_entropy_with_logits(logits, gold.to(logits.dtype), reduction="sum") / documents


def word_table(words: int, size: int, vectors: np.ndarray | None) -> nn.Embedding:
    """Return an embedding table whose row 0 is padding. `vectors` gives starting rows, with NaN for unknown words."""
    table = nn.Embedding(words, size, padding_idx=0, sparse=True)
    with torch.no_grad():
        table.weight.mul_(0.1)
        if vectors is not None:
            pretrained = torch.tensor(vectors)
            table.weight.copy_(torch.where(pretrained.isnan(), table.weight, pretrained))
    return table


def weights_of(network: nn.Module) -> dict[str, np.ndarray]:
    """Return a copy of the weights as NumPy arrays."""
    return {name: tensor.detach().to("cpu", copy=True).numpy() for name, tensor in network.state_dict().items()}


def load_weights(network: nn.Module, weights: dict[str, np.ndarray]) -> None:
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


class SparseLayer(Network):
    """A hidden layer over a sparse vector of unit length."""

    def __init__(self, width: int, labels: int, config: TrainConfig) -> None:
        super().__init__(config.document_size, labels, config)
        self.bag = nn.EmbeddingBag(width, self.size, mode="sum", sparse=True)
        nn.init.normal_(self.bag.weight, std=0.02)
        self.bias = nn.Parameter(torch.zeros(self.size))

    def forward(self, observations: dict[str, Tensor]) -> Reading:
        indices = observations["indices"]  # (B, entries)
        mask = indices > 0
        counts = mask.sum(1)
        values = self.dropout(observations["values"][mask])
        summed = self.bag(indices[mask].long(), counts.cumsum(0) - counts, values)
        return self.reading((summed + self.bias).relu())


class WordBag(SparseLayer):
    """A hidden layer over word ids, in which every word weighs the same."""

    def forward(self, observations: dict[str, Tensor]) -> Reading:
        ids = observations["document"]  # (B, tokens)
        weight = (ids > 0).sum(1, keepdim=True).clamp(min=1) ** -0.5
        return super().forward({"indices": ids, "values": weight.expand_as(ids)})


class DenseLayer(Network):
    """A hidden layer over a dense vector."""

    def __init__(self, width: int, labels: int, config: TrainConfig) -> None:
        super().__init__(config.document_size, labels, config)
        self.layer = nn.Linear(width, self.size)
        # Inputs have about unit length rather than unit variance, which the default scale assumes.
        nn.init.normal_(self.layer.weight, std=0.3)

    def forward(self, observations: dict[str, Tensor]) -> Reading:
        return self.reading(self.layer(observations["document"]).relu())


def layer_for(observed: dict[str, spaces.Box], labels: int, config: TrainConfig) -> Network:
    """Return the hidden layer that suits an encoder's spaces."""
    if "indices" in observed:
        return SparseLayer(int(observed["indices"].high.max()) + 1, labels, config)
    space = observed["document"]
    if np.issubdtype(space.dtype, np.integer):
        return WordBag(int(space.high.max()) + 1, labels, config)
    return DenseLayer(space.shape[0], labels, config)
