"""Users' own objects, named as `module:object` or `file.py:object`."""

import importlib
import importlib.util
import operator
import sys
from pathlib import Path
from typing import Any, TypeVar

from htc_gym.utils.errors import InputError

T = TypeVar("T")


def import_object(name: str) -> Any:
    source, _, attribute = name.rpartition(":")
    if not source or not attribute:
        raise InputError(f"expected module:object or file.py:object, but found {name!r}")
    # A console script, unlike `python`, does not search the working directory.
    sys.path.append(here := str(Path.cwd()))
    try:
        module = _import_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    except (ImportError, FileNotFoundError, SyntaxError) as error:
        raise InputError(f"cannot import {name!r}: {error}") from None
    finally:
        sys.path.remove(here)
    try:
        return operator.attrgetter(attribute)(module)
    except AttributeError:
        raise InputError(f"cannot import {name!r}: {source} has no {attribute!r}") from None


def import_class(name: str, base: type[T]) -> type[T]:
    found = import_object(name)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{name} must be a subclass of htc_gym.{base.__name__}")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise InputError(f"{name} must define {', '.join(missing)}")
    return found


def _import_file(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"htc_gym_user_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
