"""`hmcn`: the HMCN-F network with its own supervised loss."""

from functools import partial
from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from htc_gym.agents.policy_agent import PolicyAgent, TrainingPlan
from htc_gym.learning.losses import hmcn_loss
from htc_gym.policies.hmcn import Hmcn
from htc_gym.utils.validation import Settings


class HmcnAgent(PolicyAgent):
    class Options(Settings):
        mix: Literal["logits", "probabilities"] = "logits"
        loss: Literal["mixed", "separate"] | None = None  # None is "mixed" for logits, and "separate" for probabilities
        batch_norm: bool = True
        units: PositiveInt = 384
        beta: float = Field(default=0.5, ge=0, le=1)
        violation_weight: NonNegativeFloat = 0.1

    adds_ancestors = is_baseline = True

    def plan(self) -> TrainingPlan:
        policy = Hmcn(self.encoder, self.config, self.options, self._backend)
        return TrainingPlan(policy, partial(hmcn_loss, policy.edges, self.options))
