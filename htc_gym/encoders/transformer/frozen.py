"""`frozen:MODEL`: each document embedded once by a Hugging Face encoder."""

import numpy as np
from gymnasium import spaces
from pydantic import NonNegativeInt, PositiveInt

from htc_gym.corpus import Documents, Split
from htc_gym.encoders.base import Features
from htc_gym.encoders.transformer.embedder import Embedder, EmbeddingEncoder
from htc_gym.encoders.transformer.options import EmbeddingOptions
from htc_gym.runs.store import State


class FrozenEncoder(EmbeddingEncoder):
    class Options(EmbeddingOptions):
        window: PositiveInt | None = None
        overlap: NonNegativeInt | None = None

    _embedder: Embedder

    def fit(self, train: Split) -> Features:
        features = self.transform_split(train.documents)
        self._size = features.shape[1]
        return features

    def transform(self, documents: Documents) -> Features:
        return self._embedder.embed(documents).clip(-1, 1)

    def transform_split(self, documents: Documents) -> Features:
        return self._embedder.embed_cached(documents).clip(-1, 1)

    def spaces(self) -> dict[str, spaces.Box]:
        return {"document": spaces.Box(-1, 1, (self._size,), np.float32)}

    def get_state(self) -> State:
        return {"size": self._size}

    def set_state(self, state: State) -> None:
        self._size = state["size"]

    def _reading(self) -> tuple[int | None, int | None, bool]:
        return self.options.window, self.options.overlap, True
