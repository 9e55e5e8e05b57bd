"""TextCNN (Kim 2014): filters of a few widths over word vectors, each kept at its strongest."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.networks.base import Network, Reading


class TextCNN(Network):
    def __init__(
        self, words: nn.Embedding, widths: Sequence[int], filters: int, labels: int, config: TrainConfig
    ) -> None:
        super().__init__(len(widths) * filters, labels, config)
        self.words, self._widest = words, max(widths)
        self.filters = nn.ModuleList(nn.Linear(width * words.embedding_dim, filters) for width in widths)

    def forward(self, observations: dict[str, Tensor]) -> Reading:
        ids = observations["document"].long()  # (B, tokens)
        # A filter starts at every word and at no padding, so a batch costs only its words.
        rows, starts = torch.where(ids > 0)
        vectors = pad(self.words(ids[rows, starts]), (0, 0, 1, 0))  # (1 + words, E): row 0 is what follows a text
        offsets = torch.arange(self._widest, device=ids.device)
        inside = starts[:, None] + offsets < (ids > 0).sum(1)[rows, None]
        positions = (torch.arange(1, len(rows) + 1, device=ids.device)[:, None] + offsets) * inside
        spans = vectors.index_select(0, positions.flatten()).view(len(rows), self._widest * vectors.shape[1])
        responses = torch.cat([layer(spans[:, : layer.in_features]) for layer in self.filters], 1)  # (words, size)
        return self.reading(_strongest(responses, (ids > 0).sum(1)))


def _strongest(responses: Tensor, lengths: Tensor) -> Tensor:
    """ReLU of the maximum over each document's rows. embedding_bag does it with the cheapest backward pass."""
    rows = torch.arange(len(responses), device=responses.device)
    return nn.functional.embedding_bag(rows, responses, lengths.cumsum(0) - lengths, mode="max").relu()
