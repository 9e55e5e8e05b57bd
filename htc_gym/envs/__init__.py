"""The labelling environment in all its forms."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from htc_gym.envs.torch_env import TorchEnv

__all__ = ["TorchEnv"]


def __getattr__(name: str) -> Any:
    if name != "TorchEnv":
        raise AttributeError(f"module 'htc_gym.envs' has no attribute {name!r}")
    # It is imported on first use, since it loads torch.
    from htc_gym.envs.torch_env import TorchEnv

    return TorchEnv
