"""Validated settings whose errors read as sentences."""

from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from htc_gym.utils.errors import InputError, suggest

Model = TypeVar("Model", bound=BaseModel)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def validate(model: type[Model], values: Mapping[str, Any], where: str = "") -> Model:
    """`values` as a `model`, or an error that names each bad setting."""
    try:
        return model.model_validate(dict(values))
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(map(str, problem["loc"]))
            if problem["type"] == "extra_forbidden":
                known = _table_at(model, problem["loc"][:-1]).model_fields
                problems.append(f"unknown setting {key!r}.{suggest(str(problem['loc'][-1]), known)}")
            elif problem["type"] == "value_error":
                problems.append(str(problem["ctx"]["error"]))
            else:
                problems.append(f"{key}={problem['input']!r}: {problem['msg']}")
        raise InputError((f"{where}: " if where else "") + "; ".join(problems)) from None


def _table_at(model: Any, keys: tuple[int | str, ...]) -> type[BaseModel]:
    for key in keys:
        model = model.model_fields[key].annotation
        model = next(iter(get_args(model)), model)  # An optional table is `Table | None`.
    return model
