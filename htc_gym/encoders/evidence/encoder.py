"""The encoder itself: documents to signals, to a shortlist, to calibrated chances."""

import math
from collections.abc import Callable, Hashable, Iterator
from itertools import chain
from typing import TypeVar

import numpy as np
import torch
from gymnasium import spaces
from pydantic import PositiveInt
from scipy import sparse, special
from torch import Tensor

from htc_gym.corpus import Documents, Split
from htc_gym.encoders.base import Encoder, Features
from htc_gym.encoders.evidence.calibrator import MOST_PAIRS, Calibrator
from htc_gym.encoders.evidence.regions import Points
from htc_gym.encoders.evidence.shortlist import ANCESTOR, PARENT, Shortlister, Shortlists, fit_blend, shortlist_size
from htc_gym.encoders.evidence.siblings import SiblingModels
from htc_gym.encoders.evidence.signals import Opinions, Signals
from htc_gym.encoders.evidence.threads import side_by_side, workers
from htc_gym.encoders.networks.base import load_weights, weights_of
from htc_gym.encoders.transformer.embedder import Embedder
from htc_gym.encoders.vectoriser import Vectoriser, transform_all, unit_rows
from htc_gym.runs.store import State
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.devices import resolve_device, seeded
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import track
from htc_gym.utils.validation import Settings

_BLEND_PAIRS = 300_000
# Past either, arrays of terms or documents by labels take gigabytes, and labels are trained among their siblings.
_MOST_LABELS, _MOST_PAIRS = 1500, 40_000_000
_CANDIDATES_A_PLACE = 4
_OPINIONS, _LISTS = 1024, 128

T = TypeVar("T")
_Chances = tuple[np.ndarray, np.ndarray]
"""The labels of some shortlists, end to end, and their chances."""


class EvidenceEncoder(Encoder):
    """Gives each label's chance, never above a parent's. Labels off a document's shortlist get 0."""

    class Options(Settings):
        model: str | None = None
        max_tokens: PositiveInt = 256
        vocabulary: PositiveInt = 100_000
        kernel_documents: PositiveInt = 4096
        among_siblings: bool | None = None
        shortlist: PositiveInt | None = None

    cached = True

    def __init__(self, taxonomy: Taxonomy, options: dict, device: str) -> None:
        super().__init__(taxonomy, options, device)
        chosen = resolve_device(device)
        # Parts of this need float64, which Apple's GPUs lack.
        self._device = torch.device("cpu") if chosen.type == "mps" else chosen
        model = self.options.model
        self._embedder = None if model is None else Embedder(model, self.options.max_tokens, 0, False, chosen)

    @property
    def shortlist_size(self) -> int:
        return self._state["shortlist"]

    def fit(self, train: Split) -> Features:
        if self._embedder and train.documents.kind != "texts":
            raise InputError(f"{self.options.model} reads texts, but these documents are vectors. Use `evidence` alone")
        # Copies of a document become one, or each would see its own labels through the others.
        kept, copy_of = _distinct(train.documents)
        shares = sparse.csr_array((1 / np.bincount(copy_of)[copy_of], (copy_of, np.arange(len(train)))))
        closed = self.taxonomy.close(train.gold)
        gold = (shares @ closed).astype(np.float32)
        size = min(self.options.shortlist or shortlist_size(closed), len(self.taxonomy))
        among_siblings = self.options.among_siblings
        if among_siblings is None:
            among_siblings = len(self.taxonomy) > _MOST_LABELS or len(kept) * len(self.taxonomy) > _MOST_PAIRS
        self._state: State = {"gold": gold, "shortlist": size, "among_siblings": among_siblings}
        self._state |= self._fit_points(train.documents, kept)

        self._prepare_signals()
        opinions_on = self._signals.fit(self.options.kernel_documents)
        sample = np.arange(min(len(kept), 1 + _BLEND_PAIRS // (self._candidates() or len(self.taxonomy))))
        labels, values = opinions_on(sample)
        self._state["blend"] = fit_blend(values, gold[sample].toarray() if labels is None else _picked(gold, labels))
        self._prepare_shortlister()
        # The calibrator learns from the first documents. To it the rest are new.
        taught, rest = np.split(np.arange(len(kept)), [MOST_PAIRS // size])
        lists = _collect(self._in_parts(lambda rows: [*self._shortlists(opinions_on(rows))], taught), len(taught))
        with seeded(0, torch.device("cpu")), torch.enable_grad():
            self._calibrator = Calibrator(len(self.taxonomy), lists.features.shape[2]).to(self._device)
            logits = self._calibrator.fit(lists, torch.as_tensor(_picked(gold, lists.labels), device=self._device))
        chances = [self._chances(lists.take(rows), logits[rows]) for rows in torch.arange(len(taught)).split(_LISTS)]
        del lists
        chances += self._in_parts(lambda rows: self._judge(opinions_on(rows)), rest)
        return self._as_features(chances)[copy_of]

    def transform(self, documents: Documents) -> Features:
        embeddings = self._embedder.embed(documents) if self._embedder else None

        def judge(rows: np.ndarray) -> list[_Chances]:
            part = documents if len(rows) == len(documents) else documents.take(rows)
            points = self._points(part, None if embeddings is None else embeddings[rows])
            return self._judge(self._signals(points))

        return self._as_features(list(self._in_parts(judge, np.arange(len(documents)))))

    def spaces(self) -> dict[str, spaces.Box]:
        return {"document": spaces.Box(0, 1, (len(self.taxonomy),), np.float32)}

    def get_state(self) -> State:
        return self._state | {"signals": self._signals.get_state(), "calibrator": weights_of(self._calibrator)}

    def set_state(self, state: State) -> None:
        self._state = state
        self._vectorisers = [Vectoriser(part) for part in state["vectorisers"]]
        self._prepare_signals()
        self._signals.set_state(state["signals"])
        self._prepare_shortlister()
        with seeded(0, torch.device("cpu")):
            self._calibrator = Calibrator(len(self.taxonomy), len(state["calibrator"]["centre"]))
        load_weights(self._calibrator, state["calibrator"])
        self._calibrator.to(self._device)

    def _fit_points(self, documents: Documents, kept: np.ndarray) -> State:
        """Fit the vectorisers, and return them with the points of the kept documents and of the labels' names."""
        distinct, texts = documents.take(kept), documents.kind == "texts"
        fitted = [
            Vectoriser.fit(distinct, terms, self.options.vocabulary) for terms in ("words", "characters")[: 1 + texts]
        ]
        self._vectorisers = [vectoriser for vectoriser, _ in fitted]
        embeddings = self._embedder.embed_cached(documents)[kept] if self._embedder else None
        names = None
        if texts:
            named = Documents(self.taxonomy.labels, self.taxonomy.names)
            names = self._points(named, self._embedder.embed_cached(named) if self._embedder else None)
        train = Points(_join([vectors for _, vectors in fitted]), embeddings)
        return {"vectorisers": [vectoriser.state for vectoriser in self._vectorisers], "train": train, "names": names}

    def _points(self, documents: Documents, embeddings: np.ndarray | None) -> Points:
        return Points(_join(transform_all(self._vectorisers, documents)), embeddings)

    def _in_parts(self, work: Callable[[np.ndarray], list[T]], rows: np.ndarray) -> Iterator[T]:
        """Signals are cheaper in large batches, so parts are as large as memory and the number of workers allow."""
        count = workers(self._device)
        step = count * _OPINIONS * (4 if self._state["among_siblings"] else 1)
        starts = range(0, len(rows), step)
        for start in track(starts, "weighing evidence") if len(starts) > 2 else starts:
            turn = rows[start : start + step]
            parts = np.array_split(turn, min(count, math.ceil(len(turn) / _LISTS)))
            yield from chain.from_iterable(side_by_side(work, parts, self._device))

    def _shortlists(self, opinions: Opinions) -> Iterator[Shortlists]:
        """In batches that fit a CPU's cache."""
        labels, values = opinions
        for part in (slice(at, at + _LISTS) for at in range(0, len(values), _LISTS)):
            yield self._shortlister(Opinions(None if labels is None else labels[part], values[part]))

    @torch.inference_mode()
    def _judge(self, opinions: Opinions) -> list[_Chances]:
        return [self._chances(lists, self._calibrator(lists)) for lists in self._shortlists(opinions)]

    def _candidates(self) -> int | None:
        """How many labels a document's signals cover, if not all."""
        state = self._state
        return min(_CANDIDATES_A_PLACE * state["shortlist"], len(self.taxonomy)) if state["among_siblings"] else None

    def _prepare_signals(self) -> None:
        state, candidates = self._state, self._candidates()
        names = state["names"] and Points(*state["names"])
        siblings = SiblingModels(self.taxonomy, state["gold"], candidates) if candidates else None
        self._signals = Signals(Points(*state["train"]), state["gold"], names, siblings, self._device)

    def _prepare_shortlister(self) -> None:
        state = self._state
        self._shortlister = Shortlister(self.taxonomy, state["gold"], state["blend"], state["shortlist"], self._device)

    def _chances(self, lists: Shortlists, logits: Tensor) -> _Chances:
        above = (lists.relations == PARENT) | (lists.relations == ANCESTOR)
        lower, upper = torch.nonzero(above.flatten(0, 1), as_tuple=True)
        upper = upper + lower - lower % logits.shape[1]
        capped = logits.flatten().scatter_reduce(0, lower, logits.take(upper), "amin")
        # Never 0, so that every row keeps one entry for each place on its shortlist.
        chances = special.expit(capped.clamp(min=-60).cpu().numpy())  # torch's rounds by position in the batch.
        return lists.labels.flatten().int().cpu().numpy(), chances

    def _as_features(self, chances: list[_Chances]) -> sparse.csr_array:
        none = (np.zeros(0, np.int32), np.zeros(0, np.float32))
        labels, values = map(np.concatenate, zip(none, *chances, strict=True))
        starts = np.arange(0, len(values) + 1, self.shortlist_size)
        return sparse.csr_array((values, labels, starts), (len(starts) - 1, len(self.taxonomy)))


def _picked(gold: sparse.csr_array, labels: Tensor) -> np.ndarray:
    """The gold of the first documents, at each one's own labels."""
    return gold[np.arange(len(labels))[:, None], labels.cpu().numpy().copy()].toarray()


def _collect(parts: Iterator[Shortlists], count: int) -> Shortlists:
    """Filled in place, for the same reason as the blanks in `Signals`."""
    whole: list[Tensor] = []
    start = 0
    for lists in parts:
        whole = whole or [part.new_empty(count, *part.shape[1:]) for part in lists]
        for kept, part in zip(whole, lists, strict=True):
            kept[start : start + len(part)] = part
        start += len(lists.labels)
    return Shortlists(*whole)


def _join(parts: list[sparse.csr_array]) -> sparse.csr_array:
    return unit_rows(sparse.hstack(parts, format="csr"))


def _distinct(documents: Documents) -> tuple[np.ndarray, np.ndarray]:
    """One row for each distinct document, in random order, and for every document its place among those."""
    keys: list[Hashable]
    if (vectors := documents.vectors) is None:
        keys = [" ".join(text.casefold().split()) for text in documents.full_texts()]
    else:
        columns, values = (np.split(part, vectors.indptr[1:-1]) for part in (vectors.indices, vectors.data))
        keys = [(a.tobytes(), b.tobytes()) for a, b in zip(columns, values, strict=True)]
    first: dict[Hashable, int] = {}
    originals = [first.setdefault(key, row) for row, key in enumerate(keys)]
    kept = np.random.default_rng(0).permutation(list(first.values()))
    places = np.zeros(len(keys), np.int64)
    places[kept] = np.arange(len(kept))
    return kept, places[originals]
