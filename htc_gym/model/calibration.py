"""Platt scaling: an agent's logits as the chance that a predicted label is right."""

from typing import NamedTuple

import numpy as np
from scipy import special

_LARGEST_LOGIT = 15.0
# Pulls towards no change, so that a small dev split cannot do much harm.
_PRIOR_STRENGTH = 2.0
_LEAST_SLOPE = 0.01  # A positive slope keeps the order of the labels.
_MOST_STEPS, _SETTLED = 50, 1e-7


class Calibration(NamedTuple):
    slope: float = 1.0
    shift: float = 0.0

    @classmethod
    def fit(cls, logits: np.ndarray, right: np.ndarray) -> "Calibration":
        """Take Newton steps. They take far less time than importing SciPy's optimizers."""
        inputs = np.stack([cls()._scale(logits), np.ones(len(logits))])

        def loss(values: np.ndarray) -> float:
            scaled = values @ inputs
            prior = _PRIOR_STRENGTH * np.square(values - cls()).sum()
            return np.logaddexp(0, np.where(right, -scaled, scaled)).sum() + prior

        values = np.array(cls())
        for _ in range(_MOST_STEPS):
            probabilities = special.expit(values @ inputs)
            gradient = inputs @ (probabilities - right) + 2 * _PRIOR_STRENGTH * (values - cls())
            hessian = (inputs * probabilities * (1 - probabilities)) @ inputs.T + 2 * _PRIOR_STRENGTH * np.eye(2)
            step = -np.linalg.solve(hessian, gradient)
            if step[0] < (least := _LEAST_SLOPE - values[0]):
                step = np.array([least, -(gradient[1] + hessian[1, 0] * least) / hessian[1, 1]])
            before = loss(values)
            while abs(step).max() > _SETTLED and loss(values + step) > before:
                step /= 2
            if not abs(step).max() > _SETTLED:
                break
            values += step
        return cls(*values.tolist())

    @property
    def least(self) -> float:
        """The lowest chance that it gives, which is that of a label that the agent has not weighed."""
        return float(self.probabilities(np.array(-np.inf)))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """An infinite logit stands for a label that a person has confirmed."""
        return np.where(logits == np.inf, 1.0, special.expit(self._scale(logits)))

    def _scale(self, logits: np.ndarray) -> np.ndarray:
        return self.slope * logits.astype(np.float64).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT) + self.shift
