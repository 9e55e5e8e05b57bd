"""Stable-Baselines3 glue: a natively batched VecEnv, a features extractor, and a callback that logs our metrics."""

import inspect
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from htc_gym.agents.policies.sb3_extractor import EncoderExtractor
from htc_gym.envs.sb3_vec import make_vec_env
from htc_gym.envs.task import Source
from htc_gym.evaluation.policies import PolicyScorer
from htc_gym.runs.tracking import eval_tags

__all__ = ["EncoderExtractor", "F1Callback", "make_vec_env"]


class F1Callback(BaseCallback):
    """Scores the greedy policy on every document of a split, under the `eval/` tags that `htc-gym train` uses.

    It passes masks to an algorithm that takes them, which SB3's own `EvalCallback` does not.

    Args:
        data: An env id, an env definition, a corpus folder or a file.
        eval_freq: Env steps between evaluations, counted over all envs. The start and the end are scored too.
        split: The split to score.
        **settings: The same settings as the training env's, such as `encoder`.

    Attributes:
        scores: The latest metrics, as `htc_gym.evaluate` returns them.

    Raises:
        InputError: If the data or a setting cannot be used.

    Example:
        >>> from sb3_contrib import MaskablePPO
        >>> from htc_gym.sb3 import F1Callback, make_vec_env
        >>> callback = F1Callback("HTC-Synthetic-v0", eval_freq=1000)
        >>> env = make_vec_env("HTC-Synthetic-v0", n_envs=8)
        >>> model = MaskablePPO("MultiInputPolicy", env, gamma=1, n_steps=8).learn(64, callback=callback)
        >>> "samples_f1" in callback.scores
        True
    """

    def __init__(self, data: Source, /, eval_freq: int = 10_000, split: str = "dev", **settings: Any) -> None:
        super().__init__()
        self._score = PolicyScorer(data, split, settings)
        self._eval_freq = eval_freq
        self._last_eval_step = 0
        self.scores: dict[str, float] = {}

    def _on_training_start(self) -> None:
        self._evaluate()

    def _on_step(self) -> bool:
        if self.num_timesteps - self._last_eval_step >= self._eval_freq:
            self._evaluate()
        return True

    def _on_training_end(self) -> None:
        self._evaluate()

    def _evaluate(self) -> None:
        takes_masks = "action_masks" in inspect.signature(self.model.predict).parameters
        normaliser = self.model.get_vec_normalize_env()

        def policy(observations: Any, masks: np.ndarray) -> np.ndarray:
            if normaliser is not None:
                observations = normaliser.normalize_obs(observations)
            mask_argument: dict[str, Any] = {"action_masks": masks} if takes_masks else {}
            actions, _ = self.model.predict(observations, deterministic=True, **mask_argument)
            return actions

        self.scores = self._score(policy)
        self._last_eval_step = self.num_timesteps
        for tag, value in eval_tags(self.scores).items():
            self.logger.record(tag, value)
        self.logger.dump(self.num_timesteps)
