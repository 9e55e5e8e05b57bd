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
    imported = import_object(name)
    if not (isinstance(imported, type) and issubclass(imported, base)):
        raise InputError(f"{name} must be a subclass of htc_gym.{base.__name__}")
    missing = sorted(getattr(imported, "__abstractmethods__", ()))
    if missing:
        raise InputError(f"{name} must define {', '.join(missing)}")
    return imported


def code_digest(name: str) -> str:
    """Return a hash of the file that holds the named object, and of the user's modules that it imports."""
    source = name.rpartition(":")[0]
    if source.endswith(".py"):
        return _digest(source)
    return _digest(getattr(_import_module(name), "__file__", None))


def class_digest(kind: type) -> str:
    """Return the same hash for a class that is imported already."""
    return _digest(getattr(sys.modules.get(kind.__module__), "__file__", None))


def _digest(file: str | None) -> str:
    files = []
    if file and Path(file).is_file():
        files.append(Path(file).resolve())
    for path in files:  # The list grows as it is read.
        for imported in _local_imports(path):
            if imported not in files:
                files.append(imported)
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).hexdigest()


def _local_imports(path: Path) -> Iterator[Path]:
    """Yield the files that `path` imports from its own package or from the working directory. No library counts."""
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError):
        return  # It is compiled, or broken where importing it will say so.
    for node in nodes:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level = getattr(node, "level", 0)  # The number of leading dots
        module = getattr(node, "module", None) or ""
        for alias in node.names:
            parts = f"{module}.{alias.name}".strip(".").split(".")
            for root in _import_roots(path, parts[0], level):
                yield from _module_files(root, parts)


def _import_roots(importer: Path, top_name: str, level: int) -> list[Path]:
    """Return the user's folders in which an import may be found."""
    if level:
        return list(importer.parents[level - 1 : level])
    if top_name == "htc_gym":
        return []
    packages = [folder for folder in importer.parents if (folder / "__init__.py").is_file()]
    return [package.parent for package in packages if package.name == top_name] + [Path.cwd()]


def _module_files(root: Path, parts: list[str]) -> Iterator[Path]:
    """Yield the files that importing the dotted name `parts` from `root` would run."""
    for end in range(1, len(parts) + 1):
        base = root.joinpath(*parts[:end])
        for file in (Path(f"{base}.py"), base / "__init__.py"):
            if file.is_file():
                yield file.resolve()


def _import_module(name: str) -> Any:
    source, _, attribute = name.rpartition(":")
    if not source or not attribute:
        raise InputError(f"expected module:object or file.py:object, but found {name!r}")
    # A console script, unlike `python`, does not search the working directory.
    working_directory = str(Path.cwd())
    sys.path.append(working_directory)
    try:
        if source.endswith(".py"):
            return _import_file(Path(source))
        return importlib.import_module(source)
    except (ImportError, FileNotFoundError, SyntaxError) as error:
        raise InputError(f"cannot import {name!r}: {error}") from None
    finally:
        # Remove the last copy, since the folder may have been there already.
        from_end = sys.path[::-1].index(working_directory)
        del sys.path[-1 - from_end]


def _import_file(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"htc_gym_user_{path.stem}", path)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    # The loader's cached bytecode would miss an edit that keeps the file's size and second.
    exec(compile(path.read_bytes(), path.absolute(), "exec"), vars(module))
    return module
