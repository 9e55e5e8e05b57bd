"""Which operations a backend has no kernel for, read from the table that torch itself is generated from."""

from functools import cache
from importlib import resources

import yaml


@cache
def _kernels() -> dict[str, set[str]]:
    """Return the dispatch keys of each operation that names any, such as `take` or `index_select.out`."""
    table = resources.files("torchgen") / "packaged/ATen/native/native_functions.yaml"
    entries = yaml.load(table.read_text(encoding="utf-8"), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    by_name = {entry["func"].partition("(")[0]: entry for entry in entries}

    def keys(entry: dict) -> set[str]:
        named = {key.strip() for listed in entry.get("dispatch", {}) for key in listed.split(",")}
        # A ufunc's CPU and CUDA kernels are generated, and a structured operation runs that of its `out=` form.
        generated = {"CPU", "CUDA"} if "ufunc_inner_loop" in entry else set()
        delegated = keys(by_name[entry["structured_delegate"]]) if "structured_delegate" in entry else set()
        return named | generated | delegated

    return {name: keys(entry) for name, entry in by_name.items()}


@cache
def missing_on(backend: str) -> frozenset[str]:
    """Return the operations that have a CPU kernel, but neither one for `backend` nor one that serves all backends."""
    return frozenset(
        name
        for name, keys in _kernels().items()
        if "CPU" in keys and backend not in keys and not any(key.startswith("Composite") for key in keys)
    )
