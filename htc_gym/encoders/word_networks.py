"""`textcnn`, `han` and their like: word ids for the env, and the network that a policy reads them with."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import Split
from htc_gym.encoders.base import Features
from htc_gym.encoders.word_ids import WordIdsEncoder
from htc_gym.io.word_vectors import read_word_vectors
from htc_gym.runs.store import State
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

if TYPE_CHECKING:
    from torch import nn

    from htc_gym.encoders.networks.base import Network

_TRAINING = {"batch_size": 64, "learning_rate": 0.01, "rl_epochs": 2, "supervised_weight": 0.02}
_SENTENCE_END = re.compile(r"(?<=[.!?\u061f\u0964])\s+|[\u3002\uff01\uff1f]|\n\s*\n")


class _WordNetworkEncoder(WordIdsEncoder):
    class Options(WordIdsEncoder.Options):
        word_size: PositiveInt = 50
        vectors: Path | None = None

    # Only a network that is yet to be trained needs them, so they are not saved.
    _vectors: np.ndarray | None = None

    def fit(self, train: Split) -> Features:
        features = super().fit(train)
        if self.options.vectors is not None:
            found = read_word_vectors(self.options.vectors, self._ids, self._tokenize)
            if not found:
                raise InputError(f"{self.options.vectors} has a vector for none of the training words")
            log.info("%s has vectors for %d of the %d words", self.options.vectors.name, len(found), len(self._ids))
            self._word_size = len(next(iter(found.values())))
            self._vectors = np.full((self._words, self._word_size), np.nan, np.float32)
            self._vectors[[self._ids[word] for word in found]] = list(found.values())
        return features

    def get_state(self) -> State:
        return super().get_state() | {"word_size": self._word_size}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._word_size = state.get("word_size", self.options.word_size)

    def _table(self) -> "nn.Embedding":
        from htc_gym.encoders.networks.base import word_table

        return word_table(self._words, self._word_size, self._vectors)


class TextCnnEncoder(_WordNetworkEncoder):
    class Options(_WordNetworkEncoder.Options):
        widths: list[PositiveInt] = Field([3, 4, 5], min_length=1)
        filters: PositiveInt = 100

    training_defaults: ClassVar[dict[str, Any]] = _TRAINING | {"learning_rate": 0.008, "dropout": 0.2}

    def network(self, config: TrainConfig) -> "Network":
        from htc_gym.encoders.networks.textcnn import TextCNN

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
        size, left = self.options.sentence_words, self.options.max_tokens
        ids: list[int] = []
        for sentence in _SENTENCE_END.split(text):
            words = self._look_up(sentence)[:left]
            left -= len(words)
            ids += words + [0] * (-len(words) % size)
            if not left or len(ids) >= self._width:
                break
        return ids

    def network(self, config: TrainConfig) -> "Network":
        from htc_gym.encoders.networks.han import HAN

        return HAN(self._table(), self.options.sentence_words, self.options.units, len(self.taxonomy), config)


class HlstmEncoder(HanEncoder):
    class Options(HanEncoder.Options):
        units: PositiveInt = 100

    def network(self, config: TrainConfig) -> "Network":
        from htc_gym.encoders.networks.hlstm import HLSTM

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
        from htc_gym.encoders.networks.graph_cnn import subgraphs

        options = self.options
        return subgraphs(self._look_up(text), options.window, options.subgraphs, options.subgraph_words)

    def network(self, config: TrainConfig) -> "Network":
        from htc_gym.encoders.networks.graph_cnn import GraphCNN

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

    training_defaults: ClassVar[dict[str, Any]] = _TRAINING | {"rl_dropout": 0.5}

    def network(self, config: TrainConfig) -> "Network":
        from htc_gym.encoders.networks.bow_cnn import BowCNN

        options = self.options
        return BowCNN(self._table(), options.region, options.stride, options.segments, len(self.taxonomy), config)
