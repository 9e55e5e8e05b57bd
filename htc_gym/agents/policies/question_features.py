"""What the belief says of S documents in mid-review: which labels to give now, and what a question would add.

Shapes use K for the labels in the belief's focus.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from htc_gym.agents.policies.base import Actor
from htc_gym.belief.belief import Belief
from htc_gym.belief.focus import Focus
from htc_gym.belief.logic import from_above, from_below
from htc_gym.belief.network import SETTLED
from htc_gym.config.settings import TrainConfig
from htc_gym.envs.rewards import Reward

_TINY = 1e-6
_VARIANCE_WEIGHT = 0.15


class QuestionFeatures(NamedTuple):
    focus: Focus
    answers: Tensor  # int8 (S, K)
    logits: Tensor  # (S, K)
    hidden: Tensor  # (S, K, H), from the belief's network
    cut: Tensor  # (S,): labels with a logit at or above it are the best to give now
    score: Tensor  # (S,): what those are expected to score
    size: Tensor  # (S,): the expected denominator of that F-score

    @property
    def open(self) -> Tensor:
        """Bool `(S, K)`: the labels that have been neither asked about nor settled by another answer."""
        return (self.answers == 0) & (self.logits.abs() < SETTLED)


class Gains(NamedTuple):
    """Estimates of what asking about each label is worth. All are `(S, K)`."""

    crossing: Tensor  # The rise in the expected score from the labels that the answer would carry across the cut
    variance: Tensor  # The variance that it would remove, which also values a question that only prepares another
    total: Tensor


def placing_actor(labels: Tensor, logits: Tensor, cut: Tensor) -> Actor:
    """Return the actor that places the labels at or above the cut, likeliest first, as far as the limits allow."""
    values = torch.cat([logits, cut[:, None]], 1)
    return Actor(len(labels), lambda view: values.index_select(0, view.documents), logits, labels)


class Forecaster:
    """Joins a belief with a reward. For a reward function of the user's own, it forecasts F1 in its place."""

    def __init__(self, belief: Belief, config: TrainConfig) -> None:
        self.belief, self._most = belief, config.max_labels
        self.cost = 0.0 if config.ask is None else config.ask.cost  # That of a question in training
        self._config = config.reward.model_copy(update={"function": None})
        self._reward = Reward(self._config, belief.taxonomy, belief.frequency[None], belief.backend)

    @torch.no_grad()
    def __call__(self, focus: Focus, answers: Tensor) -> QuestionFeatures:
        logits, hidden = self.belief.revise(focus, answers)
        ranked, order = logits.sort(dim=1, descending=True, stable=True)
        probabilities, labels = ranked.sigmoid(), focus.labels.gather(1, order)
        # The expected totals, and from them the score, of giving the 0, 1, ... K likeliest labels.
        found = pad((probabilities * self._reward.worth[labels]).cumsum(1), (1, 0))
        wrong = pad(((1 - probabilities) * self._reward.penalty[labels]).cumsum(1), (1, 0))
        wanted, counts = found[:, -1:] + focus.others[:, None], torch.arange(found.shape[1], device=found.device)
        scores = self._reward.from_totals(found, wrong, wanted, counts)[:, : 1 + (self._most or found.shape[1])]
        score, best = scores.max(1, keepdim=True)
        cut = pad(ranked, (1, 0), value=2 * SETTLED).gather(1, best).clamp(min=1 - SETTLED)
        size = self._config.beta**2 * wanted + (found + wrong).gather(1, best)
        return QuestionFeatures(focus, answers, logits, hidden, cut[:, 0], score[:, 0], size[:, 0].clamp(min=0.1))

    def suppose(
        self, outlook: QuestionFeatures, columns: Tensor, answers: Tensor
    ) -> Iterator[tuple[Tensor, Tensor, QuestionFeatures]]:
        """Try `(S, M)` answers about the labels at `(S, M)` positions in the focus, each by itself. 0 skips one.

        Yields batches of the rows and the places among the M that were tried, with the outlooks that follow.
        """
        for pairs in answers.nonzero().split(self.belief.documents_per_batch):
            rows, places = pairs.unbind(1)
            if len(rows):
                supposed = outlook.answers[rows].scatter(
                    1, columns[rows, places, None], answers[rows, places, None].to(torch.int8)
                )
                yield rows, places, self(outlook.focus.take(rows), supposed)

    def score_of(self, outlook: QuestionFeatures, given: Tensor, probabilities: Tensor) -> Tensor:
        """Return the `(S,)` expected scores of the bool `(S, K)` labels given, if they apply with these chances."""
        labels = outlook.focus.labels
        worth, wrong = probabilities * self._reward.worth[labels], (1 - probabilities) * self._reward.penalty[labels]
        wanted = worth.sum(1) + outlook.focus.others
        return self._reward.from_totals((worth * given).sum(1), (wrong * given).sum(1), wanted, given.sum(1))

    def rough_gains(self, outlook: QuestionFeatures) -> Gains:
        """Estimate each question's worth from the hierarchy alone, far more cheaply than by trying both answers."""
        lineage, probabilities, error = outlook.focus.lineage, outlook.logits.sigmoid(), self.belief.error
        # To first order, giving a label adds `slope` times the excess of its chance over `threshold`.
        slope = ((1 + self._config.beta**2) / outlook.size)[:, None]
        threshold = (outlook.score / outlook.size + self._config.cost)[:, None] / slope
        says_yes = (1 - 2 * error) * probabilities + error
        # The chance that the answer about i is yes and that j applies, where one is above the other.
        both = torch.minimum(probabilities[:, :, None], probabilities[:, None])
        if error:
            both = both.mul_(1 - 2 * error).add_(error * probabilities[:, None])
        if_yes, now = both.sub_((threshold * says_yes)[:, :, None]), (probabilities - threshold)[:, None]
        crossing = (now - if_yes).abs_().add_(if_yes.abs_()).sub_(now.abs()).mul_(lineage.maximum(lineage.mT)).sum(
            2
        ) / 2
        upwards = probabilities**2 * from_above(lineage, (1 - probabilities) ** 2)
        downwards = (1 - probabilities) ** 2 * (from_below(lineage, probabilities**2) - probabilities**2)
        variance = (upwards + downwards) * (1 - 2 * error) ** 2 / (says_yes * (1 - says_yes) + _TINY)
        crossing, variance = ((slope * part).clamp(min=0) for part in (crossing, variance))
        return Gains(crossing, variance, crossing + _VARIANCE_WEIGHT * variance)
