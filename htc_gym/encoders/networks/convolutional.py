"""The base models that slide filters over a text: TextCNN, bow-CNN and HR-DGCNN."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, pad

from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.networks.base import Network, Reading
from htc_gym.taxonomy import Taxonomy

_KERNEL_WIDTH = 5


class TextCNN(Network):
    """TextCNN (Kim 2014): filters of a few widths over word vectors, with max-over-time pooling."""

    def __init__(
        self, words: nn.Embedding, widths: Sequence[int], filters: int, labels: int, config: TrainConfig
    ) -> None:
        super().__init__(len(widths) * filters, labels, config)
        self.words = words
        self.filters = nn.ModuleList(nn.Linear(width * words.embedding_dim, filters) for width in widths)
        self._widest = max(widths)

    def forward(self, observations: dict[str, Tensor]) -> Reading:
        ids = observations["document"].long()  # (B, tokens)
        mask = ids > 0
        lengths = mask.sum(1)
        # A filter starts at every word and at no padding, so a batch costs only its words.
        rows, starts = torch.where(mask)
        vectors = pad(self.words(ids[rows, starts]), (0, 0, 1, 0))  # (1 + words, E): row 0 is what follows a text
        offsets = torch.arange(self._widest, device=ids.device)
        in_text = starts[:, None] + offsets < lengths[rows, None]
        first_positions = torch.arange(1, len(rows) + 1, device=ids.device)
        positions = (first_positions[:, None] + offsets) * in_text
        spans = vectors.index_select(0, positions.flatten()).view(len(rows), self._widest * vectors.shape[1])
        responses = torch.cat([layer(spans[:, : layer.in_features]) for layer in self.filters], 1)  # (words, size)
        return self.reading(_max_pool(responses, lengths).relu())


class BowCNN(Network):
    """bow-CNN (Johnson and Zhang 2015): filters over regions of text, each region a bag of words.

    A filter's response to a multi-hot region is the sum of its weights for the words there, so none is built.
    """

    def __init__(
        self, words: nn.Embedding, region: int, stride: int, segments: int, labels: int, config: TrainConfig
    ) -> None:
        super().__init__(words.embedding_dim * segments, labels, config)
        self.words = words
        self.bias = nn.Parameter(torch.zeros(words.embedding_dim))
        self._region = region
        self._stride = stride
        self._segments = segments

    def forward(self, observations: dict[str, Tensor]) -> Reading:
        ids = observations["document"].long()  # (B, tokens)
        lengths = (ids > 0).sum(1)
        # Regions slide in from before the text and out past its end, so that every word is in equally many.
        margin = max(self._region - self._stride, 0)
        region_counts = (lengths + margin + self._stride - 1) // self._stride * (lengths > 0)
        distinct_ids, ids = pad(ids, (margin, self._region)).unique(return_inverse=True)  # Padding stays 0.
        regions = ids.unfold(1, self._region, self._stride)
        rows, positions = torch.where(torch.arange(regions.shape[1], device=ids.device) < region_counts[:, None])
        regions = regions[rows, positions].sort(1).values  # (regions, words)
        is_counted = regions != pad(regions, (1, -1))  # A repeated word counts once, and padding never.
        sizes = is_counted.sum(1)
        responses = embedding_bag(regions[is_counted], self.words(distinct_ids), sizes.cumsum(0) - sizes, mode="sum")
        pooled = _mean_pool((responses + self.bias).relu(), region_counts, self._segments).view(len(ids), self.size)
        scale = (1 + pooled.square().sum(1, keepdim=True)).rsqrt()
        return self.reading(pooled * scale)


def _max_pool(responses: Tensor, lengths: Tensor) -> Tensor:
    """Return the maximum over each document's rows. embedding_bag does it with the cheapest backward pass."""
    rows = torch.arange(len(responses), device=responses.device)
    return embedding_bag(rows, responses, lengths.cumsum(0) - lengths, mode="max")


def _mean_pool(responses: Tensor, counts: Tensor, segments: int) -> Tensor:
    """Return the mean over each of a document's equal segments. Where it has fewer rows than segments, they repeat."""
    edges = counts[:, None] * torch.arange(segments + 1, device=counts.device)
    starts = (edges[:, :-1] // segments).flatten()
    stops = ((edges[:, 1:] + segments - 1) // segments).flatten()
    sizes = stops - starts
    offsets = sizes.cumsum(0) - sizes
    document_starts = (counts.cumsum(0) - counts).repeat_interleave(segments)
    shifts = (document_starts + starts - offsets).repeat_interleave(sizes)
    rows = shifts + torch.arange(len(shifts), device=counts.device)
    return embedding_bag(rows, responses, offsets, mode="mean")


def subgraphs(words: list[int], window: int, count: int, size: int) -> list[int]:
    """Return the neighbourhoods of the `count` best-connected words end to end, each padded with 0 to `size`.

    Two words are linked if they come within one window. A neighbourhood is its word, then the others breadth first,
    and within a layer by their own number of links.
    """
    links: dict[int, Counter[int]] = defaultdict(Counter)
    for position, word in enumerate(words):
        nearby = words[max(position - window + 1, 0) : position + window]
        links[word].update(other for other in nearby if other != word)
    ranked = sorted(links, key=lambda word: (-len(links[word]), -links[word].total()))
    rank = {word: position for position, word in enumerate(ranked)}

    ids = []
    for centre in ranked[:count]:
        neighbourhood = [centre]
        layer = [centre]
        while layer and len(neighbourhood) < size:
            linked = {other for word in layer for other in links[word]}
            layer = sorted(linked.difference(neighbourhood), key=rank.__getitem__)
            neighbourhood += layer
        ids += neighbourhood[:size]
        ids += [0] * (size - len(neighbourhood))
    return ids


class GraphCNN(Network):
    """HR-DGCNN (Peng et al. 2018): convolutions over a graph of words, with a recursively regularised output."""

    def __init__(
        self, words: nn.Embedding, size: int, filters: int, penalty: float, taxonomy: Taxonomy, config: TrainConfig
    ) -> None:
        super().__init__(4 * filters, len(taxonomy), config)
        self.words = words
        self.within = nn.Linear(size * words.embedding_dim, filters)
        self.across = nn.ModuleList(
            nn.Conv1d(inputs, 2 * filters, _KERNEL_WIDTH, padding="same") for inputs in (filters, 2 * filters)
        )
        self.dense = nn.Linear(3 * filters, self.size)
        edges = np.array(taxonomy.children[:-1].nonzero())  # (2, edges): parents and children, without the root
        self.register_buffer("edges", torch.tensor(edges).long(), persistent=False)
        self._subgraph_words = size
        self._penalty = penalty

    def forward(self, observations: dict[str, Tensor]) -> Reading:
        ids = observations["document"].long().unflatten(1, (-1, self._subgraph_words))  # (B, subgraphs, words)
        mask = ids[:, :, 0] > 0
        responses = self.within(self.words(ids[mask]).flatten(1)).relu()
        first = responses.new_zeros(*mask.shape, responses.shape[1]).index_put((mask,), responses).mT
        states = first  # (B, filters, subgraphs)
        for convolution in self.across:
            states = nn.functional.max_pool1d(convolution(states).relu(), 2, ceil_mode=True)
        pooled = torch.cat([first.amax(2), states.amax(2)], 1)
        reading = self.reading(self.dense(pooled).relu())
        return reading._replace(loss=lambda gold: reading.loss(gold) + self._penalty * self.recursive_penalty())

    def recursive_penalty(self) -> Tensor:
        """Half the squared distance between each label's output weights and its parents'."""
        parents, children = self.get_buffer("edges")
        differences = self.flat.weight.index_select(0, parents) - self.flat.weight.index_select(0, children)
        return differences.square().sum() / 2
