"""Noticing that a file is unlike the held-out documents, so that what was measured on those need not hold for it.

The two are compared by the model's confidence (black-box shift detection, Rabanser et al. 2019) and by length.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from htc_gym.corpus import Documents

_CONFIDENCE_BINS = 100
# Each doubling of the length has this many bins.
_BINS_A_DOUBLING = 4
_LENGTH_BINS = 32 * _BINS_A_DOUBLING
# The significance level of the Kolmogorov-Smirnov tests. It is low, since a nightly job would meet many false alarms.
_RISK = 0.001
# In a large file any difference is significant. It must also be this large a gap between the cumulative shares.
_CLEAR_CONFIDENCE_GAP = 0.12
_CLEAR_LENGTH_GAP = 0.4
# Fewer documents are no file. Each is still judged on its own, as unfamiliar or vague.
FEWEST_COMPARED = 50


class Profile(NamedTuple):
    """Histograms of some documents. They add up over batches, and say nothing of a single document."""

    confidences: np.ndarray = np.zeros(_CONFIDENCE_BINS, np.int64)
    lengths: np.ndarray = np.zeros(_LENGTH_BINS, np.int64)

    @classmethod
    def of(cls, documents: Documents, confidences: np.ndarray) -> Self:
        """Count each distinct document once, since copies are no further evidence."""
        _, rows = np.unique(documents.hashes(), return_index=True)
        by_confidence = (confidences[rows] * _CONFIDENCE_BINS).astype(int).clip(max=_CONFIDENCE_BINS - 1)
        by_length = (np.log2(1 + documents.lengths()[rows]) * _BINS_A_DOUBLING).astype(int)
        return cls(
            np.bincount(by_confidence, minlength=_CONFIDENCE_BINS), np.bincount(by_length, minlength=_LENGTH_BINS)
        )

    @property
    def size(self) -> int:
        return int(self.confidences.sum())

    def plus(self, other: "Profile") -> "Profile":
        return Profile(self.confidences + other.confidences, self.lengths + other.lengths)

    def how_unlike(self, held_out: "Profile", either_way: bool = False) -> str:
        """Say how these documents clearly differ from the held-out ones, or return "" if they do not.

        Args:
            either_way: Whether it counts too if the model is surer of these.
        """
        if self.size < FEWEST_COMPARED or not held_out.size:
            return ""
        by_chance = math.sqrt(-math.log(_RISK) / 2 * (1 / self.size + 1 / held_out.size))
        reasons = []

        edge, here, there = _widest_gap(self.confidences, held_out.confidences, either_way)
        if abs(here - there) > max(by_chance, _CLEAR_CONFIDENCE_GAP):
            score = edge / _CONFIDENCE_BINS
            reasons.append(f"{1 - here:.0%} of them score {score:g} or more, against {1 - there:.0%}")
        edge, here, there = _widest_gap(self.lengths, held_out.lengths, either_way=True)
        if abs(here - there) > max(by_chance, _CLEAR_LENGTH_GAP):
            length = math.ceil(2 ** (edge / _BINS_A_DOUBLING) - 1)
            reasons.append(f"{here:.0%} of them have a length below {length:,}, against {there:.0%}")
        return ", and ".join(reasons)


def _widest_gap(counts: np.ndarray, others: np.ndarray, either_way: bool) -> tuple[int, float, float]:
    """Return the edge between bins below which `counts` has the largest excess, and both shares below it."""
    shares = counts.cumsum() / counts.sum()
    other_shares = others.cumsum() / others.sum()
    gaps = shares - other_shares
    last = int(np.argmax(np.abs(gaps) if either_way else gaps))
    return last + 1, shares[last], other_shares[last]


class ShiftWatch:
    """Gathers the documents of one file whose labels would go out under a promise."""

    def __init__(self, held_out: Profile | None) -> None:
        self._held_out = held_out
        self._in_scope = Profile()
        self._unfamiliar = 0
        self._familiar = 0

    def add(self, in_scope: Documents, confidences: np.ndarray, unfamiliar: int) -> None:
        self._in_scope = self._in_scope.plus(Profile.of(in_scope, confidences))
        self._familiar += len(in_scope)
        self._unfamiliar += unfamiliar

    @property
    def reason(self) -> str:
        """The message that withdraws the promise for this file, or "" if nothing speaks against it."""
        difference = "" if self._held_out is None else self._in_scope.how_unlike(self._held_out)
        if self._unfamiliar >= max(self._familiar, FEWEST_COMPARED):
            difference = f"{self._unfamiliar / (self._unfamiliar + self._familiar):.0%} of them are unfamiliar"
        if not difference:
            return ""
        return (
            "the promise is withdrawn, since the documents are clearly unlike the held-out ones that it rests on: "
            f"{difference}. They all need review, until a run is trained on such documents"
        )
