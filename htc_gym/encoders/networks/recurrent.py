"""The base models that read the words of each sentence, and then the sentences: HAN and HLSTM."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.networks.base import Network, Reading


class HAN(Network):
    """HAN (Yang et al. 2016): a GRU with attention over each sentence's words, and another over the sentences."""

    def __init__(self, words: nn.Embedding, sentence_words: int, units: int, labels: int, config: TrainConfig) -> None:
        super().__init__(2 * units, labels, config)
        self.words = words
        self.sentence = _AttentiveGRU(words.embedding_dim, units)
        self.document = _AttentiveGRU(2 * units, units)
        self._sentence_words = sentence_words

    def forward(self, observations: dict[str, Tensor]) -> Reading:
        ids = observations["document"].long().unflatten(1, (-1, self._sentence_words))  # (B, sentences, words)
        word_mask = ids > 0
        sentence_mask = word_mask.any(2)
        words = self.dropout(self.words(ids[word_mask]))
        sentences = self.sentence(words, word_mask[sentence_mask])
        return self.reading(self.document(sentences, sentence_mask))


class _AttentiveGRU(nn.Module):
    """A bidirectional GRU whose states are summed by attention."""

    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        self.gru = nn.GRU(inputs, units, bidirectional=True)
        self.attention = nn.Sequential(nn.Linear(2 * units, 2 * units), nn.Tanh(), nn.Linear(2 * units, 1, bias=False))

    def forward(self, items: Tensor, mask: Tensor) -> Tensor:
        """`items` holds the sequences end to end, and bool `(N, longest)` `mask` their shape. Empty ones give 0."""
        zeros = items.new_zeros(len(mask), 2 * self.gru.hidden_size)
        if not len(items):
            return zeros
        lengths = mask.sum(1)
        is_filled = lengths > 0
        # Packing the items' indices gives the order that the GRU wants, with no padded copy of the items.
        indices = (mask.flatten().cumsum(0) - 1).view_as(mask)[is_filled]
        packed = pack_padded_sequence(indices, lengths[is_filled].cpu(), batch_first=True, enforce_sorted=False)
        order = packed.data
        output, _ = self.gru(packed._replace(data=items.index_select(0, order)))
        states = output.data  # (items, 2 * units)

        rows, positions = torch.where(mask)
        rows = rows[order]
        positions = positions[order]
        scores = zeros.new_full(mask.shape, -1e9).index_put((rows, positions), self.attention(states)[:, 0])
        weights = scores.softmax(1)[rows, positions, None]
        return zeros.index_add(0, rows, weights * states)


class HLSTM(Network):
    """HLSTM (Chen et al. 2016): an LSTM over each sentence's words and another over the sentences, each averaged."""

    def __init__(self, words: nn.Embedding, sentence_words: int, units: int, labels: int, config: TrainConfig) -> None:
        super().__init__(units, labels, config)
        self.words = words
        self.sentence = nn.LSTM(words.embedding_dim, units, batch_first=True)
        self.document = nn.LSTM(units, units, batch_first=True)
        self._sentence_words = sentence_words

    def forward(self, observations: dict[str, Tensor]) -> Reading:
        ids = observations["document"].long().unflatten(1, (-1, self._sentence_words))  # (B, sentences, words)
        sentence_mask = (ids > 0).any(2)
        sentence_mask[:, 0] = True  # An LSTM takes no empty batch, so an empty text is one empty sentence.
        ids = ids[sentence_mask]
        sentences = _mean_state(self.sentence, self.dropout(self.words(ids)), ids > 0)
        padded = sentences.new_zeros(*sentence_mask.shape, self.size).index_put((sentence_mask,), sentences)
        return self.reading(_mean_state(self.document, padded, sentence_mask))


def _mean_state(lstm: nn.LSTM, items: Tensor, mask: Tensor) -> Tensor:
    """Average the LSTM's states over the items that `mask` marks. Padding comes last, so it cannot affect those."""
    lengths = mask.sum(1, keepdim=True)
    longest = max(int(lengths.max()), 1)
    states, _ = lstm(items[:, :longest])
    return (states * mask[:, :longest, None]).sum(1) / lengths.clamp(min=1)
