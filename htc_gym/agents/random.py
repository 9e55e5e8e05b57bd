"""`random`: the score to expect with no knowledge at all."""

import zlib

import numpy as np

from htc_gym.agents.base import LearnsNothing
from htc_gym.agents.stepwise import StepwiseAgent


class RandomAgent(LearnsNothing, StepwiseAgent):
    """Takes any legal action with equal probability. The observation seeds the draw, so batching cannot change it."""

    def action_values(self, observations: dict[str, np.ndarray], masks: np.ndarray) -> np.ndarray:
        seeds = (
            zlib.crc32(b"".join(part.tobytes() for part in row)) for row in zip(*observations.values(), strict=True)
        )
        return np.array([np.random.default_rng([self.config.seed, seed]).random(masks.shape[1]) for seed in seeds])
