"""The policy that chooses the next question, or stops asking.

Shapes use S for states, K for the labels in the belief's focus and M for the questions that the policy chooses among.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from htc_gym.agents.policies.question_features import Forecaster, Gains, QuestionFeatures
from htc_gym.belief.belief import HIDDEN_SIZE as BELIEF_HIDDEN_SIZE
from htc_gym.belief.focus import from_above, from_below

_MAX_QUESTIONS = 12  # M
_HIDDEN_SIZE = 32
_N_QUESTION_INPUTS = 11
_N_STATE_INPUTS = 9
# Logits start as this multiple of the log of the gains, so that sampled reviews stay close to the greedy one.
_INITIAL_SHARPNESS = 3.0
# Gains are compared on a log scale, on which smaller ones than this are all alike.
_MIN_GAIN = 1e-4
# A policy is trained on costs up to this many times above and below its run's.
COST_RANGE = 5.0


class Questions(NamedTuple):
    """The M most promising questions of each state, as the policy sees them."""

    columns: Tensor  # (S, M): positions in the focus
    question_inputs: Tensor  # (S, M, inputs): what describes each question. The first is `log_gains`
    state_inputs: Tensor  # (S, inputs): what describes the state. The first is `log_cost`
    mask: Tensor  # bool (S, M + 1): the legal choices, with stopping last

    @property
    def log_gains(self) -> Tensor:
        """`(S, M)`: the log of each question's estimated gain. The best question is first."""
        return self.question_inputs[..., 0]

    @property
    def log_cost(self) -> Tensor:
        """`(S, 1)`: the log of the cost of a question."""
        return self.state_inputs[:, :1]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Questions":
        return Questions(*map(change, self))


def describe_questions(
    forecaster: Forecaster, features: QuestionFeatures, costs: Tensor, questions_left: Tensor
) -> Questions:
    """Return the policy's inputs in each state, given the `(S,)` cost of a question and number of questions left."""
    gains = forecaster.estimate_gains(features)
    n_questions = min(_MAX_QUESTIONS, gains.total.shape[1])
    best_gains, columns = gains.total.masked_fill(~features.unsettled, -1).topk(n_questions)
    is_legal = (best_gains >= 0) & (questions_left > 0)[:, None]

    log_cost = (costs + _MIN_GAIN).log()
    # The network sees only costs that it was trained on. Past those, the comparison with the gain takes over.
    lowest = math.log(forecaster.cost * (1 / COST_RANGE) + _MIN_GAIN)
    highest = math.log(forecaster.cost * COST_RANGE + _MIN_GAIN)
    clipped_log_cost = log_cost.clamp(lowest, highest).clamp(-7, -1)

    label_inputs = _gather_labels(_label_inputs(features, gains, clipped_log_cost[:, None]), columns)
    belief_states = _gather_labels(features.hidden / 2, columns)
    state_inputs = [
        log_cost,
        clipped_log_cost + 4,
        questions_left.clamp(max=16) / 6 - 1,
        1 / questions_left.clamp(min=1),
        (features.answers != 0).sum(1).clamp(max=16) / 6 - 1,
        4 * features.score - 3,
        features.denominator.log() - 2.5,
        ((1.01 - features.score).log() - clipped_log_cost) / 2 - 1,
        (features.focus.others + 0.1).log(),
    ]
    return Questions(
        columns=columns,
        question_inputs=torch.cat([label_inputs, belief_states], 2),
        state_inputs=torch.stack(state_inputs, 1),
        mask=pad(is_legal, (0, 1), value=True),
    )


def _label_inputs(features: QuestionFeatures, gains: Gains, log_cost: Tensor) -> Tensor:
    """Return `(S, K, inputs)` for the question about each label in focus, scaled to about the same size."""
    lineage = features.focus.lineage
    probabilities = features.logits.sigmoid()
    variances = probabilities * (1 - probabilities)
    inputs = [
        (gains.total + _MIN_GAIN).log(),
        ((gains.crossing + 1e-3).log() - log_cost) / 2,
        ((gains.variance + 1e-3).log() - log_cost) / 2,
        4 * probabilities - 2,
        8 * variances - 1,
        features.logits.clamp(-8, 8) / 3,
        features.predicted.float(),
    ]
    # The sums over each label's ancestors and over its descendants, without the label itself.
    for sum_over in (from_above, from_below):
        for values in (variances, probabilities):
            inputs.append((sum_over(lineage, values) - values + 0.05).log() / 2)
    return torch.stack(inputs, 1).mT


def _gather_labels(values: Tensor, columns: Tensor) -> Tensor:
    """Return the `(S, M, D)` part of `(S, K, D)` values that is at the `(S, M)` positions in the focus."""
    return values.gather(1, columns[..., None].expand(-1, -1, values.shape[2]))


class AskingPolicy(nn.Module):
    """Untrained, it asks the question of the highest estimated gain for as long as that is above the cost.

    A network that all labels share corrects the log of each gain, and the log of the cost that it must beat.
    """

    def __init__(self) -> None:
        super().__init__()
        # The first input of each kind is what the network corrects, and is not fed to it.
        self.first = nn.Linear(_N_QUESTION_INPUTS - 1 + BELIEF_HIDDEN_SIZE, _HIDDEN_SIZE)
        self.state = nn.Linear(_N_STATE_INPUTS - 1, _HIDDEN_SIZE)
        self.second = nn.Linear(_HIDDEN_SIZE, _HIDDEN_SIZE)
        self.rivals = nn.Linear(2 * _HIDDEN_SIZE, 2 * _HIDDEN_SIZE)
        self.question = nn.Linear(_HIDDEN_SIZE, 1)
        self.stop = nn.Linear(_HIDDEN_SIZE, 1)
        self.log_sharpness = nn.Parameter(torch.tensor(_INITIAL_SHARPNESS).log())
        for layer in (self.question, self.stop):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, questions: Questions) -> Tensor:
        """Return `(S, M + 1)` logits before masking."""
        is_legal = questions.mask[:, :-1, None]
        state = self.state(questions.state_inputs[:, 1:])
        hidden = silu(self.first(questions.question_inputs[..., 1:]) + state[:, None]) * is_legal
        # Each choice also sees the mean of the questions, and the best of them.
        pooled = torch.cat([hidden.mean(1), hidden[:, 0]], 1)
        question_context, stop_context = self.rivals(pooled).chunk(2, 1)

        gain_corrections = self.question(silu(self.second(hidden) + question_context[:, None]))[..., 0]
        question_logits = questions.log_gains + gain_corrections
        stop_logit = questions.log_cost + self.stop(silu(stop_context + state))
        return self.log_sharpness.exp() * torch.cat([question_logits, stop_logit], 1)
