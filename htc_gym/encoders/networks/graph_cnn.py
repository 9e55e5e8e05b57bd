"""HR-DGCNN (Peng et al. 2018): convolutions over a text's graph of words, with a recursively regularised output."""

from collections import Counter, defaultdict

import numpy as np
import torch
from torch import Tensor, nn

from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.networks.base import Network, Reading
from htc_gym.taxonomy import Taxonomy

_KERNEL_WIDTH = 5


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
