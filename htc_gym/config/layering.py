"""Where settings come from, and how one source overrides another.

The sources are TOML files, `KEY=VALUE` strings, and what a user names as data: an env id, a definition or a path.
"""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from htc_gym.config.env_ids import ENTRY_POINT
from htc_gym.io.taxonomies import listed_files
from htc_gym.io.text import read_text
from htc_gym.utils.errors import InputError, unknown

# Arguments of one env that are no part of the task.
_PER_ENV = ("split", "on_illegal", "render_mode")


def read_settings(path: Path) -> dict[str, Any]:
    """The settings in a TOML file. Paths in it are relative to the file."""
    try:
        settings = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    return anchor_paths(settings, path.parent)


def anchor_paths(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Make every path in `settings` absolute, starting from `folder`, so that the working directory cannot matter."""

    def anchor(path: str | Path) -> str:
        return str((folder / Path(path).expanduser()).resolve())

    def anchor_code(name: Any) -> Any:
        if not isinstance(name, str):
            return name
        file, _, attribute = name.rpartition(":")
        if not file.endswith(".py"):
            return name
        return f"{anchor(file)}:{attribute}"

    anchored = dict(settings)
    for key, value in settings.items():
        if key in ("data", "taxonomy") and isinstance(value, str | Path):
            anchored[key] = anchor(value)
        elif key == "taxonomy":
            files = listed_files(value, folder)
            if len(files) == 1:
                anchored[key] = anchor(files[0])
            elif files:
                # Several files stay `Path`s, since a list of strings may also be a list of labels.
                anchored[key] = [Path(anchor(file)) for file in files]
        elif key == "reward" and isinstance(value, dict):
            anchored[key] = {name: anchor_code(item) for name, item in value.items()}
        elif key == "encoder_options" and isinstance(value, dict) and isinstance(value.get("vectors"), str | Path):
            anchored[key] = value | {"vectors": anchor(value["vectors"])}
        elif key in ("reward", "agent", "encoder"):
            anchored[key] = anchor_code(value)
    return anchored


def parse_assignment(assignment: str) -> dict[str, Any]:
    """Parse `a.b=2` into `{"a": {"b": 2}}`. A value is read as TOML, `none` is None, and anything else is a string."""
    key, text = _split_at_equals(assignment, "KEY=VALUE")
    return nest(key, _parse_value(text))


def parse_axis(axis: str) -> tuple[str, list[Any]]:
    """Parse one axis of a search grid, `a=1,2` or `a=[1, 2]`, into `("a", [1, 2])`."""
    key, text = _split_at_equals(axis, "KEY=A,B")
    whole = _parse_value(text)
    if isinstance(whole, list):
        return key, whole
    return key, [_parse_value(part.strip()) for part in text.split(",")]


def nest(key: str, value: Any) -> dict[str, Any]:
    """Turn the dotted key `a.b` and its value into `{"a": {"b": value}}`."""
    # A label's id, the third part of reward.weights.ID, may hold dots itself.
    for part in reversed(key.split(".", 2)):
        value = {part: value}
    return value


def flatten(table: Any) -> dict[str, Any]:
    """Turn `{"a": {"b": 2}}` into `{"a.b": 2}`."""
    if not isinstance(table, dict):
        raise InputError(f"expected a table of settings, but found {table!r}")
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": item for inner, item in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def _split_at_equals(assignment: str, form: str) -> tuple[str, str]:
    key, sign, text = (part.strip() for part in assignment.partition("="))
    if not sign or not key:
        raise InputError(f"expected {form}, but found {assignment!r}")
    return key, text


def _parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return None if text.lower() in ("none", "null") else text


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers override earlier ones, and tables are merged key by key."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            earlier = _as_table(key, merged.get(key))
            if key == "ask" and isinstance(earlier, dict):
                value = _as_table(key, value)
                if isinstance(value, dict) and "error" in value:  # It sets both rates.
                    earlier = {name: item for name, item in earlier.items() if name not in ("false_yes", "false_no")}
            if isinstance(earlier, dict) and isinstance(value, dict):
                value = merge(earlier, value)
            merged[key] = value
    return merged


def _as_table(key: str, value: Any) -> Any:
    """Spell out the short form of `reward` or `ask`, so that a later layer can change one key of it."""
    if key == "ask" and isinstance(value, int | float):
        return {"cost": value}
    if key != "reward" or value is None or isinstance(value, dict):
        return value
    if callable(value):
        return {"function": value}
    return {"name": value}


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
