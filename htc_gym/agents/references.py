"""`random` and `oracle`: the scores to expect with no knowledge at all, and from knowing the gold labels."""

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


class RandomAgent(LearnsNothing, StepwiseAgent):
    """Takes any legal action with equal probability. The observation seeds the draw, so batching cannot change it."""

    def action_values(self, observations: dict[str, np.ndarray], masks: np.ndarray) -> np.ndarray:
        values = np.empty(masks.shape)
        for row in range(len(masks)):
            observation = b"".join(part[row].tobytes() for part in observations.values())
            rng = np.random.default_rng([self.config.seed, zlib.crc32(observation)])
            values[row] = rng.random(masks.shape[1])
        return values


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

        def action_logits(view: View) -> Tensor:
            missing = targets[view.documents] & ~view.placed
            # Under `ancestors="any"` the way to a gold label may lead through one that is not gold.
            blocked = missing & ~view.mask[:, :-1]
            on_the_way = torch.tensor(taxonomy.close(blocked.numpy()).toarray())
            # 2 for a gold label, 1 for a label on the way to one, 0 for STOP and -1 for the others.
            label_logits = torch.where(missing, 2.0, torch.where(on_the_way, 1.0, -1.0))
            return pad(label_logits, (0, 1))

        rules = Rules(taxonomy, self.config, Backend(torch.device("cpu")))
        placed, logits = predict_greedily(Actor(len(targets), action_logits), rules)
        return self._as_decisions(placed, logits)
