"""The reference lines: a random policy, and one that is shown the gold labels."""

import zlib

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import pad

from htc_gym.agents.base import Agent
from htc_gym.agents.stepwise import StepwiseAgent
from htc_gym.encoders.base import Features
from htc_gym.envs.rules import Rules, target_labels
from htc_gym.envs.task import Task
from htc_gym.learning.loop import Stage
from htc_gym.policies.base import Encoded, View
from htc_gym.rollouts.play import decide
from htc_gym.runs.store import State
from htc_gym.runs.tracking import Tracker
from htc_gym.utils.arrays import Backend
from htc_gym.utils.errors import InputError


class _LearnsNothing(Agent):
    def fit(self, task: Task, tracker: Tracker) -> list[Stage]:
        return []

    def get_state(self) -> State:
        return {}

    def set_state(self, state: State) -> None:
        """There is nothing to learn."""


class RandomAgent(_LearnsNothing, StepwiseAgent):
    """Every legal action is as likely. The draw is seeded by the observation, so the batch plays no part in it."""

    def action_values(self, observations: dict[str, np.ndarray], masks: np.ndarray) -> np.ndarray:
        seeds = (
            zlib.crc32(b"".join(part.tobytes() for part in row)) for row in zip(*observations.values(), strict=True)
        )
        return np.array([np.random.default_rng([self.config.seed, seed]).random(masks.shape[1]) for seed in seeds])


class OracleAgent(_LearnsNothing):
    """Places the gold labels, as far as the limits allow. Under a limit it is greedy, and so not always the best."""

    def predict(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        raise InputError("the oracle reads the gold labels, so it can be evaluated but cannot predict")

    def place_gold(self, listed: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        taxonomy = self.encoder.taxonomy
        gold = torch.tensor(target_labels(taxonomy, self.config, listed).toarray())

        def values(_: Encoded, view: View) -> Tensor:
            # Under `ancestors="any"` the way to a gold label may lead through one that is not.
            wanted = gold[view.documents] & ~view.placed
            on_the_way = torch.tensor(taxonomy.close((wanted & ~view.mask[:, :-1]).numpy()).toarray())
            return pad(torch.where(wanted, 2.0, 2.0 * on_the_way - 1), (0, 1))

        rules = Rules(taxonomy, self.config, Backend(torch.device("cpu")))
        return decide(values, Encoded(gold, None), rules)
