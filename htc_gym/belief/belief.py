"""The belief: from evidence and answers to every label's probability.

A small network, shared by all labels, revises the labels in focus from the answers so far.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import silu

from htc_gym.belief.focus import (
    MIN_PROBABILITY,
    Focus,
    FocusSelector,
    from_above,
    from_below,
    imply,
    likelihood_ratio_of_no,
    on_one_path,
)
from htc_gym.config.settings import ErrorRates
from htc_gym.encoders.networks.base import load_weights, weights_of
from htc_gym.runs.store import State
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.arrays import Array, Backend, chunks
from htc_gym.utils.devices import resolve_device, seeded

HIDDEN_SIZE = 32
_MESSAGE_SIZE = 8
_CO_OCCURRENCE_RANK = 16
_N_INPUTS = 17
_N_LABEL_FACTS = 6
# The logit of a label that an answer which cannot be wrong has settled. No other label's is as large.
SETTLED_LOGIT = 20.0
# The documents times labels that are held in dense arrays at once.
_MAX_DENSE_CELLS = 4_000_000
# The number of documents whose focus fits a CPU's cache.
_MAX_BATCH_SIZE = 128


class Revised(NamedTuple):
    """The network's output for the labels in focus."""

    logits: Tensor  # (N, K), never above an ancestor's
    hidden: Tensor  # (N, K, HIDDEN_SIZE): each label's last hidden state, for a policy to read


class BeliefNetwork(nn.Module):
    """Untrained, it gives what the hierarchy's logic implies. It learns how far the labels depart from that logic.

    Args:
        error_rates: How often an answer is wrong.
        one_path: Whether the logic assumes that a document ends at just one label.
    """

    facts: Tensor  # (L, label facts): fixed inputs that describe each label

    def __init__(self, n_labels: int, error_rates: ErrorRates, one_path: bool) -> None:
        super().__init__()
        self.error_rates = error_rates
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
        implied = imply(focus, answers, self.error_rates)
        probabilities = implied.probabilities
        if self.one_path:
            probabilities = on_one_path(focus, answers, self.error_rates)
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
        if not self.error_rates.false_no:
            logits = logits.masked_fill(denials_above > 0, -SETTLED_LOGIT)
        if not self.error_rates.false_yes:
            logits = logits.masked_fill(from_below(focus.lineage, yes) > 0, SETTLED_LOGIT)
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


class Belief:
    """Revises the evidence of N documents by a reviewer's answers.

    Evidence is the sparse `(N, L)` output of the evidence encoder. Answers are int8 `(N, L)`, with 1 for yes and -1 for
    no. Any other value tells nothing. `probabilities` is all that most callers need. One that works on the K labels
    that matter most to each document, whatever L is, calls `focus` and then `revise`.

    Args:
        state: What `get_state` returned. Without its `weights`, the network is untrained.

    Attributes:
        frequency: `(L,)`: the number of training documents with each label.
        error_rates: The wrong answers that it allows for. An answer that cannot be wrong settles its label.
        documents_per_batch: How many documents to give `focus` at once.
    """

    def __init__(self, taxonomy: Taxonomy, state: State, device: str) -> None:
        self._settings = {key: value for key, value in state.items() if key != "weights"}
        self.taxonomy = taxonomy
        self.frequency = state["frequency"]
        self.error_rates = ErrorRates(*state["error_rates"])
        self.backend = Backend(resolve_device(device))
        self.documents_per_batch = max(1, min(_MAX_BATCH_SIZE, _MAX_DENSE_CELLS // len(taxonomy)))
        self._selector = FocusSelector(taxonomy, state["rates"], state["shortlist"], self.backend)
        with seeded(0, torch.device("cpu")):
            self.network = BeliefNetwork(len(taxonomy), self.error_rates, state["one_path"])
        if "weights" in state:
            load_weights(self.network, state["weights"])
        self.network.to(self.backend.device).requires_grad_(False)

    def probabilities(self, evidence: sparse.csr_array, answers: np.ndarray | None = None) -> np.ndarray:
        """Return float32 `(N, L)` probabilities. None is above a parent's."""
        if answers is None:
            answers = np.zeros(evidence.shape, np.int8)
        result = np.empty(evidence.shape, np.float32)
        for rows in chunks(np.arange(len(result)), self.documents_per_batch):
            batch_answers = self.backend.array(answers[rows])
            result[rows] = self._batch_probabilities(evidence[rows], batch_answers).cpu().numpy()
        return result

    def focus(self, evidence: sparse.csr_array, answers: Array = None) -> Focus:
        """Return the labels of each document that matter most, given the answers."""
        if answers is not None:
            answers = self.backend.array(answers)
        return self._selector.select(evidence, answers)

    def revise(self, focus: Focus, answers: Tensor) -> Revised:
        """Return the logits of the labels in focus, given the `(N, K)` answers about those labels."""
        return self.network(focus, answers)

    def get_state(self) -> State:
        return self._settings | {"weights": weights_of(self.network)}

    def _batch_probabilities(self, evidence: sparse.csr_array, answers: Tensor) -> Tensor:
        """Revise the labels in focus with the network, and derive the others' probabilities from their parents'."""
        focus = self.focus(evidence, answers)
        revised = self.revise(focus, answers.gather(1, focus.labels)).logits.sigmoid()
        # A confirmed label is out of focus only when there are more of those than fit.
        confirmed = self._selector.with_ancestors(answers == 1)
        known = confirmed.scatter(1, focus.labels, True)
        probabilities = confirmed.float().scatter(1, focus.labels, revised)
        factor_after_no = min(likelihood_ratio_of_no(self.error_rates), 1) if self.error_rates.false_no else 0.0
        factors = torch.where(answers == -1, factor_after_no, 1.0)
        return self._selector.propagate_down(probabilities, known, factors)
