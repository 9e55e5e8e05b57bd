"""Where rollouts are played. Each board shows a policy its choices in another form, under the same rules.

With B encoded documents, episode i labels document `i % B`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import pad

from htc_gym.envs.rules import Rules, State
from htc_gym.envs.shortlist_rules import ShortlistRules
from htc_gym.policies.base import Encoded, View

Advance = Callable[[Tensor, Tensor], Any]
"""Takes rows and their actions, and changes a state."""


class Board(ABC):
    """`rows` are the episodes that are unfinished, in order."""

    rows: Tensor

    @abstractmethod
    def view(self) -> View:
        """The states of `rows`."""

    @abstractmethod
    def advance(self, view: View, columns: Tensor) -> None:
        """Take one of the view's columns in each of `rows`."""

    @abstractmethod
    def placed(self) -> sparse.csr_array:
        """Bool `(episodes, L)`."""


class LabelBoard(Board):
    """Offers every label, or each document's candidates, from a fresh `state` over all labels."""

    def __init__(self, encoded: Encoded, state: State, advance: Advance) -> None:
        self._state, self._advance, self._batch, self._offered = state, advance, len(encoded.features), None
        if encoded.candidates is not None:
            self._offered = pad(encoded.candidates, (0, 1), value=state.placed.shape[1])
        self.rows = torch.arange(len(state.done), device=state.done.device)

    def view(self) -> View:
        state, rows, documents = self._state, self.rows, self.rows % self._batch
        if self._offered is None:
            return View(documents, *(part.index_select(0, rows) for part in (state.current, state.placed, state.mask)))
        return self._view_of(self._offered.index_select(0, documents))

    def advance(self, view: View, columns: Tensor) -> None:
        actions = columns if view.actions is None else view.actions.gather(1, columns[:, None])[:, 0]
        if self._offered is not None:
            # `min_labels` can outlast the candidates. The first legal label must do then, and no logit gets the credit.
            stuck = torch.nonzero(~view.mask.gather(1, columns[:, None])[:, 0])[:, 0]
            actions = actions.index_put((stuck,), self._state.mask[self.rows[stuck]].byte().argmax(1))
        self._advance(self.rows, actions)
        self.rows = self.rows[~self._state.done[self.rows]]

    def placed(self) -> sparse.csr_array:
        return sparse.csr_array(self._state.placed.cpu().numpy())

    def _view_of(self, actions: Tensor) -> View:
        state, rows, labels = self._state, self.rows, self._state.placed.shape[1]
        placed = state.placed.take(actions[:, :-1] + rows[:, None] * labels)
        mask = state.mask.take(actions + rows[:, None] * (labels + 1))
        return View(rows % self._batch, state.current[rows], placed, mask, actions)


class FrontierBoard(LabelBoard):
    """Offers each episode only the labels that are open to it, so that a step costs the same however large L is.

    `advance` must return the rows and labels that it placed, as `Rules.step` does.
    """

    def __init__(self, encoded: Encoded, state: State, advance: Advance, rules: Rules) -> None:
        super().__init__(encoded, state, self._step)
        self._rules, self._step_state = rules, advance
        self._open = self._children_of(self.rows, state.current)

    def view(self) -> View:
        rows, stop = self.rows, self._rules.stop
        owners, labels = torch.searchsorted(rows, self._open // (stop + 1)), self._open % (stop + 1)
        counts = torch.bincount(owners, minlength=len(rows))
        places = torch.arange(len(owners), device=rows.device) - (counts.cumsum(0) - counts)[owners]
        actions = rows.new_zeros(len(rows), int(counts.max()) + 1).index_put_((owners, places), labels)
        actions[:, -1] = stop
        view = self._view_of(actions)
        view.mask[:, :-1] = torch.arange(actions.shape[1] - 1, device=rows.device) < counts[:, None]
        return view

    def _step(self, rows: Tensor, actions: Tensor) -> None:
        opened = torch.cat([self._open, self._children_of(*self._step_state(rows, actions))])
        self._open = opened[self._state.mask.take(opened)].unique()

    def _children_of(self, rows: Tensor, labels: Tensor) -> Tensor:
        """Those that are legal, as positions in the flat mask."""
        owners, children = self._rules.children.pairs(labels)
        positions = rows[owners] * (self._rules.stop + 1) + children
        return positions[self._state.mask.take(positions)]


class ShortlistBoard(Board):
    """Holds nothing but each document's candidates, so that no part of an episode costs more as L grows.

    Attributes:
        candidates: `(B, K)`, or where the policy names none, one row of every label that all documents share.
        chosen: Bool `(episodes, K)`: the candidates that finished episodes placed.
    """

    def __init__(self, encoded: Encoded, rules: Rules, copies: int = 1) -> None:
        documents = len(encoded.features)
        candidates = rules.backend.arange(rules.stop)[None] if encoded.candidates is None else encoded.candidates
        self.candidates, self._stop, self._rules = candidates, rules.stop, ShortlistRules(rules, candidates)
        self._stride = candidates.shape[1] if len(candidates) > 1 else 0
        self.rows = torch.arange(copies * documents, device=candidates.device)
        self._documents = self.rows % documents
        self._current = torch.full_like(self.rows, rules.stop)
        self._placed, self._opened = self._rules.start(self.rows % len(candidates))
        self.chosen = torch.zeros_like(self._placed)

    @staticmethod
    def fits(encoded: Encoded, rules: Rules) -> bool:
        """A higher `min_labels` may call for labels that are no candidates.

        `max_labels` on a DAG takes K by K for every state, which is too slow for a whole taxonomy.
        """
        cheap = encoded.candidates is not None or rules.limits.max_labels is None or rules.lineage is None
        return cheap and rules.limits.min_labels <= 1

    def view(self) -> View:
        mask = self._rules.mask(self._documents, self._placed, self._opened, self._current != self._stop)
        return View(self._documents, self._current, self._placed, mask)

    def advance(self, view: View, columns: Tensor) -> None:
        size = self.candidates.shape[1]
        placed, opened = self._placed, self._opened
        if not (going := columns < size).all():
            self.chosen[self.rows] = placed
            going = torch.nonzero(going)[:, 0]
            self.rows, self._documents, placed, opened, columns = (
                part.index_select(0, going) for part in (self.rows, self._documents, placed, opened, columns)
            )
        self._current = self.candidates.take(at := columns.add(self._documents, alpha=self._stride))
        self._placed, self._opened = self._rules.step(at, placed, opened)

    def placed(self, values: Tensor | None = None) -> sparse.csr_array:
        """With `(episodes, K)` values, those stand in place of True."""
        chosen = self.chosen.cpu().numpy()
        labels = np.tile(self.candidates.cpu().numpy(), (len(chosen) // len(self.candidates), 1))
        data = chosen if values is None else values.cpu().numpy()
        return sparse.csr_array(
            (data[chosen], labels[chosen], np.r_[0, chosen.sum(1).cumsum()]), (len(chosen), self._stop)
        )
