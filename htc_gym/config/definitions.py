"""From what a user names as data (an env id, a TOML definition, a folder or a file) to settings."""

import os
import re
from pathlib import Path
from typing import Any

import gymnasium as gym

from htc_gym.config.env_ids import ENTRY_POINT
from htc_gym.config.layering import anchor_paths, merge, read_settings
from htc_gym.utils.errors import InputError, unknown

# Arguments of one env that are no part of the task.
_PER_ENV = ("split", "on_illegal", "render_mode")


def settings_for(source: str | os.PathLike[str]) -> dict[str, Any]:
    """The settings that `source` stands for, with no defaults filled in."""
    return {key: value for key, value in env_arguments(source).items() if key != "max_episode_steps"}


def env_arguments(source: str | os.PathLike[str]) -> dict[str, Any]:
    """The same settings, and `max_episode_steps` if `source` has that limit."""
    name = os.fspath(source).removeprefix("htc_gym:")
    specs = {env_id: spec for env_id, spec in gym.registry.items() if spec.entry_point == ENTRY_POINT}
    if name in specs:
        spec = specs[name]
        arguments = {key: value for key, value in spec.kwargs.items() if key not in _PER_ENV}
        if spec.max_episode_steps:
            arguments["max_episode_steps"] = spec.max_episode_steps
        return arguments
    if re.fullmatch(r"[\w-]+-v\d+", name) and not Path(name).exists():
        raise unknown("env id or folder", name, specs)
    if not name.lower().endswith(".toml"):
        return anchor_paths({"data": name}, Path())
    settings = read_settings(Path(name))
    if "base" not in settings:
        return settings
    base = str(settings.pop("base"))
    if base not in specs:
        raise InputError(f"{name}: {unknown('base env id', base, specs)}")
    return merge(env_arguments(base), settings)
