"""Agents that predict by playing one greedy episode, which can then be explained step by step."""

import numpy as np
import torch

from htc_gym.agents.base import Agent
from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.base import Encoder, Features
from htc_gym.envs.rules import Rules
from htc_gym.rollouts.play import predict_greedily
from htc_gym.utils.arrays import Backend


class EpisodicAgent(Agent):
    """A subclass gives `make_actor`. Since it plays under the env's rules, it obeys the limits on labels."""

    def __init__(self, config: TrainConfig, encoder: Encoder, device: torch.device | None = None) -> None:
        super().__init__(config, encoder)
        self._backend = Backend(device or torch.device("cpu"))
        self.rules = Rules(encoder.taxonomy, config, self._backend)

    @torch.no_grad()
    def predict(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        return predict_greedily(self.make_actor(features), self.rules)
