"""The envs as text, for agents that are language models, and in the shapes that TRL's `GRPOTrainer` calls."""

from htc_gym.envs.text import TextInterface
from htc_gym.llm.trl import TextTask

__all__ = ["TextInterface", "TextTask"]
