"""Slow results kept on disk by a hash of all that they depend on. Deleting the cache loses only time."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from htc_gym.datasets.home import data_home
from htc_gym.runs.store import State, load_state, save_state
from htc_gym.utils.errors import InputError
from htc_gym.utils.processes import gather
from htc_gym.utils.progress import log


def cached(kind: str, key: Any, compute: Callable[[], State]) -> State:
    """Return the state stored for `key`, which is any JSON value. If there is none, compute it and store it."""
    folder = data_home() / "cache" / f"{kind}-{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]}"
    stored = None
    try:
        stored = load_state(folder, "state") if folder.exists() else None
    except (InputError, OSError):
        shutil.rmtree(folder, ignore_errors=True)
    # Processes may share the computing, so all do it or none does.
    if all(gather(stored is not None)) and stored is not None:
        return stored
    state = compute()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Renamed into place, since several worker processes may fill the same entry at once.
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (draft := Path(scratch, "entry")).mkdir()
            save_state(state, draft, "state")
            draft.rename(folder)
    except OSError as error:
        if not folder.exists():
            log.warning("Could not cache features in %s: %s", folder.parent, error.strerror)
    return state


@cache
def encoders_digest() -> str:
    """Return a hash of the encoders' source, so that no version is served what another computed."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def model_version(model: str) -> list[Any]:
    """Return what identifies a model in a cache key. A folder's name is not enough, since it can be overwritten."""
    files = sorted(Path(model).iterdir()) if Path(model).is_dir() else []
    return [model, *([file.name, file.stat().st_size, file.stat().st_mtime_ns] for file in files)]
