"""HSVM and HR-SVM, in which a label's weights are the sum of a vector for each node on its path.

Both are solved in the dual, one document at a time with an exact line search. scikit-learn has neither.
"""

import warnings
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC
from torch.nn.functional import pad

from htc_gym.agents.episodic import EpisodicAgent
from htc_gym.agents.learning.loop import Stage
from htc_gym.agents.policies.base import Actor
from htc_gym.encoders.base import Features
from htc_gym.envs.task import Task
from htc_gym.runs.store import State
from htc_gym.runs.tracking import Tracker
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import track
from htc_gym.utils.validation import Settings


# JOINED What the SVM baselines share: one weight vector for each label.
class LinearAgent(EpisodicAgent):
    """By default a label is placed if it, or any label below it, has a positive margin."""

    class Options(Settings):
        C: PositiveFloat = 1.0

    adds_ancestors = is_baseline = True

    @abstractmethod
    def solve(self, inputs: sparse.csr_array, gold: sparse.csr_array) -> Any:
        """Return the `(inputs, L)` weights. The last input is always 1, and `gold` is closed over ancestors."""

    def placement_logits(self, margins: np.ndarray) -> np.ndarray:
        """Turn `(N, L)` margins into action logits, which compete with a logit of 0 for STOP."""
        return self.encoder.taxonomy.raise_by_children(margins)

    def fit(self, task: Task, tracker: Tracker) -> list[Stage]:
        gold = task.taxonomy.close(task.split("train").gold)
        self.weights = sparse.csr_array(self.solve(_inputs(task.features("train")), gold), dtype=np.float32)
        return []

    def margins(self, features: Features) -> np.ndarray:
        return (_inputs(features) @ self.weights).toarray()

    def make_actor(self, features: Features) -> Actor:
        margins = self.margins(features)
        logits = pad(torch.tensor(self.placement_logits(margins)), (0, 1))
        return Actor(len(logits), lambda view: logits[view.documents], torch.tensor(margins))

    def get_state(self) -> State:
        return {"coefficients": self.weights}

    def set_state(self, state: State) -> None:
        self.weights = state["coefficients"]


def _inputs(features: Features) -> sparse.csr_array:
    if features.dtype.kind != "f":
        raise InputError("an SVM needs vectors, but this encoder gives ids. Use sparse, lsa, frozen:MODEL or run:RUN")
    inputs = sparse.hstack([sparse.csr_array(features), np.ones((features.shape[0], 1), np.float32)], format="csr")
    # liblinear takes only 32-bit indices.
    return sparse.csr_array(
        (inputs.data, inputs.indices.astype(np.int32), inputs.indptr.astype(np.int32)), inputs.shape
    )


# JOINED SVM, Leaf-SVM and TD-SVM: a LinearSVC for each label. They differ in what each is trained on and asked.
# The margin of a label with no examples on one side. It ranks below any that was learned.
_CERTAIN = 10.0


class SvmAgent(LinearAgent):
    """One against the rest, blind to the hierarchy."""

    def examples(self, label: int, gold: sparse.csc_array) -> np.ndarray | None:
        """The rows that a label's classifier is trained on, or None for all."""
        return None

    def solve(self, inputs: sparse.csr_array, gold: sparse.csr_array) -> sparse.csr_array:
        by_label, inputs, columns = gold.tocsc(), inputs.astype(np.float64), []
        for label in track(range(gold.shape[1]), "training SVMs"):
            rows, wanted = self.examples(label, by_label), by_label[:, [label]].toarray()[:, 0]
            wanted, weights = wanted if rows is None else wanted[rows], np.zeros((1, inputs.shape[1]))
            if wanted.any() and not wanted.all():
                # liblinear's own intercept is just such a constant input.
                svm = LinearSVC(C=self.options.C, fit_intercept=False, dual=True, random_state=self.config.seed)
                with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                    weights = svm.fit(inputs if rows is None else inputs[rows], wanted).coef_
            else:
                weights[0, -1] = _CERTAIN if wanted.any() else -_CERTAIN
            columns.append(sparse.csr_array(weights, dtype=np.float32))
        return sparse.vstack(columns).T


class LeafSvmAgent(SvmAgent):
    """Classifiers for the leaves alone, whose ancestors are then added."""

    def examples(self, label: int, gold: sparse.csc_array) -> np.ndarray | None:
        return np.arange(0) if self.encoder.taxonomy.children[[label]].nnz else None

    def margins(self, features: Features) -> np.ndarray:
        return self.encoder.taxonomy.raise_by_children(super().margins(features))


class TopDownSvmAgent(SvmAgent):
    """Each classifier sees only the documents of its parents, and is asked only once a parent is placed."""

    adds_ancestors = False

    def examples(self, label: int, gold: sparse.csc_array) -> np.ndarray | None:
        parents = self.encoder.taxonomy.children[:, [label]].nonzero()[0]
        return None if gold.shape[1] in parents else np.unique(gold[:, parents].indices)

    def placement_logits(self, margins: np.ndarray) -> np.ndarray:
        return margins


class _PathAgent(LinearAgent):
    class Options(LinearAgent.Options):
        passes: PositiveInt = 10

    def visits(self, inputs: sparse.csr_array) -> Iterator[tuple[int, np.ndarray, np.ndarray, float]]:
        """Each document's row, columns, values and squared length, in a new order for every pass."""
        rng, squares = np.random.default_rng(self.config.seed), inputs.power(2).sum(axis=1)
        for _ in track(range(self.options.passes), "solving"):
            for row in rng.permutation(inputs.shape[0]).tolist():
                entries = slice(inputs.indptr[row], inputs.indptr[row + 1])
                yield row, inputs.indices[entries], inputs.data[entries], squares[row]


class HsvmAgent(_PathAgent):
    """The structured SVM over paths (Tsochantaridis et al. 2005), by block-coordinate Frank-Wolfe.

    A gold path must outscore every wrong one by half the labels in which they differ. It predicts one path.
    """

    adds_ancestors = False

    def solve(self, inputs: sparse.csr_array, gold: sparse.csr_array) -> np.ndarray:
        taxonomy, limit = self.encoder.taxonomy, self.options.C
        paths = taxonomy.lineage.astype(np.float32)
        lengths, members = paths.sum(axis=1), np.split(paths.indices, paths.indptr[1:-1])
        # An example is a document with one of its deepest labels. Its other deepest labels do not count as wrong.
        deepest = gold > (gold @ taxonomy.children[:-1].T)
        rows, truths = deepest.nonzero()
        allowed = np.split(deepest.indices, deepest.indptr[1:-1])
        nodes = np.zeros((inputs.shape[1], len(taxonomy)), np.float32)
        shares, losses = np.zeros((len(rows), len(taxonomy)), np.float32), np.zeros(len(rows))
        for example, columns, values, square in self.visits(inputs[rows]):
            outputs, target = values @ nodes[columns], np.zeros(len(taxonomy), np.float32)
            target[members[truths[example]]] = 1
            distance = (lengths + lengths[truths[example]]) / 2 - paths @ target
            violation = distance + paths @ outputs
            others = allowed[rows[example]]
            violation[others[others != truths[example]]] = -np.inf
            rival = int(violation.argmax())
            target[members[rival]] -= 1
            move, gain = limit * target - shares[example], limit * distance[rival] - losses[example]
            if (curvature := square * (move @ move)) > 0 and (step := min((gain - move @ outputs) / curvature, 1)) > 0:
                shares[example] += step * move
                losses[example] += step * gain
                nodes[columns] += np.outer(values, step * move)
        return (paths @ nodes.T).T

    def margins(self, features: Features) -> np.ndarray:
        """For each label, how far the best path through it is above the best that avoids it."""
        scores, taxonomy = super().margins(features), self.encoder.taxonomy
        on_best = taxonomy.lineage[scores.argmax(1)].toarray()
        through = taxonomy.raise_by_children(scores)
        best = scores.max(1, keepdims=True)
        runner_up = np.where(scores < best, scores, best - 1e3).max(1, keepdims=True)
        return np.where(on_best, best - runner_up, np.minimum(through - best, -1e-6)).astype(np.float32)

    def placement_logits(self, margins: np.ndarray) -> np.ndarray:
        return margins


class HrSvmAgent(_PathAgent):
    """Recursive regularisation (Gopal and Yang 2013): hinge losses, with each node's weights drawn to its parent's.

    The penalty is the squared length of each node's difference from its parent, so those differences are solved for.
    Only leaves have a loss, so an inner label gets a leaf of its own that holds its documents.
    """

    def solve(self, inputs: sparse.csr_array, gold: sparse.csr_array) -> np.ndarray:
        taxonomy, labels = self.encoder.taxonomy, gold.shape[1]
        own_leaves = sparse.eye_array(labels, format="csc")[:, np.flatnonzero(taxonomy.children[:-1].sum(axis=1))]
        paths = sparse.hstack([taxonomy.lineage, own_leaves, np.ones((labels, 1))], format="csr", dtype=np.float32)
        upwards, lengths = paths.T.tocsr(), paths.sum(axis=1)
        signs = 2 * gold.toarray().astype(np.float32) - 1
        nodes, duals = np.zeros((inputs.shape[1], paths.shape[1]), np.float32), np.zeros_like(signs)
        for row, columns, values, square in self.visits(inputs):
            slack = 1 - signs[row] * (paths @ (values @ nodes[columns]))
            move = (duals[row] + slack / (square * lengths)).clip(0, self.options.C) - duals[row]
            shift = upwards @ (move * signs[row])
            if (curvature := square * (shift @ shift)) > 0:
                step = min(move @ slack / curvature, 1)
                duals[row] += step * move
                nodes[columns] += np.outer(values, step * shift)
        return (paths @ nodes.T).T
