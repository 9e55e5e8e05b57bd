"""The rules of asking, which extend those of labelling, and the reviewer that answers from the gold labels.

With L labels, action `L + 1 + i` asks whether label i applies.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from htc_gym.config.settings import AskConfig, ErrorRates, Limits
from htc_gym.envs.episode import Episode
from htc_gym.envs.rules import Rules, State
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.arrays import NUMPY, Array, Backend, take_flat

NOISE_KEYS = 2**32


def simulated_answers(truths: Any, keys: Any, labels: Any, error_rates: ErrorRates) -> Any:
    """Return 1 for yes and -1 for no, as numbers or as arrays. Some answers are wrong, at the given rates.

    A hash of the episode's key and the label decides which are wrong, and not a draw at the time of asking. Every form
    of the env therefore errs alike, and policies that are compared meet the same mistakes.
    """
    mixed = keys
    for added in (0, labels):
        mixed = (mixed + added + 0x9E3779B9) % NOISE_KEYS
        for _ in range(2):
            mixed = (mixed ^ (mixed >> 16)) * 0x45D9F3B % NOISE_KEYS
    yes_limit = round(error_rates.false_yes * NOISE_KEYS)
    no_limit = round(error_rates.false_no * NOISE_KEYS)
    is_wrong = mixed < yes_limit + truths * (no_limit - yes_limit)
    says_yes = truths != is_wrong
    return 2 * says_yes - 1


def draw_keys(ask: AskConfig | None, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the noise keys of `count` new episodes.

    Nothing is drawn unless the reviewer errs, so that a seed serves the same documents with and without `ask`.
    """
    if ask is None or ask.error_rates.is_perfect:
        return np.zeros(count, np.int64)
    return rng.integers(NOISE_KEYS, size=count)


def document_keys(rows: Array, seed: int = 0) -> Array:
    """Return the noise keys with which these rows of a split are scored."""
    return (rows + seed * 0x2545F491 % NOISE_KEYS) % NOISE_KEYS


@dataclass
class AskState(State):
    answers: Array  # int8 (N, L): 1 for yes, -1 for no, and 0 if the label was not asked about
    questions_left: Array  # int64 (N,)


class AskRules(Rules):
    """Adds questions to a batch of episodes. The state's `mask` still covers only placing and STOP."""

    def __init__(self, taxonomy: Taxonomy, limits: Limits, budget: int, backend: Backend = NUMPY) -> None:
        super().__init__(taxonomy, limits, backend)
        self.budget = budget

    def start(self, episodes: int) -> AskState:
        backend = self.backend
        return AskState(
            **vars(super().start(episodes)),
            answers=backend.zeros((episodes, self.stop), backend.xp.int8),
            questions_left=backend.zeros(episodes, backend.xp.int64) + self.budget,
        )

    def restart(self, state: Any, rows: Array) -> None:
        super().restart(state, rows)
        state.answers[rows] = 0
        state.questions_left[rows] = self.budget

    def action_mask(self, state: Any) -> Array:
        can_ask = (state.questions_left > 0) & ~state.done
        may_ask = (state.answers == 0) & ~state.placed & can_ask[:, None]
        return self.backend.xp.hstack([state.mask, may_ask])

    def observe(self, state: Any) -> dict[str, Array]:
        return super().observe(state) | {"answers": state.answers, "questions_left": state.questions_left}

    def legal(self, state: Any, rows: Array, actions: Array) -> Array:
        is_question = (actions > self.stop) & (actions <= 2 * self.stop)
        can_ask = (state.questions_left[rows] > 0) & ~state.done[rows]
        labels = (actions - self.stop - 1) * is_question  # Any other action reads label 0.
        positions = rows * self.stop + labels
        is_open = (take_flat(state.answers, positions) == 0) & ~take_flat(state.placed, positions)
        return (is_question & can_ask & is_open) | super().legal(state, rows, actions)

    def record(self, state: AskState, rows: Array, labels: Array, answers: Array) -> None:
        """Take the answer to one legal question in each of `rows`. `step` takes every other action."""
        state.answers[rows, labels] = self.backend.array(answers, state.answers.dtype)
        state.questions_left[rows] -= 1


class AskEpisode(Episode):
    """Adds questions to a single episode. A property test holds it equal to `AskRules`."""

    def __init__(self, taxonomy: Taxonomy, limits: Limits, budget: int) -> None:
        self._budget = budget
        super().__init__(taxonomy, limits, actions=2 * len(taxonomy) + 1)

    def restart(self) -> None:
        super().restart()
        self.answers: dict[int, int] = {}
        may_ask = b"\x01" if self._budget > 0 else b"\x00"
        self.legal[self.stop + 1 :] = may_ask * self.stop

    def observe(self) -> dict[str, Any]:
        answers = np.zeros(self.stop, np.int8)
        answers[list(self.answers)] = list(self.answers.values())
        questions_left = np.int64(self._budget - len(self.answers))
        return super().observe() | {"answers": answers, "questions_left": questions_left}

    def get_state(self) -> tuple[Any, ...]:
        return super().get_state(), dict(self.answers)

    def set_state(self, state: tuple[Any, ...]) -> None:
        placing_state, answers = state
        super().set_state(placing_state)
        self.answers = dict(answers)

    def place(self, chosen: int) -> list[int]:
        new_labels = super().place(chosen)
        for label in new_labels:
            self.legal[self.stop + 1 + label] = 0
        return new_labels

    def record(self, label: int, answer: int) -> None:
        """Take the answer to a legal question."""
        self.answers[label] = answer
        self.legal[self.stop + 1 + label] = 0
        if len(self.answers) == self._budget:
            self.legal[self.stop + 1 :] = self._no_labels
