"""The SVM baselines, which have one weight vector for each label.

SVM, Leaf-SVM and TD-SVM fit a LinearSVC for each label. They differ in what each is trained on and asked.

In HSVM and HR-SVM a label's weights are the sum of a vector for each node on its path. Both are solved in the dual, one
document at a time with an exact line search. scikit-learn has neither.
"""

import warnings
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC
from torch.nn.functional import pad

from htc_gym.agents.base import EpisodicAgent
from htc_gym.agents.learning.loop import Stage
from htc_gym.agents.policies.base import Actor
from htc_gym.encoders.base import Features
from htc_gym.envs.task import Task
from htc_gym.runs.store import State
from htc_gym.runs.tracking import Tracker
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import track
from htc_gym.utils.validation import Settings

# The margin of a label with no examples on one side. It is beyond any that was learned.
_CONSTANT_MARGIN = 10.0


class LinearAgent(EpisodicAgent):
    """By default a label is placed if it, or any label below it, has a positive margin."""

    class Options(Settings):
        C: PositiveFloat = 1.0

    adds_ancestors = True
    is_baseline = True

    @abstractmethod
    def solve(self, inputs: sparse.csr_array, gold: sparse.csr_array) -> Any:
        """Return the `(inputs, L)` weights. The last input is always 1, and `gold` is closed over ancestors."""

    def placement_logits(self, margins: np.ndarray) -> np.ndarray:
        """Turn `(N, L)` margins into action logits, which compete with a logit of 0 for STOP."""
        return self.encoder.taxonomy.raise_by_children(margins)

    def fit(self, task: Task, tracker: Tracker) -> list[Stage]:
        gold = task.taxonomy.close(task.split("train").gold)
        weights = self.solve(_inputs(task.features("train")), gold)
        self.weights = sparse.csr_array(weights, dtype=np.float32)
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
    """Return the features with a last column of ones, which serves as the intercept."""
    if features.dtype.kind != "f":
        raise InputError("an SVM needs vectors, but this encoder gives ids. Use sparse, lsa, frozen:MODEL or run:RUN")
    ones = np.ones((features.shape[0], 1), np.float32)
    inputs = sparse.hstack([sparse.csr_array(features), ones], format="csr")
    # liblinear takes only 32-bit indices.
    indices = inputs.indices.astype(np.int32)
    indptr = inputs.indptr.astype(np.int32)
    return sparse.csr_array((inputs.data, indices, indptr), inputs.shape)


class SvmAgent(LinearAgent):
    """One against the rest, blind to the hierarchy."""

    def training_rows(self, label: int, gold: sparse.csc_array) -> np.ndarray | None:
        """Return the rows that a label's classifier is trained on, or None for all."""
        return None

    def solve(self, inputs: sparse.csr_array, gold: sparse.csr_array) -> sparse.csr_array:
        gold_by_label = gold.tocsc()
        inputs = inputs.astype(np.float64)
        weights = []
        for label in track(range(gold.shape[1]), "training SVMs"):
            targets = gold_by_label[:, [label]].toarray()[:, 0]
            rows = self.training_rows(label, gold_by_label)
            label_weights = self._fit_label(inputs, targets, rows)
            weights.append(sparse.csr_array(label_weights, dtype=np.float32))
        return sparse.vstack(weights).T

    def _fit_label(self, inputs: sparse.csr_array, targets: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        """Return the `(1, inputs)` weights of one label's classifier, trained on `rows` or else on all."""
        if rows is not None:
            targets = targets[rows]
        if targets.all() or not targets.any():
            weights = np.zeros((1, inputs.shape[1]))
            weights[0, -1] = _CONSTANT_MARGIN if targets.any() else -_CONSTANT_MARGIN
            return weights
        if rows is not None:
            inputs = inputs[rows]
        # liblinear's own intercept is just such a constant input.
        svm = LinearSVC(C=self.options.C, fit_intercept=False, dual=True, random_state=self.config.seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return svm.fit(inputs, targets).coef_


class LeafSvmAgent(SvmAgent):
    """Classifiers for the leaves alone, whose ancestors are then added."""

    def training_rows(self, label: int, gold: sparse.csc_array) -> np.ndarray | None:
        has_children = self.encoder.taxonomy.children[[label]].nnz > 0
        return np.arange(0) if has_children else None

    def margins(self, features: Features) -> np.ndarray:
        return self.encoder.taxonomy.raise_by_children(super().margins(features))


class TopDownSvmAgent(SvmAgent):
    """Each classifier sees only the documents of its parents, and is asked only once a parent is placed."""

    adds_ancestors = False

    def training_rows(self, label: int, gold: sparse.csc_array) -> np.ndarray | None:
        parents = self.encoder.taxonomy.children[:, [label]].nonzero()[0]
        root = gold.shape[1]
        if root in parents:
            return None
        return np.unique(gold[:, parents].indices)

    def placement_logits(self, margins: np.ndarray) -> np.ndarray:
        return margins


class _SparseRow(NamedTuple):
    """One row of a sparse matrix."""

    row: int
    columns: np.ndarray
    values: np.ndarray
    squared_norm: float


class _PathAgent(LinearAgent):
    """The base of the SVMs that are solved by passes over the documents."""

    class Options(LinearAgent.Options):
        passes: PositiveInt = 10

    def shuffled_rows(self, inputs: sparse.csr_array) -> Iterator[_SparseRow]:
        """Yield every row once in each pass, in a new order each time."""
        rng = np.random.default_rng(self.config.seed)
        squared_norms = inputs.power(2).sum(axis=1)
        for _ in track(range(self.options.passes), "solving"):
            for row in rng.permutation(inputs.shape[0]).tolist():
                entries = slice(inputs.indptr[row], inputs.indptr[row + 1])
                yield _SparseRow(row, inputs.indices[entries], inputs.data[entries], squared_norms[row])


class HsvmAgent(_PathAgent):
    """The structured SVM over paths (Tsochantaridis et al. 2005), by block-coordinate Frank-Wolfe.

    A gold path must outscore every wrong one by half the labels in which they differ. It predicts one path.
    """

    adds_ancestors = False

    def solve(self, inputs: sparse.csr_array, gold: sparse.csr_array) -> np.ndarray:
        taxonomy = self.encoder.taxonomy
        n_labels = len(taxonomy)
        paths = taxonomy.lineage.astype(np.float32)
        path_lengths = paths.sum(axis=1)
        path_labels = np.split(paths.indices, paths.indptr[1:-1])
        # An example is a document with one of its deepest labels. Its other deepest labels do not count as wrong.
        deepest = gold > (gold @ taxonomy.children[:-1].T)
        documents, gold_labels = deepest.nonzero()
        deepest_by_document = np.split(deepest.indices, deepest.indptr[1:-1])

        node_weights = np.zeros((inputs.shape[1], n_labels), np.float32)
        # Each example's block of the dual: its coefficient in each node's weights, and its part of the loss term.
        coefficients = np.zeros((len(documents), n_labels), np.float32)
        losses = np.zeros(len(documents))
        for example, columns, values, squared_norm in self.shuffled_rows(inputs[documents]):
            # Find the path that violates its margin most.
            gold_label = gold_labels[example]
            gold_path = np.zeros(n_labels, np.float32)
            gold_path[path_labels[gold_label]] = 1
            node_scores = values @ node_weights[columns]
            distances = (path_lengths + path_lengths[gold_label]) / 2 - paths @ gold_path
            violations = distances + paths @ node_scores
            also_right = deepest_by_document[documents[example]]
            violations[also_right[also_right != gold_label]] = -np.inf
            rival = int(violations.argmax())

            # Move towards that path's corner of the dual.
            path_difference = gold_path.copy()
            path_difference[path_labels[rival]] -= 1
            direction = self.options.C * path_difference - coefficients[example]
            loss_direction = self.options.C * distances[rival] - losses[example]
            curvature = squared_norm * (direction @ direction)
            if curvature > 0:
                step = min((loss_direction - direction @ node_scores) / curvature, 1)
                if step > 0:
                    coefficients[example] += step * direction
                    losses[example] += step * loss_direction
                    node_weights[columns] += np.outer(values, step * direction)
        return (paths @ node_weights.T).T

    def margins(self, features: Features) -> np.ndarray:
        """For each label, how far the best path through it is above the best that avoids it."""
        taxonomy = self.encoder.taxonomy
        path_scores = super().margins(features)
        on_best_path = taxonomy.lineage[path_scores.argmax(1)].toarray()
        best_through_label = taxonomy.raise_by_children(path_scores)
        best = path_scores.max(1, keepdims=True)
        runner_up = np.where(path_scores < best, path_scores, best - 1e3).max(1, keepdims=True)
        shortfalls = np.minimum(best_through_label - best, -1e-6)
        return np.where(on_best_path, best - runner_up, shortfalls).astype(np.float32)

    def placement_logits(self, margins: np.ndarray) -> np.ndarray:
        return margins


class HrSvmAgent(_PathAgent):
    """Recursive regularisation (Gopal and Yang 2013): hinge losses, with each node's weights drawn to its parent's.

    The penalty is the squared length of each node's difference from its parent, so those differences are solved for.
    Only leaves have a loss, so an inner label gets a leaf of its own that holds its documents.
    """

    def solve(self, inputs: sparse.csr_array, gold: sparse.csr_array) -> np.ndarray:
        taxonomy = self.encoder.taxonomy
        n_labels = gold.shape[1]
        # (L, nodes): the nodes on each label's path. They are the labels, the inner labels' own leaves, and the root.
        inner_labels = np.flatnonzero(taxonomy.children[:-1].sum(axis=1))
        own_leaves = sparse.eye_array(n_labels, format="csc")[:, inner_labels]
        root = np.ones((n_labels, 1))
        paths = sparse.hstack([taxonomy.lineage, own_leaves, root], format="csr", dtype=np.float32)
        paths_by_node = paths.T.tocsr()
        path_lengths = paths.sum(axis=1)

        signs = 2 * gold.toarray().astype(np.float32) - 1
        node_weights = np.zeros((inputs.shape[1], paths.shape[1]), np.float32)
        duals = np.zeros_like(signs)
        for row, columns, values, squared_norm in self.shuffled_rows(inputs):
            # The direction holds each dual variable's own best move. They interact, so a line search scales it.
            slacks = 1 - signs[row] * (paths @ (values @ node_weights[columns]))
            best_duals = (duals[row] + slacks / (squared_norm * path_lengths)).clip(0, self.options.C)
            direction = best_duals - duals[row]
            node_direction = paths_by_node @ (direction * signs[row])
            curvature = squared_norm * (node_direction @ node_direction)
            if curvature > 0:
                step = min(direction @ slacks / curvature, 1)
                duals[row] += step * direction
                node_weights[columns] += np.outer(values, step * node_direction)
        return (paths @ node_weights.T).T
