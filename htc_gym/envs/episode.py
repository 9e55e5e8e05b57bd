"""The rules for one episode, in plain Python, which is several times faster than a batch of one.

A property test holds this equal to `rules.Rules`.
"""

import numpy as np

from htc_gym.envs.rules import Rules, adds_ancestors
from htc_gym.runs.config import Limits
from htc_gym.taxonomy import Taxonomy


class Episode:
    def __init__(self, taxonomy: Taxonomy, limits: Limits) -> None:
        self.stop = len(taxonomy)
        self._one_path, self._fewest, self._most = limits.paths == "one", limits.min_labels, limits.max_labels
        self._children = np.split(taxonomy.children.indices.astype(np.intp), taxonomy.children.indptr[1:-1])
        self._brings = [[label] for label in range(self.stop)]
        if adds_ancestors(taxonomy, limits):
            self._brings = [row.tolist() for row in np.split(taxonomy.lineage.indices, taxonomy.lineage.indptr[1:-1])]
        self._first_mask = Rules(taxonomy, limits).first_mask.astype(np.int8)
        self.restart()

    def restart(self) -> None:
        self.placed = np.zeros(self.stop, np.int8)
        self.labels: list[int] = []
        self.mask = self._first_mask.copy()
        self.current = self.stop
        self.done = False

    def finish(self) -> None:
        self.done = True
        self.mask.fill(0)
        self.mask[self.stop] = 1

    def place(self, chosen: int) -> list[int]:
        """Place a legal label, and return all that were newly placed."""
        placed, mask = self.placed, self.mask
        new = self._missing(chosen)
        self.labels += new
        self.current = chosen
        if self._one_path:
            mask.fill(0)
        for label in new:
            placed[label] = 1
            if not self._one_path or label == chosen:
                mask[self._children[label]] = 1
        for label in self.labels:
            mask[label] = 0
        if self._most is not None:
            for label in np.flatnonzero(mask[:-1]).tolist():
                mask[label] = len(self.labels) + len(self._missing(label)) <= self._most
        mask[self.stop] = len(self.labels) >= self._fewest or not mask[:-1].any()
        return new

    def _missing(self, chosen: int) -> list[int]:
        return [label for label in self._brings[chosen] if not self.placed[label]]
