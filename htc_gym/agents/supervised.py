"""`flat` and `hmcn`: the neural baselines, which are trained on the gold labels alone."""

from functools import partial
from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from htc_gym.agents.learning.losses import flat_loss, hmcn_loss
from htc_gym.agents.policies.flat import Flat, Hmcn
from htc_gym.agents.policy_agent import PolicyAgent, TrainingPlan
from htc_gym.utils.validation import Settings


class FlatAgent(PolicyAgent):
    """One sigmoid for each label."""

    adds_ancestors = True
    is_baseline = True

    def plan(self) -> TrainingPlan:
        return TrainingPlan(Flat(self.encoder, self.config, self._backend), flat_loss)


class HmcnAgent(PolicyAgent):
    """The HMCN-F network with its own loss."""

    class Options(Settings):
        mix: Literal["logits", "probabilities"] = "logits"
        loss: Literal["mixed", "separate"] | None = None  # None is "mixed" for logits, and "separate" for probabilities
        batch_norm: bool = True
        units: PositiveInt = 384
        beta: float = Field(default=0.5, ge=0, le=1)
        violation_weight: NonNegativeFloat = 0.1

    adds_ancestors = True
    is_baseline = True

    def plan(self) -> TrainingPlan:
        policy = Hmcn(self.encoder, self.config, self.options, self._backend)
        return TrainingPlan(policy, partial(hmcn_loss, policy.edges, self.options))
