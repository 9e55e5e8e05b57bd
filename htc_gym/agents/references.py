"""`oracle`: the score to expect from knowing the gold labels."""

import zlib

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import pad

from htc_gym.agents.base import Decisions, LearnsNothing
from htc_gym.agents.policies.base import Actor, View
from htc_gym.agents.rollouts.play import predict_greedily
from htc_gym.agents.stepwise import StepwiseAgent
from htc_gym.encoders.base import Features
from htc_gym.envs.rules import Rules, target_labels
from htc_gym.utils.arrays import Backend
from htc_gym.utils.errors import InputError


# JOINED `random`: the score to expect with no knowledge at all.
class RandomAgent(LearnsNothing, StepwiseAgent):
    """Takes any legal action with equal probability. The observation seeds the draw, so batching cannot change it."""

    def action_values(self, observations: dict[str, np.ndarray], masks: np.ndarray) -> np.ndarray:
        seeds = (
            zlib.crc32(b"".join(part.tobytes() for part in row)) for row in zip(*observations.values(), strict=True)
        )
        return np.array([np.random.default_rng([self.config.seed, seed]).random(masks.shape[1]) for seed in seeds])


class OracleAgent(LearnsNothing):
    """Places the gold labels, as far as the limits allow. Under a limit it is greedy, and so not always the best."""

    reads_gold = True

    def predict(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        raise InputError("the oracle reads the gold labels, so it can be evaluated but cannot predict")

    def decide_batch(self, features: Features, gold: sparse.csr_array | None = None) -> Decisions:
        if gold is None:
            return super().decide_batch(features)
        taxonomy = self.encoder.taxonomy
        targets = torch.tensor(target_labels(taxonomy, self.config, gold).toarray())

        def values(view: View) -> Tensor:
            # Under `ancestors="any"` the way to a gold label may lead through one that is not gold.
            wanted = targets[view.documents] & ~view.placed
            on_the_way = torch.tensor(taxonomy.close((wanted & ~view.mask[:, :-1]).numpy()).toarray())
            return pad(torch.where(wanted, 2.0, 2.0 * on_the_way - 1), (0, 1))

        rules = Rules(taxonomy, self.config, Backend(torch.device("cpu")))
        return self._as_decisions(*predict_greedily(Actor(len(targets), values), rules))
