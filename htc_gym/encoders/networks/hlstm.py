"""HLSTM (Chen et al. 2016): an LSTM over the words of each sentence and another over the sentences, each averaged."""

from torch import Tensor, nn

from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.networks.base import Network, Reading


class HLSTM(Network):
    def __init__(self, words: nn.Embedding, sentence_words: int, units: int, labels: int, config: TrainConfig) -> None:
        super().__init__(units, labels, config)
        self.words, self._sentence_words = words, sentence_words
        self.sentence = nn.LSTM(words.embedding_dim, units, batch_first=True)
        self.document = nn.LSTM(units, units, batch_first=True)

    def forward(self, observations: dict[str, Tensor]) -> Reading:
        ids = observations["document"].long().unflatten(1, (-1, self._sentence_words))  # (B, sentences, words)
        sentences = (ids > 0).any(2)
        sentences[:, 0] = True  # An LSTM takes no empty batch, so an empty text is one empty sentence.
        vectors = _mean_state(self.sentence, self.dropout(self.words(ids[sentences])), ids[sentences] > 0)
        padded = vectors.new_zeros(*sentences.shape, self.size).index_put((sentences,), vectors)
        return self.reading(_mean_state(self.document, padded, sentences))


def _mean_state(lstm: nn.LSTM, items: Tensor, present: Tensor) -> Tensor:
    """Average the LSTM's states over the items present. Padding comes last, so it cannot affect those."""
    longest = max(int(present.sum(1).max()), 1)
    states = lstm(items[:, :longest])[0] * present[:, :longest, None]
    return states.sum(1) / present.sum(1, keepdim=True).clamp(min=1)
