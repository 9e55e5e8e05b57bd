"""Agents that predict by playing one greedy episode, which can then be explained step by step."""

from abc import abstractmethod

import numpy as np
import torch

from htc_gym.agents.base import Agent
from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.base import Encoder, Features
from htc_gym.envs.rules import Rules
from htc_gym.policies.base import Actor
from htc_gym.rollouts.play import predict_greedily
from htc_gym.utils.arrays import Backend


class EpisodicAgent(Agent):
    def __init__(self, config: TrainConfig, encoder: Encoder, device: torch.device | None = None) -> None:
        super().__init__(config, encoder)
        self._backend = Backend(device or torch.device("cpu"))
        self.rules = Rules(encoder.taxonomy, config, self._backend)

    @abstractmethod
    def make_actor(self, features: Features) -> Actor: ...

    @torch.no_grad()
    def predict(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        return predict_greedily(self.make_actor(features), self.rules)
