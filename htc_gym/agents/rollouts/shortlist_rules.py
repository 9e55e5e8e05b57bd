"""The rules within each document's candidate labels, as table lookups. A property test holds them equal to `Rules`."""

from functools import lru_cache

from htc_gym.envs.rules import Rules
from htc_gym.utils.arrays import Array, take_flat

# Up to this many labels, scoring them all is quicker than picking out the legal ones, and L by L tables are small.
SMALL_TAXONOMY = 600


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
        self.candidates = candidates
        self._limits = rules.limits
        self._backend = backend = rules.backend
        documents, size = candidates.shape

        self.first = backend.zeros((documents, size + 1), backend.xp.bool)
        self.first[:, :-1] = rules.top[candidates]
        self.first[:, -1] = not rules.limits.min_labels

        if whole is None:
            places, opens = _make_tables(rules, candidates)
        else:
            places, opens = whole._pick_tables(candidates)
        self.places = places.reshape(-1, size + 1)
        self.opens = opens.reshape(-1, size + 1)
        self._lineage = None if rules.lineage is None else places[..., :-1]

    def start(self, documents: Array) -> tuple[Array, Array]:
        """Return what is placed and what is opened at the start of an episode on each of `documents`."""
        opened = self._backend.take(self.first, documents)
        placed = self._backend.zeros(opened.shape, opened.dtype)
        return placed, opened

    def step(self, chosen: Array, placed: Array, opened: Array) -> tuple[Array, Array]:
        """Return the next states. `chosen` holds `(S,)` positions in the flattened candidates."""
        next_placed = self._backend.take(self.places, chosen)
        next_placed |= placed
        next_opened = self._backend.take(self.opens, chosen)
        if self._limits.paths == "many":
            next_opened |= opened
        return next_placed, next_opened

    def mask(self, documents: Array, placed: Array, opened: Array) -> Array:
        """Return the legal actions, `(S, K + 1)`."""
        legal = opened > placed  # Opened and not placed, in one call
        if self._limits.max_labels is None:
            return legal
        added = 1
        if self._lineage is not None:
            added = (self._lineage[documents] & ~placed[:, None, :-1]).sum(2)
        legal[:, :-1] &= placed.sum(1)[:, None] + added <= self._limits.max_labels
        return legal

    def _pick_tables(self, candidates: Array) -> tuple[Array, Array]:
        """From the tables of every label, pick the rows and the columns of each document's candidates."""
        xp = self._backend.xp
        stop = len(self.places)
        actions = xp.concatenate([candidates, xp.full_like(candidates[:, :1], stop)], 1)
        cells = (candidates * (stop + 1))[:, :, None] + actions[:, None]
        return take_flat(self.places, cells), take_flat(self.opens, cells)


def rules_for_candidates(rules: Rules, candidates: Array) -> ShortlistRules:
    if rules.stop > SMALL_TAXONOMY:
        return ShortlistRules(rules, candidates)
    return ShortlistRules(rules, candidates, rules_for_all_labels(rules))


@lru_cache(maxsize=4)
def rules_for_all_labels(rules: Rules) -> ShortlistRules:
    """Return the rules for one list of every label. They are cached, since they are the same for every batch."""
    return ShortlistRules(rules, rules.backend.arange(rules.stop)[None])


def _make_tables(rules: Rules, candidates: Array) -> tuple[Array, Array]:
    """Return two bool `(B, K, K + 1)` tables: what choosing each candidate places, and what it opens."""
    backend = rules.backend
    xp = backend.xp
    documents, size = candidates.shape
    places = backend.zeros((documents, size, size + 1), xp.bool)
    opens = backend.zeros((documents, size, size + 1), xp.bool)

    children = rules.parents.links(candidates).mT
    if rules.lineage is None:
        places[..., :-1] = backend.arange(size)[:, None] == backend.arange(size)
    else:
        lineage = rules.lineage.links(candidates)
        places[..., :-1] = lineage
        if rules.limits.paths == "many":
            # The ancestors that are placed along with a label open their children too.
            children = backend.array(lineage, xp.float32) @ backend.array(children, xp.float32) > 0
    opens[..., :-1] = children
    opens[..., -1] = True
    return places, opens
