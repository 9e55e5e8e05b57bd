"""Setting the cuts that keep a promised precision, from how a model did on held-out documents."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from htc_gym.model.backoff import UNITS, BackoffOrder, BackoffParams
from htc_gym.runs.store import State
from htc_gym.utils.errors import InputError

# JOINED Confidence bounds on a precision, and the sample size at which a bound reaches a target.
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


# Once a run has this many labelled documents in train and dev, an update tops dev up to this share of them.
FEWEST_LABELLED_FOR_DEV = 300
DEV_SHARE = 0.1
# It takes them from its new documents, of which it holds out at most this share.
MOST_NEW_FOR_DEV = 0.2
# `train` also sets a fifth of a file aside for test, which an update does not count when it tops dev up.
_TEST_SHARE = 0.2

# The values that a ceiling can take.
_LEVELS = np.r_[np.arange(1, 1000) / 1000, np.arange(9991, 10_000) / 10_000]
# The precisions for which a summary keeps cuts.
_SUMMARY_LEVELS = (np.r_[100:500:50, 500:1000:10, 975, 985, 995, 999] / 1000).tolist()
_PRICES = np.r_[0, np.geomspace(0.05, 100, 250)].tolist()
_BARS = 50
_REMEMBERED = 64
_NONE_FILED = 2.0  # Above any chance
# A handful of right labels at the very top is no sign that more documents would help.
_FEWEST_DRAWS = 10
# Nor is a precision that luck explains more often than this.
_HOPEFUL_RISK = 0.3
# A refusal looks at sets of labels of at least these shares of the largest set.
_COVERAGES = 0.7 ** np.arange(12)
# An estimate says only that the model is too near the target to tell, if it is this many times the documents at hand
# and also this many times what a good model needs.
_MOST_GROWTH = 30
_MOST_BEYOND_GOOD = 6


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


class PrecisionThresholds(NamedTuple):
    """What keeps one promise, both over all the deepest labels given and over those that go out with no review."""

    caution: BackoffParams
    least_filed: float  # A document goes to review if any of its labels has a lower chance than this


class Reach(NamedTuple):
    """What a run can promise, and what it would take to promise more. The default is for a run with no dev split."""

    ceiling: float = 0.0  # Every precision up to this one is promised, and none above it
    documents: int = 0  # The held-out documents, with copies counted once
    copies: float = 1.0  # How many times each comes, on average
    # The best precisions that were seen on ever fewer labels, with their sizes as numbers of independent draws.
    precisions: np.ndarray = np.zeros(0)
    sizes: np.ndarray = np.zeros(0)

    def require(self, precision: float, labelled: int) -> None:
        """Raise `CannotPromise` if the precision is above the ceiling. The run has `labelled` documents in all."""
        if precision > self.ceiling:
            raise self.refusal(precision, self._prospects(precision, labelled))

    def refusal(self, precision: float, reason: str) -> CannotPromise:
        offer = f"{self.ceiling:g}" if self.ceiling else "nothing"
        return CannotPromise(f"a precision of {precision} cannot be promised: {reason}. It can promise {offer}")

    def _prospects(self, precision: float, labelled: int) -> str:
        """Say why a precision is refused, and how many labels would do."""
        if precision > _LEVELS[-1]:
            return f"no number of labels would do, since no run promises more than {_LEVELS[-1]:g}"
        target = float(_LEVELS[np.searchsorted(_LEVELS, precision)])
        unknown = "How many labels would do cannot be known yet"
        if not self.documents:
            if_good = "If the model errs half as often as the promise allows"
            enough = _enough(draws_needed(target), 0, labelled)
            return f"the run has no held-out documents. {unknown}. {if_good}, {enough}"

        held_out = f"{self.documents:,} held-out document(s)"
        needed = self._documents_needed(target)
        if needed is not None:
            if_same = "If the model does as well on more"
            enough = _enough(needed, self.documents, labelled)
            return f"the run has only {held_out}, too few to show it. {if_same}, {enough}"
        if self._is_out_of_reach(target):
            return (
                f"it is out of this model's reach, judging by {held_out}. "
                "No number of labels would do, unless the model gets better"
            )
        return f"the run's {held_out} do not show whether the model reaches it. {unknown}: label more and ask again"

    def _documents_needed(self, target: float) -> float | None:
        """Return how many held-out documents will probably show the target, or None if there is no sign of that."""
        found = []
        for place, (precision, size) in enumerate(zip(self.precisions, self.sizes, strict=True)):
            # All but the first were chosen for their precision, which flatters them.
            is_hopeful = precision > target and (place == 0 or lower_bounds(precision, size, _HOPEFUL_RISK) > target)
            if is_hopeful:
                found.append(draws_needed(target, precision, size) * self.documents / size)
        most = max(_MOST_GROWTH * self.documents, draws_needed(target) * _MOST_BEYOND_GOOD)
        if not found or min(found) > most:
            return None
        return min(found) * self.copies

    def _is_out_of_reach(self, target: float) -> bool:
        falls_short = upper_bounds(self.precisions, self.sizes) < target
        return self.documents >= _FEWEST_DRAWS and bool(falls_short.all())


@dataclass(frozen=True, eq=False)
class DevPredictions:
    """A model's labels for N held-out documents, and whether each was right.

    Attributes:
        ladders: The labels.
        right: Bool, for each step of the ladders.
        finished: Bool `(N,)`: whether a document's labels all end where documents are filed.
        in_scope: Bool `(N,)`.
        copy_of: `(N,)` numbers, which are the same for copies of one document.
        least_familiarity: The cut for being in scope, or None if the encoder could not measure it.
    """

    ladders: BackoffOrder
    right: np.ndarray
    finished: np.ndarray
    in_scope: np.ndarray
    copy_of: np.ndarray
    least_familiarity: float | None
    _known: dict[float, PrecisionThresholds] = field(default_factory=dict, init=False)

    def get_state(self) -> State:
        return {
            "ladders": self.ladders._asdict(),
            "right": self.right,
            "finished": self.finished,
            "in_scope": self.in_scope,
            "copy_of": self.copy_of,
            "least_familiarity": self.least_familiarity,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        parts: State = state | {"ladders": BackoffOrder(**state["ladders"])}
        return cls(**parts)

    def summarised(self) -> "RecordSummary":
        """Return what keeps the same promises with nothing about any single document."""
        ceiling = self.reach.ceiling
        levels = sorted(level for level in {*_SUMMARY_LEVELS, ceiling} if 0 < level <= ceiling)
        return RecordSummary(self.reach, {level: self.cuts(level) for level in levels}, self.least_familiarity)

    def cuts(self, precision: float, labelled: int = 0) -> PrecisionThresholds:
        """Return the most generous cuts that keep the promise. Raise `CannotPromise` if it is above the ceiling."""
        self.reach.require(precision, labelled)
        found = self._known.get(precision)
        if found is None:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            found = self._known[precision] = self._find_cuts(precision)
        return found

    @cached_property
    def reach(self) -> Reach:
        ceiling, _, shown = self._summit
        best = []
        for coverage in _COVERAGES:
            is_large = shown.sizes >= max(coverage * shown.sizes.max(), min(_FEWEST_DRAWS, shown.sizes.max()))
            best.append(int(np.argmax(np.where(is_large, shown.precisions, -1))))
        trials = [trial for trial in dict.fromkeys(best) if shown.sizes[trial] > 0]
        documents = len(np.unique(self.copy_of))
        return Reach(ceiling, documents, len(self.copy_of) / documents, shown.precisions[trials], shown.sizes[trials])

    @cached_property
    def _summit(self) -> tuple[float, BackoffParams, "_Shown"]:
        """Return the ceiling, a caution that keeps it, and the trials among which that was found.

        Each precision has trials of its own. So this climbs until the next level's trials fail, and does not depend
        on which precision is asked for.
        """
        passed = 0  # The number of levels that can be promised
        summit = None
        while passed < len(_LEVELS):
            cautions, _, shown = self._trials(float(_LEVELS[passed]))
            best = int(shown.bounds().argmax())
            reached = int(np.searchsorted(_LEVELS, shown.bounds()[best], side="right"))
            if reached <= passed:
                break
            passed = reached
            summit = float(_LEVELS[passed - 1]), cautions[best], shown
        return summit or (0.0, cautions[-1], shown)

    def _find_cuts(self, precision: float) -> PrecisionThresholds:
        cautions, kept, shown = self._trials(precision)
        passing = np.flatnonzero(shown.bounds() >= precision)
        if not passing.size:
            # These trials stepped over the one that keeps the ceiling, and so any lower promise.
            _, caution, _ = self._summit
            return PrecisionThresholds(caution, self._least_filed(self._kept([caution])[0], precision))
        # Where greater caution changes nothing on these documents, it is free, and protects against others.
        first = chosen = passing[0]
        while chosen + 1 < len(_PRICES) and np.array_equal(kept[chosen + 1], kept[first]):
            chosen += 1
        return PrecisionThresholds(cautions[chosen], self._least_filed(kept[chosen], precision))

    def _trials(self, precision: float) -> tuple[list[BackoffParams], np.ndarray, "_Shown"]:
        """Try ever greater caution. The bar rises above the promise for a model that overrates its surest labels."""
        bars = 1 - np.geomspace(1 - precision, min(1e-4, 1 - precision), _BARS)
        cautions = [BackoffParams(price, precision) for price in _PRICES] + [
            BackoffParams(_PRICES[-1], b) for b in bars.tolist()
        ]
        kept = self._kept(cautions)
        return cautions, kept, self._shown(kept)

    def _kept(self, cautions: list[BackoffParams]) -> np.ndarray:
        return self.ladders.kept(cautions) * self.in_scope

    def _least_filed(self, kept: np.ndarray, precision: float) -> float:
        whole = self.finished & (kept == self.ladders.sizes) & (kept > 0)
        probabilities = self.ladders.at_last(self.ladders.probabilities, kept)
        if not whole.any():
            return _NONE_FILED
        cuts = np.unique(np.quantile(probabilities[whole], np.linspace(0, 1, 200), method="lower"))
        trials = kept * (whole & (probabilities >= cuts[:, None]))
        shown = self._shown(trials)
        # These are many looks at ever fewer documents, so one may pass by luck. Unless it is the very set that has
        # passed already, the model's own chances must agree with it, or else it must pass by a wider margin.
        is_borne_out = (trials == kept).all(axis=1) | (shown.expected >= precision)
        is_borne_out |= shown.bounds(RISK / 10) >= precision
        if not (passing := np.flatnonzero(is_borne_out & (shown.bounds() >= precision))).size:
            return _NONE_FILED
        return float(cuts[passing[0]] if passing[0] else min(cuts[0], precision))

    def _shown(self, trials: np.ndarray) -> "_Shown":
        """Score the deepest labels for each row of `(trials, N)` numbers of steps kept."""
        ladders, found = self.ladders, []
        counts, right, probabilities = map(ladders.over_deepest, (np.ones(len(self.right)), self.right, ladders.units))
        for kept in trials:
            given = np.bincount(self.copy_of, ladders.at_last(counts, kept))
            total = given.sum()
            shares = (ladders.at_last(part, kept).sum() / max(total, 1) for part in (right, probabilities / UNITS))
            # The labels of a document and of its copies may well be right or wrong together, so they count as one
            # weighted draw. This is Kish's effective sample size.
            found.append((*shares, total**2 / max(given @ given, 1)))
        return _Shown(*np.array(found).T)


@dataclass(frozen=True, eq=False)
class RecordSummary:
    """The promises of a `TrackRecord`, as aggregates.

    Attributes:
        reach: The same as the record's.
        levels: The cuts for some precisions, of which the highest is the ceiling.
        least_familiarity: The same as the record's.
    """

    reach: Reach
    levels: dict[float, PrecisionThresholds]
    least_familiarity: float | None

    def get_state(self) -> State:
        levels = [[level, *cuts.caution, cuts.least_filed] for level, cuts in self.levels.items()]
        return {"reach": self.reach._asdict(), "levels": levels, "least_familiarity": self.least_familiarity}

    @classmethod
    def from_state(cls, state: State) -> Self:
        levels = {
            level: PrecisionThresholds(BackoffParams(price, bar), least) for level, price, bar, least in state["levels"]
        }
        return cls(Reach(**state["reach"]), levels, state["least_familiarity"])

    def cuts(self, precision: float, labelled: int = 0) -> PrecisionThresholds:
        """Return the cuts of the next level up. Raise `CannotPromise` if the precision is above the ceiling."""
        self.reach.require(precision, labelled)
        return self.levels[min(level for level in self.levels if level >= precision)]


Record = DevPredictions | RecordSummary

NO_RECORD = RecordSummary(Reach(), {}, None)
"""That of a run with no held-out documents, which refuses every promise."""


def restore_record(state: State) -> Record:
    if "levels" in state:
        return RecordSummary.from_state(state)
    return DevPredictions.from_state(state)


class _Shown(NamedTuple):
    """What each of several trials showed."""

    precisions: np.ndarray
    expected: np.ndarray  # The precisions that the model's own chances foretold
    sizes: np.ndarray  # As numbers of independent draws

    def bounds(self, risk: float = RISK) -> np.ndarray:
        return lower_bounds(self.precisions, self.sizes, risk)


def _enough(held_out: float, held_out_now: int, labelled_now: int) -> str:
    """Say how many labelled documents give this many held-out ones, whether by `train` or by `update`."""
    held_out = _rounded_up(held_out)
    in_one_file = max(held_out / DEV_SHARE, FEWEST_LABELLED_FOR_DEV) / (1 - _TEST_SHARE)
    by_updates = labelled_now + (held_out - held_out_now) / MOST_NEW_FOR_DEV
    labelled = _rounded_up(max(in_one_file, by_updates))
    return f"about {labelled:,} labelled documents in all would be enough, so that {held_out:,} are held out as dev"


def _rounded_up(count: float) -> int:
    """Round up to two significant digits."""
    step = 10 ** max(len(str(int(count))) - 2, 0)
    return step * math.ceil(count / step)
