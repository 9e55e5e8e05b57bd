"""Sampled episodes on a CPU, for an actor whose logits depend only on the document and the label chosen last.

The episodes of a document mostly visit the same few such states. Each state's logits are computed once, into a table,
and the gradient of all choices is summed into a table of the same shape. A property test holds the episodes and the
gradient equal to those of `roll_out` with the same seed.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from htc_gym.agents.policies.base import Actor
from htc_gym.agents.rollouts import episodes as forms
from htc_gym.agents.rollouts import play
from htc_gym.envs.rules import Rules

_STATES_A_DOCUMENT = 24  # The table starts with room for this many, and grows


class TabledChoices(NamedTuple):
    """The S sampled choices of a rollout, with the gradient of each one's log probability by its state's logits."""

    episodes: Tensor  # (S,)
    probabilities: Tensor  # (S,)
    actor: Actor
    width: int  # L + 1
    states: np.ndarray  # Those that were visited, as `document * (L + 1) + current`
    gradients: list[list[np.ndarray]]  # For each step, as `choose` gives them

    def sum_log_probabilities(self, weights: Tensor) -> Tensor:
        """Return the sum by `(S,)` weights, with a graph that leads back to the policy."""
        from htc_gym.agents.rollouts.memoryless_kernels import add_gradients

        totals, left = np.zeros((len(self.states), self.width), np.float32), weights.numpy()
        for counts, positions, values in self.gradients:
            add_gradients(totals.reshape(-1), left[: len(counts)], counts, positions, values)
            left = left[len(counts) :]
        linear = _logits(self.actor, self.states, self.width).flatten() @ torch.from_numpy(totals).flatten()
        # This has the value of the first term, and the gradient of the second.
        return self.probabilities.log() @ weights + (linear - linear.detach())


def is_memoryless(actor: Actor, rules: Rules) -> bool:
    """Return whether `roll_out_memoryless` can play this actor under these rules."""
    fits = rules.stop <= forms.SMALL_TAXONOMY and forms.ShortlistEpisodes.supports(actor, rules)
    return fits and actor.state_logits is not None and rules.backend.device.type == "cpu"


@torch.no_grad()
def roll_out_memoryless(actor: Actor, rules: Rules, samples: int) -> tuple[Tensor, Tensor, TabledChoices]:
    """As `roll_out`. Return the episode and the label of each placement, and the sampled choices."""
    # This loads numba, which predicting does not need.
    from htc_gym.agents.rollouts.memoryless_kernels import Board, advance, choose

    tables, documents, width = forms.all_labels(rules.on_numpy), actor.documents, rules.stop + 1
    rows, states = np.arange((1 + samples) * documents), np.empty(documents * width, np.int64)
    states[:documents] = np.arange(documents) * width + rules.stop
    start, one_path = tables.start(np.zeros_like(rows)), rules.limits.paths == "one"
    board = Board(tables.places, tables.opens, one_path, *start, rows % documents, states, np.full_like(states, -1))
    logits = np.empty((_STATES_A_DOCUMENT * documents, width), np.float32)

    sampled, probabilities, gradients, known, visited = list[np.ndarray](), [], [], 0, documents
    while len(rows):
        if visited > len(logits):
            logits = np.concatenate([logits, np.empty((visited, width), np.float32)])
        if visited > known:
            logits[known:visited], known = _logits(actor, states[known:visited], width).numpy(), visited
        if len(sampled) == rules.limits.max_labels:  # Where this form serves that limit, a step places one label.
            board.opened[:, :-1] = False
        sampled.append(rows[rows >= documents])
        draws = play.draw(len(sampled[-1]), rules.backend.device).numpy()
        actions, chosen, *gradient = choose(board, logits, rows, draws)
        probabilities.append(chosen)
        gradients.append(gradient)
        rows, actions = rows[going := actions < rules.stop], actions[going]
        visited = advance(board, rows, actions, documents, visited)

    episodes, labels = map(torch.from_numpy, np.divmod(np.flatnonzero(board.placed), width))
    chosen_in, probabilities_of = (torch.from_numpy(np.concatenate(parts)) for parts in (sampled, probabilities))
    return episodes, labels, TabledChoices(chosen_in, probabilities_of, actor, width, states[:visited], gradients)


def _logits(actor: Actor, states: np.ndarray, width: int) -> Tensor:
    assert actor.state_logits is not None
    return actor.state_logits(*map(torch.from_numpy, np.divmod(states, width)))
