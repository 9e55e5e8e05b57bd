"""What passes in and out of every form of the env: its spaces, the check of actions, and the ids in `info`."""

from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import DependencyNotInstalled

from htc_gym.config.settings import AskConfig
from htc_gym.encoders.base import Encoder
from htc_gym.utils.arrays import Array, Backend
from htc_gym.utils.errors import InputError, is_out_of_memory


def observation_space(encoder: Encoder, ask: AskConfig | None = None) -> spaces.Dict:
    labels = len(encoder.taxonomy)
    parts: dict[str, Any] = {"placed": spaces.MultiBinary(labels), "current": spaces.Discrete(labels + 1)}
    parts |= encoder.spaces()
    if ask is not None:
        parts["answers"] = spaces.Box(-1, 1, (labels,), np.int8)
        parts["questions_left"] = spaces.Discrete(ask.budget + 1)
        if ask.belief:
            parts["belief"] = spaces.Box(0, 1, (labels,), np.float32)
    if "values" not in parts:
        return spaces.Dict(parts)
    from htc_gym.envs.sb3_bag import BagObservations  # It loads torch, which the other envs need not.

    return BagObservations(parts)


def action_space(encoder: Encoder, ask: AskConfig | None = None) -> spaces.Discrete:
    labels = len(encoder.taxonomy)
    questions = 0 if ask is None else labels
    return spaces.Discrete(labels + 1 + questions)


def as_actions(actions: Any, backend: Backend) -> Array:
    """Return int64 actions of the same shape. A whole number is an action, even an illegal one, and nothing else is."""
    try:
        is_tensor_for_numpy = backend.device is None and hasattr(actions, "cpu")
        values = backend.array(actions.cpu() if is_tensor_for_numpy else actions)
        if values.dtype == backend.xp.int64:
            return values
        with np.errstate(invalid="ignore"):
            integers = backend.array(values, backend.xp.int64)
        if (integers == values).all():
            return integers
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
    raise InputError(f"an action must be a whole number, but the env was given {actions!r:.200}")


class Unconvertible(np.ndarray):
    """An array of strings or of objects, which no tensor can hold.

    The class lets these pass through Gymnasium's `NumpyToTorch` and its relatives, which expect only numbers.
    """


# Without Gymnasium's array-api extra there are no such wrappers to serve. Its versions say so in two ways.
with suppress(DependencyNotInstalled, ModuleNotFoundError):
    from gymnasium.wrappers.array_conversion import array_conversion

    @array_conversion.register(Unconvertible)
    def _convert_items(values: Unconvertible, *args: Any, **kwargs: Any) -> np.ndarray:
        if values.dtype != object:
            return values
        converted = (array_conversion(item, *args, **kwargs) for item in values)
        return np.fromiter(converted, object, len(values))

    @array_conversion.register(str)
    def _keep_text(text: str, *_: Any, **__: Any) -> str:
        """Gymnasium would take a string for a sequence, and give back the text "<generator object ...>"."""
        return text
