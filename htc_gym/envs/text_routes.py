"""The steps down to a label that a reply names. A property test holds them equal to those of playing the env."""

import numpy as np

from htc_gym.config.settings import Limits
from htc_gym.envs.rules import adds_ancestors
from htc_gym.taxonomy import Taxonomy, marked


class Routes:
    """Plans from an episode's `placed` and its action `mask`, both bool, since trying every label out would be slow."""

    def __init__(self, taxonomy: Taxonomy, limits: Limits) -> None:
        self._taxonomy = taxonomy
        self._max_labels = limits.max_labels
        self._places_whole_lineage = taxonomy.is_tree or adds_ancestors(taxonomy, limits)
        self._lineage = taxonomy.lineage.astype(np.int32)  # Products with it count labels.

    def to(self, label: int, placed: np.ndarray, mask: np.ndarray) -> list[int]:
        """Return the actions that place a label, taking the deepest at each step. There are none if it cannot be."""
        taxonomy = self._taxonomy
        missing = [ancestor for ancestor in marked(taxonomy.lineage, label) if not placed[ancestor]]
        options = [ancestor for ancestor in missing if mask[ancestor]]
        if placed[label] or not options:
            return []
        route: list[int] = []
        while label not in route:
            route.append(max(options, key=lambda option: taxonomy.levels[option]))
            options = [ancestor for ancestor in missing if route[-1] in marked(taxonomy.parents, ancestor)]
        added = missing if self._places_whole_lineage else route
        return route if len(added) <= self._room(placed) else []

    def reachable(self, placed: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return bool `(L,)`: the labels that have a route."""
        taxonomy = self._taxonomy
        legal = mask[: len(taxonomy)]
        reachable = (self._lineage @ legal > 0) & ~placed
        if self._max_labels is None:
            return reachable
        room = self._room(placed)
        lineage_fits = self._lineage @ ~placed <= room
        if self._places_whole_lineage:
            return reachable & lineage_fits

        # A route is then one path of several. It is planned only where bounds on its length leave doubt.
        near = legal.copy()
        for _ in range(min(room - 1, taxonomy.depth)):
            near |= taxonomy.parents @ near
        reachable &= near
        surely_fits = lineage_fits | (taxonomy.levels <= room)
        for label in np.flatnonzero(reachable & ~surely_fits).tolist():
            reachable[label] = bool(self.to(label, placed, mask))
        return reachable

    def _room(self, placed: np.ndarray) -> int:
        """Return how many more labels may be placed."""
        most = len(placed) if self._max_labels is None else self._max_labels
        return most - int(np.count_nonzero(placed))
