"""`flat`: one sigmoid for each label, trained on the gold labels alone."""

from htc_gym.agents.policy_agent import PolicyAgent, TrainingPlan
from htc_gym.learning.losses import flat_loss
from htc_gym.policies.flat import Flat


class FlatAgent(PolicyAgent):
    adds_ancestors = is_baseline = True

    def plan(self) -> TrainingPlan:
        return TrainingPlan(Flat(self.encoder, self.config, self._backend), flat_loss)
