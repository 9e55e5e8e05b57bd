"""Choosing the thresholds that reach a target precision on dev, by a Clopper-Pearson bound."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from htc_gym.model.backoff import UNITS, BackoffOrder, BackoffParams
from htc_gym.model.promises import LEVELS, MIN_DRAWS, NOTHING_LABELLED, RISK, Labelled, PrecisionLimit, lower_bounds
from htc_gym.model.shift import Profile
from htc_gym.runs.store import State

# The precisions for which a summary keeps thresholds.
_SUMMARY_LEVELS = (np.r_[100:500:50, 500:1000:10, 975, 985, 995, 999] / 1000).tolist()
# The search tries each of these penalties, and then so many ever higher targets at the last penalty.
_PENALTIES = np.r_[0, np.geomspace(0.05, 100, 250)].tolist()
_HIGHER_TARGETS = 50
_FILING_THRESHOLDS = 200
NONE_FILED = 2.0  # Above any probability
_CACHE_SIZE = 64
# A refusal looks at sets of labels of at least these shares of the largest set.
_COVERAGES = 0.7 ** np.arange(12)


class PrecisionThresholds(NamedTuple):
    """Thresholds that reach a precision, both over all the deepest labels and over those that need no review."""

    backoff: BackoffParams
    min_filed: float  # A document goes to review if any of its labels has a lower probability than this


NO_PROMISE = PrecisionThresholds(BackoffParams(penalty=1e6, target=NONE_FILED), NONE_FILED)
"""Those under which the model gives no label at all."""


class _Outcomes(NamedTuple):
    """How the deepest labels on dev turned out under each of several thresholds."""

    precisions: np.ndarray
    expected: np.ndarray  # The precisions that the model's own probabilities predict
    sizes: np.ndarray  # As numbers of independent draws

    def bounds(self, risk: float = RISK) -> np.ndarray:
        return lower_bounds(self.precisions, self.sizes, risk)


class _Search(NamedTuple):
    """The parameters that were tried for one precision, from the boldest to the most cautious."""

    candidates: list[BackoffParams]
    kept: np.ndarray  # (candidates, N): how many steps each document keeps
    outcomes: _Outcomes


class _Ceiling(NamedTuple):
    """The highest precision that can be promised."""

    precision: float
    backoff: BackoffParams  # Parameters that reach it
    outcomes: _Outcomes  # Of the search that found those


@dataclass(frozen=True, eq=False)
class DevPredictions:
    """A model's labels for N held-out documents, and whether each was right.

    Attributes:
        order: The labels.
        right: Bool, for each step of `order`.
        finished: Bool `(N,)`: whether a document's deepest labels are all assignable.
        in_scope: Bool `(N,)`.
        copy_of: `(N,)` numbers, which are the same for copies of one document.
        min_familiarity: The threshold for being in scope, or None if the encoder could not measure it.
        profile: What the documents in scope are like. None if that was not recorded.
    """

    order: BackoffOrder
    right: np.ndarray
    finished: np.ndarray
    in_scope: np.ndarray
    copy_of: np.ndarray
    min_familiarity: float | None
    profile: Profile | None = None
    _cache: dict[float, PrecisionThresholds] = field(default_factory=dict, init=False)

    def get_state(self) -> State:
        return {
            "order": self.order._asdict(),
            "right": self.right,
            "finished": self.finished,
            "in_scope": self.in_scope,
            "copy_of": self.copy_of,
            "min_familiarity": self.min_familiarity,
            "profile": self.profile,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        parts: State = state | {"order": BackoffOrder(**state["order"]), "profile": _profile_in(state)}
        return cls(**parts)

    def summarised(self) -> "DevSummary":
        """Return a record that keeps the same promises and says nothing about any single document."""
        ceiling = self.limit.ceiling
        levels = sorted(level for level in {*_SUMMARY_LEVELS, ceiling} if 0 < level <= ceiling)
        thresholds = {level: self.thresholds(level) for level in levels}
        return DevSummary(self.limit, thresholds, self.min_familiarity, self.profile)

    def thresholds(self, precision: float, labelled: Labelled = NOTHING_LABELLED) -> PrecisionThresholds:
        """Return the boldest thresholds that reach the precision. Raise `CannotPromise` if it is above the ceiling."""
        self.limit.require(precision, labelled)
        thresholds = self._cache.get(precision)
        if thresholds is None:
            thresholds = self._find_thresholds(precision)
            if len(self._cache) >= _CACHE_SIZE:
                self._cache.clear()
            self._cache[precision] = thresholds
        return thresholds

    @cached_property
    def limit(self) -> PrecisionLimit:
        outcomes = self._ceiling.outcomes
        largest = outcomes.sizes.max()
        best: list[int] = []
        for coverage in _COVERAGES:
            is_large = outcomes.sizes >= max(coverage * largest, min(MIN_DRAWS, largest))
            index = int(np.argmax(np.where(is_large, outcomes.precisions, -1)))
            if index not in best and outcomes.sizes[index] > 0:
                best.append(index)
        documents = len(np.unique(self.copy_of))
        copies = len(self.copy_of) / documents
        precisions = outcomes.precisions[best]
        return PrecisionLimit(self._ceiling.precision, documents, copies, precisions, outcomes.sizes[best])

    @cached_property
    def _ceiling(self) -> _Ceiling:
        # Each precision has a search of its own. So this climbs until the next level's search fails, and the result
        # does not depend on which precision is asked for.
        levels_passed = 0
        ceiling = None
        while levels_passed < len(LEVELS):
            search = self._search(float(LEVELS[levels_passed]))
            bounds = search.outcomes.bounds()
            best = int(bounds.argmax())
            levels_reached = int(np.searchsorted(LEVELS, bounds[best], side="right"))
            if levels_reached <= levels_passed:
                break
            levels_passed = levels_reached
            ceiling = _Ceiling(float(LEVELS[levels_passed - 1]), search.candidates[best], search.outcomes)
        if ceiling is None:
            return _Ceiling(0.0, search.candidates[-1], search.outcomes)
        return ceiling

    def _find_thresholds(self, precision: float) -> PrecisionThresholds:
        search = self._search(precision)
        passing = np.flatnonzero(search.outcomes.bounds() >= precision)
        if not passing.size:
            # This search stepped over the parameters that reach the ceiling, and so any lower precision.
            backoff = self._ceiling.backoff
            (kept,) = self._kept([backoff])
            return PrecisionThresholds(backoff, self._min_filed(kept, precision))
        # Where a higher penalty changes nothing on these documents, it is free, and protects against others.
        chosen = passing[0]
        kept = search.kept[chosen]
        while chosen + 1 < len(_PENALTIES) and np.array_equal(search.kept[chosen + 1], kept):
            chosen += 1
        return PrecisionThresholds(search.candidates[chosen], self._min_filed(kept, precision))

    def _search(self, precision: float) -> _Search:
        candidates = [BackoffParams(penalty, precision) for penalty in _PENALTIES]
        # The target rises above the precision for a model that overrates its most probable labels.
        targets = 1 - np.geomspace(1 - precision, min(1e-4, 1 - precision), _HIGHER_TARGETS)
        candidates += [BackoffParams(_PENALTIES[-1], target) for target in targets.tolist()]
        kept = self._kept(candidates)
        return _Search(candidates, kept, self._outcomes(kept))

    def _kept(self, candidates: list[BackoffParams]) -> np.ndarray:
        return self.order.kept(candidates) * self.in_scope

    def _min_filed(self, kept: np.ndarray, precision: float) -> float:
        """Return the lowest threshold at which the documents that keep all their labels reach the precision."""
        is_whole = self.finished & (kept == self.order.sizes) & (kept > 0)
        if not is_whole.any():
            return NONE_FILED
        lowest = self.order.at_last(self.order.probabilities, kept)
        thresholds = np.unique(np.quantile(lowest[is_whole], np.linspace(0, 1, _FILING_THRESHOLDS), method="lower"))
        filed = kept * (is_whole & (lowest >= thresholds[:, None]))
        outcomes = self._outcomes(filed)
        # These are many looks at ever fewer documents, so one may pass by luck. Unless it is the very set that has
        # passed already, the model's own probabilities must agree with it, or else it must pass by a wider margin.
        has_passed = (filed == kept).all(axis=1)
        is_credible = has_passed | (outcomes.expected >= precision) | (outcomes.bounds(RISK / 10) >= precision)
        passing = np.flatnonzero(is_credible & (outcomes.bounds() >= precision))
        if not passing.size:
            return NONE_FILED
        if passing[0] == 0:
            return float(min(thresholds[0], precision))
        return float(thresholds[passing[0]])

    def _outcomes(self, trials: np.ndarray) -> _Outcomes:
        """Score the deepest labels for each row of `(trials, N)` numbers of steps kept."""
        order = self.order
        counts = order.over_deepest(np.ones(len(self.right)))
        right = order.over_deepest(self.right)
        expected_right = order.over_deepest(order.units) / UNITS
        outcomes = _Outcomes(*np.zeros((3, len(trials))))
        for trial, kept in enumerate(trials):
            per_document = np.bincount(self.copy_of, order.at_last(counts, kept))
            total = per_document.sum()
            outcomes.precisions[trial] = order.at_last(right, kept).sum() / max(total, 1)
            outcomes.expected[trial] = order.at_last(expected_right, kept).sum() / max(total, 1)
            # The labels of a document and of its copies may well be right or wrong together, so they count as one
            # weighted draw. This is Kish's effective sample size.
            outcomes.sizes[trial] = total**2 / max(per_document @ per_document, 1)
        return outcomes


@dataclass(frozen=True, eq=False)
class DevSummary:
    """The thresholds of `DevPredictions` for a few precisions, for a run that keeps nothing of single documents.

    Attributes:
        limit: As in `DevPredictions`.
        levels: The thresholds for some precisions, of which the highest is the ceiling.
        min_familiarity: As in `DevPredictions`.
        profile: As in `DevPredictions`.
    """

    limit: PrecisionLimit
    levels: dict[float, PrecisionThresholds]
    min_familiarity: float | None
    profile: Profile | None = None

    def get_state(self) -> State:
        levels = [[level, *thresholds.backoff, thresholds.min_filed] for level, thresholds in self.levels.items()]
        return {
            "limit": self.limit._asdict(),
            "levels": levels,
            "min_familiarity": self.min_familiarity,
            "profile": self.profile,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        levels = {}
        for level, penalty, target, min_filed in state["levels"]:
            levels[level] = PrecisionThresholds(BackoffParams(penalty, target), min_filed)
        return cls(PrecisionLimit(**state["limit"]), levels, state["min_familiarity"], _profile_in(state))

    def thresholds(self, precision: float, labelled: Labelled = NOTHING_LABELLED) -> PrecisionThresholds:
        """Return the thresholds of the next level up. Raise `CannotPromise` if the precision is above the ceiling."""
        self.limit.require(precision, labelled)
        next_level = min(level for level in self.levels if level >= precision)
        return self.levels[next_level]


DevRecord = DevPredictions | DevSummary
"""How a model did on its held-out documents, in either form."""

NO_DEV_RECORD = DevSummary(PrecisionLimit(), {}, None)
"""That of a run with no held-out documents, which refuses every promise."""


def lowest_passing(confidences: np.ndarray, right: np.ndarray, counts: np.ndarray, precision: float) -> float:
    """Return the lowest confidence from which on N distinct documents' labels reach a precision, or `NONE_FILED`.

    Args:
        right: `(N,)`: how many of each document's deepest labels are right.
        counts: `(N,)`: how many it has.
    """
    thresholds = np.unique(confidences[confidences > 0])
    is_filed = confidences >= thresholds[:, None]
    totals = is_filed @ counts
    outcomes = _Outcomes(
        precisions=is_filed @ right / totals,
        expected=is_filed @ (confidences * counts) / totals,
        sizes=totals**2 / (is_filed @ counts**2),
    )
    # One of many thresholds may pass by luck, so the probabilities must agree with it.
    passing = thresholds[(outcomes.bounds() >= precision) & (outcomes.expected >= precision)]
    return float(passing.min(initial=NONE_FILED))


def _profile_in(state: State) -> Profile | None:
    return None if state["profile"] is None else Profile(*state["profile"])


def restore_dev_record(state: State) -> DevRecord:
    if "levels" in state:
        return DevSummary.from_state(state)
    return DevPredictions.from_state(state)
