"""The labelling environment in all its forms."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from htc_gym.envs.vector import TorchEnv

__all__ = ["TorchEnv"]


def __getattr__(name: str) -> Any:
    if name != "TorchEnv":
        raise AttributeError(f"module 'htc_gym.envs' has no attribute {name!r}")
    # It is imported on first use, so that importing one module of this package does not load all the envs.
    from htc_gym.envs.vector import TorchEnv

    return TorchEnv
