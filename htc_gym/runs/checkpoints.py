"""What an unfinished run has learned so far."""

import re
from pathlib import Path

from htc_gym.io.output import PRIVATE_FOLDER
from htc_gym.runs.store import State, load_packed, save_packed
from htc_gym.utils.processes import is_main_process


class Checkpoints:
    """Keeps one file for each name, which is replaced whole or not at all. With no folder it keeps nothing."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self.enabled = folder is not None

    def save(self, name: str, state: State) -> None:
        if self._folder is not None and is_main_process():
            self._folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
            save_packed(state, self._folder / _file_name(name))

    def load(self, name: str) -> State | None:
        """Return the state that was last saved under `name`, or None if there is none."""
        if self._folder is None:
            return None
        path = self._folder / _file_name(name)
        if not path.exists():
            return None
        return load_packed(path)


def _file_name(name: str) -> str:
    return re.sub(r"\W+", "-", name) + ".safetensors"
