"""`frozen:MODEL`: each document embedded once by a Hugging Face encoder."""

import numpy as np
from gymnasium import spaces
from pydantic import NonNegativeInt, PositiveInt

from htc_gym.corpus import Documents, Split
from htc_gym.encoders.base import Encoder, Features
from htc_gym.encoders.transformer.embedder import Embedder
from htc_gym.runs.store import State
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.devices import resolve_device
from htc_gym.utils.validation import Settings


class WindowOptions(Settings):
    model: str
    window: PositiveInt = 256
    overlap: NonNegativeInt | None = None


class FrozenEncoder(Encoder):
    Options = WindowOptions

    def __init__(self, taxonomy: Taxonomy, options: dict, device: str) -> None:
        super().__init__(taxonomy, options, device)
        chosen = self.options
        self._embedder = Embedder(chosen.model, chosen.window, chosen.overlap, True, resolve_device(device))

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
