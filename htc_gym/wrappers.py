"""Wrappers that put observations and masks where other RL libraries look for them."""

from functools import partial
from typing import Any, Literal, NamedTuple, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from htc_gym.utils.errors import unknown

__all__ = ["FlatObservation", "MaskInObservation"]


class _Layout(NamedTuple):
    """Where a library looks for the observation and the mask, and the type of mask that it takes."""

    observation_key: str
    mask_key: str
    mask_dtype: Any


_STYLES = {
    "rllib": _Layout("observations", "action_mask", np.float32),
    "tianshou": _Layout("obs", "mask", np.bool),
    "torchrl": _Layout("observation", "action_mask", np.bool),
}


class MaskInObservation(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Adds the action mask to the observation.

    Args:
        env: One of our envs, wrapped or not.
        style: "rllib" gives `{"observations", "action_mask"}`, and "tianshou" `{"obs", "mask"}`. "torchrl" adds
            `action_mask` to a dict observation, and gives `{"observation", "action_mask"}` for a flat one.
            "tianshou" also drops `labels` from info, since its replay buffer cannot hold lists that vary in length.

    Raises:
        InputError: If `style` is none of these.

    Example:
        >>> import gymnasium as gym
        >>> from htc_gym.wrappers import MaskInObservation
        >>> observation, info = MaskInObservation(gym.make("HTC-Synthetic-v0"), "tianshou").reset(seed=0)
        >>> sorted(observation)
        ['mask', 'obs']
    """

    def __init__(self, env: gym.Env, style: Literal["rllib", "tianshou", "torchrl"] = "rllib") -> None:
        if style not in _STYLES:
            raise unknown("style", style, _STYLES)
        gym.utils.RecordConstructorArgs.__init__(self, style=style)
        super().__init__(env)
        self._style = style
        self._layout = _STYLES[style]
        self._adds_to_dict = style == "torchrl" and isinstance(env.observation_space, spaces.Dict)
        self._action_masks = env.get_wrapper_attr("action_masks")
        mask_space = spaces.Box(0, 1, self._action_masks().shape, self._layout.mask_dtype)
        self.observation_space = spaces.Dict(self._with_mask(env.observation_space, mask_space))

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        if self._style == "tianshou":
            info.pop("labels", None)
        return observation, reward, terminated, truncated, info

    def observation(self, observation: Any) -> dict[str, Any]:
        return self._with_mask(observation, self._action_masks().astype(self._layout.mask_dtype))

    def _with_mask(self, observation: Any, mask: Any) -> dict[str, Any]:
        """Put an observation and a mask, or their spaces, in one dict."""
        if self._adds_to_dict:
            return {**observation, self._layout.mask_key: mask}
        return {self._layout.observation_key: observation, self._layout.mask_key: mask}


class FlatObservation(gym.wrappers.TransformObservation):
    """Makes the observation one float32 vector: `current` one-hot (L + 1), then the document, then `placed` (L).

    The order is that of the sorted keys, so with the `sparse` encoder it is `current`, `indices`, `placed`, `values`.
    With `ask`, `answers` and any `belief` come first, and `questions_left` is one-hot.

    Args:
        env: One of our envs. To use `MaskInObservation` too, put that outside this one.

    Example:
        >>> import gymnasium as gym
        >>> from htc_gym.wrappers import FlatObservation
        >>> env = FlatObservation(gym.make("HTC-Synthetic-v0"))
        >>> env.reset(seed=0)[0].shape == (256 + 2 * len(env.unwrapped.taxonomy) + 1,)
        True
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        flat = spaces.flatten_space(env.observation_space)
        assert isinstance(flat, spaces.Box)
        space = spaces.Box(flat.low.astype(np.float32), flat.high.astype(np.float32), dtype=np.float32)
        super().__init__(env, partial(_flatten, env.observation_space), space)


def _flatten(space: spaces.Space, observation: Any) -> np.ndarray:
    return np.asarray(spaces.flatten(space, observation), np.float32)
