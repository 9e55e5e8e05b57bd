"""What every agent provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.base import Encoder, Features
from htc_gym.envs.task import Task
from htc_gym.learning.loop import Stage
from htc_gym.runs.store import State
from htc_gym.runs.tracking import Tracker
from htc_gym.utils.validation import Settings, validate


class Agent(ABC):
    """Built from its settings and a fitted encoder, then either fitted or given a saved state.

    Attributes:
        Options: The settings that `agent_options` may hold. Their values are in `options`.
        adds_ancestors: Whether it takes every label with a positive logit, and then adds any missing ancestors.
    """

    Options: ClassVar[type[Settings]] = Settings
    adds_ancestors: ClassVar[bool] = False

    def __init__(self, config: TrainConfig, encoder: Encoder) -> None:
        self.config = config
        self.encoder = encoder
        self.options: Any = validate(self.Options, config.agent_options, "agent_options")

    @classmethod
    def defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that apply where the user's `settings` give none."""
        return {"encoder": "sparse"}

    @abstractmethod
    def fit(self, task: Task, tracker: Tracker) -> list[Stage] | None:
        """Train on the task's train split, choosing only by its dev split. The task serves wherever data is named."""

    @abstractmethod
    def predict(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        """For a batch of documents: the labels placed, bool `(N, L)`, and each label's logit of being gold."""

    @abstractmethod
    def get_state(self) -> State:
        """All that `fit` learned, as JSON values and NumPy arrays in dicts and lists."""

    @abstractmethod
    def set_state(self, state: State) -> None:
        """Take what `get_state` gave, in place of fitting."""
