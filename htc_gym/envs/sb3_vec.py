"""The batched environment behind SB3's VecEnv interface."""

import inspect
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env import VecEnv, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from htc_gym.envs.task import Source, task_settings
from htc_gym.envs.vector import HTCVectorEnv

_FINAL_INFO = ("f1", "illegal_action", "document_id", "questions")


def make_vec_env(data: Source, /, n_envs: int = 1, seed: int | None = None, **arguments: Any) -> VecEnv:
    """Make an env for Stable-Baselines3 that steps all its rows at once and gives MaskablePPO its masks.

    Args:
        data: An env id, an env definition, a corpus folder or a file.
        n_envs: The number of rows.
        seed: Seeds the order of the documents.
        **arguments: Those of the env, such as `split`, `encoder` or `reward`.

    Returns:
        A `VecEnv` inside a `VecMonitor`. A finished row restarts at once. Its `action_masks()` gives the legal actions
        of all rows.

    Raises:
        InputError: If the data or a setting cannot be used.

    Example:
        >>> from htc_gym.sb3 import make_vec_env
        >>> make_vec_env("HTC-Synthetic-v0", n_envs=4, seed=0).reset()["document"].shape
        (4, 256)
    """
    batch = HTCVectorEnv(n_envs, autoreset_mode=AutoresetMode.SAME_STEP, **task_settings(data, arguments))
    env = _VecEnv(batch)
    if seed is not None:
        env.seed(seed)
    info_keywords = () if batch.ask is None else ("questions",)
    return _Monitor(env, info_keywords=info_keywords)


class _Monitor(VecMonitor):
    """SB3's wrappers cannot be copied as they are: they list their class's members, and forward every other name."""

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "class_attributes"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, class_attributes=dict(inspect.getmembers(type(self))))


class _VecEnv(VecEnv):
    def __init__(self, env: HTCVectorEnv) -> None:
        self._env = env
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> VecEnvObs:
        # SB3 keeps a dict of options for each row, and the env takes a list of rows for each option.
        options = {}
        for key in set().union(*self._options):
            options[key] = [row_options.get(key) for row_options in self._options]
        observations, _ = self._env.reset(seed=self._seeds[0], options=options)
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, info = self._env.step(self._actions)
        ended = terminated | truncated
        final = info.get("final_info", {})
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for row in np.flatnonzero(ended):
            infos[row] = {key: final[key][row].item() for key in _FINAL_INFO if key in final}
            infos[row]["terminal_observation"] = info["final_obs"][row]
            infos[row]["TimeLimit.truncated"] = not terminated[row]
        return observations, rewards.astype(np.float32), ended, infos

    def action_masks(self) -> np.ndarray:
        return self._env.action_masks()

    def close(self) -> None:
        self._env.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self._env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise NotImplementedError("the rows are one env, and have no attributes of their own")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name != "action_masks":
            raise NotImplementedError("the rows are one env, and action_masks is their only method")
        return list(self._env.action_masks()[list(self._get_indices(indices))])

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
