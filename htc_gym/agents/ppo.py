"""`maskable-ppo`, and `ppo`, which is the same algorithm trained without the masks."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from htc_gym.agents.learning.losses import SupervisedLoss, imitation_loss
from htc_gym.agents.learning.ppo import Ppo
from htc_gym.agents.policies.base import Policy
from htc_gym.agents.policies.ppo import LabelActorCritic, MlpPolicy, PolicyExtractor, make_critic
from htc_gym.agents.policy_agent import TrainingPlan
from htc_gym.agents.self_critical import SelfCriticalAgent, acts_on_shortlists
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import Settings


class MaskablePpoAgent(SelfCriticalAgent):
    """Trains the default agent's policy, or SB3's own MLP, with sb3-contrib's MaskablePPO.

    Attributes:
        masked: Whether training uses the action masks.
    """

    class Options(Settings):
        policy: Literal["label", "mlp"] = "label"
        layers: list[PositiveInt] = Field([256, 256])
        n_envs: PositiveInt = 256
        n_steps: int = Field(16, ge=2)
        minibatch: int = Field(512, ge=2)
        passes: PositiveInt = 2
        gae_lambda: float = Field(0.95, ge=0, le=1)
        clip_range: PositiveFloat = 0.2

    masked = True
    flat_on_a_scale = False
    shares_training = False

    @classmethod
    def defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        if settings.get("ask") is not None:
            raise InputError("with `ask`, PPO needs the masks. Use maskable-ppo")
        if not acts_on_shortlists(settings):
            # The rollouts are small, since a trained encoder reads the document again at every step.
            return {"rl_learning_rate": 3e-4, "rl_epochs": 2, "agent_options": {"n_envs": 32, "minibatch": 128}}
        default_policy = cls.Options.model_fields["policy"].default
        if settings.get("agent_options", {}).get("policy", default_policy) == "mlp":
            return {"encoder": "evidence", "rl_learning_rate": 1e-4}
        return {"encoder": "evidence", "reward": "rare", "rl_learning_rate": 0.005}

    def plan(self) -> TrainingPlan:
        if self.options.policy == "mlp":
            mlp = MlpPolicy(self.encoder, self.config, self.options.layers)
            return self._ppo_plan(mlp, partial(imitation_loss, mlp, self.rules), mlp.as_sb3_policy())
        plan = super().plan()
        plan.policy.critic = make_critic()  # As a part of the policy, it is saved and resumed with it.
        network = LabelActorCritic(self.encoder, plan.policy.critic, PolicyExtractor, actor=plan.policy)
        return self._ppo_plan(plan.policy, plan.supervised_loss, network)

    def _ppo_plan(self, policy: Policy, supervised_loss: SupervisedLoss | None, network: Any) -> TrainingPlan:
        """`network` is the form of `policy` that SB3 trains."""
        ppo = partial(Ppo, network=network, options=self.options, masks=self.masked)
        return TrainingPlan(policy, supervised_loss, ppo)


class PpoAgent(MaskablePpoAgent):
    """An illegal action ends a training episode. It still predicts through the masks, as every agent does."""

    class Options(MaskablePpoAgent.Options):
        policy: Literal["label", "mlp"] = "mlp"

    masked = False
