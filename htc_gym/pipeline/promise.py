"""Setting the cuts that keep a promised precision, from how a model did on held-out documents."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from htc_gym.pipeline.backoff import UNITS, Caution, Ladders
from htc_gym.runs.store import State
from htc_gym.utils.errors import InputError

# The precision on held-out documents must be so far above the promise that luck explains it at most this often.
_RISK = 0.1
_PRICES = np.r_[0, np.geomspace(0.05, 100, 250)].tolist()
_BARS = 50
# By default, one labelled document in this many is held out as dev.
_LABELLED_FOR_ONE_HELD_OUT = 10
_REMEMBERED = 64
_NONE_FILED = 2.0  # Above any chance


class CannotPromise(InputError):
    """A precision cannot be promised: the model does not reach it, or too few held-out documents show that it does.

    It is an `InputError`. The message says which, and how many documents or what lower precision would do.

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


class Cuts(NamedTuple):
    """What keeps one promise, both over all the deepest labels given and over those that go out with no review."""

    caution: Caution
    least_filed: float  # A document goes to review if any of its labels has a lower chance than this


@dataclass(frozen=True, eq=False)
class TrackRecord:
    """A model's labels for N held-out documents, and whether each was right.

    Attributes:
        ladders: The labels.
        right: Bool, for each step of the ladders.
        finished: Bool `(N,)`: whether a document's labels all end where documents are filed.
        in_scope: Bool `(N,)`.
        copy_of: `(N,)` numbers, which are the same for copies of one document.
        least_familiarity: The cut for being in scope, or None if the encoder could not measure it.
    """

    ladders: Ladders
    right: np.ndarray
    finished: np.ndarray
    in_scope: np.ndarray
    copy_of: np.ndarray
    least_familiarity: float | None
    _known: dict[float, Cuts | str] = field(default_factory=dict, init=False)

    def get_state(self) -> State:
        state = {name: part for name, part in vars(self).items() if name != "_known"}
        return state | {"ladders": self.ladders._asdict()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        parts: State = state | {"ladders": Ladders(**state["ladders"])}
        return cls(**parts)

    def cuts(self, precision: float) -> Cuts:
        """Return the most generous cuts that keep the promise. Raise `CannotPromise` if none does."""
        if (found := self._known.get(precision)) is None:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            found = self._known[precision] = self._find_cuts(precision)
        if isinstance(found, str):
            raise CannotPromise(f"a precision of {precision:g} cannot be promised: {found}")
        return found

    def _find_cuts(self, precision: float) -> Cuts | str:
        cautions, kept, shown = self._trials(precision)
        if not (passing := np.flatnonzero(shown.bounds() >= precision)).size:
            return self._refusal(precision, shown)
        # Where greater caution changes nothing on these documents, it is free, and protects against others.
        first = chosen = passing[0]
        while chosen + 1 < len(_PRICES) and np.array_equal(kept[chosen + 1], kept[first]):
            chosen += 1
        return Cuts(cautions[chosen], self._least_filed(kept[chosen], precision))

    def _trials(self, precision: float) -> tuple[list[Caution], np.ndarray, "_Shown"]:
        """Try ever greater caution. The bar rises above the promise for a model that overrates its surest labels."""
        bars = 1 - np.geomspace(1 - precision, min(1e-4, 1 - precision), _BARS)
        cautions = [Caution(price, precision) for price in _PRICES] + [Caution(_PRICES[-1], b) for b in bars.tolist()]
        kept = self.ladders.kept(cautions) * self.in_scope
        return cautions, kept, self._shown(kept)

    def _least_filed(self, kept: np.ndarray, precision: float) -> float:
        whole = self.finished & (kept == self.ladders.sizes) & (kept > 0)
        chances = self.ladders.at_last(self.ladders.chances, kept)
        if not whole.any():
            return _NONE_FILED
        cuts = np.unique(np.quantile(chances[whole], np.linspace(0, 1, 200), method="lower"))
        trials = kept * (whole & (chances >= cuts[:, None]))
        shown = self._shown(trials)
        # These are many looks at ever fewer documents, so one may pass by luck. Unless it is the very set that has
        # passed already, the model's own chances must agree with it, or else it must pass by a wider margin.
        is_borne_out = (trials == kept).all(axis=1) | (shown.expected >= precision)
        is_borne_out |= shown.bounds(_RISK / 10) >= precision
        if not (passing := np.flatnonzero(is_borne_out & (shown.bounds() >= precision))).size:
            return _NONE_FILED
        return float(cuts[passing[0]] if passing[0] else min(cuts[0], precision))

    def _shown(self, trials: np.ndarray) -> "_Shown":
        """Score the deepest labels for each row of `(trials, N)` numbers of steps kept."""
        ladders, found = self.ladders, []
        counts, right, chances = map(ladders.over_deepest, (np.ones(len(self.right)), self.right, ladders.units))
        for kept in trials:
            given = np.bincount(self.copy_of, ladders.at_last(counts, kept))
            total = given.sum()
            shares = (ladders.at_last(part, kept).sum() / max(total, 1) for part in (right, chances / UNITS))
            # The labels of a document and of its copies may well be right or wrong together, so they count as one
            # weighted draw. This is Kish's effective sample size.
            found.append((*shares, total**2 / max(given @ given, 1)))
        return _Shown(*np.array(found).T)

    def _refusal(self, precision: float, shown: "_Shown") -> str:
        count, fewest = len(np.unique(self.copy_of)), documents_needed(precision)
        if count < fewest:
            return f"the run has only {count:,} held-out document(s). {what_it_takes(precision)}"
        lower = math.floor(100 * shown.bounds().max()) / 100
        while lower > 0 and self._trials(lower)[2].bounds().max() < lower:
            lower = round(lower - 0.02, 2)
        offer = f" It can promise {lower:g}" if lower > 0 else " It can promise nothing"
        # A handful of right labels at the very top is no sign that more documents would help.
        hopeful = _Shown(*(part[shown.sizes >= min(10, fewest)] for part in shown))
        for factor in np.geomspace(1.1, 30, 60).tolist():
            if (hopeful._replace(sizes=factor * hopeful.sizes).bounds() >= precision).any():
                needed = int(float(f"{factor * count + 5:.2g}"))
                return (
                    f"its {count:,} held-out documents are too few to show it. "
                    f"If the model did as well on more, about {needed:,} would be enough.{offer}"
                )
        return f"it is out of this model's reach, judging by {count:,} held-out documents.{offer}"


class _Shown(NamedTuple):
    """What each of several trials showed."""

    precisions: np.ndarray
    expected: np.ndarray  # The precisions that the model's own chances foretold
    sizes: np.ndarray  # As numbers of independent draws

    def bounds(self, risk: float = _RISK) -> np.ndarray:
        """Clopper and Pearson's lower confidence bound on each precision."""
        right = self.precisions * self.sizes
        return np.where(right > 0, special.betaincinv(right.clip(min=1e-9), self.sizes - right + 1, risk), 0)


def documents_needed(precision: float) -> int:
    """Return the fewest held-out documents that can support a promise, which they do only if all are right."""
    return math.ceil(math.log(_RISK) / math.log(precision))


def what_it_takes(precision: float) -> str:
    needed = documents_needed(precision)
    return (
        f"It needs at least {needed:,} labelled documents in the dev split, and more unless the model gets them all "
        f"right. With a tenth held out as dev, that is about {_LABELLED_FOR_ONE_HELD_OUT * needed:,} labelled documents"
    )
