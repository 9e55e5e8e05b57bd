"""Lets ids in `info` pass through Gymnasium's `NumpyToTorch` and its relatives, which expect only numbers."""

from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.error import DependencyNotInstalled


class Unconvertible(np.ndarray):
    """An array of strings or of objects, which no tensor can hold."""


# Without Gymnasium's array-api extra there are no such wrappers to serve. Its versions say so in two ways.
with suppress(DependencyNotInstalled, ModuleNotFoundError):
    from gymnasium.wrappers.array_conversion import array_conversion

    @array_conversion.register(Unconvertible)
    def _convert_items(values: Unconvertible, *target: Any, **named: Any) -> np.ndarray:
        if values.dtype != object:
            return values
        return np.fromiter((array_conversion(item, *target, **named) for item in values), object, len(values))

    @array_conversion.register(str)
    def _keep_text(text: str, *_: Any, **__: Any) -> str:
        """Gymnasium would take a string for a sequence, and give back the text "<generator object ...>"."""
        return text
