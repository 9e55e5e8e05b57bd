"""`maskable-ppo`, and `ppo`, which is the same algorithm trained without the masks."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from htc_gym.agents.learning.losses import imitation_loss
from htc_gym.agents.learning.ppo import Ppo
from htc_gym.agents.policies.ppo import LabelScoring, PolicyExtractor, StockMlp, label_critic
from htc_gym.agents.policy_agent import TrainingPlan
from htc_gym.agents.self_critical import SelfCriticalAgent, acts_on_shortlists
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import Settings


class MaskablePpoAgent(SelfCriticalAgent):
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
    flat_on_a_scale = shares_training = False

    @classmethod
    def defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        if settings.get("ask") is not None:
            raise InputError("with `ask`, PPO needs the masks. Use maskable-ppo")
        if not acts_on_shortlists(settings):
            # The rollouts are small, since a trained encoder reads the document again at every step.
            return {"rl_learning_rate": 3e-4, "rl_epochs": 2, "agent_options": {"n_envs": 32, "minibatch": 128}}
        if settings.get("agent_options", {}).get("policy", cls.Options.model_fields["policy"].default) == "mlp":
            return {"encoder": "evidence", "rl_learning_rate": 1e-4}
        return {"encoder": "evidence", "reward": "rare", "rl_learning_rate": 0.005}

    def plan(self) -> TrainingPlan:
        if self.options.policy == "mlp":
            mlp = StockMlp(self.encoder, self.config, self.options.layers)
            loss, network = partial(imitation_loss, mlp, self.rules), mlp.sb3()
            return TrainingPlan(mlp, loss, partial(Ppo, network=network, options=self.options, masks=self.masked))
        plan = super().plan()
        plan.policy.critic = label_critic()  # As a part of the policy, it is saved and resumed with it.
        network = LabelScoring(self.encoder, plan.policy.critic, PolicyExtractor, actor=plan.policy)
        return plan._replace(reinforcement=partial(Ppo, network=network, options=self.options, masks=self.masked))


class PpoAgent(MaskablePpoAgent):
    """An illegal action ends a training episode. It still predicts through the masks, as every agent does."""

    class Options(MaskablePpoAgent.Options):
        policy: Literal["label", "mlp"] = "mlp"

    masked = False
