"""What the benchmark consists of: its tasks, its reviewers, its terms, and the reference scores that ship with it."""

import json
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple, Self

from htc_gym.config.layering import merge, settings_for
from htc_gym.config.settings import EnvConfig, TrainConfig
from htc_gym.utils.errors import InputError, unknown
from htc_gym.utils.validation import validate

_NAMES = ("HPO", "CLINC150", "GoEmotions", "Reuters", "NAICS", "EisenGO")
IDS = [f"HTC-{name}{twin}-v0" for twin in ("", "-Ask") for name in _NAMES]

REVIEWERS = {
    "perfect": {"false_yes": 0.0, "false_no": 0.0},
    # TIB's subject specialists, on 2,172 labels that were suggested for library records (D'Souza et al. 2026)
    "specialists": {"false_yes": 0.2, "false_no": 0.11},
}
NO_QUESTIONS = "no questions"

_PLAIN_AGENTS = ("hilap-sl", "hilap", "self-critical", "maskable-ppo")
_ASKING_AGENTS = ("ask-never", "ask-voi", "self-critical")
_ENV_STEPS = 500_000
# The settings of a task that are an agent's own to choose. The benchmark fixes all the others.
_OF_THE_AGENT = {"encoder", "encoder_options", "device"}


class SuiteTask(NamedTuple):
    """One task of a benchmark. Scores are aggregated over those of the same track."""

    name: str  # Such as HTC-HPO-v0, or HTC-HPO-Ask-v0-specialists
    track: str  # Its reviewer, or `NO_QUESTIONS`
    settings: dict[str, Any]

    @property
    def reference_agents(self) -> Sequence[str]:
        return _PLAIN_AGENTS if self.track == NO_QUESTIONS else _ASKING_AGENTS

    def fixed_settings(self) -> dict[str, Any]:
        """Return what no agent may change. The limits are spelled out, or training would infer some of its own."""
        config = validate(EnvConfig, self.settings)
        fixed = config.model_dump(include={"ancestors", "paths", "min_labels", "max_labels"})
        fixed |= {key: value for key, value in self.settings.items() if key not in _OF_THE_AGENT}
        fixed["ask"] = None if config.ask is None else config.ask.model_dump(exclude={"belief"})
        return fixed


class Terms(NamedTuple):
    """What every agent of a benchmark is trained under."""

    env_steps: int
    eval_interval: int
    reward: str = "f1"

    @classmethod
    def of(cls, env_steps: int | None = None, eval_interval: int | None = None) -> Self:
        env_steps = env_steps or _ENV_STEPS
        return cls(env_steps, TrainConfig(env_steps=env_steps, eval_interval=eval_interval).eval_steps[0])


def tasks_of(sources: Sequence[str], reviewers: Sequence[str]) -> list[SuiteTask]:
    """Return a task for each env id, env definition or corpus. One that has `ask` gives a task for each reviewer."""
    for reviewer in reviewers or [""]:
        if reviewer not in REVIEWERS:
            raise unknown("reviewer", reviewer, REVIEWERS)
    tasks = []
    for source in dict.fromkeys(sources):
        name = Path(source).resolve().name.removesuffix(".toml")
        settings = settings_for(source)
        if "reward" in settings:
            raise InputError(f"{source} has a reward of its own, but a benchmark has one for all tasks. Use compare")
        if settings.get("ask") is None:
            tasks.append(SuiteTask(name, NO_QUESTIONS, settings))
            continue
        for reviewer in dict.fromkeys(reviewers):
            tasks.append(SuiteTask(f"{name}-{reviewer}", reviewer, merge(settings, {"ask": REVIEWERS[reviewer]})))
    names = [task.name for task in tasks]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"two of the tasks would both be called {name}. Rename the file or the folder of one")
    return tasks


def shipped_results() -> dict[str, Any]:
    """Return the `terms` and the `runs` of the reference agents over the suite."""
    return json.loads(resources.files(__package__).joinpath("reference_scores.json").read_bytes())
