"""What an environment draws at the start of an episode: the document, and the key of its reviewer's mistakes."""

import operator
from typing import Any

import numpy as np

from htc_gym.config.settings import AskConfig
from htc_gym.envs.asking import NOISE_KEYS
from htc_gym.utils.errors import InputError, unknown


class Shuffle:
    """Serves every document once in a random order, and then again in another."""

    def __init__(self, documents: int) -> None:
        self._documents = documents
        self.restart()

    def restart(self) -> None:
        self.left = np.empty(0, np.int64)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        while len(self.left) < count:
            self.left = np.concatenate([self.left, rng.permutation(self._documents)])
        drawn, self.left = self.left[:count], self.left[count:]
        return drawn


def noise_keys(ask: AskConfig | None, count: int, rng: np.random.Generator) -> np.ndarray:
    """Nothing is drawn unless the reviewer errs, so that a seed serves the same documents with and without `ask`."""
    return rng.integers(NOISE_KEYS, size=count) if ask and ask.error else np.zeros(count, np.int64)


def asked_rows(options: dict[str, Any] | None, documents: int, count: int) -> np.ndarray | None:
    """Return the `count` rows that `reset(options={"document": ...})` asks for, or None if it asks for none."""
    for key in options or ():
        if key != "document":
            raise unknown("reset option", key, ["document"])
    if not options:
        return None
    asked = options["document"]
    asked = asked.tolist() if hasattr(asked, "tolist") else asked
    try:
        rows = np.broadcast_to([operator.index(row) for row in np.ravel(asked)], count).astype(np.int64)
    except (TypeError, ValueError):
        raise InputError(f"`document` must be a row number, or one for each env, not {asked!r}") from None
    if (outside := (rows < 0) | (rows >= documents)).any():
        raise InputError(f"there is no document {rows[outside][0]}: the split has rows 0 to {documents - 1}")
    return rows
