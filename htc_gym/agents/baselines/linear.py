"""What the SVM baselines share: one weight vector for each label."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat
from scipy import sparse
from torch.nn.functional import pad

from htc_gym.agents.episodic import EpisodicAgent
from htc_gym.encoders.base import Features
from htc_gym.envs.task import Task
from htc_gym.learning.loop import Stage
from htc_gym.policies.base import Actor
from htc_gym.runs.store import State
from htc_gym.runs.tracking import Tracker
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import Settings


class LinearAgent(EpisodicAgent):
    """By default a label is placed if it, or any label below it, has a positive margin."""

    class Options(Settings):
        C: PositiveFloat = 1.0

    adds_ancestors = is_baseline = True

    @abstractmethod
    def solve(self, inputs: sparse.csr_array, gold: sparse.csr_array) -> Any:
        """Return the `(inputs, L)` weights. The last input is always 1, and `gold` is closed over ancestors."""

    def placement_logits(self, margins: np.ndarray) -> np.ndarray:
        """Turn `(N, L)` margins into action logits, which compete with a logit of 0 for STOP."""
        return self.encoder.taxonomy.raise_by_children(margins)

    def fit(self, task: Task, tracker: Tracker) -> list[Stage]:
        gold = task.taxonomy.close(task.split("train").gold)
        self.weights = sparse.csr_array(self.solve(_inputs(task.features("train")), gold), dtype=np.float32)
        return []

    def margins(self, features: Features) -> np.ndarray:
        return (_inputs(features) @ self.weights).toarray()

    def make_actor(self, features: Features) -> Actor:
        margins = self.margins(features)
        logits = pad(torch.tensor(self.placement_logits(margins)), (0, 1))
        return Actor(len(logits), lambda view: logits[view.documents], torch.tensor(margins))

    def get_state(self) -> State:
        return {"coefficients": self.weights}

    def set_state(self, state: State) -> None:
        self.weights = state["coefficients"]


def _inputs(features: Features) -> sparse.csr_array:
    if features.dtype.kind != "f":
        raise InputError("an SVM needs vectors, but this encoder gives ids. Use sparse, lsa, frozen:MODEL or run:RUN")
    inputs = sparse.hstack([sparse.csr_array(features), np.ones((features.shape[0], 1), np.float32)], format="csr")
    # liblinear takes only 32-bit indices.
    return sparse.csr_array(
        (inputs.data, inputs.indices.astype(np.int32), inputs.indptr.astype(np.int32)), inputs.shape
    )
