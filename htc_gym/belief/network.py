"""A small network, shared by all labels, that revises the labels in focus from the answers so far."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from htc_gym.belief.focus import FLOOR, Focus
from htc_gym.belief.logic import from_above, from_below, imply, on_one_path

HIDDEN = 32
_MESSAGE, _CO_OCCURRENCE = 8, 16
_INPUTS, _LABEL_FACTS = 17, 6
# The logit of a label that a reviewer who never errs has settled. No other label's is as large.
SETTLED = 20.0


class Revised(NamedTuple):
    logits: Tensor  # (N, K), never above an ancestor's
    hidden: Tensor  # (N, K, HIDDEN): what the network made of each label, for a policy to read


class BeliefNetwork(nn.Module):
    """Untrained, it gives what the hierarchy's logic implies. It learns how far the labels depart from that logic."""

    facts: Tensor  # (L, label facts): fixed inputs that describe each label

    def __init__(self, labels: int, error: float, one_path: bool = False) -> None:
        super().__init__()
        self.error, self.one_path = error, one_path
        self.register_buffer("facts", torch.zeros(labels, _LABEL_FACTS))
        self.first, self.second = nn.Linear(_INPUTS + _LABEL_FACTS, HIDDEN), nn.Linear(HIDDEN, HIDDEN)
        self.messages = nn.Linear(3 * _MESSAGE, HIDDEN, bias=False)
        self.summary = nn.Sequential(nn.Linear(2 * HIDDEN, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, HIDDEN))
        self.last = nn.Linear(HIDDEN, 3)
        # `seeks` and `offers` are the two factors of a low-rank table of which labels tend to occur together.
        self.own, self.seeks, self.offers = (
            nn.Embedding(labels, size) for size in (HIDDEN, _CO_OCCURRENCE, _CO_OCCURRENCE)
        )
        with torch.no_grad():
            for weights in (self.own.weight, self.seeks.weight, self.last.weight, self.last.bias):
                weights.zero_()
            self.offers.weight *= 0.1

    def forward(self, focus: Focus, answers: Tensor) -> Revised:
        """Revise the priors by the int8 `(N, K)` answers."""
        yes, no, implied = (answers == 1).float(), (answers == -1).float(), imply(focus, answers, self.error)
        probabilities = on_one_path(focus, answers, self.error) if self.one_path else implied.probabilities
        denied_above = from_above(focus.lineage, no)
        prior, base, surprise = focus.priors.logit(), probabilities.logit(FLOOR), probabilities - focus.priors
        inputs = [
            *(part / 4 for part in (prior, base, implied.after_denials.logit(FLOOR))),
            *(2 * part for part in (focus.priors, probabilities, yes, no, implied.unexplained, implied.supported)),
            focus.listed.float(),
            (from_below(focus.parents, probabilities) + 0.01).log() / 2,
            from_above(focus.lineage, implied.unexplained),
            from_below(focus.lineage, no).log1p(),
            denied_above.clamp(max=1),
            from_above(focus.lineage, surprise),
        ]
        together = (
            self.seeks(focus.labels) @ (torch.stack([surprise, probabilities / 4], 1) @ self.offers(focus.labels)).mT
        )
        described = torch.cat([torch.stack(inputs, 1).mT, self.facts[focus.labels], together], 2)
        hidden = silu(self.first(described).add_(self.own(focus.labels), alpha=0.5))  # (N, K, HIDDEN)
        hidden = hidden + self._exchange(hidden, focus, focus.priors.maximum(probabilities) + 0.05, surprise)

        shift, trust, pairs = self.last(hidden).unbind(2)
        logits = base + shift + trust * (base - prior).clamp(-4, 4) + (1 + pairs) * together[..., 0]
        logits = logits.clamp(1 - SETTLED, SETTLED - 1)
        if not self.error:
            confirmed = from_below(focus.lineage, yes) > 0
            logits = logits.masked_fill(denied_above > 0, -SETTLED).masked_fill(confirmed, SETTLED)
        # The least logit in each label's lineage.
        return Revised(SETTLED - ((SETTLED - logits)[:, None] * focus.lineage).amax(2), hidden)

    def _exchange(self, hidden: Tensor, focus: Focus, weights: Tensor, surprise: Tensor) -> Tensor:
        """Each label hears from its ancestors, its descendants and its siblings, and from the document as a whole."""
        down, up, across = (part * (weights[..., None] / 3) for part in hidden.split(_MESSAGE, 2)[:3])
        heard = torch.cat([focus.lineage @ down, focus.lineage.mT @ up, focus.parents @ (focus.parents.mT @ across)], 2)
        whole = self.summary((torch.stack([weights / 8, surprise / 3], 1) @ hidden).flatten(1))
        return silu(self.second(hidden).add_(self.messages(heard)).add_(whole[:, None]))
