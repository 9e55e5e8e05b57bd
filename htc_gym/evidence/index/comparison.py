"""Comparing documents with the training documents. It is the slowest step, so the signals share its results."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.evidence.change import Change
from htc_gym.evidence.featurizer import Points
from htc_gym.evidence.index.nearest import (
    COMPARED,
    NEIGHBOURS,
    Nearest,
    PrunedIndex,
    added_postings,
    find_neighbours,
    nearest_in,
    postings_of,
)
from htc_gym.evidence.index.regions import Regions, fit_regions
from htc_gym.runs.store import State
from htc_gym.utils.arrays import chunks

# The cosines of this many documents are computed at once.
CHUNK = 256


class TrainingIndex:
    """The distinct training documents, in random order, arranged so that those near a new one are quickly found.

    It has regions with a pruned index between them, or else an inverted index alone.
    """

    def __init__(self, points: Points, state: State, device: torch.device) -> None:
        self.points = points
        self.state = state
        self.device = device
        self.is_inverted = state["regions"] is None
        self.embeddings: Tensor | None = None
        if points.embeddings is not None:
            self.embeddings = torch.as_tensor(points.embeddings, device=device)
        self.pruned: PrunedIndex | None = None  # Only where there are several regions
        if not self.is_inverted and state["postings"] is not None:
            self.pruned = PrunedIndex(points.vectors, state["postings"], state["compared"])

    @cached_property
    def regions(self) -> Regions:
        return Regions(self.points.vectors, self.state["regions"], self.device)

    @classmethod
    def fit(cls, points: Points, region_size: int | None, device: torch.device) -> "TrainingIndex":
        """Index these documents. Without a size of region, the index is inverted."""
        if region_size is None:
            return cls(points, {"regions": None, "postings": postings_of(points.vectors)}, device)
        regions = fit_regions(points.vectors, region_size)
        postings = None
        if len(regions["members"]) > 1:
            postings = PrunedIndex(points.vectors).postings
        return cls(points, {"regions": regions, "postings": postings, "compared": COMPARED}, device)

    def extended(self, new: Points, change: Change) -> "TrainingIndex":
        """Return an index with these documents after the others. They are over the terms that `change` gives."""
        vectors = sparse.vstack([change.widen(self.points.vectors), new.vectors], format="csr")
        embeddings = None
        if self.points.embeddings is not None and new.embeddings is not None:
            embeddings = np.vstack([self.points.embeddings, new.embeddings])

        state = dict(self.state)
        if not self.is_inverted:
            state["regions"] = self.regions.extended(new.vectors, change.terms)
        if state["postings"] is not None:
            added = postings_of(new.vectors) if self.is_inverted else added_postings(new.vectors)
            state["postings"] = sparse.hstack([change.widen_rows(state["postings"]), added], format="csr")
        return TrainingIndex(Points(vectors, embeddings), state, self.device)


class Comparison:
    """The cosines of N documents with the training documents of their regions, and the neighbours among those.

    The cosines are too large to keep. Whoever asks for them also finds the neighbours, so each is computed only once.

    Attributes:
        is_held_out: Whether `points` are those of the index itself. If so, no document is its own neighbour.
        homes: `(N,)`: each document's nearest region. An inverted index has none.
        pending: `(N,)`: the mask of the documents whose neighbours in that region have not been found yet.
    """

    def __init__(self, index: TrainingIndex, points: Points) -> None:
        self.points = points
        self.is_held_out = points is index.points
        self._index = index
        if index.is_inverted:
            return
        self.homes = index.regions.homes(points.vectors)
        self.pending = np.ones(len(self.homes), bool)
        # Allocated at once: small results kept between large scratch arrays would pin gigabytes of heap.
        shape = (len(self.homes), min(NEIGHBOURS, index.regions.members.shape[1]))
        self._in_region = Nearest(np.empty(shape, np.float32), np.empty(shape, np.int64))

    def by_region(self, rows: np.ndarray) -> Iterator[tuple[int, list[np.ndarray]]]:
        """Group rows by their nearest region, and split each group into chunks that suit `cosines`."""
        homes = self.homes[rows]
        for region in sorted(set(homes.tolist())):
            self._index.regions.products(region)  # Built now, before several threads can ask for it.
            yield region, chunks(rows[homes == region], CHUNK)

    def cosines(self, region: int, rows: np.ndarray) -> Tensor:
        """Return the `(rows, members)` cosines of the sparse vectors with those of a region's members."""
        vectors = self.points.vectors
        if len(self.homes) > 1:  # Slicing takes longer than comparing one document does.
            vectors = vectors[rows]
        cosines = self._index.regions.products(region)(vectors)
        self._record_neighbours(region, rows, cosines)
        return cosines

    def nearest(self, rows: np.ndarray, points: Points) -> list[Nearest]:
        """Return the neighbours of these rows, whose points are given, by sparse vector and then by any embedding."""
        own = rows if self.is_held_out else None
        by_vector = self._nearest_by_vector(rows, points.vectors, own)
        if self._index.embeddings is None:
            return [by_vector]
        embeddings = torch.as_tensor(points.embeddings, device=self._index.device)
        return [by_vector, _nearest_by_embedding(embeddings, self._index.embeddings, own)]

    def _record_neighbours(self, region: int, rows: np.ndarray, cosines: Tensor) -> None:
        """Keep the nearest members for those of the rows whose home this region is."""
        members = self._index.regions.members[region]
        if self.is_held_out:
            at_home = self.homes[rows] == region
            rows = rows[at_home]
            positions = np.searchsorted(members, rows).clip(max=len(members) - 1)
            own_columns = np.where(members[positions] == rows, positions, -1)
            near = nearest_in(cosines[at_home], own_columns)
        else:
            near = nearest_in(cosines)
        self._in_region.closeness[rows] = near.closeness
        self._in_region.rows[rows] = members[near.rows]
        self.pending[rows] = False

    def _nearest_by_vector(self, rows: np.ndarray, vectors: sparse.csr_array, own: np.ndarray | None) -> Nearest:
        index = self._index
        if index.is_inverted:
            return find_neighbours(index.points.vectors, index.state["postings"], vectors, own)
        for region, parts in self.by_region(rows[self.pending[rows]]):
            for part in parts:
                self.cosines(region, part)
        in_region = self._in_region.take(rows)
        if index.pruned is None:
            return in_region
        return index.pruned.improve(in_region, vectors, own)


def _nearest_by_embedding(new: Tensor, train: Tensor, own: np.ndarray | None) -> Nearest:
    """Search the training documents' embeddings exactly, which costs less than making the new ones did."""
    parts = []
    for rows in chunks(np.arange(len(new)), CHUNK):
        own_columns = None if own is None else own[rows]
        parts.append(nearest_in(new[rows] @ train.T, own_columns))
    return Nearest.concatenate(parts)
