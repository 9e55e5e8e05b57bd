"""A batch of episodes in progress, in three forms that obey the same rules at different costs.

With B documents, episode i labels document `i % B`. Property tests hold the three forms equal.
"""

from abc import ABC, abstractmethod
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from htc_gym.agents.policies.base import Actor, View
from htc_gym.envs.rules import Rules
from htc_gym.envs.shortlist_rules import ShortlistRules
from htc_gym.utils.arrays import Array, take_flat

# Up to this many labels, scoring them all is quicker than picking out the legal ones, and L by L tables are small.
SMALL_TAXONOMY = 600


class Episodes(ABC):
    """`copies` new episodes on each of the actor's documents.

    Attributes:
        rows: The numbers of the episodes that are unfinished, ascending.
    """

    def __init__(self, actor: Actor, rules: Rules, copies: int) -> None:
        self._rules, self._batch = rules, actor.documents
        self.rows = rules.backend.arange(copies * actor.documents)

    @abstractmethod
    def view(self) -> View:
        """Return the states of `rows`."""

    @abstractmethod
    def advance(self, view: View, columns: Tensor) -> None:
        """In each of `rows`, take the action that one column of the view stands for."""

    @abstractmethod
    def placed(self) -> tuple[Tensor, Tensor]:
        """Return the episode and the label of every placement, sorted. Call it once all episodes have finished."""


def start_episodes(actor: Actor, rules: Rules, copies: int) -> Episodes:
    """Choose the cheapest form that suits the actor, the size of the taxonomy and the limits."""
    small = rules.stop <= SMALL_TAXONOMY
    if (small or actor.candidates is not None) and ShortlistEpisodes.supports(actor, rules):
        return ShortlistEpisodes(actor, rules, copies)
    return (FrontierEpisodes if actor.takes_frontier and not small else DenseEpisodes)(actor, rules, copies)


class DenseEpisodes(Episodes):
    """Keeps a state over all L labels, and offers the actor all of them, or each document's candidates."""

    def __init__(self, actor: Actor, rules: Rules, copies: int) -> None:
        super().__init__(actor, rules, copies)
        self._state = rules.start(len(self.rows))
        self._offered = None if actor.candidates is None else pad(actor.candidates, (0, 1), value=rules.stop)

    def view(self) -> View:
        state, rows, documents = self._state, self.rows, self.rows % self._batch
        if self._offered is None:
            return View(documents, *(part.index_select(0, rows) for part in (state.current, state.placed, state.mask)))
        return self._view_of(self._offered.index_select(0, documents))

    def advance(self, view: View, columns: Tensor) -> None:
        actions = columns if view.actions is None else view.actions.gather(1, columns[:, None])[:, 0]
        if self._offered is not None:
            # `min_labels` can ask for more labels than there are candidates. Such an episode takes the first legal one.
            stuck = torch.nonzero(~view.mask.gather(1, columns[:, None])[:, 0])[:, 0]
            actions = actions.index_put((stuck,), self._state.mask[self.rows[stuck]].byte().argmax(1))
        self._step(actions)
        self.rows = self.rows[~self._state.done[self.rows]]

    def placed(self) -> tuple[Tensor, Tensor]:
        return self._state.placed.nonzero(as_tuple=True)

    def _step(self, actions: Tensor) -> None:
        self._rules.step(self._state, self.rows, actions)

    def _view_of(self, actions: Tensor) -> View:
        state, rows, labels = self._state, self.rows, self._rules.stop
        placed = take_flat(state.placed, actions[:, :-1] + rows[:, None] * labels)
        mask = take_flat(state.mask, actions + rows[:, None] * (labels + 1))
        return View(rows % self._batch, state.current[rows], placed, mask, actions)


class FrontierEpisodes(DenseEpisodes):
    """Offers each episode only its frontier, the labels that are legal, so that a step costs the same for any L."""

    def __init__(self, actor: Actor, rules: Rules, copies: int) -> None:
        super().__init__(actor, rules, copies)
        self._frontier = self._legal_children(self.rows, self._state.current)

    def view(self) -> View:
        rows, stop = self.rows, self._rules.stop
        owners, labels = torch.searchsorted(rows, self._frontier // (stop + 1)), self._frontier % (stop + 1)
        counts = torch.bincount(owners, minlength=len(rows))
        places = torch.arange(len(owners), device=rows.device) - (counts.cumsum(0) - counts)[owners]
        actions = rows.new_zeros(len(rows), int(counts.max()) + 1).index_put_((owners, places), labels)
        actions[:, -1] = stop
        view = self._view_of(actions)
        view.mask[:, :-1] = torch.arange(actions.shape[1] - 1, device=rows.device) < counts[:, None]
        return view

    def _step(self, actions: Tensor) -> None:
        opened = torch.cat([self._frontier, self._legal_children(*self._rules.step(self._state, self.rows, actions))])
        self._frontier = opened[take_flat(self._state.mask, opened)].unique()

    def _legal_children(self, rows: Tensor, labels: Tensor) -> Tensor:
        """Return the legal children of each row's label, as positions in the flattened mask."""
        owners, children = self._rules.children.pairs(labels)
        positions = rows[owners] * (self._rules.stop + 1) + children
        return positions[take_flat(self._state.mask, positions)]


class ShortlistEpisodes(Episodes):
    """Keeps a state over each document's K candidates alone, so that no part of an episode costs more as L grows.

    If the actor names no candidates, all documents share one list of every label. Unlike the other forms, it also
    plays on NumPy.
    """

    def __init__(self, actor: Actor, rules: Rules, copies: int) -> None:
        super().__init__(actor, rules, copies)
        self._tables = all_labels(rules) if actor.candidates is None else tables_for(rules, actor.candidates)
        self._documents = self.rows % actor.documents
        self._current = rules.backend.xp.full_like(self.rows, rules.stop)
        self._placed, self._opened = self._tables.start(self.rows % len(self._tables.candidates))
        self._final = rules.backend.copy(self._placed)  # bool (episodes, K + 1): what the finished episodes placed

    @staticmethod
    def supports(actor: Actor, rules: Rules) -> bool:
        """Return False where the limits need the dense form.

        A `min_labels` above 1 may call for labels that are not candidates. `max_labels` on a DAG needs a K by K table
        for every state, which is too slow when K is the whole taxonomy.
        """
        cheap = actor.candidates is not None or rules.limits.max_labels is None or rules.lineage is None
        return cheap and rules.limits.min_labels <= 1

    def view(self) -> View:
        mask = self._tables.mask(self._documents, self._placed, self._opened)
        return View(self._documents, self._current, self._placed[:, :-1], mask)

    def advance(self, view: View, columns: Array) -> None:
        backend, (lists, size) = self._rules.backend, self._tables.candidates.shape
        placed, opened = self._placed, self._opened
        if len(going := backend.xp.where(columns < size)[0]) < len(columns):
            ended = backend.xp.where(columns == size)[0]
            self._final[self.rows[ended]] = backend.take(placed, ended)
            self.rows, self._documents, placed, opened, columns = (
                backend.take(part, going) for part in (self.rows, self._documents, placed, opened, columns)
            )
        positions = columns if lists == 1 else columns + self._documents * size  # In the flattened candidates
        self._current = take_flat(self._tables.candidates, positions)
        self._placed, self._opened = self._tables.step(positions, placed, opened)

    def placed(self) -> tuple[Array, Array]:
        episodes, columns = self._rules.backend.xp.where(self._final)
        return episodes, self._tables.candidates[episodes % len(self._tables.candidates), columns]


def tables_for(rules: Rules, candidates: Array) -> ShortlistRules:
    return ShortlistRules(rules, candidates, all_labels(rules) if rules.stop <= SMALL_TAXONOMY else None)


@lru_cache(maxsize=4)
def all_labels(rules: Rules) -> ShortlistRules:
    """The tables for a list of every label are the same for every batch."""
    return ShortlistRules(rules, rules.backend.arange(rules.stop)[None])
