"""A batch of episodes in progress, in three forms that obey the same rules at different costs.

With B documents, episode i labels document `i % B`. Property tests hold the three forms equal.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from htc_gym.agents.policies.base import Actor, View
from htc_gym.agents.rollouts import shortlist_rules
from htc_gym.envs.rules import Rules
from htc_gym.utils.arrays import Array, take_flat


class Step(NamedTuple):
    """One step of a batch. An unfinished episode that it does not list chose STOP."""

    episodes: Array
    actions: Array


class Episodes(ABC):
    """`copies` new episodes on each of the actor's documents.

    Attributes:
        rows: The numbers of the episodes that are unfinished, ascending.
        steps: The actions so far.
    """

    def __init__(self, actor: Actor, rules: Rules, copies: int) -> None:
        self._rules = rules
        self._batch_size = actor.documents
        self.rows = rules.backend.arange(copies * actor.documents)
        self.steps: list[Step] = []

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
    is_small = rules.stop <= shortlist_rules.SMALL_TAXONOMY
    has_short_list = is_small or actor.candidates is not None
    if has_short_list and ShortlistEpisodes.supports(actor, rules):
        return ShortlistEpisodes(actor, rules, copies)
    if actor.takes_frontier and not is_small:
        return FrontierEpisodes(actor, rules, copies)
    return DenseEpisodes(actor, rules, copies)


class DenseEpisodes(Episodes):
    """Keeps a state over all L labels, and offers the actor all of them, or each document's candidates."""

    def __init__(self, actor: Actor, rules: Rules, copies: int) -> None:
        super().__init__(actor, rules, copies)
        self._state = rules.start(len(self.rows))
        self._offered: Tensor | None = None  # (B, K + 1): each document's candidates, and STOP
        if actor.candidates is not None:
            self._offered = pad(actor.candidates, (0, 1), value=rules.stop)

    def view(self) -> View:
        documents = self.rows % self._batch_size
        if self._offered is not None:
            return self._view_of(self._offered.index_select(0, documents))
        return View(
            documents,
            current=self._state.current.index_select(0, self.rows),
            placed=self._state.placed.index_select(0, self.rows),
            mask=self._state.mask.index_select(0, self.rows),
        )

    def advance(self, view: View, columns: Tensor) -> None:
        actions = columns
        if view.actions is not None:
            actions = view.actions.gather(1, columns[:, None])[:, 0]
        if self._offered is not None:
            # `min_labels` can ask for more labels than there are candidates. Such an episode takes the first legal one.
            is_legal = view.mask.gather(1, columns[:, None])[:, 0]
            stuck = torch.nonzero(~is_legal)[:, 0]
            first_legal = self._state.mask[self.rows[stuck]].byte().argmax(1)
            actions = actions.index_put((stuck,), first_legal)
        self._step(actions)
        self.steps.append(Step(self.rows, actions))
        self.rows = self.rows[~self._state.done[self.rows]]

    def placed(self) -> tuple[Tensor, Tensor]:
        return self._state.placed.nonzero(as_tuple=True)

    def _step(self, actions: Tensor) -> None:
        self._rules.step(self._state, self.rows, actions)

    def _view_of(self, actions: Tensor) -> View:
        """Return the view in which each of `rows` is offered its row of `(S, K + 1)` actions."""
        rows = self.rows
        label_count = self._rules.stop
        placed = take_flat(self._state.placed, actions[:, :-1] + rows[:, None] * label_count)
        mask = take_flat(self._state.mask, actions + rows[:, None] * (label_count + 1))
        return View(rows % self._batch_size, self._state.current[rows], placed, mask, actions)


class FrontierEpisodes(DenseEpisodes):
    """Offers each episode only its frontier, the labels that are legal, so that a step costs the same for any L."""

    def __init__(self, actor: Actor, rules: Rules, copies: int) -> None:
        super().__init__(actor, rules, copies)
        # The legal labels of all episodes, as ascending positions in the flattened mask
        self._frontier = self._legal_children(self.rows, self._state.current)

    def view(self) -> View:
        rows = self.rows
        stop = self._rules.stop
        owners = torch.searchsorted(rows, self._frontier // (stop + 1))
        labels = self._frontier % (stop + 1)

        # Each episode's labels fill its first columns, and STOP has the last.
        counts = torch.bincount(owners, minlength=len(rows))
        starts = counts.cumsum(0) - counts
        columns = torch.arange(len(owners), device=rows.device) - starts[owners]
        width = int(counts.max())
        actions = rows.new_zeros(len(rows), width + 1)
        actions[owners, columns] = labels
        actions[:, -1] = stop

        view = self._view_of(actions)
        view.mask[:, :-1] = torch.arange(width, device=rows.device) < counts[:, None]
        return view

    def _step(self, actions: Tensor) -> None:
        new_rows, new_labels = self._rules.step(self._state, self.rows, actions)
        opened = torch.cat([self._frontier, self._legal_children(new_rows, new_labels)])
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
        if actor.candidates is None:
            self._tables = shortlist_rules.rules_for_all_labels(rules)
        else:
            self._tables = shortlist_rules.rules_for_candidates(rules, actor.candidates)
        self._list_count, self._list_size = self._tables.candidates.shape
        self._documents = self.rows % actor.documents
        self._current = rules.backend.xp.full_like(self.rows, rules.stop)
        self._placed, self._opened = self._tables.start(self.rows % self._list_count)
        self._final = rules.backend.copy(self._placed)  # bool (episodes, K + 1): what the finished episodes placed

    @staticmethod
    def supports(actor: Actor, rules: Rules) -> bool:
        """Return False where the limits need the dense form."""
        if rules.limits.min_labels > 1:
            return False  # It may call for labels that are not candidates.
        # `max_labels` on a DAG needs a K by K table for every state, which is too slow when K is the whole taxonomy.
        counts_ancestors = rules.limits.max_labels is not None and rules.lineage is not None
        return actor.candidates is not None or not counts_ancestors

    def view(self) -> View:
        mask = self._tables.mask(self._documents, self._placed, self._opened)
        return View(self._documents, self._current, self._placed[:, :-1], mask)

    def advance(self, view: View, columns: Array) -> None:
        backend = self._rules.backend
        continuing = backend.xp.where(columns < self._list_size)[0]
        if len(continuing) < len(columns):
            stopped = backend.xp.where(columns == self._list_size)[0]
            self._final[self.rows[stopped]] = backend.take(self._placed, stopped)
            self._keep_only(continuing)
            columns = backend.take(columns, continuing)

        positions = columns  # In the flattened candidates
        if self._list_count > 1:
            positions = columns + self._documents * self._list_size
        self._current = take_flat(self._tables.candidates, positions)
        self._placed, self._opened = self._tables.step(positions, self._placed, self._opened)
        self.steps.append(Step(self.rows, self._current))

    def placed(self) -> tuple[Array, Array]:
        episodes, columns = self._rules.backend.xp.where(self._final)
        return episodes, self._tables.candidates[episodes % self._list_count, columns]

    def _keep_only(self, positions: Array) -> None:
        take = self._rules.backend.take
        self.rows = take(self.rows, positions)
        self._documents = take(self._documents, positions)
        self._placed = take(self._placed, positions)
        self._opened = take(self._opened, positions)
