"""The score of a set of placed labels. A reward is a change in that score, or its final value."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.config.settings import RewardConfig
from htc_gym.config.user_code import import_object
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.arrays import NUMPY, Array, Backend
from htc_gym.utils.errors import InputError


class Reward:
    """A weighted F-score or the user's function, less any costs.

    Attributes:
        worth: What each label counts for when it is gold, whether found or missed.
        penalty: What each label counts for when it is placed wrongly.
    """

    def __init__(
        self, config: RewardConfig, taxonomy: Taxonomy, train_gold: sparse.csr_array, backend: Backend = NUMPY
    ) -> None:
        self.stepwise = config.paid == "stepwise"
        self.function = _as_callable(config.function)
        self._backend = backend
        self.beta_squared = config.beta**2
        self.cost = config.cost
        self.budget = config.budget

        weights = np.ones(len(taxonomy))
        for label, weight in config.weights.items():
            try:
                weights[taxonomy.find(label)] = weight
            except InputError as error:
                raise InputError(f"reward.weights: {error}") from None
        frequency = train_gold.sum(axis=0)
        # Macro-F1 weighs a label by the inverse of its frequency, and `rarity` mixes that share in.
        rarity = 1 + config.rarity * frequency.mean() / np.maximum(frequency, 1)
        self.worth = backend.array(weights * rarity, backend.real)
        # With the full rarity, a wrong guess would cancel the reason to risk a rare label. With none, the faintest
        # evidence would justify placing it.
        self.penalty = backend.array(weights * np.cbrt(rarity), backend.real)

    def score(self, placed: Array, gold: Array) -> Array:
        """Return the `(N,)` scores of bool `(N, L)` label sets."""
        if self.function is not None:
            return less_costs(self._call(self.function, placed, gold), placed.sum(1), self.cost, self.budget)
        true_positives = ((placed & gold) * self.worth).sum(1)
        false_positives = ((placed & ~gold) * self.penalty).sum(1)
        positives = (gold * self.worth).sum(1)
        return self.from_totals(true_positives, false_positives, positives, placed.sum(1))

    def from_totals(self, true_positives: Any, false_positives: Any, positives: Any, count: Any) -> Any:
        """Return the built-in score from running totals, as numbers or as arrays.

        Args:
            true_positives: The worth of the gold labels placed.
            false_positives: The penalty of the other labels placed.
            positives: The worth of all gold labels.
            count: How many labels are placed.
        """
        score = f_score(true_positives, false_positives, positives, self.beta_squared)
        return less_costs(score, count, self.cost, self.budget)

    def _call(self, function: Callable[..., Any], placed: Array, gold: Array) -> Array:
        # Copies, so that the function cannot change the episode.
        placed = self._backend.to_numpy(placed).copy()
        gold = self._backend.to_numpy(gold).copy()
        scores = np.array(function(placed, gold), np.float64)
        if scores.shape != (len(placed),):
            raise InputError(
                f"a reward function must return shape ({len(placed)},), one score a row, not {scores.shape}"
            )
        if not np.isfinite(scores).all():
            raise InputError("the reward function returned NaN or infinity. It must also score rows with no labels")
        return self._backend.array(scores, self._backend.real)


def f_score(true_positives: Any, false_positives: Any, positives: Any, beta_squared: float) -> Any:
    """Return the weighted F-score, from the totals that `Reward.from_totals` describes. numba also compiles it."""
    denominator = beta_squared * positives + true_positives + false_positives
    # Adding the comparison turns 0 / 0 into 0, for numbers and arrays alike.
    return (1 + beta_squared) * true_positives / (denominator + (denominator == 0))


def less_costs(score: Any, count: Any, cost: float, budget: int | None) -> Any:
    """Return the score less what `count` labels cost. numba also compiles it."""
    if cost:
        score = score - cost * count
    if budget is not None:
        # A label can add at most 1 to an F-score, so one over the budget never pays.
        excess = (count - budget) * (count > budget)
        score = score - excess
    return score


def _as_callable(function: Callable[..., Any] | str | None) -> Callable[..., Any] | None:
    if not isinstance(function, str):
        return function
    imported = import_object(function)
    if not callable(imported):
        raise InputError(f"the reward {function!r} is not a function")
    return imported
