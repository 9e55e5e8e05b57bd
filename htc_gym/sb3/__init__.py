"""Stable-Baselines3 glue: a natively batched VecEnv, a features extractor, and a callback that logs our metrics."""

from htc_gym.agents.policies.sb3_extractor import EncoderExtractor
from htc_gym.envs.sb3_vec import make_vec_env
from htc_gym.sb3.callback import F1Callback

__all__ = ["EncoderExtractor", "F1Callback", "make_vec_env"]
