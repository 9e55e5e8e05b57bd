"""The belief's interface: evidence and answers in, and every label's probability out."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.belief.focus import Focus, Spotlight
from htc_gym.belief.network import BeliefNetwork, Revised
from htc_gym.encoders.networks.base import load_weights, weights_of
from htc_gym.runs.store import State
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.arrays import Array, Backend, chunks
from htc_gym.utils.devices import resolve_device, seeded

# The documents times labels that are held in dense arrays at once, and the documents whose focus fits a CPU's cache.
_CELLS, _DOCUMENTS = 4_000_000, 128


class Belief:
    """Revises the evidence of N documents by a reviewer's answers.

    Evidence is the sparse `(N, L)` output of the evidence encoder. Answers are int8 `(N, L)`, with 1 for yes and -1 for
    no. Any other value tells nothing. `chances` is all that most callers need. One that works on the K labels that
    matter most to each document, whatever L is, calls `focus` and then `revise`.

    Attributes:
        error: The chance of a wrong answer that it allows for. At 0 an answer settles its label.
        documents_per_batch: How many documents to give `focus` at once.
    """

    def __init__(self, taxonomy: Taxonomy, state: State, device: str) -> None:
        self._settings = {key: value for key, value in state.items() if key != "weights"}
        self.taxonomy, self.frequency = taxonomy, state["frequency"]
        self.error, self.backend = state["error"], Backend(resolve_device(device))
        self.documents_per_batch = max(1, min(_DOCUMENTS, _CELLS // len(taxonomy)))
        self._spotlight = Spotlight(taxonomy, state["rates"], state["shortlist"], self.backend)
        with seeded(0, torch.device("cpu")):
            self.network = BeliefNetwork(len(taxonomy), self.error, state.get("one_path", False))
        if "weights" in state:
            load_weights(self.network, state["weights"])
        self.network.to(self.backend.device).requires_grad_(False)

    def probabilities(self, evidence: sparse.csr_array, answers: np.ndarray | None = None) -> np.ndarray:
        """Return float32 `(N, L)` probabilities. None is above a parent's."""
        result = np.empty(evidence.shape, np.float32)
        answers = np.zeros(evidence.shape, np.int8) if answers is None else answers
        for rows in chunks(np.arange(len(result)), self.documents_per_batch):
            given = self.backend.array(answers[rows])
            focus = self.focus(evidence[rows], given)
            revised = self.revise(focus, given.gather(1, focus.labels)).logits.sigmoid()
            # A confirmed label is out of focus only when there are more of those than fit.
            confirmed = self._spotlight.with_ancestors(given == 1)
            known, probabilities = (
                confirmed.scatter(1, focus.labels, True),
                confirmed.float().scatter(1, focus.labels, revised),
            )
            factors = torch.where(given == -1, self.error / max(1 - self.error, self.error), 1.0)
            result[rows] = self._spotlight.spread(probabilities, known, factors).cpu().numpy()
        return result

    def focus(self, evidence: sparse.csr_array, answers: Array = None) -> Focus:
        """Return the labels of each document that matter most, given the answers."""
        return self._spotlight(evidence, None if answers is None else self.backend.array(answers))

    def revise(self, focus: Focus, answers: Tensor) -> Revised:
        """Return the logits of the labels in focus, given the `(N, K)` answers about those labels."""
        return self.network(focus, answers)

    def get_state(self) -> State:
        return self._settings | {"weights": weights_of(self.network)}
