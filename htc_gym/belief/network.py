"""A small network, shared by all labels, that revises the labels in focus from the answers so far."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from htc_gym.belief.focus import MIN_PROBABILITY, Focus
from htc_gym.belief.logic import from_above, from_below, imply, on_one_path

HIDDEN_SIZE = 32
_MESSAGE_SIZE = 8
_CO_OCCURRENCE_RANK = 16
_N_INPUTS = 17
_N_LABEL_FACTS = 6
# The logit of a label that a reviewer who is never wrong has settled. No other label's is as large.
SETTLED_LOGIT = 20.0


class Revised(NamedTuple):
    """The network's output for the labels in focus."""

    logits: Tensor  # (N, K), never above an ancestor's
    hidden: Tensor  # (N, K, HIDDEN_SIZE): each label's last hidden state, for a policy to read


class BeliefNetwork(nn.Module):
    """Untrained, it gives what the hierarchy's logic implies. It learns how far the labels depart from that logic.

    Args:
        error: The probability that an answer is wrong.
        one_path: Whether the logic assumes that a document ends at just one label.
    """

    facts: Tensor  # (L, label facts): fixed inputs that describe each label

    def __init__(self, n_labels: int, error: float, one_path: bool) -> None:
        super().__init__()
        self.error = error
        self.one_path = one_path
        self.register_buffer("facts", torch.zeros(n_labels, _N_LABEL_FACTS))
        self.first = nn.Linear(_N_INPUTS + _N_LABEL_FACTS, HIDDEN_SIZE)
        self.second = nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE)
        self.messages = nn.Linear(3 * _MESSAGE_SIZE, HIDDEN_SIZE, bias=False)
        self.summary = nn.Sequential(
            nn.Linear(2 * HIDDEN_SIZE, HIDDEN_SIZE),
            nn.SiLU(),
            nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE),
        )
        self.last = nn.Linear(HIDDEN_SIZE, 3)
        self.own = nn.Embedding(n_labels, HIDDEN_SIZE)
        # `seeks` and `offers` are the two factors of a low-rank table of which labels tend to occur together.
        self.seeks = nn.Embedding(n_labels, _CO_OCCURRENCE_RANK)
        self.offers = nn.Embedding(n_labels, _CO_OCCURRENCE_RANK)
        with torch.no_grad():
            for weights in (self.own.weight, self.seeks.weight, self.last.weight, self.last.bias):
                weights.zero_()
            self.offers.weight *= 0.1

    def forward(self, focus: Focus, answers: Tensor) -> Revised:
        """Revise the priors by the int8 `(N, K)` answers."""
        # 1. Apply the hierarchy's logic.
        yes = (answers == 1).float()
        no = (answers == -1).float()
        implied = imply(focus, answers, self.error)
        probabilities = implied.probabilities
        if self.one_path:
            probabilities = on_one_path(focus, answers, self.error)
        prior_logits = focus.priors.logit()
        implied_logits = probabilities.logit(MIN_PROBABILITY)
        change = probabilities - focus.priors
        denials_above = from_above(focus.lineage, no)

        # 2. Describe each label, with inputs scaled to about the same size.
        inputs = [
            prior_logits / 4,
            implied_logits / 4,
            implied.after_denials.logit(MIN_PROBABILITY) / 4,
            2 * focus.priors,
            2 * probabilities,
            2 * yes,
            2 * no,
            2 * implied.unexplained,
            2 * implied.supported,
            focus.listed.float(),
            (from_below(focus.parents, probabilities) + 0.01).log() / 2,
            from_above(focus.lineage, implied.unexplained),
            from_below(focus.lineage, no).log1p(),
            denials_above.clamp(max=1),
            from_above(focus.lineage, change),
        ]
        co_occurrence = self._co_occurrence(focus.labels, change, probabilities)
        features = torch.cat([torch.stack(inputs, 1).mT, self.facts[focus.labels], co_occurrence], 2)

        # 3. Encode each label, and pass messages between them.
        hidden = silu(self.first(features).add_(self.own(focus.labels), alpha=0.5))  # (N, K, HIDDEN_SIZE)
        message_weights = focus.priors.maximum(probabilities) + 0.05
        hidden = hidden + self._pass_messages(hidden, focus, message_weights, change)

        # 4. Correct the implied logits.
        shift, change_weight, co_occurrence_weight = self.last(hidden).unbind(2)
        logits = implied_logits + shift
        logits = logits + change_weight * (implied_logits - prior_logits).clamp(-4, 4)
        logits = logits + (1 + co_occurrence_weight) * co_occurrence[..., 0]
        logits = logits.clamp(1 - SETTLED_LOGIT, SETTLED_LOGIT - 1)
        if not self.error:
            confirmed = from_below(focus.lineage, yes) > 0
            logits = logits.masked_fill(denials_above > 0, -SETTLED_LOGIT).masked_fill(confirmed, SETTLED_LOGIT)
        return Revised(_cap_by_ancestors(logits, focus.lineage), hidden)

    def _co_occurrence(self, labels: Tensor, change: Tensor, probabilities: Tensor) -> Tensor:
        """Return `(N, K, 2)`: how well each label goes with those that answers have moved, and with the likely ones."""
        weights = torch.stack([change, probabilities / 4], 1)
        return self.seeks(labels) @ (weights @ self.offers(labels)).mT

    def _pass_messages(self, hidden: Tensor, focus: Focus, weights: Tensor, change: Tensor) -> Tensor:
        """Return each label's update from its ancestors, its descendants, its siblings and the document as a whole."""
        parts = hidden.split(_MESSAGE_SIZE, 2)
        scale = weights[..., None] / 3
        downwards = parts[0] * scale
        upwards = parts[1] * scale
        sideways = parts[2] * scale
        from_ancestors = focus.lineage @ downwards
        from_descendants = focus.lineage.mT @ upwards
        from_siblings = focus.parents @ (focus.parents.mT @ sideways)
        received = torch.cat([from_ancestors, from_descendants, from_siblings], 2)

        pooling_weights = torch.stack([weights / 8, change / 3], 1)
        document = self.summary((pooling_weights @ hidden).flatten(1))
        return silu(self.second(hidden).add_(self.messages(received)).add_(document[:, None]))


def _cap_by_ancestors(logits: Tensor, lineage: Tensor) -> Tensor:
    """Return the least logit in each label's lineage."""
    gaps = SETTLED_LOGIT - logits  # None is negative, so the zeros of `lineage` never win.
    return SETTLED_LOGIT - (gaps[:, None] * lineage).amax(2)
