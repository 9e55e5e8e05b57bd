"""Users' own objects, named as `module:object` or `file.py:object`."""

import ast
import hashlib
import importlib
import importlib.util
import operator
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from htc_gym.utils.errors import InputError

T = TypeVar("T")


def import_object(name: str) -> Any:
    source, _, attribute = name.rpartition(":")
    module = _import_module(name)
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


def code_digest(name: str) -> str:
    """Return a hash of the file that holds the named object, and of the user's modules that it imports."""
    source = name.rpartition(":")[0]
    return _digest(source if source.endswith(".py") else getattr(_import_module(name), "__file__", None))


def class_digest(kind: type) -> str:
    """Return the same hash for a class that is imported already."""
    return _digest(getattr(sys.modules.get(kind.__module__), "__file__", None))


def _digest(file: str | None) -> str:
    files = [Path(file).resolve()] if file and Path(file).is_file() else []
    for path in files:  # The list grows as it is read.
        files += [found for found in dict.fromkeys(_local_imports(path)) if found not in files]
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).hexdigest()


def _local_imports(path: Path) -> Iterator[Path]:
    """Yield the files that `path` imports from its own package or from the working directory. No library counts."""
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError):
        return  # It is compiled, or broken where importing it will say so.
    packages = [folder for folder in path.parents if (folder / "__init__.py").is_file()]
    for node in nodes:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, stem = getattr(node, "level", 0), getattr(node, "module", None) or ""
        for parts in (f"{stem}.{alias.name}".strip(".").split(".") for alias in node.names):
            own = [folder.parent for folder in packages if folder.name == parts[0]]
            roots = path.parents[level - 1 : level] if level else [] if parts[0] == "htc_gym" else [*own, Path.cwd()]
            for base in (root.joinpath(*parts[:end]) for root in roots for end in range(1, len(parts) + 1)):
                yield from (file.resolve() for file in (Path(f"{base}.py"), base / "__init__.py") if file.is_file())


def _import_module(name: str) -> Any:
    source, _, attribute = name.rpartition(":")
    if not source or not attribute:
        raise InputError(f"expected module:object or file.py:object, but found {name!r}")
    # A console script, unlike `python`, does not search the working directory.
    sys.path.append(here := str(Path.cwd()))
    try:
        return _import_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    except (ImportError, FileNotFoundError, SyntaxError) as error:
        raise InputError(f"cannot import {name!r}: {error}") from None
    finally:
        del sys.path[-1 - sys.path[::-1].index(here)]  # The last copy, since the folder may have been there already


def _import_file(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"htc_gym_user_{path.stem}", path)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # The loader's cached bytecode would miss an edit that keeps the file's size and second.
    exec(compile(path.read_bytes(), path.absolute(), "exec"), vars(module))
    return module
