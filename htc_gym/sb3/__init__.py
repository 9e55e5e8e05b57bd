"""Stable-Baselines3 glue: a natively batched VecEnv, and a callback that logs what `htc-gym train` logs."""

from htc_gym.sb3.callback import F1Callback
from htc_gym.sb3.vec_env import make_vec_env

__all__ = ["F1Callback", "make_vec_env"]
