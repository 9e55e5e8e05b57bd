"""An encoder's network as the features extractor of an SB3 policy."""

from collections.abc import Callable
from typing import Self

import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.base import Encoder


class EncoderExtractor(BaseFeaturesExtractor):
    """An SB3 features extractor that trains an encoder's network, such as a TextCNN, inside your own policy.

    Its `(N, embedding + 2L + 1)` features are the document's embedding, `placed`, and `current` as a one-hot vector.
    A dense frozen vector is its own embedding.

    Args:
        observation_space: The env's, which SB3 passes.
        encoder: The env's: `env.unwrapped.encoder`, or `env.get_attr("encoder")[0]` from a VecEnv.
        config: The network's settings, if not the defaults.

    Raises:
        InputError: If the encoder's pretrained model cannot be loaded.

    Example:
        >>> import gymnasium as gym
        >>> from sb3_contrib import MaskablePPO
        >>> from htc_gym.sb3 import EncoderExtractor
        >>> env = gym.make("HTC-Synthetic-v0", encoder="textcnn")
        >>> extractor = {
        ...     "features_extractor_class": EncoderExtractor,
        ...     "features_extractor_kwargs": {"encoder": env.unwrapped.encoder},
        ... }
        >>> model = MaskablePPO("MultiInputPolicy", env, gamma=1, policy_kwargs=extractor)
        >>> type(model.policy.features_extractor.base).__name__
        'TextCNN'
    """

    def __init__(self, observation_space: spaces.Dict, encoder: Encoder, config: TrainConfig | None = None) -> None:
        document = observation_space.spaces.get("document")
        if isinstance(document, spaces.Box) and document.dtype.kind == "f":
            base = None
            size = document.shape[0]
        else:
            base = encoder.network(config or TrainConfig())
            size = base.size
            if config is None:
                prepare_for_ppo(base)
        super().__init__(observation_space, size + 2 * len(encoder.taxonomy) + 1)
        self.base = base

    def apply(self, fn: Callable[[nn.Module], None]) -> Self:
        """Do nothing. SB3's `ortho_init` calls this, and would otherwise overwrite pretrained weights."""
        return self

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        embedding = observations["document"] if self.base is None else self.base(observations).embedding
        current = observations["current"].flatten(1)
        return torch.cat([embedding, observations["placed"], current], 1)


def prepare_for_ppo(network: nn.Module) -> None:
    """Switch off dropout and sparse gradients. PPO compares probabilities across passes, and clips the gradient."""
    for part in network.modules():
        if isinstance(part, nn.Dropout):
            part.p = 0
        elif isinstance(part, nn.Embedding | nn.EmbeddingBag):
            part.sparse = False
