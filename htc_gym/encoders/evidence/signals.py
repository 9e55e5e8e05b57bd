"""Raw opinions on a document's labels, from learners that compare it with the training documents."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.encoders.evidence import neighbours, svm
from htc_gym.encoders.evidence.kernel_ridge import fit_kernel_ridge
from htc_gym.encoders.evidence.neighbours import Nearest, PrunedIndex, nearest_in
from htc_gym.encoders.evidence.products import PairProducts, SparseRows, dense_product
from htc_gym.encoders.evidence.regions import Points, Regions
from htc_gym.encoders.evidence.siblings import SiblingModels
from htc_gym.encoders.evidence.threads import side_by_side
from htc_gym.runs.store import State
from htc_gym.utils.progress import track

_CHUNK = 256
_RIDGE = 0.2
_SMALL_CORPUS = 1000


class Opinions(NamedTuple):
    labels: Tensor | None  # (N, C): each document's candidates, ascending and closed over ancestors. None is all L
    values: Tensor  # (N, C, signals)


class Signals:
    """Gives the SVM margin, the kernel ridge score, neighbours' votes and name matches.

    Args:
        train: The distinct training documents, in random order.
        gold: Their labels, `(N, L)`. A document that came several times has the mean of its copies'.
        names: The labels' names, where documents are texts.
        siblings: Takes the place of the SVMs and of kernel ridge, which score all labels.
    """

    def __init__(
        self,
        train: Points,
        gold: sparse.csr_array,
        names: Points | None,
        siblings: SiblingModels | None,
        device: torch.device,
    ) -> None:
        self._train, self._gold, self._siblings, self._device = train, gold, siblings, device
        self._embeddings = None if train.embeddings is None else torch.as_tensor(train.embeddings, device=device)
        self._names = None if names is None else _NameMatches(names)

    def fit(self, region_size: int) -> Callable[[np.ndarray], Opinions]:
        """Fit the learners. Returns the opinions on training rows, none of which draws on that row's own labels."""
        train, siblings = self._train, self._siblings
        self._regions = Regions.fit(train.vectors, region_size, self._device)
        self._index = PrunedIndex(train.vectors) if len(self._regions.members) > 1 else None
        self._state: State = {"regions": self._regions.state, "postings": self._index and self._index.postings}
        scores, near = self._fit_regions()
        if siblings:
            held_out = siblings.fit(train.vectors)
            self._state["siblings"] = siblings.weights
        else:
            margins, coefficients = svm.fit_svms(train.vectors, self._dense_gold(slice(None)) >= 0.5)
            self._state |= {"svm": sparse.csr_array(coefficients.cpu().numpy()), "ridge": self._ridge.cpu().numpy()}
            self._take_svm(coefficients)

        def opinions(rows: np.ndarray) -> Opinions:
            points = train.take(rows)
            found = self._neighbours(points, Nearest(near.closeness[rows], near.rows[rows]), rows)
            if siblings:
                return self._among_siblings(points, found, held_out[rows])
            return self._stack(points, [margins[rows], scores[rows]], found, None)

        return opinions

    def __call__(self, new: Points) -> Opinions:
        scores, near = self._blanks(new.vectors.shape[0])
        homes = self._regions.homes(new.vectors)
        for region in np.unique(homes):
            self._compare(region, new, np.flatnonzero(homes == region), scores, near)
        found = self._neighbours(new, near, None)
        if self._siblings:
            return self._among_siblings(new, found, None)
        margins = SparseRows(new.vectors, self._device) @ self._svm + self._intercepts
        return self._stack(new, [margins, scores], found, None)

    def get_state(self) -> State:
        return self._state

    def set_state(self, state: State) -> None:
        self._state, self._regions = state, Regions(self._train.vectors, state["regions"], self._device)
        self._index = None if state["postings"] is None else PrunedIndex(self._train.vectors, state["postings"])
        if self._siblings:
            self._siblings.weights = state["siblings"]
        else:
            self._ridge = torch.as_tensor(state["ridge"], device=self._device)
            self._take_svm(torch.as_tensor(state["svm"].toarray(), device=self._device))

    def _fit_regions(self) -> tuple[Tensor, Nearest]:
        """Kernel ridge in each region. Returns every training document's held-out scores and its neighbours there."""
        train, members = self._train, self._regions.members
        scores, near = self._blanks(train.vectors.shape[0])
        homes, self._ridge = self._regions.homes(train.vectors), scores.new_empty(*members.shape, scores.shape[1])

        def compare_within(region: int, at_home: np.ndarray, gram: Tensor, part: np.ndarray) -> None:
            rows = members[region]
            points = train.take(rows[part])
            cosines, own = self._regions.products(region)(points.vectors), part[at_home[part]]
            if not self._siblings:
                gram[part] = self._kernel(cosines, points, rows)
            found = nearest_in(cosines[at_home[part]], own)
            near.closeness[rows[own]], near.rows[rows[own]] = found.closeness, rows[found.rows]

        for region, rows in enumerate(track(members, "comparing documents")):
            at_home = homes[rows] == region
            # With no kernel to fit, a region needs only its own documents' neighbours.
            places = np.flatnonzero(at_home) if self._siblings else np.arange(len(rows))
            gram = scores.new_empty(0 if self._siblings else len(rows), len(rows))
            self._regions.products(region)  # Made once, before the threads ask for it.
            side_by_side(partial(compare_within, region, at_home, gram), [*_chunks(places)], self._device)
            if not self._siblings:
                left_out, self._ridge[region] = fit_kernel_ridge(gram, self._dense_gold(rows), _RIDGE)
                scores[rows[at_home]] = left_out[at_home]
            # Those for whom their region had no room are new to it.
            self._compare(region, train, np.setdiff1d(np.flatnonzero(homes == region), rows), scores, near)
        return scores, near

    def _blanks(self, count: int) -> tuple[Tensor, Nearest]:
        """Made up front: small results kept between the chunks' large scratch arrays would pin gigabytes of heap."""
        shape = (count, min(neighbours.COUNT, self._regions.members.shape[1]))
        scores = torch.empty(count, 0 if self._siblings else self._gold.shape[1], device=self._device)
        return scores, Nearest(np.empty(shape, np.float32), np.empty(shape, np.int64))

    def _compare(self, region: int, new: Points, rows: np.ndarray, scores: Tensor, near: Nearest) -> None:
        """Fill in `rows`, which are new to the region."""
        members = self._regions.members[region]
        for part in _chunks(rows):
            points = new if len(part) == new.vectors.shape[0] else new.take(part)
            cosines = self._regions.products(int(region))(points.vectors)
            if not self._siblings:
                # A float32 sum rounds by the batch's size, which would part labels that a small corpus leaves tied.
                real = torch.float64 if len(members) <= _SMALL_CORPUS else torch.float32
                scores[part] = (self._kernel(cosines, points, members).to(real) @ self._ridge[region].to(real)).float()
            found = nearest_in(cosines)
            near.closeness[part], near.rows[part] = found.closeness, members[found.rows]

    def _kernel(self, lexical: Tensor, points: Points, members: np.ndarray) -> Tensor:
        """Quadratic in the sparse vectors and Gaussian in the embeddings, plus a constant for the intercept."""
        kernel = torch.addcmul(lexical, lexical, lexical).mul_(0.5)
        if self._embeddings is not None:
            cosines = torch.as_tensor(points.embeddings, device=self._device) @ self._embeddings[members].T
            kernel = (kernel + torch.exp(2 * (cosines - 1)) * (1 + lexical)) / 3
        return kernel.add_(svm.INTERCEPT)

    def _neighbours(self, points: Points, in_region: Nearest, own: np.ndarray | None) -> list[Nearest]:
        """For each kind of vector. Embeddings are searched exactly, which costs less than making them."""
        found = [self._index.improve(in_region, points.vectors, own) if self._index else in_region]
        if self._embeddings is not None:
            embedded = torch.as_tensor(points.embeddings, device=self._device)
            parts = [
                nearest_in(embedded[rows] @ self._embeddings.T, None if own is None else own[rows])
                for rows in _chunks(np.arange(len(embedded)))
            ]
            found.append(Nearest(*map(np.concatenate, zip(*parts, strict=True))))
        return found

    def _among_siblings(self, points: Points, found: list[Nearest], held_out: sparse.csr_array | None) -> Opinions:
        assert self._siblings is not None
        rows = np.hstack([near.rows for near in found])
        shares = np.hstack([neighbours.weights(near.closeness, 2) / len(found) for near in found])
        starts = np.arange(len(rows) + 1) * rows.shape[1]
        votes = sparse.csr_array((shares.ravel(), rows.ravel(), starts), (len(rows), self._gold.shape[0])) @ self._gold
        labels, margins = self._siblings(points.vectors, votes, held_out)
        return self._stack(points, [torch.as_tensor(margins)], found, labels)

    def _stack(
        self, points: Points, signals: list[Tensor], found: list[Nearest], labels: np.ndarray | None
    ) -> Opinions:
        for near in found:
            signals += neighbours.votes(near, self._gold, labels)
        if self._names is not None:
            signals += map(torch.as_tensor, self._names(points, labels))
        candidates = None if labels is None else torch.as_tensor(labels, device=self._device)
        return Opinions(candidates, torch.stack([part.to(self._device) for part in signals], 1).mT)

    def _dense_gold(self, rows: np.ndarray | slice) -> Tensor:
        return torch.as_tensor(self._gold[rows].toarray(), device=self._device)

    def _take_svm(self, coefficients: Tensor) -> None:
        """A run holds the dual coefficients, which are far smaller than the weights."""
        self._svm = SparseRows(self._train.vectors.T.tocsr(), self._device) @ coefficients
        self._intercepts = svm.INTERCEPT * coefficients.double().sum(0).float()


class _NameMatches:
    """The cosines with the labels' names, and the share of each name that a text contains, however long it is."""

    def __init__(self, names: Points) -> None:
        self._embeddings, tables = names.embeddings, (names.vectors, names.vectors.power(2))
        self._by_term, self._pairs = [table.T.tocsr() for table in tables], [*map(PairProducts, tables)]

    def __call__(self, points: Points, labels: np.ndarray | None) -> list[np.ndarray]:
        texts = (points.vectors, points.vectors.sign())
        if labels is None:
            matches = [dense_product(text, table) for text, table in zip(texts, self._by_term, strict=True)]
        else:
            matches = [products(text, labels) for text, products in zip(texts, self._pairs, strict=True)]
        if self._embeddings is not None and points.embeddings is not None:
            if labels is None:
                matches.append((torch.as_tensor(points.embeddings) @ torch.as_tensor(self._embeddings).T).numpy())
            else:
                pairs = zip(labels, points.embeddings, strict=True)
                matches.append(np.stack([self._embeddings[own] @ embedding for own, embedding in pairs]))
        return matches


def _chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK))
