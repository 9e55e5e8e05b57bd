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
    return taxonomy.close(gold) if limits.ancestors == "all" or taxonomy.is_tree else gold


class Rules:
    """Starts and steps a `State` in place.

    A step touches only the labels that it places, makes legal or makes illegal, unless it ends the episode or meets a
    limit.
    """

    def __init__(self, taxonomy: Taxonomy, limits: Limits, backend: Backend = NUMPY) -> None:
        self.taxonomy, self.stop = taxonomy, len(taxonomy)
        self.backend = backend
        self.limits, self.is_limited = limits, limits.max_labels is not None or limits.min_labels > 0
        self.children = RaggedRows(taxonomy.children, backend)
        self.parents = RaggedRows(taxonomy.parents, backend)
        self.top = backend.array(taxonomy.children[-1:].toarray()[0])  # bool (L,): the children of the root
        self.lineage = RaggedRows(taxonomy.lineage, backend) if adds_ancestors(taxonomy, limits) else None
        first = self._empty_state(1)
        first.mask[:, self.stop] = True
        self._open_children(first, backend.arange(1), first.current)
        self.apply_limits(first, backend.arange(1))
        self.first_mask = first.mask[0]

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
        inside = (actions >= 0) & (actions <= self.stop)
        return take_flat(state.mask, rows * (self.stop + 1) + actions * inside) & inside

    def step(self, state: State, rows: Array, actions: Array, legal: Array | None = None) -> tuple[Array, Array]:
        """Take one action in each of `rows`, and return the rows and labels of all that was newly placed.

        STOP or an illegal action finishes a row. Nothing else is legal after that, so a finished row stays put.
        `legal` spares checking the actions, where the caller has.
        """
        xp = self.backend.xp
        places = (self.legal(state, rows, actions) if legal is None else legal) & (actions != self.stop)
        self.finish(state, rows[xp.where(~places)[0]])  # Positions are quicker to index by than a mask that varies.

        rows, chosen = rows[going := xp.where(places)[0]], actions[going]
        new_rows, new_labels = rows, chosen
        if self.lineage is None:
            state.count[rows] += 1
        else:
            owners, new_labels = self._unplaced_lineage(state, rows, chosen)
            new_rows = rows[owners]
            state.count[rows] += xp.bincount(owners, minlength=len(rows))
        positions = new_rows * self.stop + new_labels  # Flat positions are about twice as fast as rows and columns.
        state.placed.reshape(-1)[positions] = True
        if self.limits.paths == "one":
            owners, closed = self.children.pairs(state.current[rows])
            state.mask[rows[owners], closed] = False
            self._open_children(state, rows, chosen)
        else:
            state.mask.reshape(-1)[positions + new_rows] = False
            self._open_children(state, new_rows, new_labels)
        state.current[rows] = chosen
        self.apply_limits(state, rows)
        return new_rows, new_labels

    def finish(self, state: State, rows: Array) -> None:
        state.done[rows] = True
        self.backend.clear_rows(state.mask, rows)
        state.mask[rows, self.stop] = True

    def _empty_state(self, episodes: int) -> State:
        zeros, xp = self.backend.zeros, self.backend.xp
        return State(
            placed=zeros((episodes, self.stop), xp.bool),
            mask=zeros((episodes, self.stop + 1), xp.bool),
            current=zeros(episodes, xp.int64) + self.stop,
            count=zeros(episodes, xp.int64),
            done=zeros(episodes, xp.bool),
        )

    def _unplaced_lineage(self, state: State, rows: Array, labels: Array) -> tuple[Array, Array]:
        assert self.lineage is not None
        owners, lineage = self.lineage.pairs(labels)
        missing = ~state.placed[rows[owners], lineage]
        return owners[missing], lineage[missing]

    def _open_children(self, state: State, rows: Array, labels: Array) -> None:
        owners, children = self.children.pairs(labels)
        in_mask = take_flat(rows * (self.stop + 1), owners) + children
        # On a tree, a label's children cannot have been placed before it.
        unplaced = self.taxonomy.is_tree or ~take_flat(state.placed, in_mask - take_flat(rows, owners))
        state.mask.reshape(-1)[in_mask] = unplaced

    def apply_limits(self, state: State, rows: Array) -> None:
        """Apply the limits. An action over `max_labels` stays over it, since the placed set only grows."""
        xp, most = self.backend.xp, self.limits.max_labels
        if most is not None and self.lineage is None:
            self.backend.clear_rows(state.mask, rows[state.count[rows] >= most])
        elif most is not None:
            at, labels = xp.where(state.mask[rows, : self.stop])
            owners, _ = self._unplaced_lineage(state, rows[at], labels)
            over = state.count[rows[at]] + xp.bincount(owners, minlength=len(at)) > most
            state.mask[rows[at[over]], labels[over]] = False
        if self.is_limited:
            state.mask[rows, self.stop] = True
        if self.limits.min_labels:
            short = rows[state.count[rows] < self.limits.min_labels]
            state.mask[short, self.stop] = ~state.mask[short, : self.stop].any(1)
