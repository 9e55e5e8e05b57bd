"""sb3-contrib's MaskablePPO as a stage of training."""

import math
from typing import Any

import numpy as np
from sb3_contrib import MaskablePPO
from stable_baselines3.common.logger import Logger
from torch import nn

from htc_gym.agents.learning.loop import Method
from htc_gym.agents.learning.optimizers import Optimizer
from htc_gym.agents.policies.sb3_extractor import prepare_for_ppo
from htc_gym.config.settings import TrainConfig
from htc_gym.envs.sb3_vec import make_vec_env
from htc_gym.envs.task import Task
from htc_gym.utils.progress import track

# A small corpus is gone through several times in an epoch, so that an epoch still moves the weights.
_FEWEST_ROLLOUTS_AN_EPOCH = 4
# The tag for each key in SB3's record of an episode.
_EPISODE_CURVES = {"r": "rollout/ep_rew_mean", "l": "rollout/ep_len_mean", "questions": "rollout/questions"}
_TRAIN_CURVES = ("loss", "value_loss", "approx_kl", "clip_fraction", "explained_variance")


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
        prepare_for_ppo(policy)
        self._rollout_steps = options.n_envs * options.n_steps
        self._use_masks = masks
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
            stats_window_size=self._rollout_steps,
            device=next(policy.parameters()).device,
        )
        self._ppo.set_logger(Logger(None, []))
        # An epoch has as many steps as placing every document's gold labels and stopping would take.
        epoch_steps = task.gold("train").nnz + len(task.corpus.train)
        self._rollouts = max(math.ceil(epoch_steps / self._rollout_steps), _FEWEST_ROLLOUTS_AN_EPOCH)
        minibatches_per_pass = math.ceil(self._rollout_steps / options.minibatch)
        self.updates = self._rollouts * options.passes * minibatches_per_pass

    def train_epoch(self, title: str, optimizer: Optimizer, steps: int | None) -> tuple[dict[str, float], int]:
        rollouts = self._rollouts
        if steps is not None:
            rollouts = math.ceil(steps / self._rollout_steps)
            optimizer.pace = self._rollout_steps * self._rollouts / self.updates
        ppo = self._ppo
        ppo.policy.optimizer = optimizer
        ppo.env.seed(np.random.randint(2**31))
        for rollout in track(range(rollouts), title):
            ppo.learn(
                self._rollout_steps,
                log_interval=None,
                reset_num_timesteps=rollout == 0,
                use_masking=self._use_masks,
            )
        return self._curves(), rollouts * self._rollout_steps

    def _curves(self) -> dict[str, float]:
        """Return what SB3 recorded of its latest update and episodes, under our tags."""
        recorded = self._ppo.logger.name_to_value
        curves = {f"train/{name}": float(recorded[f"train/{name}"]) for name in _TRAIN_CURVES}
        curves["train/policy_loss"] = float(recorded["train/policy_gradient_loss"])
        curves["train/entropy"] = -float(recorded["train/entropy_loss"])
        for key, tag in _EPISODE_CURVES.items():
            values = [episode[key] for episode in self._ppo.ep_info_buffer if key in episode]
            if values:
                curves[tag] = float(np.mean(values))
        return curves
