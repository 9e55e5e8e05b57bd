"""What every agent provides."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from htc_gym.encoders.base import Encoder, Features
from htc_gym.envs.task import Task
from htc_gym.runs.config import TrainConfig
from htc_gym.runs.store import State
from htc_gym.runs.tracking import Tracker


class Stage(NamedTuple):
    """How a stage of training ended: the epoch that was kept, and its dev scores if there is a dev split."""

    name: str
    epochs: int
    dev: dict[str, float]


class Agent(ABC):
    """Built from its settings and a fitted encoder, then either fitted or given a saved state."""

    def __init__(self, config: TrainConfig, encoder: Encoder) -> None:
        self.config = config
        self.encoder = encoder

    @classmethod
    def defaults(cls, encoder: str | None) -> dict[str, Any]:
        """The settings that apply where the user gave none. `encoder` is the user's choice, if any."""
        return {"encoder": "sparse"}

    @abstractmethod
    def fit(self, task: Task, tracker: Tracker) -> list[Stage]:
        """Train on the task's train split, choosing only by its dev split."""

    @abstractmethod
    def predict(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        """For a batch of documents: the labels placed, bool `(N, L)`, and each label's logit of being gold."""

    @abstractmethod
    def get_state(self) -> State:
        """All that `fit` learned."""

    @abstractmethod
    def set_state(self, state: State) -> None:
        """Take what `get_state` gave, in place of fitting."""
