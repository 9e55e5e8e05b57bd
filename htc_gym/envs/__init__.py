"""The labelling environment in all its forms."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from htc_gym.envs.vector import TorchEnv, make_vec

__all__ = ["TorchEnv", "make_vec"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'htc_gym.envs' has no attribute {name!r}")
    # They are imported on first use, so that importing one module of this package does not load all the envs.
    return getattr(importlib.import_module("htc_gym.envs.vector"), name)
