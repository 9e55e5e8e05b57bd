"""Language models: a client for any OpenAI-compatible endpoint, the envs as text, and the shapes that TRL calls."""

from htc_gym.envs.text import TextInterface
from htc_gym.llm.client import LanguageModel, LanguageModelError
from htc_gym.llm.trl import TextTask

__all__ = ["LanguageModel", "LanguageModelError", "TextInterface", "TextTask"]
