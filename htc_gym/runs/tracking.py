"""Training curves for TensorBoard."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

from htc_gym.runs.config import TrainConfig


class Tracker:
    """Writes scalars against environment steps. With no folder it drops them."""

    def __init__(self, folder: Path | None = None) -> None:
        self._writer = None
        if folder is not None:
            from torch.utils.tensorboard import SummaryWriter

            self._writer = SummaryWriter(str(folder))

    def log(self, scalars: Mapping[str, float], step: int) -> None:
        if self._writer:
            for tag, value in scalars.items():
                self._writer.add_scalar(tag, value, step)
            self._writer.flush()

    def log_config(self, config: TrainConfig) -> None:
        if self._writer:
            # Indented as a Markdown code block, so that names and paths show as typed.
            self._writer.add_text("config", textwrap.indent(config.model_dump_json(indent=2), "    "), 0)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
