"""`self-critical`, the default agent."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from htc_gym.agents.hilap import hilap_plan
from htc_gym.agents.policy_agent import PolicyAgent, TrainingPlan
from htc_gym.corpus import coverage
from htc_gym.encoders.registry import encoder_class
from htc_gym.envs.task import Task
from htc_gym.learning.loop import Stage
from htc_gym.learning.losses import flat_loss
from htc_gym.learning.self_critical import SelfCritical
from htc_gym.policies.flat import Flat
from htc_gym.policies.hilap import ResidualHiLAP
from htc_gym.policies.placement import PlacementPolicy
from htc_gym.runs.tracking import Tracker

_FEW = 100


class SelfCriticalAgent(PolicyAgent):
    """The placement policy on shortlists of evidence. On any other encoder, HiLAP with the flat logits added.

    Attributes:
        flat_on_a_scale: Whether it uses the flat policy in place of HiLAP when the labels are an ordered scale. There
            is only one choice to make then, and F1 cannot reward a near miss.
    """

    keeps_better_stage = flat_on_a_scale = True
    needs_labels = False

    @classmethod
    def defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        if not acts_on_shortlists(settings):
            return {}
        # The policy has about a thousand weights. More documents teach it more than more rollouts do, up to these.
        training = {"rl_epochs": 2, "epoch_documents": 16_384, "rl_learning_rate": 0.01}
        # A small corpus needs all its rollouts to explore, so only a large one has fewer. A user's own sizes stand.
        if not settings.keys() & {"rollouts", "epoch_documents"}:
            training["epoch_rollouts"] = 65_536
        return {"encoder": "evidence", "reward": "rare"} | training

    def fit(self, task: Task, tracker: Tracker) -> list[Stage]:
        gold = task.gold("train")
        if not self.encoder.gives_shortlists or gold.shape[0] >= _FEW or coverage(task.taxonomy, gold) >= 0.5:
            return super().fit(task, tracker)
        # The evidence is mostly the taxonomy's own, and so few documents would teach the policy only their accidents.
        self.policy.prepare(task)
        return []

    def plan(self) -> TrainingPlan:
        if self.encoder.gives_shortlists:
            policy = PlacementPolicy(self.encoder.taxonomy, self.encoder.shortlist_size, self._backend)
            return TrainingPlan(policy, None, partial(SelfCritical, supervised_loss=None))
        if self.config.ordered and self.flat_on_a_scale:
            return TrainingPlan(Flat(self.encoder, self.config, self._backend), flat_loss)
        return hilap_plan(ResidualHiLAP(self.encoder, self.config, self._backend), self.config)


def acts_on_shortlists(settings: Mapping[str, Any]) -> bool:
    """Return whether the encoder that the user names, or else the default one, gives shortlists."""
    return encoder_class(settings.get("encoder", "evidence")).gives_shortlists
