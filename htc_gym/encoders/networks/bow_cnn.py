"""bow-CNN (Johnson and Zhang 2015): filters over regions of text, each region a bag of words."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, pad

from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.networks.base import Network, Reading


class BowCNN(Network):
    """A filter's response to a multi-hot region is the sum of its weights for the words there, so none is built."""

    def __init__(
        self, words: nn.Embedding, region: int, stride: int, segments: int, labels: int, config: TrainConfig
    ) -> None:
        super().__init__(words.embedding_dim * segments, labels, config)
        self.words, self.bias = words, nn.Parameter(torch.zeros(words.embedding_dim))
        self._region, self._stride, self._segments = region, stride, segments

    def forward(self, observations: dict[str, Tensor]) -> Reading:
        ids = observations["document"].long()  # (B, tokens)
        lengths = (ids > 0).sum(1)
        # Regions slide in from before the text and out past its end, so that every word is in equally many.
        margin = max(self._region - self._stride, 0)
        counts = (lengths + margin + self._stride - 1) // self._stride * (lengths > 0)
        distinct, ids = pad(ids, (margin, self._region)).unique(return_inverse=True)  # Padding stays 0.
        regions = ids.unfold(1, self._region, self._stride)
        rows, places = torch.where(torch.arange(regions.shape[1], device=ids.device) < counts[:, None])
        regions = regions[rows, places].sort(1).values  # (regions, words)
        once = regions != pad(regions, (1, -1))  # A repeated word counts once, and padding never.
        sizes = once.sum(1)
        responses = embedding_bag(regions[once], self.words(distinct), sizes.cumsum(0) - sizes, mode="sum")
        pooled = _pool((responses + self.bias).relu(), counts, self._segments).view(len(ids), self.size)
        return self.reading(pooled * (1 + pooled.square().sum(1, keepdim=True)).rsqrt())


def _pool(responses: Tensor, counts: Tensor, segments: int) -> Tensor:
    """The mean over each of a document's equal stretches. Where it has fewer regions than that, they repeat."""
    edges = counts[:, None] * torch.arange(segments + 1, device=counts.device)
    firsts = (edges[:, :-1] // segments).flatten()
    sizes = ((edges[:, 1:] + segments - 1) // segments).flatten() - firsts
    offsets = sizes.cumsum(0) - sizes
    shifts = (firsts + (counts.cumsum(0) - counts).repeat_interleave(segments) - offsets).repeat_interleave(sizes)
    return embedding_bag(shifts + torch.arange(len(shifts), device=counts.device), responses, offsets, mode="mean")
