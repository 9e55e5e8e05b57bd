"""HR-DGCNN (Peng et al. 2018): convolutions over a text's graph of words, with a recursively regularised output."""

from collections import Counter, defaultdict

import numpy as np
import torch
from torch import Tensor, nn

from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.networks.base import Network, Reading
from htc_gym.taxonomy import Taxonomy

_WIDTH = 5


def subgraphs(words: list[int], window: int, count: int, size: int) -> list[int]:
    """The neighbourhoods of the `count` best-connected words, `size` words each with 0 as padding, end to end.

    Two words are linked if they come within one window. A neighbourhood is its word, then the others breadth first,
    and within a layer by their own number of links.
    """
    links: dict[int, Counter[int]] = defaultdict(Counter)
    for place, word in enumerate(words):
        links[word].update(other for other in words[max(place - window + 1, 0) : place + window] if other != word)
    ranked = sorted(links, key=lambda word: (-len(links[word]), -links[word].total()))
    rank, ids = {word: place for place, word in enumerate(ranked)}, []
    for centre in ranked[:count]:
        found, layer = [centre], [centre]
        while layer and len(found) < size:
            layer = sorted({other for word in layer for other in links[word]}.difference(found), key=rank.__getitem__)
            found += layer
        ids += [*found, *[0] * size][:size]
    return ids


class GraphCNN(Network):
    def __init__(
        self, words: nn.Embedding, size: int, filters: int, penalty: float, taxonomy: Taxonomy, config: TrainConfig
    ) -> None:
        super().__init__(4 * filters, len(taxonomy), config)
        self.words, self._size, self._penalty = words, size, penalty
        self.within = nn.Linear(size * words.embedding_dim, filters)
        self.across = nn.ModuleList(nn.Conv1d(n * filters, 2 * filters, _WIDTH, padding="same") for n in (1, 2))
        self.dense = nn.Linear(3 * filters, self.size)
        self.register_buffer("edges", torch.tensor(np.array(taxonomy.children[:-1].nonzero())).long(), persistent=False)

    def forward(self, observations: dict[str, Tensor]) -> Reading:
        ids = observations["document"].long().unflatten(1, (-1, self._size))  # (B, subgraphs, size)
        present = ids[:, :, 0] > 0
        found = self.within(self.words(ids[present]).flatten(1)).relu()
        states = first = found.new_zeros(*present.shape, found.shape[1]).index_put((present,), found).mT
        for convolution in self.across:
            states = nn.functional.max_pool1d(convolution(states).relu(), 2, ceil_mode=True)
        reading = self.reading(self.dense(torch.cat([first.amax(2), states.amax(2)], 1)).relu())
        return reading._replace(loss=lambda gold: reading.loss(gold) + self._penalty * self.recursive_penalty())

    def recursive_penalty(self) -> Tensor:
        """Half the squared distance between each label's output weights and its parents'."""
        parents, children = (self.flat.weight.index_select(0, ends) for ends in self.get_buffer("edges"))
        return (parents - children).square().sum() / 2
