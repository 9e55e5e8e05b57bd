"""The spaces that every form of the environment shares, and the check that an action is one."""

from typing import Any

import numpy as np
from gymnasium import spaces

from htc_gym.config.settings import AskConfig
from htc_gym.encoders.base import Encoder
from htc_gym.utils.arrays import Array, Backend
from htc_gym.utils.errors import InputError, is_out_of_memory


def observation_space(encoder: Encoder, ask: AskConfig | None = None) -> spaces.Dict:
    labels = len(encoder.taxonomy)
    parts: dict[str, Any] = {"placed": spaces.MultiBinary(labels), "current": spaces.Discrete(labels + 1)}
    parts |= encoder.spaces()
    if ask is not None:
        parts |= {"answers": spaces.Box(-1, 1, (labels,), np.int8), "questions_left": spaces.Discrete(ask.budget + 1)}
        if ask.belief:
            parts["belief"] = spaces.Box(0, 1, (labels,), np.float32)
    if "values" not in parts:
        return spaces.Dict(parts)
    from htc_gym.envs.sb3_bag import BagObservations  # It loads torch, which the other envs need not.

    return BagObservations(parts)


def action_space(encoder: Encoder, ask: AskConfig | None = None) -> spaces.Discrete:
    return spaces.Discrete(len(encoder.taxonomy) * (1 if ask is None else 2) + 1)


def as_actions(given: Any, backend: Backend) -> Array:
    """Return int64 actions of the same shape. A whole number is an action, even an illegal one, and nothing else is."""
    try:
        values = backend.array(given.cpu() if backend.device is None and hasattr(given, "cpu") else given)
        if values.dtype == backend.xp.int64:
            return values
        with np.errstate(invalid="ignore"):
            actions = backend.array(values, backend.xp.int64)
        if (actions == values).all():
            return actions
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
    raise InputError(f"an action must be a whole number, but the env was given {given!r:.200}")
