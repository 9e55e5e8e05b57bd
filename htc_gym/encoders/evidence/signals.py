"""Raw opinions on every label, from learners that compare a document with the training documents."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding_bag

from htc_gym.encoders.evidence import svm
from htc_gym.encoders.evidence.kernel_ridge import fit_kernel_ridge
from htc_gym.encoders.evidence.products import SparseRows
from htc_gym.progress import track
from htc_gym.runs.store import State

CHUNK = 256
_NEIGHBOURS = 30
_RIDGE = 0.2


class Points(NamedTuple):
    """Documents, or label names, as unit vectors."""

    vectors: sparse.csr_array
    embeddings: np.ndarray | None

    def take(self, rows: np.ndarray | slice) -> "Points":
        return Points(self.vectors[rows], None if self.embeddings is None else self.embeddings[rows])


class _Similarities:
    """The cosines of new points with fixed ones: one `(new, fixed)` matrix for each kind of vector."""

    def __init__(self, fixed: Points, device: torch.device) -> None:
        self._device = device
        self._vectors = SparseRows(fixed.vectors, device)
        self._embeddings = None if fixed.embeddings is None else torch.tensor(fixed.embeddings, device=device)

    def __call__(self, new: Points) -> list[Tensor]:
        entries = new.vectors.tocoo()
        dense = torch.zeros(entries.shape[::-1], device=self._device)
        dense[torch.tensor(entries.col).long(), torch.tensor(entries.row).long()] = torch.tensor(
            entries.data, device=self._device
        )
        cosines = [(self._vectors @ dense).T.contiguous()]
        if self._embeddings is not None:
            cosines.append(torch.tensor(new.embeddings, device=self._device) @ self._embeddings.T)
        return cosines


class Signals:
    """Gives `(documents, L, signals)`: the SVM margin, the kernel ridge score, neighbours' votes and name matches.

    Args:
        train: The distinct training documents, in random order.
        gold: Their labels, `(N, L)`. A document that came several times has the mean of its copies'.
        names: The labels' names, where documents are texts.
    """

    def __init__(self, train: Points, gold: sparse.csr_array, names: Points | None, device: torch.device) -> None:
        self._train, self._device = train, device
        self._gold = torch.tensor(gold.toarray(), device=device)
        self._to_train = _Similarities(train, device)
        self._names = names
        if names is not None:
            self._to_names = _Similarities(names, device)
            self._name_shares = names.vectors.power(2).T.tocsr()

    def fit(self, kernel_documents: int) -> Callable[[np.ndarray], Tensor]:
        """Fit the learners. Returns the signals of training rows, none of which draws on that row's own labels.

        Kernel ridge takes cubic time, so it sees only the first `kernel_documents`. To it the others are new.
        """
        margins, svm_coefficients = svm.fit_svms(self._train.vectors, self._gold >= 0.5)
        count, seen = len(self._gold), min(len(self._gold), kernel_documents)
        scores = torch.empty_like(self._gold)
        # Made up front: small results kept between the chunks' large scratch arrays would pin gigabytes of heap.
        shape = (count, 1 + (self._train.embeddings is not None), min(_NEIGHBOURS, count))
        closeness, nearest = scores.new_empty(shape), scores.new_empty(shape, dtype=torch.int64)

        def kernel_rows(start: int, end: int) -> Tensor:
            cosines = self._to_train(self._train.take(slice(start, end)))
            kernel = _kernel([part[:, :seen] for part in cosines])
            for part in cosines:
                part.diagonal(start).fill_(-torch.inf)
            closeness[start:end], nearest[start:end] = _nearest(cosines)
            return kernel

        gram = self._gold.new_empty(seen, seen)
        for start in track(range(0, seen, CHUNK), "comparing documents"):
            gram[start : start + CHUNK] = kernel_rows(start, min(start + CHUNK, seen))
        scores[:seen], ridge_coefficients = fit_kernel_ridge(gram, self._gold[:seen], _RIDGE)
        del gram
        for start in track(range(seen, count, CHUNK), "comparing documents"):
            scores[start : start + CHUNK] = kernel_rows(start, start + CHUNK) @ ridge_coefficients
        self._svm, self._ridge = svm_coefficients.double(), ridge_coefficients.double()
        return lambda rows: self._stack(
            self._train.take(rows), margins[rows], scores[rows], closeness[rows], nearest[rows]
        )

    def __call__(self, new: Points) -> Tensor:
        cosines = self._to_train(new)
        # In float64, so that the order of summation, which depends on the batch, does not show in the result.
        margins = (cosines[0].double() + svm.INTERCEPT) @ self._svm
        scores = _kernel([part[:, : len(self._ridge)].double() for part in cosines]) @ self._ridge
        return self._stack(new, margins.float(), scores.float(), *_nearest(cosines))

    def get_state(self) -> State:
        return {"svm": sparse.csr_array(self._svm.float().cpu().numpy()), "ridge": self._ridge.float().cpu().numpy()}

    def set_state(self, state: State) -> None:
        self._svm = torch.tensor(state["svm"].toarray(), device=self._device).double()
        self._ridge = torch.tensor(state["ridge"], device=self._device).double()

    def _stack(self, points: Points, margins: Tensor, scores: Tensor, closeness: Tensor, nearest: Tensor) -> Tensor:
        signals = [margins, scores]
        for kind in range(closeness.shape[1]):
            signals += self._votes(closeness[:, kind], nearest[:, kind])
        if self._names is not None:
            # Beside the cosines, the share of each name that the text contains, however long the text is.
            contained = (points.vectors.sign() @ self._name_shares).toarray()
            signals += [*self._to_names(points), torch.tensor(contained, device=self._device)]
        return torch.stack(signals, -1)

    def _votes(self, closeness: Tensor, nearest: Tensor) -> list[Tensor]:
        """A broad vote, a vote of the very nearest, the nearest document with each label, and the nearest of all."""
        best = closeness[:, :1].clamp(min=1e-6)
        votes = []
        for power in (2, 8):
            weights = (closeness / best) ** power
            weights /= weights.sum(1, keepdim=True).clamp(min=1e-6)
            votes.append(embedding_bag(nearest, self._gold, mode="sum", per_sample_weights=weights).sqrt())
        return [*votes, (self._gold[nearest] * closeness[..., None]).amax(1), best.expand_as(votes[0])]


def _nearest(cosines: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The cosines and rows of the nearest training documents, each `(documents, kinds of vector, neighbours)`."""
    closeness, nearest = torch.stack(cosines, 1).topk(min(_NEIGHBOURS, cosines[0].shape[1]))
    return closeness.clamp(min=0), nearest


def _kernel(cosines: list[Tensor]) -> Tensor:
    """Quadratic in the sparse vectors and Gaussian in the embeddings, plus a constant for the intercept."""
    lexical = cosines[0]
    kernel = (lexical + lexical**2) / 2
    if len(cosines) > 1:
        kernel = (kernel + torch.exp(2 * (cosines[1] - 1)) * (1 + lexical)) / 3
    return kernel + svm.INTERCEPT
