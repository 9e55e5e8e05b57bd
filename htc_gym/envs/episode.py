"""The rules for one episode, in plain Python, which is several times faster than a batch of one.

A property test holds this equal to `rules.Rules`.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.config.settings import Limits
from htc_gym.envs.rules import Rules, adds_ancestors
from htc_gym.taxonomy import Taxonomy


class Episode:
    """The state of one episode, with the rules that change it.

    Attributes:
        legal: A byte for each action, 1 if it is legal. Python reads and writes a bytearray's items faster than an
            array's.
        mask: An int8 array that shares the memory of `legal`.
        placed: An int8 array, also over a bytearray, that marks the placed labels.
        labels: The placed labels, in order.
    """

    def __init__(self, taxonomy: Taxonomy, limits: Limits, actions: int | None = None) -> None:
        self.stop = len(taxonomy)
        self._one_path = limits.paths == "one"
        self._min_labels = limits.min_labels
        self._max_labels = limits.max_labels
        self._children = _rows(taxonomy.children)
        self._lineage = _rows(taxonomy.lineage) if adds_ancestors(taxonomy, limits) else None
        self._first_mask = Rules(taxonomy, limits).first_mask.tobytes()
        self._no_labels = bytes(self.stop)
        self._as_int64 = list(np.arange(self.stop + 1, dtype=np.int64))  # Making a NumPy scalar at each step is slow.
        self._placed = bytearray(self.stop)
        self.legal = bytearray(self.stop + 1 if actions is None else actions)
        self.restart()

    def __getstate__(self) -> dict:
        # A copy of an array would no longer share the memory of the copied bytearray.
        return {key: value for key, value in vars(self).items() if key not in ("placed", "mask")}

    @cached_property
    def placed(self) -> np.ndarray:
        return np.frombuffer(self._placed, np.int8)

    @cached_property
    def mask(self) -> np.ndarray:
        return np.frombuffer(self.legal, np.int8)

    def restart(self) -> None:
        self._placed[:] = self._no_labels
        self.legal[: self.stop + 1] = self._first_mask
        self.labels: list[int] = []
        self.current = self.stop
        self.done = False

    def finish(self) -> None:
        self.done = True
        self.legal[:] = bytes(len(self.legal))
        self.legal[self.stop] = 1

    def observe(self) -> dict[str, Any]:
        """Return the episode's part of an observation."""
        return {"placed": self.placed.copy(), "current": self._as_int64[self.current]}

    def get_state(self) -> tuple[Any, ...]:
        return bytes(self._placed), bytes(self.legal), tuple(self.labels), self.current, self.done

    def set_state(self, state: tuple[Any, ...]) -> None:
        self._placed[:], self.legal[:], self.labels[:], self.current, self.done = state

    def place(self, chosen: int) -> list[int]:
        """Place a legal label, and return all that were newly placed."""
        placed = self._placed
        legal = self.legal
        stop = self.stop
        new_labels = self._missing(chosen)
        self.labels += new_labels
        self.current = chosen
        for label in new_labels:
            placed[label] = 1
            legal[label] = 0

        parents = new_labels
        if self._one_path:
            legal[:stop] = self._no_labels
            parents = [chosen]
        for parent in parents:
            for child in self._children[parent]:
                legal[child] = not placed[child]

        if self._max_labels is not None:
            for label in np.flatnonzero(self.mask[:stop]).tolist():
                legal[label] = len(self.labels) + len(self._missing(label)) <= self._max_labels
        legal[stop] = len(self.labels) >= self._min_labels or 1 not in legal[:stop]
        return new_labels

    def _missing(self, chosen: int) -> list[int]:
        """Return the labels that choosing this one would place."""
        if self._lineage is None:
            return [chosen]
        return [label for label in self._lineage[chosen] if not self._placed[label]]


def _rows(matrix: sparse.csr_array) -> list[list[int]]:
    return [row.tolist() for row in np.split(matrix.indices, matrix.indptr[1:-1])]
