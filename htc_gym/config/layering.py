"""Settings from TOML files and `KEY=VALUE` strings, and how one source overrides another."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from htc_gym.io.taxonomies import listed_files
from htc_gym.io.text import read_text
from htc_gym.utils.errors import InputError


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
        file, _, attribute = name.rpartition(":") if isinstance(name, str) else ("", "", "")
        return f"{anchor(file)}:{attribute}" if file.endswith(".py") else name

    anchored = dict(settings)
    for key, value in settings.items():
        if key in ("data", "taxonomy") and isinstance(value, str | Path):
            anchored[key] = anchor(value)
        elif key == "taxonomy" and (files := listed_files(value, folder)):
            # Several files stay `Path`s, since a list of strings may also be a list of labels.
            anchored[key] = [Path(anchor(file)) for file in files] if len(files) > 1 else anchor(files[0])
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
    return key, whole if isinstance(whole, list) else [_parse_value(part.strip()) for part in text.split(",")]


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
        flat |= (
            {f"{key}.{inner}": item for inner, item in flatten(value).items()}
            if isinstance(value, dict)
            else {key: value}
        )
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
            earlier = merged.get(key)
            if key == "reward" and earlier is not None and not isinstance(earlier, dict):
                earlier = {"function" if callable(earlier) else "name": earlier}
            elif key == "ask" and isinstance(earlier, int | float):
                earlier = {"cost": earlier}
            if key == "ask" and isinstance(earlier, dict) and isinstance(value, int | float):
                value = {"cost": value}
            merged[key] = merge(earlier, value) if isinstance(earlier, dict) and isinstance(value, dict) else value
    return merged
