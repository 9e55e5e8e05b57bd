"""SVM, Leaf-SVM and TD-SVM: a LinearSVC for each label. They differ in what each is trained on and asked."""

import warnings

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from htc_gym.agents.baselines.linear import LinearAgent
from htc_gym.encoders.base import Features
from htc_gym.utils.progress import track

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
