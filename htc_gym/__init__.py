"""Hierarchical text classification by reinforcement learning. Importing this registers the env ids."""

import importlib
from typing import TYPE_CHECKING, Any

from htc_gym._version import __version__ as __version__
from htc_gym.config.env_ids import register, register_built_in
from htc_gym.utils.errors import InputError

if TYPE_CHECKING:
    from htc_gym.agents.base import Agent
    from htc_gym.agents.stepwise import StepwiseAgent
    from htc_gym.classifier import HTCClassifier, load
    from htc_gym.encoders.base import Encoder
    from htc_gym.pipeline.evaluate import evaluate
    from htc_gym.taxonomy import Taxonomy

__all__ = [
    "Agent",
    "Encoder",
    "HTCClassifier",
    "InputError",
    "StepwiseAgent",
    "Taxonomy",
    "evaluate",
    "load",
    "register",
    "sb3",
    "wrappers",
]

# Imported on first use, so that `import htc_gym` stays quick and loads no torch.
_LAZY = {
    "Agent": "agents.base",
    "StepwiseAgent": "agents.stepwise",
    "Encoder": "encoders.base",
    "HTCClassifier": "classifier",
    "load": "classifier",
    "Taxonomy": "taxonomy",
    "evaluate": "pipeline.evaluate",
}


def __getattr__(name: str) -> Any:
    if name in ("sb3", "wrappers"):
        return importlib.import_module(f"htc_gym.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module 'htc_gym' has no attribute {name!r}")
    return getattr(importlib.import_module(f"htc_gym.{_LAZY[name]}"), name)


register_built_in()
