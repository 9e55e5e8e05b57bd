"""Validated settings whose errors read as sentences."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from htc_gym.utils.errors import InputError, suggest

Model = TypeVar("Model", bound=BaseModel)


class Settings(BaseModel):
    """The base class of every table of settings.

    Attributes:
        internal: The fields that a user cannot give. A run stores them, so that it goes on working as it was trained.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
    internal: ClassVar[frozenset[str]] = frozenset()


def validate(model: type[Model], values: Mapping[str, Any], where: str = "", *, stored: bool = False) -> Model:
    """Return `values` as a `model`, or raise an error that names each bad setting.

    Args:
        where: What the error's message starts with.
        stored: Whether the values are a run's own, and so may hold internal fields.
    """
    problems = []
    if not stored:
        problems = [f"unknown setting {key!r}." for key in values if key in _internal_fields(model)]
    try:
        settings = model.model_validate(dict(values))
    except ValidationError as error:
        problems += [_describe(problem, model) for problem in error.errors()]
    if not problems:
        return settings
    prefix = f"{where}: " if where else ""
    raise InputError(prefix + "; ".join(problems))


def _describe(problem: Mapping[str, Any], model: type[BaseModel]) -> str:
    *table_keys, last_key = problem["loc"] or [""]
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        table = _table_at(model, table_keys)
        known = [name for name in table.model_fields if name not in _internal_fields(table)]
        return f"unknown setting {key!r}.{suggest(str(last_key), known)}"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    return f"{key}={problem['input']!r}: {problem['msg']}"


def _internal_fields(model: type[BaseModel]) -> frozenset[str]:
    return model.internal if issubclass(model, Settings) else frozenset()


def _table_at(model: Any, keys: list[str]) -> type[BaseModel]:
    for key in keys:
        model = model.model_fields[key].annotation
        model = next(iter(get_args(model)), model)  # An optional table is `Table | None`.
    return model
