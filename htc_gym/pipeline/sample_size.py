"""Confidence bounds on a precision, and the sample size at which a bound reaches a target."""

import math

import numpy as np
from scipy import special

# A promise rests on a one-sided test at this level: luck explains the held-out precision at most this often.
RISK = 0.1
# A sample of the planned size passes that test this often.
_POWER = 0.9
# A model that just clears the target would need endless labels, so plans assume this quantile of what is plausible.
_PLANNED_QUANTILE = 0.5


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
