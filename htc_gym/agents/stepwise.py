"""Agents that act on an env's own observations, one step at a time: the reference lines, and users' own."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from htc_gym.agents.episodic import EpisodicAgent
from htc_gym.encoders.base import Features
from htc_gym.policies.base import Actor, View
from htc_gym.utils.arrays import NUMPY
from htc_gym.utils.errors import InputError


class StepwiseAgent(EpisodicAgent):
    """Predicts by taking the legal action of the highest value until it stops.

    A label's score comes from how far its value was above STOP's.
    """

    @abstractmethod
    def action_values(self, observations: dict[str, np.ndarray], masks: np.ndarray) -> Any:
        """`(N, L + 1)` values or logits, as an array or a tensor. Those of illegal actions are ignored."""

    def act(self, observations: dict[str, np.ndarray], masks: np.ndarray) -> np.ndarray:
        """The greedy policy, as `htc_gym.evaluate` takes it."""
        return np.where(masks, self._values(observations, masks).numpy(), -np.inf).argmax(1)

    def make_actor(self, features: Features) -> Actor:
        observe = self.encoder.observer(features, NUMPY)

        def values(view: View) -> Tensor:
            state = {"placed": view.placed.numpy().view(np.int8), "current": view.current.numpy()}
            return self._values(observe(view.documents.numpy()) | state, view.mask.numpy())

        return Actor(features.shape[0], values)

    @torch.no_grad()
    def _values(self, observations: dict[str, np.ndarray], masks: np.ndarray) -> Tensor:
        values = torch.as_tensor(self.action_values(observations, masks.copy())).cpu().float()
        if values.shape != masks.shape:
            raise InputError(f"action_values must return the masks' shape {masks.shape}, not {tuple(values.shape)}")
        return values.nan_to_num(-1e8, 1e8, -1e8)
