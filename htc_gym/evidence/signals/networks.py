"""Neural networks on given vectors of few columns. Each is trained without one of five folds of the documents."""

import math

import numpy as np
import torch
from scipy import sparse, special
from torch import Tensor
from torch.nn.functional import pad

from htc_gym.evidence.change import Change
from htc_gym.evidence.signals.base import Batch, Columns, Signal
from htc_gym.evidence.signals.narrow import NarrowSignal
from htc_gym.evidence.solvers.perceptrons import forward, new_weights, trained
from htc_gym.runs.store import State
from htc_gym.taxonomy import Taxonomy

_FOLDS = 5
_EPOCHS, _BATCH, _MOST_STEPS, _LEARNING_RATE = 50, 64, 3000, 3e-3
_UPDATE_EPOCHS, _FEWEST_UPDATE_STEPS, _UPDATE_RATE = 5, 20, 5e-4
# Beyond this many of the commonest labels, a label gets an output of its own only if it has this many documents.
_ALWAYS_LEARNED, _FEWEST_EXAMPLES = 512, 4
_PRIOR_COUNT, _LEAST_CHANCE = 0.2, 1e-5


class Networks(NarrowSignal):
    """All labels share the hidden layers, so a label of few documents gains from what the others teach.

    A training document is scored by the network that never saw it, and a new one by the mean of all five. A label that
    is too rare for an output keeps its usual share of the chance of its rarest ancestor that has one.
    """

    name = "networks"
    needs_documents = False

    def prior_weights(self) -> dict[str, float]:
        return {"logit": 0.5}

    def fit(self, batch: Batch) -> None:
        gold, random, vectors = self.train.gold, np.random.default_rng(0), batch.points.vectors
        counts, known = gold.sum(axis=0), [batch.rows[batch.rows % _FOLDS != fold] for fold in range(_FOLDS)]
        commonest = np.argsort(-counts, kind="stable")[: max(_ALWAYS_LEARNED, (counts >= _FEWEST_EXAMPLES).sum())]
        outputs, priors = np.sort(commonest), np.stack([_prior_logits(gold[rows]) for rows in known])
        # A term that a document has is then about as large as a scaled measurement that stands out.
        size = 2 * math.sqrt(vectors.nnz / vectors.shape[0])
        state = {
            "outputs": outputs,
            "priors": priors,
            "size": size,
            "leaders": _leaders(self.train.taxonomy, commonest),
        }
        self.set_state(state | {"weights": []})
        width = self._inputs(vectors[:1]).shape[1]
        steps = min(_EPOCHS * len(known[0]) // _BATCH, _MOST_STEPS)
        batches = np.stack([_shuffled(rows, steps, _BATCH, random) for rows in known], 1)
        self._learn(new_weights(width, priors[:, outputs], random), batches, _LEARNING_RATE, random)

    def update(self, old: Signal, change: Change) -> None:
        """Take a few more steps, in which the changed documents are a quarter of each batch."""
        state, gold, random = old.get_state(), self.train.gold, np.random.default_rng(0)
        priors = np.tile(_prior_logits(gold), (_FOLDS, 1))
        priors[:, state["outputs"]] = state["priors"][:, state["outputs"]]
        self.set_state(state | {"priors": priors})
        changed = min(len(change.rows), _BATCH // 4)
        steps = min(max(_UPDATE_EPOCHS * len(change.rows) // max(changed, 1), _FEWEST_UPDATE_STEPS), _MOST_STEPS)
        replayed = random.integers(gold.shape[0], size=(steps, _FOLDS, _BATCH - changed))
        learned = np.stack([_shuffled(change.rows, steps, changed, random) for _ in range(_FOLDS)], 1)
        self._learn(state["weights"], np.concatenate([learned, replayed], 2), _UPDATE_RATE, random)

    def score_held_out(self, batch: Batch) -> Columns:
        inputs = self._inputs(batch.points.vectors)
        logits = inputs.new_empty(len(inputs), len(self.train.taxonomy))
        for fold in range(_FOLDS):
            rows = torch.as_tensor(np.flatnonzero(batch.rows % _FOLDS == fold), device=self.device)
            logits[rows] = self._logits(inputs[rows], slice(fold, fold + 1))
        return {"logit": logits}

    def score(self, batch: Batch) -> Columns:
        return {"logit": self._logits(self._inputs(batch.points.vectors), slice(None))}

    def set_state(self, state: State) -> None:
        self._state, self._weights = state, [torch.as_tensor(part, device=self.device) for part in state["weights"]]
        self._priors, self._outputs, self._leaders = (
            torch.as_tensor(state[key], device=self.device) for key in ("priors", "outputs", "leaders")
        )

    def _learn(self, start: list[np.ndarray], batches: np.ndarray, rate: float, random: np.random.Generator) -> None:
        vectors, gold = self.train.index.points.vectors, self.train.gold[:, self._state["outputs"]]

        def examples(rows: np.ndarray) -> tuple[Tensor, Tensor]:
            targets = torch.as_tensor(gold[rows.ravel()].toarray(), device=self.device)
            return self._inputs(vectors[rows.ravel()]).view(*rows.shape, -1), targets.view(*rows.shape, -1)

        weights = trained(
            [torch.as_tensor(part, device=self.device) for part in start], examples, batches, rate, random
        )
        self.set_state(self._state | {"weights": [part.cpu().numpy() for part in weights]})

    def _inputs(self, vectors: sparse.csr_array) -> Tensor:
        return torch.as_tensor(self.table(vectors, self._state["size"]), device=self.device)

    def _logits(self, inputs: Tensor, folds: slice) -> Tensor:
        """Return the `(N, L)` mean logits of these folds' networks."""
        weights, priors = [part[folds] for part in self._weights], self._priors[folds].mean(0)
        logits = forward(weights, inputs.expand(len(weights[0]), -1, -1)).mean(0)
        # Ratios of chances, since the logit of a label that every document has grows without limit.
        ratios = pad(logits.sigmoid() / priors[self._outputs].sigmoid(), (0, 1), value=1.0)
        return (priors.sigmoid() * ratios.index_select(1, self._leaders)).logit(_LEAST_CHANCE)


def _prior_logits(gold: sparse.csr_array) -> np.ndarray:
    return special.logit((gold.sum(axis=0) + _PRIOR_COUNT) / (gold.shape[0] + 2 * _PRIOR_COUNT)).astype(np.float32)


def _leaders(taxonomy: Taxonomy, commonest: np.ndarray) -> np.ndarray:
    """Return `(L,)`: the output that each label follows, or the number of outputs if it has no ancestor with one.

    `commonest` are the labels that have outputs, from the commonest down. The outputs are in the labels' order.
    """
    places, lineage = np.zeros(len(taxonomy), np.int64), taxonomy.lineage
    places[commonest] = 1 + np.arange(len(commonest))
    rarest = np.where(places > 0, places, np.maximum.reduceat(places[lineage.indices], lineage.indptr[:-1]))
    return np.r_[len(commonest), np.argsort(np.argsort(commonest))][rarest]


def _shuffled(rows: np.ndarray, steps: int, size: int, random: np.random.Generator) -> np.ndarray:
    """Return `(steps, size)` rows, from as many passes over them as that takes."""
    passes = [random.permutation(rows) for _ in range(1 + steps * size // max(len(rows), 1))]
    return np.concatenate(passes)[: steps * size].reshape(steps, size)
