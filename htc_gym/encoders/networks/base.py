"""What every base model provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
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
        gives_probabilities: Whether its logits stand for chances, rather than for a decision that it has made itself.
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
        return self.flat(states if self._flat_shapes_embedding else states.detach())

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
            table.weight.copy_(torch.where((given := torch.tensor(vectors)).isnan(), table.weight, given))
    return table


def weights_of(network: nn.Module) -> dict[str, np.ndarray]:
    """Return a copy of the weights as NumPy arrays."""
    return {name: tensor.detach().to("cpu", copy=True).numpy() for name, tensor in network.state_dict().items()}


def load_weights(network: nn.Module, weights: dict[str, np.ndarray]) -> None:
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
