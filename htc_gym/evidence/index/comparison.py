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
        self.points, self.state, self.device = points, state, device
        self.embeddings = None if points.embeddings is None else torch.as_tensor(points.embeddings, device=device)
        self.is_inverted = state["regions"] is None
        postings = None if self.is_inverted else state["postings"]
        self.pruned = None if postings is None else PrunedIndex(points.vectors, postings, state["compared"])

    @cached_property
    def regions(self) -> Regions:
        return Regions(self.points.vectors, self.state["regions"], self.device)

    @classmethod
    def fit(cls, points: Points, region_size: int | None, device: torch.device) -> "TrainingIndex":
        """Without a size of region, the index is inverted."""
        if region_size is None:
            return cls(points, {"regions": None, "postings": postings_of(points.vectors)}, device)
        regions = fit_regions(points.vectors, region_size)
        postings = PrunedIndex(points.vectors).postings if len(regions["members"]) > 1 else None
        return cls(points, {"regions": regions, "postings": postings, "compared": COMPARED}, device)

    def extended(self, new: Points, change: Change) -> "TrainingIndex":
        """Return an index with these documents after the others. They are over the terms that `change` gives."""
        vectors = sparse.vstack([change.widen(self.points.vectors), new.vectors], format="csr")
        embedded = [part for part in (self.points.embeddings, new.embeddings) if part is not None]
        state = self.state | {"regions": None if self.is_inverted else self.regions.extended(new.vectors, change.terms)}
        if state["postings"] is not None:
            added = postings_of(new.vectors) if self.is_inverted else added_postings(new.vectors)
            state["postings"] = sparse.hstack([change.widen_rows(state["postings"]), added], format="csr")
        return TrainingIndex(Points(vectors, np.vstack(embedded) if embedded else None), state, self.device)


class Comparison:
    """The cosines of N documents with the training documents of their regions, and the neighbours among those.

    The cosines are too large to keep. Whoever asks for them also finds the neighbours, so each is computed only once.
    If `points` are those of the index itself, no document is its own neighbour.
    """

    def __init__(self, index: TrainingIndex, points: Points) -> None:
        self.points, self._index, self.is_held_out = points, index, points is index.points
        if index.is_inverted:
            return
        self.homes = index.regions.homes(points.vectors)  # (N,): each document's nearest region
        # Allocated at once: small results kept between large scratch arrays would pin gigabytes of heap.
        shape = (len(self.homes), min(NEIGHBOURS, index.regions.members.shape[1]))
        self._in_region = Nearest(np.empty(shape, np.float32), np.empty(shape, np.int64))
        self.pending = np.ones(len(self.homes), bool)  # The documents whose neighbours have not been found yet

    def by_region(self, rows: np.ndarray) -> Iterator[tuple[int, list[np.ndarray]]]:
        """Group rows by their nearest region, and split each group into chunks that suit `cosines`."""
        homes = self.homes[rows]
        for region in sorted(set(homes.tolist())):
            self._index.regions.products(region)  # Built now, before several threads can ask for it.
            yield region, chunks(rows[homes == region], CHUNK)

    def cosines(self, region: int, rows: np.ndarray) -> Tensor:
        """Return the `(rows, members)` cosines of the sparse vectors with those of a region's members."""
        members, vectors = self._index.regions.members[region], self.points.vectors
        cosines = self._index.regions.products(region)(vectors if len(self.homes) == 1 else vectors[rows])
        if self.is_held_out:
            at_home = self.homes[rows] == region
            rows, own = rows[at_home], np.searchsorted(members, rows[at_home]).clip(max=len(members) - 1)
            found = nearest_in(cosines[at_home], np.where(members[own] == rows, own, -1))
        else:
            found = nearest_in(cosines)
        self._in_region.closeness[rows], self._in_region.rows[rows] = found.closeness, members[found.rows]
        self.pending[rows] = False
        return cosines

    def nearest(self, rows: np.ndarray, points: Points) -> list[Nearest]:
        """Return the neighbours of these rows, whose points are given, by sparse vector and then by any embedding."""
        index, own = self._index, rows if self.is_held_out else None
        if index.is_inverted:
            found = [find_neighbours(index.points.vectors, index.state["postings"], points.vectors, own)]
        else:
            for region, parts in self.by_region(rows[self.pending[rows]]):
                for part in parts:
                    self.cosines(region, part)
            in_region = Nearest(self._in_region.closeness[rows], self._in_region.rows[rows])
            found = [index.pruned.improve(in_region, points.vectors, own) if index.pruned else in_region]
        if index.embeddings is not None:
            # Embeddings are searched exactly, which costs less than making them did.
            embedded = torch.as_tensor(points.embeddings, device=index.device)
            exact = [
                nearest_in(embedded[part] @ index.embeddings.T, None if own is None else own[part])
                for part in chunks(np.arange(len(rows)), CHUNK)
            ]
            found.append(Nearest(*map(np.concatenate, zip(*exact, strict=True))))
        return found
