"""The rules within each document's own few labels, as table lookups. A property test holds them equal to `Rules`."""

from htc_gym.envs.rules import Rules
from htc_gym.utils.arrays import Array, take_flat


class ShortlistRules:
    """The rules for `(B, K)` candidates, each row ascending and closed over ancestors. `min_labels` must be 0 or 1.

    S states are two bool `(S, K + 1)` arrays, on the backend of `rules`: the candidates that are placed, and those that
    a placed parent has made reachable, which are called opened. The last column is STOP, which is never placed.

    Attributes:
        places: Bool `(B * K, K + 1)`: the candidates that choosing each one places.
        opens: The same for those that it opens.
        first: Bool `(B, K + 1)`: those that are opened at the start.
    """

    def __init__(self, rules: Rules, candidates: Array, whole: "ShortlistRules | None" = None) -> None:
        """`whole` is the rules for one list of every label. Picking from its tables is quicker than making new ones."""
        self.candidates, self._limits, self._backend = candidates, rules.limits, rules.backend
        backend, xp, (count, size) = rules.backend, rules.backend.xp, candidates.shape
        self.first = backend.zeros((count, size + 1), xp.bool)
        self.first[:, :-1], self.first[:, -1] = rules.top[candidates], not rules.limits.min_labels
        places, opens = _make_tables(rules, candidates) if whole is None else whole._pick_tables(candidates)
        self._lineage = None if rules.lineage is None else places[..., :-1]
        self.places, self.opens = places.reshape(-1, size + 1), opens.reshape(-1, size + 1)

    def start(self, documents: Array) -> tuple[Array, Array]:
        opened = self._backend.take(self.first, documents)
        return self._backend.zeros(opened.shape, opened.dtype), opened

    def step(self, chosen: Array, placed: Array, opened: Array) -> tuple[Array, Array]:
        """Return the next states. `chosen` holds `(S,)` positions in the flattened candidates."""
        places, opens = self._backend.take(self.places, chosen), self._backend.take(self.opens, chosen)
        return placed | places, opens if self._limits.paths == "one" else opens | opened

    def mask(self, documents: Array, placed: Array, opened: Array) -> Array:
        """Return the legal actions, `(S, K + 1)`."""
        legal = opened > placed
        if self._limits.max_labels is not None:
            added = 1 if self._lineage is None else (self._lineage[documents] & ~placed[:, None, :-1]).sum(2)
            legal[:, :-1] &= placed.sum(1)[:, None] + added <= self._limits.max_labels
        return legal

    def _pick_tables(self, candidates: Array) -> tuple[Array, Array]:
        xp, stop = self._backend.xp, len(self.places)
        actions = xp.concatenate([candidates, xp.full_like(candidates[:, :1], stop)], 1)
        cells = (candidates * (stop + 1))[:, :, None] + actions[:, None]
        return take_flat(self.places, cells), take_flat(self.opens, cells)


def _make_tables(rules: Rules, candidates: Array) -> tuple[Array, Array]:
    """Return two bool `(B, K, K + 1)` tables: what choosing each candidate places, and what it opens."""
    backend, xp, (count, size) = rules.backend, rules.backend.xp, candidates.shape
    places, opens = backend.zeros((2, count, size, size + 1), xp.bool)
    children = rules.parents.links(candidates).mT
    if rules.lineage is None:
        places[..., :-1] = backend.arange(size)[:, None] == backend.arange(size)
    else:
        places[..., :-1] = lineage = rules.lineage.links(candidates)
        if rules.limits.paths == "many":
            children = backend.array(lineage, xp.float32) @ backend.array(children, xp.float32) > 0
    opens[..., :-1], opens[..., -1] = children, True
    return places, opens
