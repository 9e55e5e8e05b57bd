"""The policy that chooses the next question, or stops asking.

Shapes use S for states, K for the labels in the belief's focus and M for the questions that the policy weighs.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from htc_gym.agents.policies.question_features import Forecaster, QuestionFeatures
from htc_gym.belief.logic import from_above, from_below
from htc_gym.belief.network import HIDDEN

_QUESTIONS, _WIDTH = 12, 32
_OWN_INPUTS, _STATE_INPUTS = 11, 9
# Logits start as this multiple of the log of the gains, so that sampled reviews stay close to the greedy one.
_SHARPNESS = 3.0
# Gains are compared on a log scale, on which smaller ones than this are all alike.
_LEAST_GAIN = 1e-4
# A policy is trained on costs up to this many times above and below its run's.
COST_RANGE = 5.0


class Questions(NamedTuple):
    """The M most promising questions of each state, as the policy sees them."""

    columns: Tensor  # (S, M): positions in the focus
    own: Tensor  # (S, M, inputs): what describes each question. The first input is the log of its rough gain
    state: Tensor  # (S, inputs): what describes the state. The first input is the log of the cost
    mask: Tensor  # bool (S, M + 1): the legal choices, with stopping last

    def map(self, change: Callable[[Tensor], Tensor]) -> "Questions":
        return Questions(*map(change, self))


def describe_questions(forecaster: Forecaster, outlook: QuestionFeatures, costs: Tensor, left: Tensor) -> Questions:
    """Describe the choice in each state, given the `(S,)` cost of a question and number of questions left."""
    crossing, variance, gains = forecaster.rough_gains(outlook)
    probabilities, lineage, unsettled = outlook.logits.sigmoid(), outlook.focus.lineage, outlook.open
    doubt = probabilities * (1 - probabilities)
    best, columns = gains.masked_fill(~unsettled, -1).topk(min(_QUESTIONS, gains.shape[1]))
    cost = (costs + _LEAST_GAIN).log()
    # The network sees only costs that it was trained on. Past those, the comparison with the gain takes over.
    lowest, highest = (math.log(forecaster.cost * COST_RANGE**power + _LEAST_GAIN) for power in (-1, 1))
    price = cost.clamp(lowest, highest).clamp(-7, -1)[:, None]
    own = [
        (gains + _LEAST_GAIN).log(),
        *(((part + 1e-3).log() - price) / 2 for part in (crossing, variance)),
        4 * probabilities - 2,
        8 * doubt - 1,
        outlook.logits.clamp(-8, 8) / 3,
        (outlook.logits >= outlook.cut[:, None]).float(),
        *(
            (total(lineage, part) - part + 0.05).log() / 2
            for total in (from_above, from_below)
            for part in (doubt, probabilities)
        ),
    ]
    parts = (torch.stack(own, 1).mT, outlook.hidden / 2)
    chosen = torch.cat([part.gather(1, columns[..., None].expand(-1, -1, part.shape[2])) for part in parts], 2)
    state = [
        cost,
        price[:, 0] + 4,
        left.clamp(max=16) / 6 - 1,
        1 / left.clamp(min=1),
        (outlook.answers != 0).sum(1).clamp(max=16) / 6 - 1,
        4 * outlook.score - 3,
        outlook.size.log() - 2.5,
        ((1.01 - outlook.score).log() - price[:, 0]) / 2 - 1,
        (outlook.focus.others + 0.1).log(),
    ]
    mask = pad((best >= 0) & (left > 0)[:, None], (0, 1), value=True)
    return Questions(columns, chosen, torch.stack(state, 1), mask)


class AskingPolicy(nn.Module):
    """Untrained, it asks the question of the highest rough gain for as long as that is above the cost.

    A network that all labels share corrects the log of each gain, and the log of the cost that it must beat.
    """

    def __init__(self) -> None:
        super().__init__()
        self.first, self.state = nn.Linear(_OWN_INPUTS - 1 + HIDDEN, _WIDTH), nn.Linear(_STATE_INPUTS - 1, _WIDTH)
        self.second, self.rivals = nn.Linear(_WIDTH, _WIDTH), nn.Linear(2 * _WIDTH, 2 * _WIDTH)
        self.question, self.stop = nn.Linear(_WIDTH, 1), nn.Linear(_WIDTH, 1)
        self.log_sharpness = nn.Parameter(torch.tensor(_SHARPNESS).log())
        for weights in (*self.question.parameters(), *self.stop.parameters()):
            nn.init.zeros_(weights)

    def forward(self, questions: Questions) -> Tensor:
        """Return `(S, M + 1)` logits before masking."""
        legal = questions.mask[:, :-1, None]
        state = self.state(questions.state[:, 1:])
        hidden = silu(self.first(questions.own[..., 1:]) + state[:, None]) * legal
        for_questions, for_stop = self.rivals(torch.cat([hidden.mean(1), hidden[:, 0]], 1)).chunk(2, 1)
        asks = questions.own[..., 0] + self.question(silu(self.second(hidden) + for_questions[:, None]))[..., 0]
        stop = questions.state[:, :1] + self.stop(silu(for_stop + state))
        return self.log_sharpness.exp() * torch.cat([asks, stop], 1)
