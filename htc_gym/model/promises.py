"""Which precision a run can promise, and how many labelled documents it would take to promise more.

A promise is a precision whose Clopper-Pearson lower bound on the held-out documents is at least the one asked for.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from htc_gym.model.random_rows import labels_for_sample
from htc_gym.model.validation import MOST_OUT_OF_FOLD
from htc_gym.utils.errors import InputError

# The significance level of the one-sided test that a promise rests on.
RISK = 0.1
# The values that a run's highest promise can take.
LEVELS = np.r_[np.arange(1, 1000) / 1000, np.arange(9991, 10_000) / 10_000]
# A handful of right labels at the very top is no sign that more documents would help.
MIN_DRAWS = 10

# Once a run has this many labelled documents in train and dev, an update tops dev up to `DEV_SHARE` of them.
MIN_LABELLED_FOR_DEV = 300
DEV_SHARE = 0.1
# It takes them from its new documents, of which it holds out at most this share.
MAX_NEW_SHARE_FOR_DEV = 0.2
# `train` also sets a fifth of a file aside for test, which an update does not count when it tops dev up.
_TEST_SHARE = 0.2

# A sample of the planned size passes the test this often.
_POWER = 0.9
# A model that just clears the target would need endless labels, so plans assume this quantile of what is plausible.
_PLANNED_QUANTILE = 0.5
# A precision that luck explains more often than this is no sign that more documents would help.
_HOPEFUL_RISK = 0.3
# An estimate says only that the model is too near the target to tell, if it is this many times the documents at hand
# and also this many times what a good model needs.
_MAX_GROWTH = 30
_MAX_BEYOND_GOOD = 6


class CannotPromise(InputError):
    """A precision cannot be promised: the model does not reach it, or too few held-out documents show that it does.

    It is an `InputError`. The message says which, how many labelled documents would do if that can be known, and
    the highest precision that the run can promise.

    Args:
        *args: The message.

    Example:
        >>> import htc_gym
        >>> model = htc_gym.HTCClassifier().fit(["mud boots", "a roomy tote"], ["Shoes", "Bags"])
        >>> try:
        ...     model.predict(["a tote"], precision=0.9)
        ... except CannotPromise as error:
        ...     print(str(error).split(". ")[0])
        a precision of 0.9 cannot be promised: the run has no held-out documents
    """


class PromiseWithdrawn(CannotPromise):
    """The documents are clearly unlike the held-out ones, so the precision that those showed need not hold for them.

    It is a `CannotPromise`. The message says how they differ.

    Args:
        *args: The message.

    Example:
        >>> import htc_gym
        >>> texts = [f"a pair of {word} in size {size}, in stock" for size in range(200) for word in ("boots", "bags")]
        >>> model = htc_gym.HTCClassifier().fit(texts, ["Shoes", "Bags"] * 200)
        >>> try:
        ...     model.predict([f"boots size {size}" for size in range(200)], precision=0.9)
        ... except PromiseWithdrawn as error:
        ...     print(str(error).split(":")[0])
        the promise is withdrawn, since the documents are clearly unlike the held-out ones that it rests on
    """


class Labelled(NamedTuple):
    """How many labelled documents a run has, and how more would become held-out ones."""

    documents: int = 0
    by_pick: bool = False  # Whether those are the rows that `pick` draws at random
    all_count: bool = False  # Whether the training documents count too, out of fold


NOTHING_LABELLED = Labelled()


class PrecisionLimit(NamedTuple):
    """The highest precision that a run can promise, with what dev showed. The default is for a run with no dev."""

    ceiling: float = 0.0  # Every precision up to this one is promised, and none above it
    documents: int = 0  # The held-out documents, with copies counted once
    copies: float = 1.0  # How many times each comes, on average
    # The best precisions that were seen on ever fewer labels, with their sizes as numbers of independent draws.
    precisions: np.ndarray = np.zeros(0)
    sizes: np.ndarray = np.zeros(0)

    def require(self, precision: float, labelled: Labelled) -> None:
        """Raise `CannotPromise` if the precision is above the ceiling."""
        if precision > self.ceiling:
            raise self.refusal(precision, self._explain(precision, labelled))

    def refusal(self, precision: float, reason: str) -> CannotPromise:
        offer = f"{self.ceiling:g}" if self.ceiling else "nothing"
        return CannotPromise(f"a precision of {precision} cannot be promised: {reason}. It can promise {offer}")

    def _explain(self, precision: float, labelled: Labelled) -> str:
        """Say why a precision is refused, and how many labels would do."""
        if precision > LEVELS[-1]:
            return f"no number of labels would do, since no run promises more than {LEVELS[-1]:g}"
        target = float(LEVELS[np.searchsorted(LEVELS, precision)])
        unknown = "How many labels would do cannot be known yet"
        if not self.documents:
            if_good = "If the model errs half as often as the promise allows"
            enough = _describe_enough(draws_needed(target), 0, labelled)
            return f"the run has no held-out documents. {unknown}. {if_good}, {enough}"

        held_out = f"{self.documents:,} held-out document(s)"
        needed = self._documents_needed(target)
        if needed is not None:
            if_same = "If the model does as well on more"
            enough = _describe_enough(needed, self.documents, labelled)
            return f"the run has only {held_out}, too few to show it. {if_same}, {enough}"
        if self._is_out_of_reach(target):
            return (
                f"it is out of this model's reach, judging by {held_out}. "
                "No number of labels would do, unless the model gets better"
            )
        return f"the run's {held_out} do not show whether the model reaches it. {unknown}: label more and ask again"

    def _documents_needed(self, target: float) -> float | None:
        """Return how many held-out documents will probably show the target, or None if there is no sign of that."""
        estimates = []
        for index, (precision, size) in enumerate(zip(self.precisions, self.sizes, strict=True)):
            if precision <= target:
                continue
            # All but the first were chosen for their precision, which flatters them.
            if index == 0 or lower_bounds(precision, size, _HOPEFUL_RISK) > target:
                estimates.append(draws_needed(target, precision, size) * self.documents / size)
        max_estimate = max(_MAX_GROWTH * self.documents, draws_needed(target) * _MAX_BEYOND_GOOD)
        if not estimates or min(estimates) > max_estimate:
            return None
        return min(estimates) * self.copies

    def _is_out_of_reach(self, target: float) -> bool:
        falls_short = upper_bounds(self.precisions, self.sizes) < target
        return self.documents >= MIN_DRAWS and bool(falls_short.all())


def lower_bounds(precisions: np.ndarray, sizes: np.ndarray, risk: float = RISK) -> np.ndarray:
    """Return Clopper and Pearson's lower confidence bound for each precision, observed on so many draws."""
    right = precisions * sizes
    bounds = special.betaincinv(right.clip(min=1e-9), sizes - right + 1, risk)
    return np.where(right > 0, bounds, 0)


def upper_bounds(precisions: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return 1 - lower_bounds(1 - precisions, sizes)


def draws_needed(target: float, observed: float = 1.0, size: float = 0.0) -> float:
    """Return how many new draws will probably show that a precision reaches `target`.

    Args:
        observed: The precision so far, which must be above `target`.
        size: The number of draws so far. With none, the plan is for half as many mistakes as `target` allows.
    """
    # A short run of right labels is partly luck. The posterior above the target, from a flat prior, discounts it.
    right = observed * size + 1
    wrong = (1 - observed) * size + 1
    below = special.betainc(right, wrong, target)
    planned = min(observed, special.betaincinv(right, wrong, below + _PLANNED_QUANTILE * (1 - below)))
    # The power of a test of one proportion, by Cohen's arcsine effect size, with a correction for continuity.
    effect = 2 * (math.asin(math.sqrt(planned)) - math.asin(math.sqrt(target)))
    margin = special.ndtri(1 - RISK) + special.ndtri(_POWER)
    return float((margin / effect) ** 2 + 1 / (planned - target))


def _describe_enough(held_out: float, held_out_now: int, labelled: Labelled) -> str:
    """Say how many labelled documents give this many held-out ones, whether by `train` or by `update`."""
    held_out = _rounded_up(held_out)
    if labelled.by_pick:
        total = labelled.documents + labels_for_sample(held_out) - labels_for_sample(held_out_now)
    elif labelled.all_count and held_out <= MOST_OUT_OF_FOLD:
        total = labelled.documents * held_out / held_out_now
    else:
        in_one_file = max(held_out / DEV_SHARE, MIN_LABELLED_FOR_DEV) / (1 - _TEST_SHARE)
        by_updates = labelled.documents + (held_out - held_out_now) / MAX_NEW_SHARE_FOR_DEV
        total = max(in_one_file, by_updates)
    total = _rounded_up(total)
    enough = f"about {total:,} labelled documents in all would be enough, so that {held_out:,} are held out"
    if labelled.by_pick:
        return f"{enough}. That is {total - labelled.documents:,} more from `pick`"
    return enough


def _rounded_up(count: float) -> int:
    """Round up to two significant digits."""
    digits = len(str(int(count)))
    step = 10 ** max(digits - 2, 0)
    return step * math.ceil(count / step)
