"""Encoders that give a document's first words as ids, for a network that learns its own embeddings.

`word-ids` leaves that network to the policy. `textcnn`, `han` and their like each bring their own.
"""

import re
from collections import Counter
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from gymnasium import spaces
from pydantic import Field, NonNegativeFloat, PositiveInt

from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import Documents, Split
from htc_gym.encoders.base import Encoder, Features, keeps_word
from htc_gym.encoders.tokens import tokenize
from htc_gym.io.word_vectors import read_word_vectors
from htc_gym.runs.store import State
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log
from htc_gym.utils.validation import Settings

if TYPE_CHECKING:
    from torch import nn

    from htc_gym.encoders.networks.base import Network

UNKNOWN = 1
# The second stage is a compromise: biotools' dev split wants more noise in it, and that of Reuters less.
_TRAINING = {
    "batch_size": 64,
    "learning_rate": 0.01,
    "rl_epochs": 8,
    "rl_learning_rate": 0.002,
    "rl_dropout": 0.3,
    "supervised_weight": 0.1,
    "word_dropout": 10,
    "oversample": 0.03,
}
_SENTENCE_END = re.compile(r"(?<=[.!?\u061f\u0964])\s+|[\u3002\uff01\uff1f]|\n\s*\n")


class WordIdsEncoder(Encoder):
    """0 is padding, 1 is an unknown word, and the training words follow from the most frequent down."""

    class Options(Settings):
        max_tokens: PositiveInt = 256
        vocabulary: PositiveInt = 30_000

    def fit(self, train: Split) -> Features:
        texts = _texts(train.documents)
        counts = Counter(chain.from_iterable(map(self._tokenize, texts)))
        vocabulary = [word for word, _ in counts.most_common()]
        if self.fewest_documents > 1:
            distinct_texts = {frozenset(self._tokenize(text)) for text in texts}
            frequency = Counter(chain.from_iterable(distinct_texts))
            vocabulary = [word for word in vocabulary if frequency[word] >= self.fewest_documents]
        self._set_vocabulary(vocabulary[: self.options.vocabulary])
        return self.transform(train.documents)

    def transform(self, documents: Documents) -> Features:
        features = np.zeros((len(documents), self._width), np.int32)
        for row, text in zip(features, _texts(documents), strict=True):
            ids = self._arrange(text)[: len(row)]
            row[: len(ids)] = ids
        return features

    def spaces(self) -> dict[str, spaces.Box]:
        return {"document": spaces.Box(0, self._id_count - 1, (self._width,), np.int32)}

    def drop_words(self, features: Features, half_count: float) -> Features:
        """A dropped word becomes an unknown one."""
        assert isinstance(features, np.ndarray)
        ascending = np.sort(features, axis=1)
        document_counts = np.bincount(ascending[np.diff(ascending, prepend=-1) > 0])
        is_kept = keeps_word(document_counts[features], half_count)
        return np.where(is_kept, features, features.clip(max=UNKNOWN))

    def get_state(self) -> State:
        return {"vocabulary": list(self._ids), "token_rules": self.token_rules}

    def set_state(self, state: State) -> None:
        self._set_vocabulary(state["vocabulary"])
        self.token_rules = state["token_rules"]

    def _set_vocabulary(self, vocabulary: list[str]) -> None:
        self._ids = {word: word_id for word_id, word in enumerate(vocabulary, UNKNOWN + 1)}
        self._id_count = UNKNOWN + 1 + len(self._ids)

    @property
    def _width(self) -> int:
        """The number of ids in an observation."""
        return self.options.max_tokens

    def _tokenize(self, text: str) -> list[str]:
        return tokenize(text, self.token_rules)

    def _arrange(self, text: str) -> list[int]:
        """Return a text's ids in the order that the network reads them."""
        return self._look_up(text)

    def _look_up(self, text: str) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in self._tokenize(text)[: self.options.max_tokens]]


def _texts(documents: Documents) -> list[str]:
    if documents.kind != "texts":
        raise InputError("this encoder reads words, but these documents are vectors. Use evidence, sparse or lsa")
    return documents.full_texts()


class _WordNetworkEncoder(WordIdsEncoder):
    class Options(WordIdsEncoder.Options):
        word_size: PositiveInt = 50
        vectors: Path | None = None

    # Only a network that is yet to be trained needs them, so they are not saved.
    _vectors: np.ndarray | None = None

    def fit(self, train: Split) -> Features:
        features = super().fit(train)
        self._word_size = self.options.word_size
        if self.options.vectors is not None:
            self._read_vectors(self.options.vectors)
        return features

    def get_state(self) -> State:
        return super().get_state() | {"word_size": self._word_size}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._word_size = state["word_size"]

    def _read_vectors(self, path: Path) -> None:
        """Read pretrained word vectors, whose size overrides `word_size`. A word that has none gets a row of NaN."""
        vectors = read_word_vectors(path, self._ids, self._tokenize)
        if not vectors:
            raise InputError(f"{path} has a vector for none of the training words")
        log.info("%s has vectors for %d of the %d words", path.name, len(vectors), len(self._ids))
        rows = list(vectors.values())
        self._word_size = len(rows[0])
        self._vectors = np.full((self._id_count, self._word_size), np.nan, np.float32)
        self._vectors[[self._ids[word] for word in vectors]] = rows

    def _table(self) -> "nn.Embedding":
        from htc_gym.encoders.networks.base import word_table

        return word_table(self._id_count, self._word_size, self._vectors)


class TextCnnEncoder(_WordNetworkEncoder):
    class Options(_WordNetworkEncoder.Options):
        widths: list[PositiveInt] = Field([3, 4, 5], min_length=1)
        filters: PositiveInt = 100

    training_defaults: ClassVar[dict[str, Any]] = _TRAINING | {"learning_rate": 0.008, "dropout": 0.2}

    def network(self, config: TrainConfig) -> "Network":
        from htc_gym.encoders.networks.convolutional import TextCNN

        return TextCNN(self._table(), self.options.widths, self.options.filters, len(self.taxonomy), config)


class HanEncoder(_WordNetworkEncoder):
    """The ids are `sentences` rows of `sentence_words`, end to end. A longer sentence is cut into several."""

    class Options(_WordNetworkEncoder.Options):
        sentences: PositiveInt = 16
        sentence_words: PositiveInt = 20
        units: PositiveInt = 50

    training_defaults: ClassVar[dict[str, Any]] = _TRAINING | {"dropout": 0.2}

    @property
    def _width(self) -> int:
        return self.options.sentences * self.options.sentence_words

    def _arrange(self, text: str) -> list[int]:
        tokens_left = self.options.max_tokens
        ids: list[int] = []
        for sentence in _SENTENCE_END.split(text):
            words = self._look_up(sentence)[:tokens_left]
            tokens_left -= len(words)
            padding = -len(words) % self.options.sentence_words
            ids += words + [0] * padding
            if not tokens_left or len(ids) >= self._width:
                break
        return ids

    def network(self, config: TrainConfig) -> "Network":
        from htc_gym.encoders.networks.recurrent import HAN

        return HAN(self._table(), self.options.sentence_words, self.options.units, len(self.taxonomy), config)


class HlstmEncoder(HanEncoder):
    class Options(HanEncoder.Options):
        units: PositiveInt = 100

    def network(self, config: TrainConfig) -> "Network":
        from htc_gym.encoders.networks.recurrent import HLSTM

        return HLSTM(self._table(), self.options.sentence_words, self.options.units, len(self.taxonomy), config)


class GraphCnnEncoder(_WordNetworkEncoder):
    """The ids are `subgraphs` neighbourhoods of `subgraph_words` in the text's graph of words, end to end."""

    class Options(_WordNetworkEncoder.Options):
        window: int = Field(default=5, ge=2)
        subgraphs: PositiveInt = 64
        subgraph_words: PositiveInt = 5
        filters: PositiveInt = 64
        recursive_weight: NonNegativeFloat = 1e-3

    training_defaults: ClassVar[dict[str, Any]] = _TRAINING | {"learning_rate": 0.004, "dropout": 0.2}

    @property
    def _width(self) -> int:
        return self.options.subgraphs * self.options.subgraph_words

    def _arrange(self, text: str) -> list[int]:
        from htc_gym.encoders.networks.convolutional import subgraphs

        options = self.options
        return subgraphs(self._look_up(text), options.window, options.subgraphs, options.subgraph_words)

    def network(self, config: TrainConfig) -> "Network":
        from htc_gym.encoders.networks.convolutional import GraphCNN

        options = self.options
        return GraphCNN(
            self._table(), options.subgraph_words, options.filters, options.recursive_weight, self.taxonomy, config
        )


class BowCnnEncoder(_WordNetworkEncoder):
    """A word's vector is its weight in each filter, so `word_size` is the number of filters."""

    class Options(_WordNetworkEncoder.Options):
        word_size: PositiveInt = 256
        region: PositiveInt = 20
        stride: PositiveInt = 10
        segments: PositiveInt = 2

    training_defaults: ClassVar[dict[str, Any]] = _TRAINING | {
        "rl_epochs": 12,
        "rl_learning_rate": 0.003,
        "rl_dropout": 0.5,
        "supervised_weight": 0.02,
        "word_dropout": 20,
    }

    def network(self, config: TrainConfig) -> "Network":
        from htc_gym.encoders.networks.convolutional import BowCNN

        options = self.options
        return BowCNN(self._table(), options.region, options.stride, options.segments, len(self.taxonomy), config)
