"""Supervised training on the gold labels."""

from torch import Tensor

from htc_gym.agents.learning.losses import Measures
from htc_gym.agents.learning.minibatches import MinibatchMethod
from htc_gym.agents.policies.base import Actor, Encoded


class Supervised(MinibatchMethod):
    name = "supervised"

    def batch_loss(self, rows: Tensor) -> tuple[Measures, int]:
        assert self._supervised_loss is not None
        gold = self._env.all_gold.dense(rows)
        measures = self._supervised_loss(self.policy.encode(self._read(rows)), gold)
        # It counts the steps that placing the gold labels and stopping would take, so that all stages share an axis.
        return measures | {"train/loss": measures["train/supervised_loss"]}, int(gold.sum()) + len(rows)

    def actor(self, encoded: Encoded) -> Actor:
        return self.policy.as_supervised_actor(encoded)
