"""Lets SB3's stock `MultiInputPolicy` read the `sparse` encoder's observations.

Its default extractor keeps one module for each key in a `ModuleDict`, which refuses the key `values`. Programs read
that key, so it cannot be renamed, and SB3 offers an env no way to choose the extractor. Importing this module therefore
makes SB3 build `BagExtractor` in place of its default, for just those spaces on which the default would raise.
"""

from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor
from torch import Tensor, nn

_BAG_KEYS = {"indices", "values"}
_EMBEDDING_SIZE = 64


class BagObservations(spaces.Dict):
    """A space with those keys. It has a class here so that loading a saved SB3 model imports this module."""


class BagExtractor(BaseFeaturesExtractor):
    """Embeds the sparse vector, whose indices would mean nothing as magnitudes, and flattens the other keys."""

    def __init__(self, observation_space: Any) -> None:
        others = [key for key in observation_space if key not in _BAG_KEYS]
        size = _EMBEDDING_SIZE + sum(get_flattened_obs_dim(observation_space[key]) for key in others)
        super().__init__(observation_space, size)
        self._others = others
        vocabulary_size = int(observation_space["indices"].high.max()) + 1
        self.bag = nn.EmbeddingBag(vocabulary_size, _EMBEDDING_SIZE, mode="sum", padding_idx=0)
        nn.init.normal_(self.bag.weight, std=0.3)

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        document = self.bag(observations["indices"].long(), per_sample_weights=observations["values"])
        others = [observations[key].flatten(1) for key in self._others]
        return torch.cat([document, *others], 1)


def _choose_extractor(cls: type, observation_space: Any = (), *_: Any, **__: Any) -> Any:
    if cls is CombinedExtractor and _BAG_KEYS.issubset(observation_space):
        return BagExtractor(observation_space)
    return object.__new__(cls)


CombinedExtractor.__new__ = _choose_extractor  # type: ignore[method-assign]
