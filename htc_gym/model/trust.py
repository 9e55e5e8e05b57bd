"""How far to trust a language model: a logistic regression from its choices and the model's probabilities to the truth.

The evidence in a choice is a likelihood ratio for each label, as in Dawid and Skene (1979). A language model tends to
err where the model does, so the regression learns how much of that evidence is new (Kerrigan et al. 2021).
Shapes use N for documents, L for labels and C for the candidates of all N documents.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse, special

from htc_gym.sparse.rows import kept, row_numbers, stored, values_on, with_values

FEWEST_MEASURED = 20
_LEAST_PROBABILITY = 1e-4
# Where a document may have several labels, a disputed one is given from this probability on. F1 favours under a half.
_THRESHOLD = 0.35
_LEAST_REST = 2e-3
# Its hit rate must be this many standard errors above what chance gives.
_STANDARD_ERRORS = 3.0
# How many documents' worth of weight the rate over all labels may have in the rate of one label
_STRENGTHS = np.geomspace(0.3, 3000, 25)
# Until it is measured, it is taken to choose a right candidate this often, and each wrong one this often.
_ASSUMED_HIT_RATE = 0.75
_ASSUMED_FALSE_RATE = 0.02
# That is given up at this log likelihood ratio, between choosing at random and being right half the time.
_CLEARLY_RANDOM = 5.0

# The mean and the standard deviation of each weight's prior, in the order of `Trust._features`.
_PRIOR_MEANS, _PRIOR_DEVIATIONS = np.array(
    [(0, 1), (1, 0.3), (1, 0.5), (0.9, 0.3), (0.9, 0.4), (0, 1), (0, 0.2), (0, 1), (-1, 2)]
).T


class Candidates(NamedTuple):
    """The labels that each of N documents may be filed under directly. All arrays are `(C,)`."""

    priors: sparse.csr_array  # (N, L): the model's probability of each. Its entries are the C candidates
    is_placed: np.ndarray  # Whether the model gave it
    is_offered: np.ndarray
    is_chosen: np.ndarray

    @classmethod
    def of(
        cls, ends: sparse.csr_array, placed: sparse.csr_array, offered: sparse.csr_array, chosen: sparse.csr_array
    ) -> Self:
        """Gather the entries of `(N, L)` matrices. A document with none offered is taken to have been offered all."""
        union = stored(ends) + placed + offered + chosen
        union.sort_indices()
        priors = with_values(union, values_on(union, ends).clip(_LEAST_PROBABILITY, 1))
        saw_all = (offered.sum(axis=1) == 0)[row_numbers(union)]
        return cls(priors, values_on(union, placed), values_on(union, offered) | saw_all, values_on(union, chosen))

    @property
    def rows(self) -> np.ndarray:
        return row_numbers(self.priors)

    @property
    def labels(self) -> np.ndarray:
        return self.priors.indices

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Return `(N,)`: the sum of each document's values."""
        return np.bincount(self.rows, values, self.priors.shape[0])

    def ranks(self, values: np.ndarray) -> np.ndarray:
        """Return each candidate's place in its document, from 0 for the highest value."""
        order = np.lexsort((-values, self.rows))
        ranks = np.empty(len(order), np.int64)
        ranks[order] = np.arange(len(order)) - self.priors.indptr[self.rows]
        return ranks

    def matrix(self, values: np.ndarray) -> sparse.csr_array:
        """Return the `(N, L)` matrix of those values that are not 0."""
        return kept(with_values(self.priors, values), values != 0)


class _Rate(NamedTuple):
    """How often a label is chosen in some case. Each label's rate is drawn towards that of all (empirical Bayes)."""

    chosen: np.ndarray  # (L,)
    trials: np.ndarray  # (L,)
    mean: float
    strength: float

    @classmethod
    def fit(cls, labels: np.ndarray, is_chosen: np.ndarray, label_count: int) -> Self:
        chosen = np.bincount(labels, is_chosen, label_count)
        trials = np.bincount(labels, minlength=label_count)
        mean = (chosen.sum() + 0.5) / (trials.sum() + 1)
        # The beta-binomial likelihood shows whether the labels differ, as when some are never got right.
        seen = trials > 0
        yes = _STRENGTHS[:, None] * mean
        no = _STRENGTHS[:, None] * (1 - mean)
        fits = special.betaln(yes + chosen[seen], no + trials[seen] - chosen[seen]) - special.betaln(yes, no)
        strength = np.exp(special.softmax(fits.sum(axis=1)) @ np.log(_STRENGTHS))
        return cls(chosen, trials, float(mean), float(strength))

    @classmethod
    def assumed(cls, mean: float, label_count: int) -> Self:
        return cls(np.zeros(label_count), np.zeros(label_count), mean, 1.0)

    def of(self, candidates: Candidates, is_counted: np.ndarray) -> np.ndarray:
        """Return each candidate's rate. One that `is_counted` in it is left out, or it would vouch for itself."""
        chosen = self.chosen[candidates.labels] - (is_counted & candidates.is_chosen)
        trials = self.trials[candidates.labels] - is_counted
        return (chosen + self.strength * self.mean) / (trials + self.strength)


class Truth(NamedTuple):
    """Bool `(C,)`: the candidates of the documents whose labels are known, as the right ones and the wrong ones."""

    is_right: np.ndarray
    is_wrong: np.ndarray

    @classmethod
    def unknown(cls, candidates: Candidates) -> Self:
        return cls(*np.zeros((2, candidates.priors.nnz), bool))


class Trust(NamedTuple):
    """What a language model's choices are worth.

    Attributes:
        hits: How often it chooses a right label that it is offered.
        false_picks: How often it chooses a wrong one.
        has_one_path: Whether at most one candidate of a document is right.
    """

    hits: _Rate
    false_picks: _Rate
    weights: np.ndarray
    has_one_path: bool

    @classmethod
    def assumed(cls, label_count: int, has_one_path: bool) -> Self:
        hits = _Rate.assumed(_ASSUMED_HIT_RATE, label_count)
        return cls(hits, _Rate.assumed(_ASSUMED_FALSE_RATE, label_count), _PRIOR_MEANS, has_one_path)

    @classmethod
    def fit(cls, candidates: Candidates, truth: Truth, has_one_path: bool) -> Self:
        from scipy import optimize  # It is slow to import, and prediction does not need it.

        label_count = candidates.priors.shape[1]
        rates = []
        for is_case in truth:
            is_counted = is_case & candidates.is_offered
            rates.append(_Rate.fit(candidates.labels[is_counted], candidates.is_chosen[is_counted], label_count))
        trust = cls(rates[0], rates[1], _PRIOR_MEANS, has_one_path)

        is_known = truth.is_right | truth.is_wrong
        features = trust._features(candidates, truth)[is_known]
        groups = trust._groups(candidates)[is_known]
        is_right = truth.is_right[is_known]

        def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
            logits = features @ weights
            probabilities, totals = _softmax_with_rest(logits, groups)
            change = (weights - _PRIOR_MEANS) / _PRIOR_DEVIATIONS
            loss = np.log(totals).sum() - logits[is_right].sum() + change @ change / 2
            return loss, (probabilities - is_right) @ features + change / _PRIOR_DEVIATIONS

        return trust._replace(weights=optimize.minimize(loss_and_gradient, _PRIOR_MEANS, jac=True).x)

    @property
    def beats_chance(self) -> bool:
        """Whether it clearly chooses right labels more often than wrong ones, by a test of two proportions."""
        right = self.hits.trials.sum()
        wrong = self.false_picks.trials.sum()
        if not right or not wrong:
            return False
        pooled = (self.hits.chosen.sum() + self.false_picks.chosen.sum()) / (right + wrong)
        standard_error = np.sqrt(pooled * (1 - pooled) * (1 / right + 1 / wrong))
        gap = self.hits.chosen.sum() / right - self.false_picks.chosen.sum() / wrong
        return bool(gap > _STANDARD_ERRORS * standard_error)

    def probabilities(self, candidates: Candidates, truth: Truth | None = None) -> np.ndarray:
        """Return the `(C,)` probabilities after its choices. Give the `truth` that it was fitted to, if it is there."""
        logits = self._features(candidates, truth or Truth.unknown(candidates)) @ self.weights
        return _softmax_with_rest(logits, self._groups(candidates))[0]

    def decide(self, candidates: Candidates, probabilities: np.ndarray) -> np.ndarray:
        """Return bool `(C,)`: the labels to give. What the model and the language model agree on stands."""
        if not self.has_one_path:
            is_disputed = candidates.is_offered & (candidates.is_placed != candidates.is_chosen)
            return np.where(is_disputed, probabilities > _THRESHOLD, candidates.is_placed)
        has_label = candidates.totals(candidates.is_placed | candidates.is_chosen) > 0
        is_agreed = candidates.is_placed & candidates.is_chosen
        return (candidates.ranks(probabilities + is_agreed) == 0) & has_label[candidates.rows]

    def _groups(self, candidates: Candidates) -> np.ndarray:
        """Return `(C,)` numbers, which are the same for candidates that exclude each other."""
        return candidates.rows if self.has_one_path else np.arange(candidates.priors.nnz)

    def _features(self, candidates: Candidates, truth: Truth) -> np.ndarray:
        priors = candidates.priors.data.astype(np.float64)
        groups = self._groups(candidates)
        rest = (1 - np.bincount(groups, priors)[groups]).clip(min=_LEAST_REST)
        is_chosen = candidates.is_chosen
        is_offered = candidates.is_offered
        chose_any = (candidates.totals(is_chosen) > 0)[candidates.rows]

        hit_rates = self.hits.of(candidates, truth.is_right & is_offered)
        false_rates = self.false_picks.of(candidates, truth.is_wrong & is_offered)
        # With one path, the choice of another label is already evidence against this one, at the usual hit rate.
        usual_miss_rate = 1 - self.hits.mean if self.has_one_path else 1 - false_rates
        columns = [
            np.ones(len(priors)),
            np.log(priors),
            -np.log(rest),
            is_chosen * np.log(hit_rates / false_rates),
            (is_offered & ~is_chosen) * np.log((1 - hit_rates) / usual_miss_rate),
            is_chosen,
            is_chosen * np.log(priors),
            is_offered & chose_any,
            is_offered & ~chose_any,
        ]
        return np.stack(columns, axis=1)


def seems_random(candidates: Candidates) -> bool:
    """Whether the choices clearly have nothing to do with the model's probabilities. That needs no known label."""
    offered_priors = candidates.priors.data * candidates.is_offered
    rows = candidates.rows[candidates.is_chosen]
    shares = offered_priors[candidates.is_chosen] / candidates.totals(offered_priors)[rows]
    against_chance = shares * candidates.totals(candidates.is_offered)[rows]
    return bool(np.log((1 + against_chance) / 2).sum() < -_CLEARLY_RANDOM)


def _softmax_with_rest(logits: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities and each group's normaliser. That none of a group is right has a logit of 0."""
    odds = np.exp(logits.clip(max=200))
    totals = 1 + np.bincount(groups, odds)
    return odds / totals[groups], totals
