"""What training writes as it goes: curves for TensorBoard, and checkpoints."""

import json
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from htc_gym.config.layering import flatten
from htc_gym.config.settings import TrainConfig
from htc_gym.datasets.loading import CorpusConfig
from htc_gym.io.output import PRIVATE_FILE, PRIVATE_FOLDER
from htc_gym.runs.store import State, load_packed, save_packed
from htc_gym.utils.processes import is_main_process

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

SUPERVISED = "supervised/"  # It starts the tags of supervised epochs.
# The dozens of settings on how to read a file would crowd the others out of the HParams tab.
_NO_HPARAMS = CorpusConfig.model_fields.keys() - {"dataset", "data", "split_seed"}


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


class Tracker:
    """Writes scalars against environment steps. With no folder it drops them.

    Attributes:
        checkpoints: Where an agent may `save(name, state)` as it goes, and `load(name)` when the run is resumed.
        step: The env step of the latest `log`.
    """

    def __init__(self, folder: Path | None = None, checkpoints: Path | None = None) -> None:
        self.checkpoints = Checkpoints(checkpoints)
        self.step = 0
        self._writer = None
        if folder is not None and is_main_process():
            self._writer = _open_writer(folder)

    def log(self, scalars: Mapping[str, float], step: int) -> None:
        self.step = step
        self._write(scalars, step)

    def log_supervised(self, scalars: Mapping[str, float], epoch: int) -> None:
        """Supervised training takes no env steps, so its curves have tags of their own, against epochs."""
        self._write({SUPERVISED + tag: value for tag, value in scalars.items()}, epoch)

    def log_config(self, config: TrainConfig) -> None:
        """Write the settings for TensorBoard's Text and HParams tabs."""
        if not self._writer:
            return
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        # Indented as a Markdown code block, so that names and paths show as typed.
        self._writer.add_text("config", textwrap.indent(config.model_dump_json(indent=2), "    "), 0)
        hparams = {}
        for key, value in flatten(config.model_dump(mode="json", exclude=set(_NO_HPARAMS))).items():
            if value is not None:
                hparams[key] = json.dumps(value) if isinstance(value, list) else value
        # SummaryWriter.add_hparams would make a second run, which has none of the curves.
        assert self._writer.file_writer is not None
        self._writer.file_writer.add_summary(hparams_pb(hparams))

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _write(self, scalars: Mapping[str, float], step: int) -> None:
        if self._writer:
            for tag, value in scalars.items():
                self._writer.add_scalar(tag, value, step)
            self._writer.flush()


def _open_writer(folder: Path) -> "SummaryWriter":
    """Return a TensorBoard writer whose new event file only its owner can read."""
    from torch.utils.tensorboard import SummaryWriter

    folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    earlier_files = set(folder.iterdir())
    writer = SummaryWriter(str(folder))
    for event_file in set(folder.iterdir()) - earlier_files:  # The writer takes no mode for the file that it makes.
        event_file.chmod(PRIVATE_FILE)
    return writer


def eval_tags(scores: Mapping[str, float]) -> dict[str, float]:
    """Dev scores under the TensorBoard tags that every agent shares."""
    return {f"eval/{name}": value for name, value in scores.items()}
