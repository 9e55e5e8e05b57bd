"""File documents into a label hierarchy, a tree or a DAG, by reinforcement learning.

To train on your own texts, use `HTCClassifier`, a scikit-learn estimator. `load` opens a run that it, or the
`htc-gym train` command, has saved.

    >>> import htc_gym
    >>> texts = ["lace and mud", "mud on the ankle", "strap for the beach", "beach in summer"]
    >>> labels = ["Shoes > Boots", "Shoes > Boots", "Shoes > Sandals", "Shoes > Sandals"]
    >>> htc_gym.HTCClassifier().fit(texts, labels).predict(["so much mud"])
    [['Shoes', 'Shoes > Boots']]

To study your own algorithm, use the Gymnasium envs, which importing this package registers. An episode labels one
document: each action places a label or stops, and the reward is the change in F1. `register` adds an env for your own
data, and `evaluate` scores any policy.

    >>> import gymnasium as gym
    >>> env = gym.make("HTC-Synthetic-v0")
    >>> observation, info = env.reset(seed=0)
    >>> action = env.action_space.sample(info["action_mask"])
    >>> observation, reward, terminated, truncated, info = env.step(action)
    >>> sorted(observation)
    ['current', 'document', 'placed']

`Agent`, `StepwiseAgent` and `Encoder` are the base classes of parts of your own. `htc_gym.sb3`, `htc_gym.wrappers` and
`htc_gym.envs.TorchEnv` connect the envs to RL libraries, `htc_gym.llm` to language models and `htc_gym.offline` to
Minari. Bad input raises `InputError`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from htc_gym._version import __version__ as __version__
from htc_gym.config.env_ids import register, register_built_in
from htc_gym.utils.errors import InputError

if TYPE_CHECKING:
    from htc_gym.agents.base import Agent as Agent
    from htc_gym.agents.stepwise import StepwiseAgent as StepwiseAgent
    from htc_gym.classifier import HTCClassifier as HTCClassifier
    from htc_gym.classifier import load as load
    from htc_gym.encoders.base import Encoder as Encoder
    from htc_gym.evaluation.policies import evaluate as evaluate
    from htc_gym.taxonomy import Taxonomy as Taxonomy
    from htc_gym.training.safeguard import WorseUpdate as WorseUpdate

# These are imported on first use, so that `import htc_gym` stays quick and loads no torch.
_LAZY = {
    "Agent": "agents.base",
    "StepwiseAgent": "agents.stepwise",
    "Encoder": "encoders.base",
    "HTCClassifier": "classifier",
    "load": "classifier",
    "Taxonomy": "taxonomy",
    "WorseUpdate": "training.safeguard",
    "evaluate": "evaluation.policies",
}
_MODULES = ("llm", "offline", "review", "sb3", "wrappers")
__all__ = ["InputError", "register", *_MODULES, *_LAZY]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"htc_gym.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module 'htc_gym' has no attribute {name!r}")
    return getattr(importlib.import_module(f"htc_gym.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


register_built_in()
