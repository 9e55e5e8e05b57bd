"""Sampled episodes on a CPU, for an actor whose logits depend only on the document and the label chosen last.

The episodes of a document mostly visit the same few such states. Each state's logits are computed once, into a table,
and the gradient of all choices is summed into a table of the same shape. Nothing is as large as all choices by all
labels. A seed gives the same episodes as in `roll_out`, but for rounding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from htc_gym.envs.rules import Rules
from htc_gym.policies.base import Actor
from htc_gym.rollouts import episodes as forms
from htc_gym.rollouts import play


class LogitTable:
    """The logits of the states that have been visited. A state is `document * (L + 1) + current`."""

    def __init__(self, state_logits: Callable[[Tensor, Tensor], Tensor], documents: int, width: int) -> None:
        self._state_logits, self._width, self.size = state_logits, width, 0
        self._slots = np.full(documents * width, -1)
        self.states, self.logits = np.empty_like(self._slots), np.empty((0, width), np.float32)

    def slots(self, documents: np.ndarray, current: np.ndarray) -> np.ndarray:
        """Return each state's row of `logits`, after adding those that are new."""
        states = documents * self._width + current
        if len(new := states[self._slots[states] < 0]):
            new = np.unique(new)
            start, self.size = self.size, self.size + len(new)
            if self.size > len(self.logits):
                self.logits = np.concatenate([self.logits[:start], np.empty((2 * self.size, self._width), np.float32)])
            self._slots[new], self.states[start : self.size] = np.arange(start, self.size), new
            self.logits[start : self.size] = self.compute(new).numpy()
        return self._slots[states]

    def compute(self, states: np.ndarray) -> Tensor:
        return self._state_logits(*map(torch.from_numpy, np.divmod(states, self._width)))


class TabledChoices(NamedTuple):
    """The S sampled choices of a rollout, with the gradient of each one's log probability by the table's logits."""

    episodes: Tensor  # (S,)
    probabilities: Tensor  # (S,)
    table: LogitTable
    gradients: list[list[np.ndarray]]  # For each step, as `choose` gives them

    def sum_log_probabilities(self, weights: Tensor) -> Tensor:
        """Return the sum by `(S,)` weights, with a graph that leads back to the policy."""
        from htc_gym.rollouts.sparse_softmax import add_gradients

        table, left = self.table, weights.numpy()
        totals = np.zeros_like(table.logits[: table.size])
        for counts, positions, values in self.gradients:
            add_gradients(totals.reshape(-1), left[: len(counts)], counts, positions, values)
            left = left[len(counts) :]
        used = np.flatnonzero(totals.any(1))
        linear = table.compute(table.states[used]).flatten() @ torch.from_numpy(totals[used]).flatten()
        # This has the value of the first term, and the gradient of the second.
        return self.probabilities.log() @ weights + (linear - linear.detach())


def is_memoryless(actor: Actor, rules: Rules) -> bool:
    """Return whether `roll_out_memoryless` can play this actor under these rules."""
    fits = rules.stop <= forms.SMALL_TAXONOMY and forms.ShortlistEpisodes.supports(actor, rules)
    return fits and actor.state_logits is not None and rules.backend.device.type == "cpu"


@torch.no_grad()
def roll_out_memoryless(actor: Actor, rules: Rules, samples: int) -> tuple[Tensor, Tensor, TabledChoices]:
    """As `roll_out`. Return the episode and the label of each placement, and the sampled choices."""
    from htc_gym.rollouts.sparse_softmax import choose  # It loads numba, which predicting does not need.

    assert actor.state_logits is not None
    episodes = forms.ShortlistEpisodes(actor, rules.on_numpy, 1 + samples)
    table, sampled, chances, gradients = LogitTable(actor.state_logits, actor.documents, rules.stop + 1), [], [], []
    while len(rows := episodes.rows):
        view: Any = episodes.view()
        sampled.append(rows[rows >= actor.documents])
        slots, draws = table.slots(view.documents, view.current), play.draw(len(sampled[-1]), rules.backend.device)
        actions, probabilities, *gradient = choose(table.logits, slots, view.mask, draws.numpy())
        chances.append(probabilities)
        gradients.append(gradient)
        episodes.advance(view, actions)
    placements, labels, chosen_in, chances_of = map(
        torch.from_numpy, (*episodes.placed(), np.concatenate(sampled), np.concatenate(chances))
    )
    return placements, labels, TabledChoices(chosen_in, chances_of, table, gradients)
