"""HSVM and HR-SVM, in which a label's weights are the sum of a vector for each node on its path.

Both are solved in the dual, one document at a time with an exact line search. scikit-learn has neither.
"""

from collections.abc import Iterator

import numpy as np
from pydantic import PositiveInt
from scipy import sparse

from htc_gym.agents.baselines.linear import LinearAgent
from htc_gym.encoders.base import Features
from htc_gym.utils.progress import track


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
