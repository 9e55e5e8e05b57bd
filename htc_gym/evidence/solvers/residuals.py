"""Kernel logistic regression on what a prior gets wrong. Shapes use N for training documents and L for classes.

It is the mode of a Gaussian process classifier whose mean is the prior. Far from every labelled document the prior
stands, so it matters little how those documents were chosen.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.evidence.featurizer import Points
from htc_gym.evidence.solvers.ridge import kernel_of
from htc_gym.runs.store import State
from htc_gym.sparse.products import dense_product
from htc_gym.sparse.rows import largest
from htc_gym.utils.arrays import chunks

# Every step takes the loss to be this curved (after Böhning 1992), so one inverse serves for all steps and classes.
_CURVATURE = 0.25
_STEPS = 20
# In leaving a document out, the loss at the others is taken to be this curved. It was matched to exact refits.
_LEFT_OUT_CURVATURE = 0.011
# Of the classes with no document, only those that the prior favours most are lowered. The rest stay as they are.
_MOST_LOWERED = 256
_COEFFICIENTS_A_DOCUMENT = 48
# The factors on the logits that are tried, and the penalty on the square of a factor's logarithm.
_SHARPNESSES = (0.9, 1.0, 1.1, 1.25, 1.4, 1.6, 1.8, 2.0, 2.25, 2.5)
_SHARPNESS_PENALTY = 10.0
# The time grows with the cube of this. An update puts its documents last, so those are the ones used.
_MOST_DOCUMENTS = 4000
# The prior is computed for about this many pairs of a document and a class at once.
_CELLS = 2_000_000


class Residuals:
    """A fitted model. Its state holds the sparse `(N, L)` dual `coefficients`, `own_weights`, and a `sharpness`."""

    def __init__(self, train: Points, state: State) -> None:
        # The first documents have no coefficients if there are too many.
        self._skipped = train.vectors.shape[0] - state["coefficients"].shape[0]
        self._train = train.take(np.arange(self._skipped, train.vectors.shape[0]))
        self.state = state

    @classmethod
    def fit(
        cls, train: Points, prior: Callable[[Points], Tensor], targets: sparse.csr_array, variance: float
    ) -> "Residuals":
        """Fit `(N, L)` targets, whose rows add up to 1, or to 0 to be ignored.

        Args:
            prior: Gives log probabilities.
            variance: That of a logit around the prior's.
        """
        latest = np.arange(targets.shape[0])[-_MOST_DOCUMENTS:]
        points = train.take(latest)
        targets = targets[latest]
        parts = chunks(np.arange(len(latest)), 1 + _CELLS // targets.shape[1])

        expected = np.sum([prior(points.take(rows)).exp().sum(0).numpy() for rows in parts], axis=0)
        active = _active_classes(expected, targets)
        start = torch.cat([_with_others_joined(prior(points.take(rows)), active) for rows in parts])
        kernel = _kernel(points, points, points.vectors.T.tocsr())
        solved = _solve(kernel, start, torch.as_tensor(targets[:, active].toarray()), variance)
        coefficients = _pruned(solved.numpy(), active, targets.shape[1])

        own_weights = _own_weights(kernel, variance)
        kernel.diagonal().copy_(own_weights)
        sample = parts[0]
        held_out = prior(points.take(sample)) + torch.as_tensor(kernel[sample].numpy() @ coefficients)
        sharpness = _sharpness(held_out, targets[sample])
        return cls(train, {"coefficients": coefficients, "own_weights": own_weights.numpy(), "sharpness": sharpness})

    def posterior(self, points: Points, prior: Tensor, own_rows: np.ndarray | None) -> Tensor:
        """Return `(documents, L)` probabilities. For training documents, `own_rows` leaves each one's own part out."""
        kernel = _kernel(points, self._train, self._by_term).numpy()
        if own_rows is not None:
            rows = np.flatnonzero(own_rows >= self._skipped)
            columns = own_rows[rows] - self._skipped
            kernel[rows, columns] = self.state["own_weights"][columns]
        logits = prior + torch.as_tensor(kernel @ self.state["coefficients"])
        return (self.state["sharpness"] * logits).softmax(1)

    def posteriors_without(self, points: Points, prior: Tensor, folds: list[np.ndarray]) -> Iterator[Tensor]:
        """Yield new documents' probabilities, and then those without the coefficients of each fold of training rows."""
        kernel = _kernel(points, self._train, self._by_term).numpy()
        coefficients = self.state["coefficients"]
        logits = prior + torch.as_tensor(kernel @ coefficients)
        for rows in [np.arange(0), *folds]:
            columns = rows[rows >= self._skipped] - self._skipped
            of_fold = torch.as_tensor(kernel[:, columns] @ coefficients[columns])
            yield (self.state["sharpness"] * (logits - of_fold)).softmax(1)

    @cached_property
    def _by_term(self) -> sparse.csr_array:
        return self._train.vectors.T.tocsr()


def _kernel(points: Points, train: Points, train_by_term: sparse.csr_array) -> Tensor:
    lexical = torch.as_tensor(dense_product(points.vectors, train_by_term))
    if points.embeddings is None or train.embeddings is None:
        return kernel_of(lexical, None)
    return kernel_of(lexical, torch.as_tensor(points.embeddings) @ torch.as_tensor(train.embeddings).T)


def _active_classes(expected: np.ndarray, targets: sparse.csr_array) -> np.ndarray:
    """Return the classes to solve for, given how many documents the prior `expected` each to have."""
    has_documents = targets.sum(axis=0) > 0
    # Those with documents come first, and then the others from the most expected down.
    order = np.lexsort((-expected, ~has_documents))
    return np.sort(order[: has_documents.sum() + _MOST_LOWERED])


def _with_others_joined(logits: Tensor, active: np.ndarray) -> Tensor:
    """Return the logits of the active classes, followed by one for all the others."""
    others = logits.index_fill(1, torch.as_tensor(active), -torch.inf).logsumexp(1, keepdim=True)
    return torch.cat([logits[:, active], others], 1)


def _solve(kernel: Tensor, start: Tensor, targets: Tensor, variance: float) -> Tensor:
    """Return the dual coefficients. The logits at the `start` have a last column that has no target, and stays."""
    hessian = _CURVATURE * kernel
    hessian.diagonal().add_(1 / variance)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(hessian))
    coefficients = torch.zeros_like(targets)
    logits = start.clone()
    totals = targets.sum(1, keepdim=True)
    for _ in range(_STEPS):
        gradient = targets - totals * logits.softmax(1)[:, :-1] - coefficients / variance
        step = inverse @ gradient
        coefficients += step
        # This is `kernel @ step`, by the definition of the inverse.
        logits[:, :-1] += (gradient - step / variance) / _CURVATURE
    return coefficients


def _own_weights(kernel: Tensor, variance: float) -> Tensor:
    """Return `(N,)` values for the kernel's diagonal, with which each document gets its leave-one-out logits.

    Without a document, its neighbours would make up for part of its coefficients. What they would not is its variance
    given them (Laplace's approximation, as in Vehtari et al. 2016). Zeros would make the model seem far worse.
    """
    noise = 1 / (_LEFT_OUT_CURVATURE * variance)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel + noise * torch.eye(len(kernel))))
    return kernel.diagonal() - (1 / inverse.diagonal() - noise)


def _pruned(coefficients: np.ndarray, active: np.ndarray, classes: int) -> sparse.csr_array:
    """Return each document's largest coefficients as `(N, classes)`, given those of the `active` classes."""
    rows, columns = largest(sparse.csr_array(coefficients), _COEFFICIENTS_A_DOCUMENT).nonzero()
    return sparse.csr_array((coefficients[rows, columns], (rows, active[columns])), (len(coefficients), classes))


def _sharpness(logits: Tensor, targets: sparse.csr_array) -> float:
    """Return the factor on held-out logits that makes the targets likeliest. It changes no document's best class."""
    gold = torch.as_tensor(targets.toarray())

    def loss(factor: float) -> float:
        log_likelihood = float(((factor * logits).log_softmax(1) * gold).sum())
        return _SHARPNESS_PENALTY * math.log(factor) ** 2 - log_likelihood

    return min(_SHARPNESSES, key=loss)
