"""The belief's interface: from evidence and answers to every label's probability."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.belief.focus import Focus, FocusSelector
from htc_gym.belief.network import BeliefNetwork, Revised
from htc_gym.encoders.networks.base import load_weights, weights_of
from htc_gym.runs.store import State
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.arrays import Array, Backend, chunks
from htc_gym.utils.devices import resolve_device, seeded

# The documents times labels that are held in dense arrays at once.
_MAX_DENSE_CELLS = 4_000_000
# The number of documents whose focus fits a CPU's cache.
_MAX_BATCH_SIZE = 128


class Belief:
    """Revises the evidence of N documents by a reviewer's answers.

    Evidence is the sparse `(N, L)` output of the evidence encoder. Answers are int8 `(N, L)`, with 1 for yes and -1 for
    no. Any other value tells nothing. `probabilities` is all that most callers need. One that works on the K labels
    that matter most to each document, whatever L is, calls `focus` and then `revise`.

    Args:
        state: What `get_state` returned. Without its `weights`, the network is untrained.

    Attributes:
        frequency: `(L,)`: the number of training documents with each label.
        error: The probability of a wrong answer that it allows for. At 0 an answer settles its label.
        documents_per_batch: How many documents to give `focus` at once.
    """

    def __init__(self, taxonomy: Taxonomy, state: State, device: str) -> None:
        self._settings = {key: value for key, value in state.items() if key != "weights"}
        self.taxonomy = taxonomy
        self.frequency = state["frequency"]
        self.error = state["error"]
        self.backend = Backend(resolve_device(device))
        self.documents_per_batch = max(1, min(_MAX_BATCH_SIZE, _MAX_DENSE_CELLS // len(taxonomy)))
        self._selector = FocusSelector(taxonomy, state["rates"], state["shortlist"], self.backend)
        with seeded(0, torch.device("cpu")):
            self.network = BeliefNetwork(len(taxonomy), self.error, state["one_path"])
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
        factor_after_no = self.error / max(1 - self.error, self.error)
        factors = torch.where(answers == -1, factor_after_no, 1.0)
        return self._selector.propagate_down(probabilities, known, factors)
