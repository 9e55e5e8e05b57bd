"""HAN (Yang et al. 2016): a GRU with attention over the words of each sentence, and another over the sentences."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.networks.base import Network, Reading


class HAN(Network):
    def __init__(self, words: nn.Embedding, sentence_words: int, units: int, labels: int, config: TrainConfig) -> None:
        super().__init__(2 * units, labels, config)
        self.words, self._sentence_words = words, sentence_words
        self.sentence, self.document = _Attend(words.embedding_dim, units), _Attend(2 * units, units)

    def forward(self, observations: dict[str, Tensor]) -> Reading:
        ids = observations["document"].long().unflatten(1, (-1, self._sentence_words))  # (B, sentences, words)
        present = ids > 0
        sentences = present.any(2)
        vectors = self.sentence(self.dropout(self.words(ids[present])), present[sentences])
        return self.reading(self.document(vectors, sentences))


class _Attend(nn.Module):
    """A bidirectional GRU whose states are summed by attention."""

    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        self.gru = nn.GRU(inputs, units, bidirectional=True)
        self.attention = nn.Sequential(nn.Linear(2 * units, 2 * units), nn.Tanh(), nn.Linear(2 * units, 1, bias=False))

    def forward(self, items: Tensor, present: Tensor) -> Tensor:
        """`items` holds the sequences end to end, and bool `(N, longest)` `present` their shape. Empty ones give 0."""
        lengths, summed = present.sum(1), items.new_zeros(len(present), 2 * self.gru.hidden_size)
        if not len(items):
            return summed
        # Packing the items' numbers gives the order that the GRU wants, with no padded copy of the items.
        numbers = (present.flatten().cumsum(0) - 1).view_as(present)[lengths > 0]
        order = pack_padded_sequence(numbers, lengths[lengths > 0].cpu(), batch_first=True, enforce_sorted=False)
        states = self.gru(order._replace(data=items.index_select(0, order.data)))[0].data  # (items, 2 * units)
        rows, places = (part[order.data] for part in torch.where(present))
        scores = summed.new_full(present.shape, -1e9).index_put((rows, places), self.attention(states)[:, 0])
        return summed.index_add(0, rows, scores.softmax(1)[rows, places, None] * states)
