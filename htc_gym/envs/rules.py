"""The rules of labelling, over a batch of episodes on NumPy or torch.

With L labels, action `i < L` places label i and action L is STOP. L also stands for the root.
"""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

from scipy import sparse

from htc_gym.config.settings import Limits
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.arrays import NUMPY, Array, Backend, RaggedRows, take_flat
from htc_gym.utils.errors import InputError, unknown


@dataclass
class State:
    placed: Array  # bool (N, L)
    mask: Array  # bool (N, L + 1): the legal actions, and STOP alone once finished
    current: Array  # int64 (N,): the last label chosen
    count: Array  # int64 (N,): how many labels are placed
    done: Array  # bool (N,)


def adds_ancestors(taxonomy: Taxonomy, limits: Limits) -> bool:
    """Return whether placing a label can place others. On a tree its ancestors have always been placed already."""
    return limits.ancestors == "all" and not taxonomy.is_tree


def raises_on_illegal(on_illegal: str) -> bool:
    """Check the argument of that name, and return whether it is "raise"."""
    if on_illegal not in ("end", "raise"):
        raise unknown("on_illegal", on_illegal, ["end", "raise"])
    return on_illegal == "raise"


def step_limit(max_episode_steps: Any) -> int | None:
    """Check the argument of that name. As in `gym.make`, None and -1 mean no limit."""
    if max_episode_steps in (None, -1):
        return None
    if not isinstance(max_episode_steps, Integral) or max_episode_steps < 1:
        raise InputError(f"max_episode_steps must be a whole number above 0, not {max_episode_steps!r}")
    return int(max_episode_steps)


def target_labels(taxonomy: Taxonomy, limits: Limits, gold: sparse.csr_array) -> sparse.csr_array:
    """Return the gold that episodes are scored against. It is closed over ancestors, except under "any" on a DAG."""
    if limits.ancestors == "all" or taxonomy.is_tree:
        return taxonomy.close(gold)
    return gold


class Rules:
    """Starts and steps a `State` in place.

    A step touches only the labels that it places, makes legal or makes illegal, unless it ends the episode or meets a
    limit.
    """

    def __init__(self, taxonomy: Taxonomy, limits: Limits, backend: Backend = NUMPY) -> None:
        self.taxonomy = taxonomy
        self.stop = len(taxonomy)
        self.backend = backend
        self.limits = limits
        self.is_limited = limits.max_labels is not None or limits.min_labels > 0
        self.children = RaggedRows(taxonomy.children, backend)
        self.parents = RaggedRows(taxonomy.parents, backend)
        self.top = backend.array(taxonomy.children[-1:].toarray()[0])  # bool (L,): the children of the root
        self.lineage: RaggedRows | None = None  # Each label with its ancestors, if placing it can place those
        if adds_ancestors(taxonomy, limits):
            self.lineage = RaggedRows(taxonomy.lineage, backend)
        self.first_mask = self._first_mask()

    @cached_property
    def on_numpy(self) -> "Rules":
        """The same rules on NumPy, whose calls cost a fraction of torch's."""
        return Rules(self.taxonomy, self.limits)

    def start(self, episodes: int) -> State:
        state = self._empty_state(episodes)
        state.mask[:] = self.first_mask
        return state

    def restart(self, state: State, rows: Array) -> None:
        state.placed[rows] = False
        state.mask[rows] = self.first_mask
        state.current[rows] = self.stop
        state.count[rows] = 0
        state.done[rows] = False

    def action_mask(self, state: State) -> Array:
        """Return the legal actions of every row, in a new array."""
        return self.backend.copy(state.mask)

    def observe(self, state: State) -> dict[str, Array]:
        """Return the state's part of a batch of observations, which shares its memory."""
        return {"placed": state.placed.view(self.backend.xp.int8), "current": state.current}

    def legal(self, state: State, rows: Array, actions: Array) -> Array:
        """Return whether the action of each of `rows` is legal. It may be any integer."""
        in_range = (actions >= 0) & (actions <= self.stop)
        columns = actions * in_range  # An action out of range reads column 0.
        return take_flat(state.mask, rows * (self.stop + 1) + columns) & in_range

    def step(self, state: State, rows: Array, actions: Array, legal: Array | None = None) -> tuple[Array, Array]:
        """Take one action in each of `rows`, and return the rows and labels of all that was newly placed.

        STOP or an illegal action finishes a row. Nothing else is legal after that, so a finished row stays put.
        `legal` spares checking the actions, where the caller has.
        """
        if legal is None:
            legal = self.legal(state, rows, actions)
        places_label = legal & (actions != self.stop)
        # Positions are quicker to index by than a mask that varies.
        ending = self.backend.xp.where(~places_label)[0]
        continuing = self.backend.xp.where(places_label)[0]
        self.finish(state, rows[ending])
        return self._place(state, rows[continuing], actions[continuing])

    def finish(self, state: State, rows: Array) -> None:
        state.done[rows] = True
        self.backend.clear_rows(state.mask, rows)
        state.mask[rows, self.stop] = True

    def apply_limits(self, state: State, rows: Array) -> None:
        """Narrow the masks of `rows` by `max_labels` and `min_labels`."""
        if not self.is_limited:
            return
        if self.limits.max_labels is not None:
            self._apply_max_labels(state, rows, self.limits.max_labels)
        state.mask[rows, self.stop] = True
        if self.limits.min_labels:
            # An episode with too few labels may stop only if nothing else is legal.
            too_few = rows[state.count[rows] < self.limits.min_labels]
            state.mask[too_few, self.stop] = ~state.mask[too_few, : self.stop].any(1)

    def _apply_max_labels(self, state: State, rows: Array, max_labels: int) -> None:
        """An action over the limit stays over it, since the placed set only grows."""
        if self.lineage is None:
            self.backend.clear_rows(state.mask, rows[state.count[rows] >= max_labels])
            return
        xp = self.backend.xp
        positions, legal_labels = xp.where(state.mask[rows, : self.stop])
        legal_rows = rows[positions]
        owners, _ = self._unplaced_lineage(state, legal_rows, legal_labels)
        added = xp.bincount(owners, minlength=len(legal_rows))
        is_over = state.count[legal_rows] + added > max_labels
        state.mask[legal_rows[is_over], legal_labels[is_over]] = False

    def _place(self, state: State, rows: Array, chosen: Array) -> tuple[Array, Array]:
        """Place a legal label in each of `rows`, with any ancestors that it lacks. Return what `step` does."""
        if self.lineage is None:
            new_rows = rows
            new_labels = chosen
            state.count[rows] += 1
        else:
            owners, new_labels = self._unplaced_lineage(state, rows, chosen)
            new_rows = rows[owners]
            state.count[rows] += self.backend.xp.bincount(owners, minlength=len(rows))
        positions = new_rows * self.stop + new_labels  # Flat positions are about twice as fast as rows and columns.
        state.placed.reshape(-1)[positions] = True

        if self.limits.paths == "one":
            owners, siblings = self.children.pairs(state.current[rows])
            state.mask[rows[owners], siblings] = False
            self._open_children(state, rows, chosen)
        else:
            state.mask.reshape(-1)[positions + new_rows] = False  # The mask's rows are one wider.
            self._open_children(state, new_rows, new_labels)
        state.current[rows] = chosen
        self.apply_limits(state, rows)
        return new_rows, new_labels

    def _first_mask(self) -> Array:
        state = self._empty_state(1)
        rows = self.backend.arange(1)
        state.mask[:, self.stop] = True
        self._open_children(state, rows, state.current)
        self.apply_limits(state, rows)
        return state.mask[0]

    def _empty_state(self, episodes: int) -> State:
        zeros = self.backend.zeros
        xp = self.backend.xp
        return State(
            placed=zeros((episodes, self.stop), xp.bool),
            mask=zeros((episodes, self.stop + 1), xp.bool),
            current=zeros(episodes, xp.int64) + self.stop,
            count=zeros(episodes, xp.int64),
            done=zeros(episodes, xp.bool),
        )

    def _unplaced_lineage(self, state: State, rows: Array, labels: Array) -> tuple[Array, Array]:
        """Return what placing each row's label would add, as positions in `rows` and labels."""
        assert self.lineage is not None
        owners, lineage = self.lineage.pairs(labels)
        missing = ~state.placed[rows[owners], lineage]
        return owners[missing], lineage[missing]

    def _open_children(self, state: State, rows: Array, labels: Array) -> None:
        """Make the unplaced children of each row's label legal."""
        owners, children = self.children.pairs(labels)
        in_mask = take_flat(rows * (self.stop + 1), owners) + children
        if self.taxonomy.is_tree:  # A label's children cannot have been placed before it.
            state.mask.reshape(-1)[in_mask] = True
        else:
            in_placed = in_mask - take_flat(rows, owners)
            state.mask.reshape(-1)[in_mask] = ~take_flat(state.placed, in_placed)
