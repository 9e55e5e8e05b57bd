"""Platt scaling: turning an agent's logit into the probability that a predicted label is right."""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

_MAX_LOGIT = 15.0
# Pulls towards no change, so that a small dev split cannot do much harm.
_PRIOR_STRENGTH = 2.0
_MIN_SLOPE = 0.01  # A positive slope keeps the order of the labels.


class Calibration(NamedTuple):
    """The probability is the sigmoid of `slope * logit + shift`."""

    slope: float = 1.0
    shift: float = 0.0

    @classmethod
    def fit(cls, logits: np.ndarray, is_right: np.ndarray) -> Self:
        """Fit a regularised logistic regression to the logits of predicted labels and whether each was right."""
        from scipy import optimize  # It is slow to import, and prediction does not need it.

        inputs = np.stack([_clipped(logits), np.ones(len(logits))])
        unchanged = np.array(cls())

        def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
            scaled = weights @ inputs
            change = weights - unchanged
            log_loss = np.logaddexp(0, np.where(is_right, -scaled, scaled)).sum()
            gradient = inputs @ (special.expit(scaled) - is_right)
            return log_loss + _PRIOR_STRENGTH * change @ change, gradient + 2 * _PRIOR_STRENGTH * change

        bounds = [(_MIN_SLOPE, None), (None, None)]
        result = optimize.minimize(loss_and_gradient, unchanged, jac=True, bounds=bounds, tol=1e-12)
        return cls(*result.x.tolist())

    @property
    def min_probability(self) -> float:
        """The lowest probability that it gives, which is that of a label that the agent has not scored."""
        return float(self.probabilities(np.array(-np.inf)))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """An infinite logit stands for a label that a person has confirmed, which gets a probability of 1."""
        scaled = self.slope * _clipped(logits) + self.shift
        return np.where(logits == np.inf, 1.0, special.expit(scaled))


def _clipped(logits: np.ndarray) -> np.ndarray:
    return logits.astype(np.float64).clip(-_MAX_LOGIT, _MAX_LOGIT)
