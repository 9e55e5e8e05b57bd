"""The base class of agents that act on an env's own observations, one step at a time."""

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
    """An `Agent` that predicts by taking the legal action of the highest value until it stops.

    A subclass gives `fit`, `action_values`, `get_state` and `set_state`. A label's score comes from how far its value
    was above STOP's.

    Args:
        config: Every setting of the run.
        encoder: The fitted encoder. Its `taxonomy` has the L labels.
        device: Where the rules of its episodes run. Leave it as None, which is the CPU.

    Raises:
        InputError: If `agent_options` do not fit `Options`, or `action_values` returns the wrong shape.

    Example:
        >>> import sys, types, numpy as np, htc_gym
        >>> class Common(htc_gym.StepwiseAgent):
        ...     def fit(self, task, tracker):
        ...         self.shares = task.gold("train").mean(axis=0)
        ...     def action_values(self, observations, masks):
        ...         return np.tile([*self.shares, 0.5], (len(masks), 1))  # STOP is last
        ...     def get_state(self):
        ...         return {"shares": self.shares}
        ...     def set_state(self, state):
        ...         self.shares = state["shares"]
        >>> sys.modules["mine"] = types.SimpleNamespace(Common=Common)  # As if it were saved in mine.py
        >>> model = htc_gym.HTCClassifier(agent="mine:Common")
        >>> model.fit(["mud boots", "snow boots", "a tote"], ["Shoes", "Shoes", "Bags"]).predict(["a satchel"])
        [['Shoes']]
    """

    @abstractmethod
    def action_values(self, observations: dict[str, np.ndarray], masks: np.ndarray) -> Any:
        """Give every action a value.

        Args:
            observations: The env's observations of N episodes, with the batch as the first axis of each array.
            masks: The legal actions, bool `(N, L + 1)`, with STOP last.

        Returns:
            `(N, L + 1)` values or logits, as an array or a tensor. Those of illegal actions are ignored.
        """

    def act(self, observations: dict[str, np.ndarray], masks: np.ndarray) -> np.ndarray:
        """Choose greedily. This method is a policy that `htc_gym.evaluate` can take.

        Args:
            observations: The env's observations of N episodes, with the batch as the first axis of each array.
            masks: The legal actions, bool `(N, L + 1)`, with STOP last.

        Returns:
            The `(N,)` legal actions of the highest value.
        """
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
