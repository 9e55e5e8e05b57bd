"""`maskable-ppo`, and `ppo`, which is the same algorithm trained without the masks."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from sb3_contrib import MaskablePPO
from stable_baselines3.common.logger import Logger

from htc_gym.agents.policy_agents import SelfCriticalAgent, on_evidence
from htc_gym.envs.sb3_vec import make_vec_env
from htc_gym.envs.task import Task
from htc_gym.learning.actor_critic import LabelScoring, StockMlp, label_critic
from htc_gym.learning.loop import Stage
from htc_gym.learning.optimizers import Optimizer
from htc_gym.learning.self_critical import Trainer
from htc_gym.policies.base import Policy
from htc_gym.policies.sb3_extractor import for_ppo
from htc_gym.utils.progress import track
from htc_gym.utils.validation import Settings

# A small corpus is gone through several times in an epoch, so that an epoch still moves the weights.
_FEWEST_ROLLOUTS_AN_EPOCH = 4
_CURVES = ("loss", "value_loss", "policy_gradient_loss", "approx_kl", "clip_fraction", "explained_variance")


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

    masked: ClassVar[bool] = True
    one_step_on_a_scale = False
    shares_training = False

    @classmethod
    def defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        if not on_evidence(settings):
            # Small rollouts, since a network may read the document again at every step.
            return {"rl_learning_rate": 3e-4, "rl_epochs": 2, "agent_options": {"n_envs": 32, "minibatch": 128}}
        if settings.get("agent_options", {}).get("policy", cls.Options.model_fields["policy"].default) == "mlp":
            return {"encoder": "evidence", "rl_learning_rate": 1e-4}
        return {"encoder": "evidence", "reward": "rare", "rl_learning_rate": 0.005}

    def network(self) -> Policy:
        if self.options.policy == "mlp":
            return StockMlp(self.encoder, self.config, self.options.layers, self.rules)
        policy = super().network()
        policy.critic = label_critic()
        return policy

    def reinforce(self, trainer: Trainer, task: Task) -> Stage:
        config, options, policy = self.config, self.options, self.policy
        for_ppo(policy)
        stock = policy.sb3() if isinstance(policy, StockMlp) else LabelScoring(self.encoder, policy, policy.critic)  # type: ignore[arg-type]
        size = options.n_envs * options.n_steps
        ppo = MaskablePPO(
            lambda *_: stock,  # type: ignore[arg-type]
            env := make_vec_env(task, options.n_envs),
            n_steps=options.n_steps,
            batch_size=options.minibatch,
            n_epochs=options.passes,
            gamma=1,
            gae_lambda=options.gae_lambda,
            clip_range=options.clip_range,
            ent_coef=config.entropy_weight,
            stats_window_size=size,
            device=self._backend.device,
        )
        ppo.set_logger(Logger(None, []))
        # As many steps as placing every document's gold labels and stopping would take.
        rollouts = max(math.ceil((task.gold("train").nnz + len(task.corpus.train)) / size), _FEWEST_ROLLOUTS_AN_EPOCH)

        def epoch(title: str, optimizer: Optimizer) -> tuple[dict[str, float], int]:
            stock.optimizer = optimizer  # type: ignore[assignment]
            env.seed(np.random.randint(2**31))
            for rollout in track(range(rollouts), title):
                ppo.learn(size, log_interval=None, reset_num_timesteps=not rollout, use_masking=self.masked)  # type: ignore[arg-type]
            logged = ppo.logger.name_to_value
            curves = {f"train/{name}": float(logged[f"train/{name}"]) for name in _CURVES}
            curves["train/entropy"] = -float(logged["train/entropy_loss"])
            for tag, key in (("rollout/ep_rew_mean", "r"), ("rollout/ep_len_mean", "l")):
                if ppo.ep_info_buffer:
                    curves[tag] = float(np.mean([episode[key] for episode in ppo.ep_info_buffer]))
            return curves, rollouts * size

        updates = rollouts * options.passes * math.ceil(size / options.minibatch)
        return trainer.stages.run("PPO", epoch, config.rl_epochs, updates, config.rl_learning_rate)


class PpoAgent(MaskablePpoAgent):
    """An illegal action ends a training episode. It still predicts through the masks, as every agent does."""

    class Options(MaskablePpoAgent.Options):
        policy: Literal["label", "mlp"] = "mlp"

    masked = False
