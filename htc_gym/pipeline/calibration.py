"""Platt scaling: an agent's logits as the chance that a predicted label is right."""

from typing import NamedTuple

import numpy as np
import scipy
from scipy import special

_LARGEST_LOGIT = 15.0
# Pulls towards no change, so that a small dev split cannot do much harm.
_PRIOR_STRENGTH = 2.0


class Calibration(NamedTuple):
    slope: float = 1.0
    shift: float = 0.0

    @classmethod
    def fit(cls, logits: np.ndarray, right: np.ndarray) -> "Calibration":
        def loss(values: np.ndarray) -> float:
            scaled = cls(*values)._scale(logits)
            prior = _PRIOR_STRENGTH * np.square(values - cls()).sum()
            return (np.logaddexp(0, np.where(right, -scaled, scaled)).sum() + prior) / (len(right) + 1)

        # A positive slope keeps the order of the labels.
        return cls(*scipy.optimize.minimize(loss, cls(), bounds=[(0.01, None), (None, None)]).x.tolist())

    @property
    def least(self) -> float:
        """The lowest chance that it gives, which is that of a label that the agent has not weighed."""
        return float(self.probabilities(np.array(-np.inf)))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """An infinite logit stands for a label that a person has confirmed."""
        return np.where(logits == np.inf, 1.0, special.expit(self._scale(logits)))

    def _scale(self, logits: np.ndarray) -> np.ndarray:
        return self.slope * logits.astype(np.float64).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT) + self.shift
