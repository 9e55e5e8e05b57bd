"""`hilap`, as its paper trains it, and `hilap-sl`, which stops after the supervised stage."""

from functools import partial

from htc_gym.agents.learning.losses import hilap_loss
from htc_gym.agents.learning.self_critical import SelfCritical
from htc_gym.agents.policies.hilap import HiLAP
from htc_gym.agents.policy_agent import PolicyAgent, TrainingPlan
from htc_gym.config.settings import TrainConfig


class HiLAPAgent(PolicyAgent):
    def plan(self) -> TrainingPlan:
        return hilap_plan(HiLAP(self.encoder, self.config, self._backend), self.config)


class SupervisedHiLAPAgent(HiLAPAgent):
    def plan(self) -> TrainingPlan:
        return super().plan()._replace(reinforcement=None)


def hilap_plan(policy: HiLAP, config: TrainConfig) -> TrainingPlan:
    """Supervised pre-training, and then the policy gradient with the supervised loss mixed in."""
    loss = partial(hilap_loss, policy, config.flat_weight)
    return TrainingPlan(policy, loss, partial(SelfCritical, supervised_loss=loss))
