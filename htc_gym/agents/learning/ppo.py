"""sb3-contrib's MaskablePPO as a stage of training."""

import math
from typing import Any

import numpy as np
from sb3_contrib import MaskablePPO
from stable_baselines3.common.logger import Logger
from torch import nn

from htc_gym.agents.learning.loop import Method
from htc_gym.agents.learning.optimizers import Optimizer
from htc_gym.agents.policies.sb3_extractor import for_ppo
from htc_gym.config.settings import TrainConfig
from htc_gym.envs.sb3_vec import make_vec_env
from htc_gym.envs.task import Task
from htc_gym.utils.progress import track

# A small corpus is gone through several times in an epoch, so that an epoch still moves the weights.
_FEWEST_ROLLOUTS_AN_EPOCH = 4
_EPISODE_CURVES = {"r": "rollout/ep_rew_mean", "l": "rollout/ep_len_mean", "questions": "rollout/questions"}
_CURVES = ("loss", "value_loss", "policy_gradient_loss", "approx_kl", "clip_fraction", "explained_variance")


class Ppo(Method):
    """PPO with no discount, under our optimizer and our loop over epochs.

    Args:
        network: The form of `policy` that SB3 trains. The two share their weights.
        options: The `agent_options` of a PPO agent.
        masks: Whether training uses the action masks.
    """

    name = "PPO"

    def __init__(
        self, policy: nn.Module, task: Task, config: TrainConfig, network: Any, options: Any, masks: bool
    ) -> None:
        super().__init__(policy, task, config)
        for_ppo(policy)
        self._size, self._masked = options.n_envs * options.n_steps, masks
        self._ppo: Any = MaskablePPO(
            lambda *_: network,  # type: ignore[arg-type]
            make_vec_env(task, options.n_envs),
            n_steps=options.n_steps,
            batch_size=options.minibatch,
            n_epochs=options.passes,
            gamma=1,
            gae_lambda=options.gae_lambda,
            clip_range=options.clip_range,
            ent_coef=config.entropy_weight,
            stats_window_size=self._size,
            device=next(policy.parameters()).device,
        )
        self._ppo.set_logger(Logger(None, []))
        # An epoch has as many steps as placing every document's gold labels and stopping would take.
        steps = task.gold("train").nnz + len(task.corpus.train)
        self._rollouts = max(math.ceil(steps / self._size), _FEWEST_ROLLOUTS_AN_EPOCH)
        self.updates = self._rollouts * options.passes * math.ceil(self._size / options.minibatch)

    def train_epoch(self, title: str, optimizer: Optimizer) -> tuple[dict[str, float], int]:
        ppo = self._ppo
        ppo.policy.optimizer = optimizer
        ppo.env.seed(np.random.randint(2**31))
        for rollout in track(range(self._rollouts), title):
            ppo.learn(self._size, log_interval=None, reset_num_timesteps=not rollout, use_masking=self._masked)
        curves = {f"train/{name}": float(ppo.logger.name_to_value[f"train/{name}"]) for name in _CURVES}
        curves["train/entropy"] = -float(ppo.logger.name_to_value["train/entropy_loss"])
        for key, tag in _EPISODE_CURVES.items():
            if values := [episode[key] for episode in ppo.ep_info_buffer if key in episode]:
                curves[tag] = float(np.mean(values))
        return curves, self._rollouts * self._size
