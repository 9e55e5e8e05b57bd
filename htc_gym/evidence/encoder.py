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
from htc_gym.encoders.networks.base import weights_of
from htc_gym.encoders.transformer.embedder import EmbeddingEncoder
from htc_gym.encoders.vectoriser import Vectoriser
from htc_gym.evidence.blend import SignalScores, fit_blend, narrow, score_batch
from htc_gym.evidence.calibrator import FEWEST_DOCUMENTS, MOST_PAIRS, Calibrator
from htc_gym.evidence.disputes import Disputes
from htc_gym.evidence.featurizer import Featurizer, Points, fit_vectorisers, restore_vectoriser
from htc_gym.evidence.few_labels import FewLabelModel, trust_in_blend
from htc_gym.evidence.growing import distinct, grow, merge_copies
from htc_gym.evidence.index.comparison import TrainingIndex
from htc_gym.evidence.index.regions import WHOLE
from htc_gym.evidence.matching import label_texts
from htc_gym.evidence.migration import from_format_1
from htc_gym.evidence.plan import EvidenceOptions, make_plan
from htc_gym.evidence.salience import fit_salient
from htc_gym.evidence.shortlist import (
    COUNTED_FACTS,
    Shortlister,
    Shortlists,
    concatenate,
)
from htc_gym.evidence.signals import SIGNALS
from htc_gym.evidence.signals.base import Batch, Signal, TrainingSet
from htc_gym.evidence.signals.taxonomy import TaxonomyMatch
from htc_gym.runs.store import State
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.arrays import Array, as_numpy, chunks, csr_of
from htc_gym.utils.devices import has_float64, resolve_device, seeded
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import track
from htc_gym.utils.threads import map_in_threads, workers

_BLEND_PAIRS = 300_000
_CANDIDATES_A_PLACE = 4
# With many documents, what the calibrator can learn of single labels outweighs the harm to those that have none.
_WELL_COVERED, _WELL_COVERED_BY_MANY, _MANY_DOCUMENTS = 0.95, 0.9, 10_000
_MOST_UNLABELLED, _MOST_DEV = 20_000, 2000
_TRUSTED = 0.5
_LEAST_CHANCE = 1e-26
_SCORED_AT_ONCE, _LISTS = 2048, 128

T = TypeVar("T")
_Probabilities = tuple[np.ndarray, np.ndarray]
"""The labels of some shortlists, end to end, and their chances."""


class EvidenceEncoder(EmbeddingEncoder):
    """Gives each label's chance, never above a parent's. Labels off a document's shortlist get 0."""

    Options = EvidenceOptions
    cached = gives_shortlists = True
    needs_labels = False
    _few_labels: FewLabelModel | None
    _disputes: Disputes | None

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
        plan = make_plan(self.options, self.taxonomy, documents, closed, self.keeps_documents)
        self._state: State = {"gold": gold, "keys": keys, "shortlist": plan.shortlist, "among_siblings": plan.narrows}
        self._state |= {"keeps_documents": self.keeps_documents, "tempers_disputes": self.keeps_documents}

        unlabelled = self._sample(self.unlabelled) if self.unlabelled and documents.kind == "texts" else None
        others = (unlabelled.full_texts() if unlabelled else [], label_texts(self.taxonomy), self.fewest_documents)
        if plan.region is None and documents.kind == "texts":
            vectorisers, vectors = fit_salient(documents, gold, plan.vocabulary, self.token_rules, *others)
        else:
            vectorisers, vectors = fit_vectorisers(documents, plan.vocabulary, self.token_rules, *others)
        embeddings = self._embedder.embed_cached(train.documents)[kept] if self._embedder else None
        index = TrainingIndex.fit(Points(vectors, embeddings), plan.region, self._device)
        self._set_training_set(index, vectorisers)
        if unlabelled and self.keeps_documents:  # A label may draw a single text, whose words it would then hold.
            self._train.unlabelled = self._points(unlabelled)
        if self.dev is not None:
            rows = np.random.default_rng(0).permutation(len(self.dev))[:_MOST_DEV]
            self._train.dev = self._points(self.dev.documents.take(rows)), self.dev.gold[rows]
        batch = Batch.of(documents, index.points, index)
        evidence = self._fit_signals(batch, {})
        if len(documents):
            self._fit_few_labels()
            evidence = self._refine_held_out(batch, evidence)
        self._train.unlabelled = self._train.dev = None
        if not self.keeps_documents:
            self._forget_documents()
        return evidence[copy_of]

    def updated(self, changed: Split) -> "EvidenceEncoder | None":
        """The blend and the calibrator stay as they are, except in a corpus so small that fitting takes no time."""
        if not self._train.keeps_documents or any(type(signal).update is Signal.update for signal in self._signals):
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
            batch = Batch.of(_vectors_only(index), index.points, index)
            new._fit_signals(batch, {signal.name: signal for signal in new._signals})
        else:
            new._set_blend(state["blend"])
        match = new._taxonomy_match()
        if match is not None and self._few_labels is not None:
            new._few_labels = self._few_labels.updated(match, change)
        elif is_small:
            new._fit_few_labels()
        return new

    def transform(self, documents: Documents) -> Features:
        return self._as_features(self._score_new(documents, self._evidence))

    def transform_with_ranking(self, documents: Documents) -> tuple[Features, np.ndarray]:
        """A label is ranked by the blend. One that the blend has not scored is ranked by its name or its frequency."""
        totals = self._train.totals
        shares = (totals["counts"] + 1) / (totals["documents"] + 2)

        def rank(batch: Batch, scores: SignalScores) -> list[tuple[list[_Probabilities], np.ndarray]]:
            rough = special.expit(self._shortlister.blend(scores.values).cpu().double().numpy())
            if batch.candidates is not None:
                guesses = (guess for signal in self._signals if (guess := signal.probabilities(batch)) is not None)
                others = next(guesses, np.tile(shares, (len(rough), 1))) * rough.min(1, keepdims=True)
                np.put_along_axis(others, batch.candidates, rough, axis=1)
                rough = others
            if self._few_labels is not None:
                rough = self._few_labels.mix(batch, rough)
            return [(self._evidence(batch, scores), rough)]

        probabilities, rough = zip(*self._score_new(documents, rank), strict=True)
        return self._as_features(list(chain.from_iterable(probabilities))), np.vstack(rough)

    def held_out(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """A run keeps its training vectors but not their held-out scores, so the signals are fitted to them again."""
        train, vectors = self._train, self._train.index.points.vectors
        if not train.keeps_documents:
            return super().held_out()

        def compute() -> State:
            batch = Batch.of(_vectors_only(train.index), train.index.points, train.index)
            signals = [type(signal)(train) if _can_refit(signal) else signal for signal in self._signals]
            self._fit_in_order(signals, _can_refit, batch)

            def score(rows: np.ndarray) -> list[_Probabilities]:
                part = batch.take(rows)
                return self._evidence(part, score_batch(signals, part, held_out=True))

            return {"evidence": self._as_features(list(self._in_parts(score, batch.rows)))}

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

    @property
    def trusts_sample(self) -> bool:
        return self._few_labels is None or self._few_labels.state["trust"] >= _TRUSTED

    def spaces(self) -> dict[str, spaces.Box]:
        return {"document": spaces.Box(0, 1, (len(self.taxonomy),), np.float32)}

    def get_state(self) -> State:
        index, vectorisers = self._train.index, [vectoriser.state for vectoriser in self._train.featurizer.vectorisers]
        inputs = {"vectorisers": vectorisers, "train": index.points, "index": index.state}
        signals = {signal.name: signal.get_state() for signal in self._signals}
        learned = {"signals": signals, "calibrator": weights_of(self._calibrator)}
        return self._state | inputs | learned | {"few_labels": self._few_labels and self._few_labels.state}

    def set_state(self, state: State) -> None:
        state = self._state = state if "index" in state else from_format_1(state)
        index = TrainingIndex(Points(*state["train"]), state["index"], self._device)
        self._set_training_set(index, [restore_vectoriser(part) for part in state["vectorisers"]])
        kinds = {kind.name: kind for kind in SIGNALS}
        self._signals = [kinds[name](self._train) for name in state["signals"]]
        for signal in self._signals:
            signal.set_state(state["signals"][signal.name])
        self._set_blend(state["blend"])
        match = self._taxonomy_match()
        if match is not None and state.get("few_labels"):
            self._few_labels = FewLabelModel(match, state["few_labels"])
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
            keeps_documents=state.get("keeps_documents", True),
            stored_totals=state.get("totals"),
        )
        self._few_labels = None
        self._disputes = None
        if state.get("tempers_disputes") and Disputes.exist(state["gold"]):
            self._disputes = Disputes(self._train)

    def _set_blend(self, blend: np.ndarray) -> None:
        self._state["blend"] = blend
        facts = self._train.totals["facts"]
        self._shortlister = Shortlister(self.taxonomy, facts, blend, self.shortlist_size, self._device)

    def _taxonomy_match(self) -> TaxonomyMatch | None:
        return next((signal for signal in self._signals if isinstance(signal, TaxonomyMatch)), None)

    def _fit_few_labels(self) -> None:
        match = self._taxonomy_match()
        trust = trust_in_blend(self._train)
        if match is not None and trust < 1 and self._train.keeps_documents:
            self._few_labels = FewLabelModel.fit(match, trust)

    def _forget_documents(self) -> None:
        """Keep only totals of the training set. No signal that is in use reads its rows."""
        none = np.arange(0)
        points = self._train.index.points.take(none)
        index = TrainingIndex.fit(points, None if self._train.index.is_inverted else WHOLE, self._device)
        state = self.get_state()
        emptied = {"gold": state["gold"][none], "keys": state["keys"][none], "train": points, "index": index.state}
        self.set_state(state | emptied | {"totals": self._train.totals})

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

    def _fit_signals(self, batch: Batch, fitted: dict[str, Signal]) -> sparse.csr_array:
        """Fit all that is not yet `fitted` to the training set's batch. Return the blend's held-out chances for it."""
        train = self._train
        documents = batch.documents
        kinds = [
            kind for kind in SIGNALS if kind.name in fitted or (len(documents) if kind.uses_labels else not fitted)
        ]
        kinds = [kind for kind in kinds if kind.name in fitted or documents.kind == "texts" or not kind.needs_texts]
        kinds = [kind for kind in kinds if train.keeps_documents or not kind.needs_documents]
        signals = [fitted.get(kind.name) or kind(train) for kind in kinds]
        self._signals = [signal for signal in signals if signal.name in fitted or signal.applies()]
        self._fit_in_order(self._signals, lambda signal: signal.name not in fitted, batch)
        if len(documents):
            return self._fit_on_held_out(lambda rows: score_batch(self._signals, batch.take(rows), held_out=True))
        # The blend's weights are its priors, and scoring one text shows which columns they are for.
        (scores,) = self._score_new(Documents([""], [""]), lambda _, scores: [scores])
        self._set_blend(fit_blend(scores, np.zeros((0, 0))))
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
        blend = fit_blend(sample, targets)
        self._set_blend(blend)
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
        probabilities = [
            self._probabilities(lists.take(part), logits[part]) for part in torch.arange(len(first)).split(_LISTS)
        ]
        del lists
        return self._as_features([*probabilities, *self._in_parts(lambda part: self._calibrate(score(part)), rest)])

    def _shortlists(self, scores: SignalScores) -> Iterator[Shortlists]:
        """Shortlist the documents in batches that fit a CPU's cache."""
        values, labels = as_numpy(scores.values), None if scores.labels is None else as_numpy(scores.labels)
        for part in (slice(at, at + _LISTS) for at in range(0, len(values), _LISTS)):
            yield self._shortlister(values[part], None if labels is None else labels[part])

    def _evidence(self, batch: Batch, scores: SignalScores) -> list[_Probabilities]:
        probabilities = self._calibrate(scores)
        if self._few_labels is None and self._disputes is None:
            return probabilities
        return self._refine(batch, self._as_features(probabilities))

    def _refine_held_out(self, batch: Batch, blended: sparse.csr_array) -> sparse.csr_array:
        if self._few_labels is None and self._disputes is None:
            return blended
        refined = self._in_parts(lambda rows: self._refine(batch.take(rows), blended[rows]), batch.rows)
        return self._as_features(list(refined))

    def _refine(self, batch: Batch, blended: sparse.csr_array) -> list[_Probabilities]:
        """Average the calibrated blend with the model for few labels, and temper it near disputed texts."""
        labels = blended.indices.reshape(-1, self.shortlist_size)
        probabilities = blended.data.reshape(labels.shape)
        if self._few_labels is not None:
            labels, probabilities = self._few_labels.shortlists(batch, blended, self.shortlist_size)
        if self._disputes is not None:
            probabilities = self._disputes.temper(batch.nearest()[0], labels, probabilities)
        probabilities = self._shortlister.capped(labels, probabilities).clip(_LEAST_CHANCE, 1)
        return [(labels.astype(np.int32).ravel(), probabilities.astype(np.float32).ravel())]

    def _calibrate(self, scores: SignalScores) -> list[_Probabilities]:
        return [self._probabilities(lists, self._calibrator.correct(lists)) for lists in self._shortlists(scores)]

    def _in_parts(self, work: Callable[[np.ndarray], list[T]], rows: np.ndarray) -> Iterator[T]:
        """Signals are cheaper in large batches, so parts are as large as memory and the number of workers allow."""
        count = workers()
        step = count * _SCORED_AT_ONCE * (2 if self._state["among_siblings"] else 1)
        for turn in track(chunks(rows, step), "weighing evidence") if len(rows) > 2 * step else chunks(rows, step):
            parts = [turn] if len(turn) <= _LISTS else np.array_split(turn, min(count, math.ceil(len(turn) / _LISTS)))
            yield from chain.from_iterable(map_in_threads(work, parts, self._device))

    def _probabilities(self, lists: Shortlists, logits: Array) -> _Probabilities:
        labels = as_numpy(lists.labels)
        capped = self._shortlister.capped(labels, as_numpy(logits)).ravel()
        # No probability is exactly 0, so that every row keeps one entry for each place on its shortlist.
        return labels.astype(np.int32).ravel(), special.expit(np.maximum(capped, -60))

    def _as_features(self, probabilities: list[_Probabilities]) -> sparse.csr_array:
        none = (np.zeros(0, np.int32), np.zeros(0, np.float32))
        labels, values = map(np.concatenate, zip(none, *probabilities, strict=True))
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
