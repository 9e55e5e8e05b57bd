"""Every setting of an environment and of a training run. docs/settings.md explains each."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_serializer,
    model_validator,
)

from htc_gym.datasets.loading import CorpusConfig
from htc_gym.utils.errors import unknown
from htc_gym.utils.validation import Settings

_NAMED_REWARDS = {"rare": {"rarity": 0.12}, "macro": {"rarity": 0.3}}
_DEFAULT_EVALUATIONS = 10


class RewardConfig(Settings):
    """How a set of placed labels is scored, and when the score is paid."""

    beta: PositiveFloat = 1.0
    rarity: NonNegativeFloat = 0.0
    weights: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    cost: NonNegativeFloat = 0.0
    budget: PositiveInt | None = None
    function: Callable[..., Any] | str | None = None
    paid: Literal["stepwise", "at-end"] = "stepwise"

    @model_validator(mode="before")
    @classmethod
    def _expand_name(cls, given: Any) -> Any:
        """A bare name or callable stands for a table, and a table's `name` gives the values that it starts from."""
        if callable(given):
            return {"function": given}
        if isinstance(given, str):
            given = {"name": given}
        if not isinstance(given, dict) or "name" not in given:
            return given
        rest = dict(given)
        name = str(rest.pop("name"))
        if name in _NAMED_REWARDS:
            return _NAMED_REWARDS[name] | rest
        f_beta = re.fullmatch(r"[fF]((?:\d*\.)?\d+)", name)
        if f_beta:
            return {"beta": f_beta[1]} | rest
        if ":" in name:
            return {"function": name} | rest
        raise unknown("reward", name, ["f1", "f2", "f0.5", "f<beta>", *_NAMED_REWARDS, "module:function"])

    @model_validator(mode="after")
    def _function_stands_alone(self) -> Self:
        if self.function is not None and (self.beta != 1 or self.rarity or self.weights):
            raise ValueError("a reward function replaces the F-score, so beta, rarity and weights cannot go with it")
        return self

    def __str__(self) -> str:
        """Its name, with whatever departs from that, such as "f1" or "rare, cost=0.02"."""
        changed = self.model_dump(mode="json", exclude_defaults=True)
        name = f"f{changed.pop('beta', 1):g}"
        function = changed.pop("function", None)
        if function is not None:
            name = Path(function).name
        for known, settings in _NAMED_REWARDS.items():
            if self.beta == 1 and self.rarity == settings["rarity"]:
                name = known
                del changed["rarity"]
        if "weights" in changed:
            changed["weights"] = f"{len(self.weights)} labels"
        return ", ".join([name, *(f"{key}={value}" for key, value in changed.items())])

    @field_serializer("function", when_used="json")
    def _name_function(self, function: Any) -> str | None:
        if not callable(function):
            return function
        name = getattr(function, "__qualname__", type(function).__name__)
        return f"{function.__module__}:{name}"


class ErrorRates(NamedTuple):
    """How often a reviewer's answer is wrong."""

    false_yes: float = 0.0  # The probability of a yes about a label that does not apply
    false_no: float = 0.0  # The probability of a no about one that does

    @property
    def is_perfect(self) -> bool:
        return not self.false_yes and not self.false_no

    @property
    def informedness(self) -> float:
        """Youden's J: how much likelier a yes is if the label applies than if it does not."""
        return 1 - self.false_yes - self.false_no


class AskConfig(Settings):
    """The terms on which an agent may ask a reviewer whether a label applies."""

    cost: NonNegativeFloat = 0.02
    budget: NonNegativeInt = 12
    error: float = Field(default=0.0, ge=0, le=1)  # The default of the next two
    false_yes: float | None = Field(default=None, ge=0, le=1)
    false_no: float | None = Field(default=None, ge=0, le=1)
    belief: bool = False

    @property
    def error_rates(self) -> ErrorRates:
        false_yes = self.error if self.false_yes is None else self.false_yes
        false_no = self.error if self.false_no is None else self.false_no
        return ErrorRates(false_yes, false_no)

    @model_validator(mode="before")
    @classmethod
    def _expand_cost(cls, given: Any) -> Any:
        """A bare number is the cost."""
        if isinstance(given, bool):
            raise ValueError("ask is the cost of a question, such as 0.02, or a table, or None for no questions")
        if isinstance(given, dict | cls):
            return given
        return {"cost": given}


class Limits(Settings):
    """The settings that decide which actions are legal."""

    ancestors: Literal["all", "any"] = "all"
    paths: Literal["many", "one"] = "many"
    min_labels: NonNegativeInt = 0
    max_labels: PositiveInt | None = None

    @model_validator(mode="before")
    @classmethod
    def _none_is_no_limit(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        no_limits = {"paths": "many", "min_labels": 0}
        return given | {key: value for key, value in no_limits.items() if key in given and given[key] is None}

    @model_validator(mode="after")
    def _limits_agree(self) -> Self:
        if self.max_labels is not None and self.min_labels > self.max_labels:
            raise ValueError(f"min_labels ({self.min_labels}) is above max_labels ({self.max_labels})")
        return self


class EnvConfig(Limits, CorpusConfig):
    """A labelling task: its data, observations, reward and limits."""

    internal = CorpusConfig.internal | {"token_rules"}

    encoder: str = "lsa"
    encoder_options: dict[str, Any] = Field(default_factory=dict)
    token_rules: Literal[1, 2, 3] = 2  # An env id's observations never change.
    reward: RewardConfig = RewardConfig()
    ask: AskConfig | None = None
    device: str = "auto"


class TrainConfig(EnvConfig):
    """A task with the agent to train on it. Each agent overrides some of these defaults."""

    agent: str = "self-critical"
    agent_options: dict[str, Any] = Field(default_factory=dict)
    token_rules: Literal[1, 2, 3] = 3
    seed: int = Field(default=0, ge=0, lt=2**32)
    refit: bool | Literal["dev"] = False
    keep_documents: bool = True
    epochs: NonNegativeInt = 12
    rl_epochs: NonNegativeInt = 5
    env_steps: PositiveInt | None = None
    eval_interval: PositiveInt | None = None
    epoch_documents: PositiveInt | None = None
    patience: PositiveInt = 4
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 4e-3
    rl_learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 1e-6
    rollouts: PositiveInt = 10
    epoch_rollouts: PositiveInt | None = None
    flat_weight: float = Field(default=0.5, ge=0, le=1)
    supervised_weight: NonNegativeFloat = 0.1
    entropy_weight: NonNegativeFloat = 0.0
    discount: float = Field(default=1.0, ge=0, le=1)
    temperature: PositiveFloat = 1.0
    word_dropout: NonNegativeFloat = 0.0
    oversample: float = Field(default=0.0, ge=0, le=1)
    document_size: PositiveInt = 256
    hidden_size: PositiveInt = 500
    label_size: PositiveInt = 50
    dropout: float = Field(default=0.5, ge=0, lt=1)
    rl_dropout: float = Field(default=0.3, ge=0, lt=1)

    @model_validator(mode="after")
    def _interval_needs_budget(self) -> Self:
        if self.eval_interval is not None and self.env_steps is None:
            raise ValueError("eval_interval divides a budget of env steps, so it needs env_steps too")
        return self

    @property
    def eval_steps(self) -> list[int]:
        """The env steps at which to score the policy on dev, ending with `env_steps`. Empty with no budget."""
        if self.env_steps is None:
            return []
        interval = self.eval_interval or math.ceil(self.env_steps / _DEFAULT_EVALUATIONS)
        return [*range(interval, self.env_steps, interval), self.env_steps]

    @property
    def learned_splits(self) -> tuple[str, ...]:
        """The splits whose labels the final model is trained on."""
        if not self.refit:
            return ("train",)
        if self.refit == "dev":
            return ("train", "dev")
        return ("train", "dev", "test")
