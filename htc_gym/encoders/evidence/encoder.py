"""`evidence`: a list of signals, a blend that picks each document's shortlist, and a calibrator."""

import copy
import math
from collections.abc import Callable, Iterator
from itertools import chain
from typing import TypeVar

import numpy as np
import torch
from gymnasium import spaces
from scipy import sparse, special
from torch import Tensor

from htc_gym.corpus import Documents, Split, matrix_digest
from htc_gym.encoders.base import Features
from htc_gym.encoders.cache import cached, encoders_digest
from htc_gym.encoders.evidence.blend import SignalScores, fit_blend, narrow, score_batch
from htc_gym.encoders.evidence.calibrator import FEWEST_DOCUMENTS, MOST_PAIRS, Calibrator
from htc_gym.encoders.evidence.comparison import TrainingIndex
from htc_gym.encoders.evidence.featurizer import Featurizer, Points, fit_vectorisers, restore_vectoriser
from htc_gym.encoders.evidence.growing import distinct, grow, merge_copies
from htc_gym.encoders.evidence.matching import label_texts
from htc_gym.encoders.evidence.migration import from_format_1
from htc_gym.encoders.evidence.plan import EvidenceOptions, make_plan
from htc_gym.encoders.evidence.salience import fit_salient
from htc_gym.encoders.evidence.shortlist import (
    ANCESTOR,
    COUNTED_FACTS,
    PARENT,
    Shortlister,
    Shortlists,
    concatenate,
)
from htc_gym.encoders.evidence.signals import SIGNALS
from htc_gym.encoders.evidence.signals.base import Batch, Signal, TrainingSet
from htc_gym.encoders.evidence.threads import map_in_threads, workers
from htc_gym.encoders.networks.base import weights_of
from htc_gym.encoders.transformer.embedder import EmbeddingEncoder
from htc_gym.encoders.vectoriser import Vectoriser
from htc_gym.runs.store import State
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.arrays import Array, as_numpy, chunks, csr_of
from htc_gym.utils.devices import has_float64, resolve_device, seeded
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import track

_BLEND_PAIRS = 300_000
_CANDIDATES_A_PLACE = 4
# With many documents, what the calibrator can learn of single labels outweighs the harm to those that have none.
_WELL_COVERED, _WELL_COVERED_BY_MANY, _MANY_DOCUMENTS = 0.95, 0.9, 10_000
_MOST_UNLABELLED, _MOST_DEV = 20_000, 2000
_SCORED_AT_ONCE, _LISTS = 2048, 128

T = TypeVar("T")
_Chances = tuple[np.ndarray, np.ndarray]
"""The labels of some shortlists, end to end, and their chances."""


class EvidenceEncoder(EmbeddingEncoder):
    """Gives each label's chance, never above a parent's. Labels off a document's shortlist get 0."""

    Options = EvidenceOptions
    cached = gives_shortlists = True
    needs_labels = False

    def __init__(self, taxonomy: Taxonomy, options: dict, device: str) -> None:
        super().__init__(taxonomy, options, device)
        chosen = resolve_device(device)
        # Parts of this need float64, which Apple's GPUs lack.
        self._device = chosen if has_float64(chosen) else torch.device("cpu")

    def _reading(self) -> tuple[int | None, int | None, bool]:
        return self.options.max_tokens, 0, False

    def fit(self, train: Split) -> Features:
        if self._embedder and train.documents.kind != "texts":
            raise InputError(f"{self.options.model} reads texts, but these documents are vectors. Use `evidence` alone")
        # Copies of a document become one, or each would see its own labels through the others.
        closed = self.taxonomy.close(train.gold)
        kept, copy_of, keys, gold = merge_copies(train.documents, closed)
        documents = train.documents.take(kept)
        plan = make_plan(self.options, self.taxonomy, documents, closed)
        self._state: State = {"gold": gold, "keys": keys, "shortlist": plan.shortlist, "among_siblings": plan.narrows}

        unlabelled = self._sample(self.unlabelled) if self.unlabelled and documents.kind == "texts" else None
        others = (unlabelled.full_texts() if unlabelled else [], label_texts(self.taxonomy))
        if plan.region is None and documents.kind == "texts":
            vectorisers, vectors = fit_salient(documents, gold, plan.vocabulary, self.token_rules, *others)
        else:
            vectorisers, vectors = fit_vectorisers(documents, plan.vocabulary, self.token_rules, *others)
        embeddings = self._embedder.embed_cached(train.documents)[kept] if self._embedder else None
        index = TrainingIndex.fit(Points(vectors, embeddings), plan.region, self._device)
        self._set_training_set(index, vectorisers)
        self._train.unlabelled = (unlabelled and self._points(unlabelled)) or None
        if self.dev is not None:
            rows = np.random.default_rng(0).permutation(len(self.dev))[:_MOST_DEV]
            self._train.dev = self._points(self.dev.documents.take(rows)), self.dev.gold[rows]
        return self._fit_signals(documents, {})[copy_of]

    def updated(self, changed: Split) -> "EvidenceEncoder | None":
        """The blend and the calibrator stay as they are, except in a corpus so small that fitting takes no time."""
        if any(type(signal).update is Signal.update for signal in self._signals):
            return None
        new, state = copy.copy(self), self._state
        keys = state.get("keys", np.zeros(state["gold"].shape[0], np.uint64))
        index, featurizer, gold, keys, change = grow(self._train, keys, changed)
        new._state = state | {"gold": gold, "keys": keys}
        new._set_training_set(index, featurizer.vectorisers)
        is_small = gold.shape[0] < FEWEST_DOCUMENTS or not state["gold"].shape[0]
        new._signals = []
        for old in self._signals:
            if not (is_small and _can_refit(old)):
                new._signals.append(type(old)(new._train))
                new._signals[-1].update(old, change)
        if is_small:
            new._fit_signals(_vectors_only(index), {signal.name: signal for signal in new._signals})
        else:
            new._shortlister = Shortlister(self.taxonomy, gold, state["blend"], self.shortlist_size, self._device)
        return new

    def transform(self, documents: Documents) -> Features:
        return self._as_features(self._score_new(documents, lambda _, scores: self._calibrate(scores)))

    def transform_with_ranking(self, documents: Documents) -> tuple[Features, np.ndarray]:
        """A label is ranked by the blend. One that the blend has not scored is ranked by its name or its frequency."""
        shares = (self._train.gold.sum(axis=0) + 1) / (self._train.gold.shape[0] + 2)

        def rank(batch: Batch, scores: SignalScores) -> list[tuple[list[_Chances], np.ndarray]]:
            rough = special.expit(self._shortlister.blend(scores.values).cpu().double().numpy())
            if batch.candidates is not None:
                guesses = (guess for signal in self._signals if (guess := signal.chances(batch)) is not None)
                others = next(guesses, np.tile(shares, (len(rough), 1))) * rough.min(1, keepdims=True)
                np.put_along_axis(others, batch.candidates, rough, axis=1)
                rough = others
            return [(self._calibrate(scores), rough)]

        chances, rough = zip(*self._score_new(documents, rank), strict=True)
        return self._as_features(list(chain.from_iterable(chances))), np.vstack(rough)

    def held_out(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """A run keeps its training vectors but not their held-out scores, so the signals are fitted to them again."""
        train, vectors = self._train, self._train.index.points.vectors

        def compute() -> State:
            batch = Batch.of(_vectors_only(train.index), train.index.points, train.index)
            signals = [type(signal)(train) if _can_refit(signal) else signal for signal in self._signals]
            self._fit_in_order(signals, _can_refit, batch)
            scored = self._in_parts(
                lambda rows: self._calibrate(score_batch(signals, batch.take(rows), held_out=True)), batch.rows
            )
            return {"evidence": self._as_features(list(scored))}

        # The blend's weights stand for the embeddings and the options, since any change in those moves them.
        key = [
            encoders_digest(),
            self._state["blend"].tolist(),
            *(matrix_digest(part).hex() for part in (vectors, train.gold)),
        ]
        return cached("HeldOutEvidence", key, compute)["evidence"], train.gold >= 0.5

    @property
    def training_set(self) -> TrainingSet:
        return self._train

    def spaces(self) -> dict[str, spaces.Box]:
        return {"document": spaces.Box(0, 1, (len(self.taxonomy),), np.float32)}

    def get_state(self) -> State:
        index, vectorisers = self._train.index, [vectoriser.state for vectoriser in self._train.featurizer.vectorisers]
        inputs = {"vectorisers": vectorisers, "train": index.points, "index": index.state}
        signals = {signal.name: signal.get_state() for signal in self._signals}
        return self._state | inputs | {"signals": signals, "calibrator": weights_of(self._calibrator)}

    def set_state(self, state: State) -> None:
        state = self._state = state if "index" in state else from_format_1(state)
        index = TrainingIndex(Points(*state["train"]), state["index"], self._device)
        self._set_training_set(index, [restore_vectoriser(part) for part in state["vectorisers"]])
        kinds = {kind.name: kind for kind in SIGNALS}
        self._signals = [kinds[name](self._train) for name in state["signals"]]
        for signal in self._signals:
            signal.set_state(state["signals"][signal.name])
        self._shortlister = Shortlister(self.taxonomy, state["gold"], state["blend"], state["shortlist"], self._device)
        self._calibrator = Calibrator.restore(state["calibrator"]).to(self._device)

    def _set_training_set(self, index: TrainingIndex, vectorisers: list[Vectoriser]) -> None:
        state, self.shortlist_size = self._state, self._state["shortlist"]
        count = min(_CANDIDATES_A_PLACE * self.shortlist_size, len(self.taxonomy)) if state["among_siblings"] else None
        self._train = TrainingSet(
            self.taxonomy,
            state["gold"],
            index,
            Featurizer(vectorisers, self._embedder),
            count,
            fine_tune=self.options.fine_tune,
        )

    def _sample(self, documents: Documents) -> Documents:
        """Return as many distinct unlabelled texts as are worth their time."""
        return documents.take(distinct(documents)[0][:_MOST_UNLABELLED])

    def _points(self, documents: Documents) -> Points:
        embeddings = self._embedder.embed_cached(documents) if self._embedder else None
        return self._train.featurizer.transform(documents, embeddings)

    def _score_new(self, documents: Documents, finish: Callable[[Batch, SignalScores], list[T]]) -> list[T]:
        embeddings = self._embedder.embed(documents) if self._embedder else None

        def score(rows: np.ndarray) -> list[T]:
            part = documents if len(rows) == len(documents) else documents.take(rows)
            points = self._train.featurizer.transform(part, None if embeddings is None else embeddings[rows])
            batch = Batch.of(part, points, self._train.index)
            return finish(batch, score_batch(self._signals, batch, held_out=False))

        return list(self._in_parts(score, np.arange(len(documents))))

    def _fit_signals(self, documents: Documents, fitted: dict[str, Signal]) -> sparse.csr_array:
        """Fit all that is not yet `fitted` to the training set, and return the held-out evidence of its rows."""
        train = self._train
        batch = Batch.of(documents, train.index.points, train.index)
        kinds = [
            kind for kind in SIGNALS if kind.name in fitted or (len(documents) if kind.uses_labels else not fitted)
        ]
        kinds = [kind for kind in kinds if kind.name in fitted or documents.kind == "texts" or not kind.needs_texts]
        self._signals = [signal for kind in kinds if (signal := fitted.get(kind.name) or kind(train)).applies()]
        self._fit_in_order(self._signals, lambda signal: signal.name not in fitted, batch)
        train.unlabelled = train.dev = None
        if len(documents):
            return self._fit_on_held_out(lambda rows: score_batch(self._signals, batch.take(rows), held_out=True))
        # The blend's weights are its priors, and scoring one text shows which columns they are for.
        (scores,) = self._score_new(Documents([""], [""]), lambda _, scores: [scores])
        blend = self._state["blend"] = fit_blend(scores, np.zeros((0, 0)))
        self._shortlister = Shortlister(self.taxonomy, train.gold, blend, self.shortlist_size, self._device)
        self._new_calibrator(next(self._shortlists(scores)).features.shape[2])
        return self._as_features([])

    def _fit_in_order(self, signals: list[Signal], is_due: Callable[[Signal], bool], batch: Batch) -> None:
        for place, signal in enumerate(signals):
            if is_due(signal):
                if signal.needs_candidates and batch.candidates is None:
                    self._narrow(signals[:place], batch)
                signal.fit(batch)

    def _narrow(self, signals: list[Signal], batch: Batch) -> None:
        batch.adopt([*self._in_parts(lambda rows: [narrow(signals, batch.take(rows))], batch.rows)])

    def _new_calibrator(self, features: int) -> None:
        with seeded(0, torch.device("cpu")):
            self._calibrator = Calibrator(len(self.taxonomy), features).to(self._device)

    def _fit_on_held_out(self, score: Callable[[np.ndarray], SignalScores]) -> sparse.csr_array:
        """Fit the blend and the calibrator to the held-out scores of training rows. Return those rows' evidence."""
        gold, rows = self._train.gold, np.arange(self._train.gold.shape[0])
        sample = score(rows[: 1 + _BLEND_PAIRS // (self._train.candidates or len(self.taxonomy))])
        targets = gold[: len(sample.values)].toarray() if sample.labels is None else _gold_at(gold, sample.labels)
        blend = self._state["blend"] = fit_blend(sample, targets)
        self._shortlister = Shortlister(self.taxonomy, gold, blend, self.shortlist_size, self._device)
        # The calibrator learns from the first documents. To it the rest are new.
        first, rest = np.split(rows, [MOST_PAIRS // self.shortlist_size])
        lists = concatenate(self._in_parts(lambda part: [*self._shortlists(score(part))], first), len(first))
        # While many labels have no documents, a label's count gives away which documents have it.
        enough = _WELL_COVERED if len(rows) < _MANY_DOCUMENTS else _WELL_COVERED_BY_MANY
        hidden = None if self._train.coverage > enough else slice(len(blend) - 1, len(blend) - 1 + COUNTED_FACTS)
        with seeded(0, torch.device("cpu")), torch.enable_grad():
            self._calibrator = Calibrator.for_lists(len(self.taxonomy), lists).to(self._device)
            targets_listed = torch.as_tensor(_gold_at(gold, lists.labels), device=self._device)
            logits = self._calibrator.fit(lists, targets_listed, hidden)
        chances = [self._chances(lists.take(part), logits[part]) for part in torch.arange(len(first)).split(_LISTS)]
        del lists
        return self._as_features([*chances, *self._in_parts(lambda part: self._calibrate(score(part)), rest)])

    def _shortlists(self, scores: SignalScores) -> Iterator[Shortlists]:
        """Shortlist the documents in batches that fit a CPU's cache."""
        values, labels = as_numpy(scores.values), None if scores.labels is None else as_numpy(scores.labels)
        for part in (slice(at, at + _LISTS) for at in range(0, len(values), _LISTS)):
            yield self._shortlister(values[part], None if labels is None else labels[part])

    def _calibrate(self, scores: SignalScores) -> list[_Chances]:
        return [self._chances(lists, self._calibrator.correct(lists)) for lists in self._shortlists(scores)]

    def _in_parts(self, work: Callable[[np.ndarray], list[T]], rows: np.ndarray) -> Iterator[T]:
        """Signals are cheaper in large batches, so parts are as large as memory and the number of workers allow."""
        count = workers()
        step = count * _SCORED_AT_ONCE * (2 if self._state["among_siblings"] else 1)
        for turn in track(chunks(rows, step), "weighing evidence") if len(rows) > 2 * step else chunks(rows, step):
            parts = [turn] if len(turn) <= _LISTS else np.array_split(turn, min(count, math.ceil(len(turn) / _LISTS)))
            yield from chain.from_iterable(map_in_threads(work, parts, self._device))

    def _chances(self, lists: Shortlists, logits: Array) -> _Chances:
        size, relations, own = logits.shape[1], as_numpy(lists.relations), as_numpy(logits).ravel()
        lower, upper = np.divmod(np.flatnonzero((relations == PARENT) | (relations == ANCESTOR)), size)
        capped = own.copy()
        np.minimum.at(capped, lower, own[upper + lower - lower % size])
        # No probability is exactly 0, so that every row keeps one entry for each place on its shortlist.
        return as_numpy(lists.labels).astype(np.int32).ravel(), special.expit(np.maximum(capped, -60))

    def _as_features(self, chances: list[_Chances]) -> sparse.csr_array:
        none = (np.zeros(0, np.int32), np.zeros(0, np.float32))
        labels, values = map(np.concatenate, zip(none, *chances, strict=True))
        starts = np.arange(0, len(values) + 1, self.shortlist_size)
        return csr_of(values, labels, starts, len(self.taxonomy))


def _can_refit(signal: Signal) -> bool:
    """Whether the signal learns from labels, and can do so again from the vectors that a run keeps."""
    return signal.uses_labels and not signal.needs_texts


def _gold_at(gold: sparse.csr_array, labels: Tensor) -> np.ndarray:
    """Return the gold of the first N documents, at the `(N, K)` labels that are given for them."""
    return gold[np.arange(len(labels))[:, None], labels.cpu().numpy().copy()].toarray()


def _vectors_only(index: TrainingIndex) -> Documents:
    return Documents([""] * index.points.vectors.shape[0], vectors=index.points.vectors)
