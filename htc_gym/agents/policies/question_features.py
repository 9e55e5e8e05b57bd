"""What the belief says of S documents in mid-review: which labels to place now, and what a question would gain.

Shapes use K for the labels in the belief's focus.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from htc_gym.agents.policies.base import Actor
from htc_gym.belief.belief import SETTLED_LOGIT, Belief
from htc_gym.belief.focus import Focus, from_above, from_below
from htc_gym.config.settings import ErrorRates, TrainConfig
from htc_gym.envs.rewards import Reward

_EPSILON = 1e-6
_VARIANCE_WEIGHT = 0.15


class QuestionFeatures(NamedTuple):
    """The state of S reviews, from which an agent chooses each one's next question."""

    focus: Focus
    answers: Tensor  # int8 (S, K)
    logits: Tensor  # (S, K)
    hidden: Tensor  # (S, K, H), from the belief's network
    threshold: Tensor  # (S,): the labels with a logit at or above it are the best to place now
    score: Tensor  # (S,): what those are expected to score
    denominator: Tensor  # (S,): the expected denominator of that F-score

    @property
    def focus_size(self) -> int:
        """K, the number of labels in each focus."""
        return self.logits.shape[1]

    @property
    def unsettled(self) -> Tensor:
        """Bool `(S, K)`: the labels that have been neither asked about nor settled by another answer."""
        return (self.answers == 0) & (self.logits.abs() < SETTLED_LOGIT)

    @property
    def predicted(self) -> Tensor:
        """Bool `(S, K)`: the labels that are the best to place now."""
        return self.logits >= self.threshold[:, None]


class Gains(NamedTuple):
    """Estimates of what asking about each label is worth. All are `(S, K)`."""

    crossing: Tensor  # The rise in the expected score from the labels that the answer would move across the threshold
    variance: Tensor  # The variance that it would remove, which also values a question that only prepares another
    total: Tensor


class Lookahead(NamedTuple):
    """A batch of T trials of one more answer."""

    rows: Tensor  # (T,): the state from which each trial began
    questions: Tensor  # (T,): which of that state's M questions was answered
    features: QuestionFeatures  # The T states that follow


def placing_actor(labels: Tensor, logits: Tensor, threshold: Tensor) -> Actor:
    """Return the actor that places the labels at or above the threshold, likeliest first, as far as limits allow."""
    action_logits = torch.cat([logits, threshold[:, None]], 1)
    return Actor(len(labels), lambda view: action_logits.index_select(0, view.documents), logits, labels)


def probability_of_yes(probabilities: Tensor, error_rates: ErrorRates) -> Tensor:
    """Return how likely a reviewer who errs at these rates is to say that each label applies."""
    return error_rates.informedness * probabilities + error_rates.false_yes


class Forecaster:
    """Computes expected rewards under a belief. For a reward function of the user's own, it uses F1 in its place.

    Attributes:
        cost: The cost of a question in training.
    """

    def __init__(self, belief: Belief, config: TrainConfig) -> None:
        self.belief = belief
        self.cost = 0.0 if config.ask is None else config.ask.cost
        self._max_labels = config.max_labels
        self._reward_config = config.reward.model_copy(update={"function": None})
        self._reward = Reward(self._reward_config, belief.taxonomy, belief.frequency[None], belief.backend)

    @torch.no_grad()
    def __call__(self, focus: Focus, answers: Tensor) -> QuestionFeatures:
        """Revise the belief by the `(S, K)` answers, and find the threshold with the best expected score."""
        logits, hidden = self.belief.revise(focus, answers)
        sorted_logits, order = logits.sort(dim=1, descending=True, stable=True)
        probabilities = sorted_logits.sigmoid()
        labels = focus.labels.gather(1, order)

        # The expected totals, and from them the score, of placing the 0, 1, ... K likeliest labels.
        true_positives = pad((probabilities * self._reward.worth[labels]).cumsum(1), (1, 0))
        false_positives = pad(((1 - probabilities) * self._reward.penalty[labels]).cumsum(1), (1, 0))
        positives = true_positives[:, -1:] + focus.others[:, None]
        n_placed = torch.arange(true_positives.shape[1], device=true_positives.device)
        scores = self._reward.from_totals(true_positives, false_positives, positives, n_placed)
        if self._max_labels:
            scores = scores[:, : 1 + self._max_labels]
        score, best_count = scores.max(1, keepdim=True)

        # To place nothing, the threshold is above every logit. It is never low enough for a label that is ruled out.
        thresholds = pad(sorted_logits, (1, 0), value=2 * SETTLED_LOGIT)
        threshold = thresholds.gather(1, best_count).clamp(min=1 - SETTLED_LOGIT)
        placed_total = (true_positives + false_positives).gather(1, best_count)
        denominator = (self._reward_config.beta**2 * positives + placed_total).clamp(min=0.1)
        return QuestionFeatures(focus, answers, logits, hidden, threshold[:, 0], score[:, 0], denominator[:, 0])

    def look_ahead(self, features: QuestionFeatures, columns: Tensor, answers: Tensor) -> Iterator[Lookahead]:
        """Try `(S, M)` answers about the labels at `(S, M)` positions in the focus, each by itself. 0 skips one."""
        for trials in answers.nonzero().split(self.belief.documents_per_batch):
            if not len(trials):
                continue
            rows, questions = trials.unbind(1)
            new_answers = answers[rows, questions, None].to(torch.int8)
            all_answers = features.answers[rows].scatter(1, columns[rows, questions, None], new_answers)
            yield Lookahead(rows, questions, self(features.focus.take(rows), all_answers))

    def expected_score(self, focus: Focus, placed: Tensor, probabilities: Tensor) -> Tensor:
        """Return the `(S,)` expected scores of the bool `(S, K)` labels placed, if labels have these probabilities."""
        worth = probabilities * self._reward.worth[focus.labels]
        penalty = (1 - probabilities) * self._reward.penalty[focus.labels]
        true_positives = (worth * placed).sum(1)
        false_positives = (penalty * placed).sum(1)
        positives = worth.sum(1) + focus.others
        return self._reward.from_totals(true_positives, false_positives, positives, placed.sum(1))

    def estimate_gains(self, features: QuestionFeatures) -> Gains:
        """Estimate each question's worth from the hierarchy alone, far more cheaply than by trying both answers."""
        lineage = features.focus.lineage
        probabilities = features.logits.sigmoid()
        # To first order, placing a label adds `slope` times the excess of its probability over `break_even`.
        slope = ((1 + self._reward_config.beta**2) / features.denominator)[:, None]
        break_even = (features.score / features.denominator + self._reward_config.cost)[:, None] / slope
        error_rates = self.belief.error_rates
        crossing = (slope * _crossing_gain(lineage, probabilities, break_even, error_rates)).clamp(min=0)
        variance = (slope * _variance_removed(lineage, probabilities, error_rates)).clamp(min=0)
        return Gains(crossing, variance, crossing + _VARIANCE_WEIGHT * variance)


def _crossing_gain(lineage: Tensor, probabilities: Tensor, break_even: Tensor, error_rates: ErrorRates) -> Tensor:
    """Return `(S, K)`: how much asking about label i raises the expected sum of `max(p_j - break_even, 0)`.

    The sum is over i itself, its ancestors and its descendants. The `(S, K, K)` steps are taken in place, for speed.
    """
    # The probability that the answer about i is yes and that j applies, where one is above the other.
    joint = torch.minimum(probabilities[:, :, None], probabilities[:, None])
    if not error_rates.is_perfect:
        joint = joint.mul_(error_rates.informedness).add_(error_rates.false_yes * probabilities[:, None])
    # The excess of j's probability over `break_even`: now, and after each answer times that answer's probability.
    excess = (probabilities - break_even)[:, None]
    excess_if_yes = joint.sub_((break_even * probability_of_yes(probabilities, error_rates))[:, :, None])
    excess_if_no = excess - excess_if_yes
    # max(x, 0) is (x + |x|) / 2, and the terms in x cancel.
    twice_gain = excess_if_no.abs_().add_(excess_if_yes.abs_()).sub_(excess.abs())
    related = lineage.maximum(lineage.mT)
    return twice_gain.mul_(related).sum(2) / 2


def _variance_removed(lineage: Tensor, probabilities: Tensor, error_rates: ErrorRates) -> Tensor:
    """Return `(S, K)`: the variance that asking about a label removes from itself, its ancestors and descendants."""
    # Sums of the squared covariances between the label and those others.
    upwards = probabilities**2 * from_above(lineage, (1 - probabilities) ** 2)
    downwards = (1 - probabilities) ** 2 * (from_below(lineage, probabilities**2) - probabilities**2)
    says_yes = probability_of_yes(probabilities, error_rates)
    return (upwards + downwards) * error_rates.informedness**2 / (says_yes * (1 - says_yes) + _EPSILON)
