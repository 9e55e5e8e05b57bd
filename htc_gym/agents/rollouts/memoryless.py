"""Sampled episodes on a CPU, for an actor whose logits depend only on the document and the label chosen last.

The episodes of a document mostly visit the same few such states. Each state's logits are computed once, into a table,
and the gradient of all choices is summed into a table of the same shape. A property test holds the episodes and the
gradient equal to those of `roll_out` with the same seed.

A state is the number `document * (L + 1) + current`.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from htc_gym.agents.policies.base import Actor
from htc_gym.agents.rollouts import play, shortlist_rules
from htc_gym.agents.rollouts.episodes import ShortlistEpisodes, Step
from htc_gym.envs.rules import Rules

# The functions below import the kernels when they run, since that loads numba, which predicting does not need.
if TYPE_CHECKING:
    from htc_gym.agents.rollouts.memoryless_kernels import EpisodeArrays, Gradients

_STATES_A_DOCUMENT = 24  # The table of logits starts with room for this many, and grows


class TabledChoices(NamedTuple):
    """The S sampled choices of a rollout, with the gradient of each one's log probability by its state's logits."""

    episodes: Tensor  # (S,)
    probabilities: Tensor  # (S,)
    actor: Actor
    width: int  # L + 1
    states: np.ndarray  # Those that were visited
    gradients: "list[Gradients]"  # One for each step

    def sum_log_probabilities(self, weights: Tensor) -> Tensor:
        """Return the sum by `(S,)` weights, with a graph that leads back to the policy."""
        from htc_gym.agents.rollouts.memoryless_kernels import add_gradients

        totals = np.zeros(len(self.states) * self.width, np.float32)
        remaining = weights.numpy()
        for step in self.gradients:
            choice_count = len(step.counts)
            add_gradients(totals, remaining[:choice_count], step)
            remaining = remaining[choice_count:]
        linear = _state_logits(self.actor, self.states, self.width).flatten() @ torch.from_numpy(totals)
        # This has the value of the first term, and the gradient of the second.
        return self.probabilities.log() @ weights + (linear - linear.detach())


class MemorylessRollout(NamedTuple):
    """As `Rollout`: the episode and the label of each placement, the sampled choices, and the steps."""

    episodes: Tensor
    labels: Tensor
    choices: TabledChoices
    steps: list[Step]


def is_memoryless(actor: Actor, rules: Rules) -> bool:
    """Return whether `roll_out_memoryless` can play this actor under these rules."""
    if actor.state_logits is None or rules.backend.device.type != "cpu":
        return False
    return rules.stop <= shortlist_rules.SMALL_TAXONOMY and ShortlistEpisodes.supports(actor, rules)


@torch.no_grad()
def roll_out_memoryless(actor: Actor, rules: Rules, samples: int) -> MemorylessRollout:
    """Play one greedy episode and `samples` sampled ones on each of the actor's documents, as `roll_out` does."""
    from htc_gym.agents.rollouts.memoryless_kernels import advance, choose

    documents = actor.documents
    width = rules.stop + 1
    rows = np.arange((1 + samples) * documents)
    arrays = _start(rules, rows, documents)
    logits = np.empty((_STATES_A_DOCUMENT * documents, width), np.float32)
    visited_count = documents
    scored_count = 0

    sampled_rows: list[np.ndarray] = []
    probabilities = []
    gradients = []
    steps = []
    while len(rows):
        if visited_count > len(logits):
            logits = np.concatenate([logits, np.empty((visited_count, width), np.float32)])
        if visited_count > scored_count:
            new = slice(scored_count, visited_count)
            logits[new] = _state_logits(actor, arrays.states[new], width).numpy()
            scored_count = visited_count
        if len(sampled_rows) == rules.limits.max_labels:  # Where this form serves that limit, a step places one label.
            arrays.opened[:, :-1] = False

        sampled = rows[rows >= documents]
        draws = play.draw(len(sampled), rules.backend.device).numpy()
        step = choose(arrays, logits, rows, draws)
        sampled_rows.append(sampled)
        probabilities.append(step.probabilities)
        gradients.append(step.gradients)

        continues = step.actions < rules.stop
        rows = rows[continues]
        steps.append(Step(rows, step.actions[continues]))
        visited_count = advance(arrays, rows, steps[-1].actions, documents, visited_count)

    choices = TabledChoices(
        episodes=torch.from_numpy(np.concatenate(sampled_rows)),
        probabilities=torch.from_numpy(np.concatenate(probabilities)),
        actor=actor,
        width=width,
        states=arrays.states[:visited_count],
        gradients=gradients,
    )
    episodes, labels = np.divmod(np.flatnonzero(arrays.placed), width)
    return MemorylessRollout(torch.from_numpy(episodes), torch.from_numpy(labels), choices, steps)


def _start(rules: Rules, rows: np.ndarray, documents: int) -> "EpisodeArrays":
    """Start each episode at the root. The first states are therefore those of each document at the root."""
    from htc_gym.agents.rollouts.memoryless_kernels import EpisodeArrays

    tables = shortlist_rules.rules_for_all_labels(rules.on_numpy)
    placed, opened = tables.start(np.zeros_like(rows))
    width = rules.stop + 1
    states = np.empty(documents * width, np.int64)
    states[:documents] = np.arange(documents) * width + rules.stop
    return EpisodeArrays(
        places=tables.places,
        opens=tables.opens,
        one_path=rules.limits.paths == "one",
        placed=placed,
        opened=opened,
        slots=rows % documents,
        states=states,
        slot_of=np.full_like(states, -1),
    )


def _state_logits(actor: Actor, states: np.ndarray, width: int) -> Tensor:
    assert actor.state_logits is not None
    documents, current = np.divmod(states, width)
    return actor.state_logits(torch.from_numpy(documents), torch.from_numpy(current))
