"""The evidence encoder. Shapes use N for documents, L for labels and K for those on a shortlist.

Documents go through four steps:

1. A `Featurizer` makes their vectors.
2. Each `Signal` scores their labels, or only some candidates if the labels are very many.
3. The `Stacker` blends those scores, picks a shortlist, and calibrates its probabilities.
4. Where the corpus calls for it, a `FewLabelModel`, offsets for the labels' shares and `Disputes` adjust these.

In training, each signal scores a document without its own labels, and the stacker learns from those held-out scores.
"""

import copy
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from gymnasium import spaces
from scipy import sparse

from htc_gym.corpus import Documents, Split, matrix_digest
from htc_gym.encoders.base import Features
from htc_gym.encoders.cache import cached, encoders_digest
from htc_gym.encoders.networks.base import weights_of
from htc_gym.encoders.transformer.embedder import EmbeddingEncoder
from htc_gym.encoders.vectoriser import Vectoriser
from htc_gym.evidence.blend import SignalScores, map_in_parts, prune_training_batch, score_batch
from htc_gym.evidence.calibrator import FEWEST_DOCUMENTS, Calibrator
from htc_gym.evidence.copies import Disputes, distinct, mean_gold
from htc_gym.evidence.featurizer import Featurizer, Points, fit_salient, fit_vectorisers, restore_vectoriser, smoothed
from htc_gym.evidence.few_labels import FewLabelModel, trust_in_blend
from htc_gym.evidence.growing import grow
from htc_gym.evidence.index.comparison import TrainingIndex
from htc_gym.evidence.index.regions import WHOLE
from htc_gym.evidence.matching import label_texts
from htc_gym.evidence.plan import EvidenceOptions, Plan, Strategy, make_plan
from htc_gym.evidence.shares import fit_offsets, may_be_even, with_offsets
from htc_gym.evidence.shortlist import Evidence
from htc_gym.evidence.signals import SIGNALS
from htc_gym.evidence.signals.base import Batch, Signal, TrainingSet
from htc_gym.evidence.signals.taxonomy import TaxonomyMatch
from htc_gym.evidence.stacker import Stacker, fit_stacker, untrained_stacker
from htc_gym.runs.store import State
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.devices import has_float64, resolve_device
from htc_gym.utils.errors import InputError

_CANDIDATES_PER_PLACE = 4  # For each place on the shortlist
# More documents than these would not be worth their time.
_MOST_UNLABELLED = 20_000
_MOST_DEV = 2000
# Embeddings are smoothed by up to so many texts. With few for each label, a text's neighbours mostly have other labels.
_MOST_LANDMARKS = 8000
_LANDMARKS_A_LABEL = 8
_FEWEST_LANDMARKS = 200
# From this `trust_in_blend` on, the training documents count as a fair sample.
_TRUSTED = 0.5
# No probability is exactly 0, so that a sparse row keeps one entry for each place on its shortlist.
_LEAST_PROBABILITY = 1e-26

T = TypeVar("T")


class EvidenceEncoder(EmbeddingEncoder):
    """Gives each label's probability, never above a parent's. Labels off a document's shortlist get 0."""

    Options = EvidenceOptions
    cached = True
    revision = 2
    gives_shortlists = True
    needs_labels = False

    # `fit` and `set_state` set these.
    _strategy: Strategy
    _train: TrainingSet
    _keys: np.ndarray  # The hash of each training row, by which `updated` knows a document again
    _signals: list[Signal]
    _stacker: Stacker
    _few_labels: FewLabelModel | None
    _offsets: np.ndarray | None
    _tempers_disputes: bool
    _disputes: Disputes | None

    def __init__(self, taxonomy: Taxonomy, options: dict, device: str) -> None:
        super().__init__(taxonomy, options, device)
        chosen = resolve_device(device)
        # Parts of this need float64, which Apple's GPUs lack.
        self._device = chosen if has_float64(chosen) else torch.device("cpu")

    @property
    def training_set(self) -> TrainingSet:
        return self._train

    @property
    def trusts_sample(self) -> bool:
        return self._few_labels is None or self._few_labels.state["trust"] >= _TRUSTED

    def spaces(self) -> dict[str, spaces.Box]:
        return {"document": spaces.Box(0, 1, (len(self.taxonomy),), np.float32)}

    def _reading(self) -> tuple[int | None, int | None, bool]:
        return self.options.max_tokens, 0, False

    # Training

    def fit(self, train: Split) -> Features:
        if self._embedder and train.documents.kind != "texts":
            raise InputError(f"{self.options.model} reads texts, but these documents are vectors. Use `evidence` alone")
        # Copies of a document become one, or each would see its own labels through the others.
        groups = distinct(train.documents)
        documents = train.documents.take(groups.rows)
        closed = self.taxonomy.close(train.gold)
        gold = mean_gold(groups, closed)
        self._keys = groups.keys

        plan = make_plan(self.options, self.taxonomy, documents, closed, self.keeps_documents)
        self._strategy = plan.strategy
        self.shortlist_size = plan.shortlist_size
        self._tempers_disputes = self.keeps_documents

        unlabelled = self._unlabelled_sample() if documents.kind == "texts" else None
        vectorisers, vectors = self._fit_vectorisers(documents, gold, unlabelled, plan)
        embeddings = self._embedder.embed_cached(train.documents)[groups.rows] if self._embedder else None
        landmarks = self._landmarks(embeddings, unlabelled)
        index = TrainingIndex.fit(Points(vectors, smoothed(embeddings, landmarks)), plan.region_size, self._device)
        self._set_training_set(gold, index, Featurizer(vectorisers, self._embedder, landmarks), self.keeps_documents)

        self._lend_other_documents(unlabelled)
        evidence = self._fit_models(Batch.of(documents, index.points, index), unlabelled)
        self._train.unlabelled = None
        self._train.dev = None
        if not self.keeps_documents:
            self._forget_documents()
        return self._as_features([evidence.take(groups.copy_of)])

    def _unlabelled_sample(self) -> Documents | None:
        if not self.unlabelled:
            return None
        return self.unlabelled.take(distinct(self.unlabelled).rows[:_MOST_UNLABELLED])

    def _landmarks(self, embeddings: np.ndarray | None, unlabelled: Documents | None) -> np.ndarray | None:
        """Return the embeddings of the labelled and unlabelled texts, or None if they are too few to smooth by."""
        if embeddings is None or self._embedder is None or unlabelled is None or not self.keeps_documents:
            return None
        landmarks = np.vstack([self._embedder.embed_cached(unlabelled), embeddings])[:_MOST_LANDMARKS]
        if len(landmarks) < max(_FEWEST_LANDMARKS, _LANDMARKS_A_LABEL * len(self.taxonomy)):
            return None
        return landmarks.astype(np.float16).astype(np.float32)  # As a run stores them

    def _fit_vectorisers(
        self, documents: Documents, gold: sparse.csr_array, unlabelled: Documents | None, plan: Plan
    ) -> tuple[list[Vectoriser], sparse.csr_array]:
        other_texts = unlabelled.full_texts() if unlabelled else []
        arguments = (plan.vocabulary, self.token_rules, other_texts, label_texts(self.taxonomy), self.fewest_documents)
        if plan.strategy is Strategy.HARD_NEGATIVES and documents.kind == "texts":
            return fit_salient(documents, gold, *arguments)
        return fit_vectorisers(documents, *arguments)

    def _lend_other_documents(self, unlabelled: Documents | None) -> None:
        """Add the unlabelled and dev documents to the training set, for as long as the signals are being fitted."""

        def points_of(documents: Documents) -> Points:
            embeddings = self._embedder.embed_cached(documents) if self._embedder else None
            return self._train.featurizer.transform(documents, embeddings)

        if unlabelled and self.keeps_documents:  # A label may draw a single text, whose words it would then hold.
            self._train.unlabelled = points_of(unlabelled)
        if self.dev is not None:
            dev = self.dev.take(np.random.default_rng(0).permutation(len(self.dev))[:_MOST_DEV])
            self._train.dev = (points_of(dev.documents), dev.gold)

    def _fit_models(self, batch: Batch, unlabelled: Documents | None) -> Evidence:
        """Fit steps 2 to 4 to the batch of all training documents, and return their held-out evidence."""
        self._signals = self._choose_signals(batch, already_fitted=[])
        _fit_signals(self._signals, batch, skip=[])
        evidence = self._fit_stacker(batch)
        if not len(batch.rows):
            return evidence
        self._fit_few_labels()
        if self._few_labels is not None and unlabelled is not None:
            self._fit_offsets(unlabelled)
        if self._few_labels is None and self._disputes is None:
            return evidence
        parts = map_in_parts(lambda rows: self._adjust(batch.take(rows), evidence.take(rows)), batch.rows, self._train)
        return Evidence.join(list(parts))

    def _choose_signals(self, batch: Batch, already_fitted: list[Signal]) -> list[Signal]:
        """Return the signals that suit the training set, in their order. Those that are already fitted stay."""
        fitted = {signal.name: signal for signal in already_fitted}
        signals = []
        for kind in SIGNALS:
            if kind.name in fitted:
                signals.append(fitted[kind.name])
                continue
            # One that uses no labels is chosen only by the first fit, since an update brings nothing new for it.
            is_due = len(batch.rows) > 0 if kind.uses_labels else not fitted
            lacks_texts = kind.needs_texts and batch.documents.kind != "texts"
            lacks_documents = kind.needs_documents and not self._train.keeps_documents
            if is_due and not lacks_texts and not lacks_documents:
                signal = kind(self._train)
                if signal.applies():
                    signals.append(signal)
        return signals

    def _fit_stacker(self, batch: Batch) -> Evidence:
        """Fit the stacker to the batch of all training documents, and return its held-out evidence for them."""
        if not len(batch.rows):
            (example,) = self._score_new(Documents([""], [""]), lambda _, scores: scores)
            self._stacker = untrained_stacker(self._train, example, self.shortlist_size)
            return Evidence.empty(self.shortlist_size)

        def score_held_out(rows: np.ndarray) -> SignalScores:
            return score_batch(self._signals, batch.take(rows), held_out=True)

        self._stacker, evidence = fit_stacker(self._train, score_held_out, self.shortlist_size)
        return evidence

    def _fit_few_labels(self) -> None:
        match = self._taxonomy_match()
        trust = trust_in_blend(self._train)
        if match is not None and trust < 1 and self._train.keeps_documents:
            self._few_labels = FewLabelModel.fit(match, trust)

    def _fit_offsets(self, unlabelled: Documents) -> None:
        train = self._train
        points = train.unlabelled
        if points is None or not may_be_even(self.taxonomy, train.gold, len(unlabelled)):
            return

        def evidence_of(rows: np.ndarray) -> Evidence:
            batch = Batch.of(unlabelled.take(rows), points.take(rows), train.index)
            return self._evidence(batch, score_batch(self._signals, batch, held_out=False))

        parts = map_in_parts(evidence_of, np.arange(len(unlabelled)), train)
        self._offsets = fit_offsets(self.taxonomy, train.gold, Evidence.join(list(parts)))

    def _forget_documents(self) -> None:
        """Keep only totals of the training set. No signal that is in use reads its rows."""
        no_rows = np.arange(0)
        points = self._train.index.points.take(no_rows)
        region_size = None if self._train.index.is_inverted else WHOLE
        emptied = {
            "gold": self._train.gold[no_rows],
            "keys": self._keys[no_rows],
            "train": points,
            "index": TrainingIndex.fit(points, region_size, self._device).state,
            "totals": self._train.totals,
        }
        self.set_state(self.get_state() | emptied)

    # After training

    def updated(self, changed: Split) -> "EvidenceEncoder | None":
        """The blend and the calibrator stay as they are, except in a corpus so small that fitting takes no time."""
        can_update = all(type(signal).update is not Signal.update for signal in self._signals)
        if not can_update or not self._train.keeps_documents:
            return None
        grown = grow(self._train, self._keys, changed)
        new = copy.copy(self)
        new._keys = grown.keys
        new._set_training_set(grown.gold, grown.index, grown.featurizer, keeps_documents=True)
        new._offsets = self._offsets

        refits = grown.gold.shape[0] < FEWEST_DOCUMENTS or not self._train.gold.shape[0]
        updated_signals = []
        for old in self._signals:
            if not (refits and _can_refit(old)):
                signal = type(old)(new._train)
                signal.update(old, grown.change)
                updated_signals.append(signal)
        if refits:
            batch = _batch_of_vectors(grown.index)
            new._signals = new._choose_signals(batch, already_fitted=updated_signals)
            _fit_signals(new._signals, batch, skip=updated_signals)
            new._fit_stacker(batch)
        else:
            new._signals = updated_signals
            new._stacker = Stacker(new._train, self._stacker.blend, self._stacker.calibrator, self.shortlist_size)

        match = new._taxonomy_match()
        if match is not None and self._few_labels is not None:
            new._few_labels = self._few_labels.updated(match, grown.change)
        elif refits:
            new._fit_few_labels()
        return new

    def held_out(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """A run keeps its training vectors but not their held-out scores, so the signals are fitted to them again."""
        train = self._train
        if not train.keeps_documents:
            return super().held_out()
        key = [
            encoders_digest(),
            # The blend's weights stand for the embeddings and the options, since any change in those moves them.
            self._stacker.blend.tolist(),
            matrix_digest(train.index.points.vectors).hex(),
            matrix_digest(train.gold).hex(),
        ]
        state = cached("HeldOutEvidence", key, lambda: {"evidence": self._recompute_held_out()})
        return state["evidence"], train.gold >= 0.5

    def _recompute_held_out(self) -> sparse.csr_array:
        batch = _batch_of_vectors(self._train.index)
        signals = [type(signal)(self._train) if _can_refit(signal) else signal for signal in self._signals]
        _fit_signals(signals, batch, skip=self._signals)

        def evidence_of(rows: np.ndarray) -> Evidence:
            part = batch.take(rows)
            return self._evidence(part, score_batch(signals, part, held_out=True))

        return self._as_features(list(map_in_parts(evidence_of, batch.rows, self._train)))

    # Prediction

    def transform(self, documents: Documents) -> Features:
        return self._as_features(self._score_new(documents, self._evidence))

    def transform_with_ranking(self, documents: Documents) -> tuple[Features, np.ndarray]:
        def evidence_and_ranking(batch: Batch, scores: SignalScores) -> tuple[Evidence, np.ndarray]:
            return self._evidence(batch, scores), self._rank_all_labels(batch, scores)

        evidence, rankings = zip(*self._score_new(documents, evidence_and_ranking), strict=True)
        return self._as_features(list(evidence)), np.vstack(rankings)

    def _score_new(self, documents: Documents, finish: Callable[[Batch, SignalScores], T]) -> list[T]:
        """Take new documents through steps 1 and 2, a part at a time. Return what `finish` makes of each part."""
        embeddings = self._embedder.embed(documents) if self._embedder else None

        def score(rows: np.ndarray) -> T:
            part = documents if len(rows) == len(documents) else documents.take(rows)
            part_embeddings = None if embeddings is None else embeddings[rows]
            batch = Batch.of(part, self._train.featurizer.transform(part, part_embeddings), self._train.index)
            return finish(batch, score_batch(self._signals, batch, held_out=False))

        return list(map_in_parts(score, np.arange(len(documents)), self._train))

    def _evidence(self, batch: Batch, scores: SignalScores) -> Evidence:
        return self._adjust(batch, self._stacker.predict(scores))

    def _adjust(self, batch: Batch, evidence: Evidence) -> Evidence:
        """Average the stacker's evidence with the model for few labels, and temper it near disputed texts."""
        if self._few_labels is None and self._disputes is None:
            return evidence
        if self._few_labels is not None:
            evidence = self._few_labels.adjust(batch, evidence)
        if self._offsets is not None:
            evidence = with_offsets(evidence, self._offsets, self.taxonomy)
        labels, probabilities = evidence
        if self._disputes is not None:
            probabilities = self._disputes.temper(batch.nearest()[0], labels, probabilities)
        probabilities = self._stacker.shortlister.cap_by_ancestors(labels, probabilities)
        return Evidence(labels, probabilities.clip(_LEAST_PROBABILITY, 1).astype(np.float32))

    def _rank_all_labels(self, batch: Batch, scores: SignalScores) -> np.ndarray:
        """Return `(N, L)` uncalibrated probabilities. Candidates have the blend's, and other labels rank below them."""
        probabilities = self._stacker.blend_probabilities(scores)
        if batch.candidates is not None:
            of_candidates = probabilities
            probabilities = self._guess_all_labels(batch) * of_candidates.min(1, keepdims=True)
            np.put_along_axis(probabilities, batch.candidates, of_candidates, axis=1)
        if self._few_labels is not None:
            probabilities = self._few_labels.mix(batch, probabilities)
        return probabilities

    def _guess_all_labels(self, batch: Batch) -> np.ndarray:
        """Return `(N, L)` probabilities from the first signal that scores every label, or else `(L,)` frequencies."""
        for signal in self._signals:
            probabilities = signal.probabilities(batch)
            if probabilities is not None:
                return probabilities
        totals = self._train.totals
        return (totals["counts"] + 1) / (totals["documents"] + 2)

    def _as_features(self, parts: list[Evidence]) -> sparse.csr_array:
        evidence = Evidence.join(parts) if parts else Evidence.empty(self.shortlist_size)
        return evidence.to_sparse(len(self.taxonomy))

    # State

    def get_state(self) -> State:
        train = self._train
        landmarks = train.featurizer.landmarks
        return {
            "strategy": self._strategy.value,
            "shortlist": self.shortlist_size,
            "keeps_documents": train.keeps_documents,
            "tempers_disputes": self._tempers_disputes,
            "vectorisers": [vectoriser.state for vectoriser in train.featurizer.vectorisers],
            "landmarks": None if landmarks is None else landmarks.astype(np.float16),
            "train": train.index.points,
            "index": train.index.state,
            "gold": train.gold,
            "keys": self._keys,
            "totals": train.stored_totals,
            "signals": {signal.name: signal.get_state() for signal in self._signals},
            "blend": self._stacker.blend,
            "calibrator": weights_of(self._stacker.calibrator),
            "few_labels": None if self._few_labels is None else self._few_labels.state,
            "offsets": self._offsets,
        }

    def set_state(self, state: State) -> None:
        self._strategy = Strategy(state["strategy"])
        self.shortlist_size = state["shortlist"]
        self._tempers_disputes = state["tempers_disputes"]
        self._keys = state["keys"]
        vectorisers = [restore_vectoriser(part) for part in state["vectorisers"]]
        index = TrainingIndex(Points(*state["train"]), state["index"], self._device)
        landmarks = None if state["landmarks"] is None else state["landmarks"].astype(np.float32)
        featurizer = Featurizer(vectorisers, self._embedder, landmarks)
        self._set_training_set(state["gold"], index, featurizer, state["keeps_documents"], state["totals"])
        self._offsets = state["offsets"]

        kinds = {kind.name: kind for kind in SIGNALS}
        self._signals = [kinds[name](self._train) for name in state["signals"]]
        for signal in self._signals:
            signal.set_state(state["signals"][signal.name])
        calibrator = Calibrator.restore(state["calibrator"])
        self._stacker = Stacker(self._train, state["blend"], calibrator, self.shortlist_size)
        match = self._taxonomy_match()
        if match is not None and state["few_labels"] is not None:
            self._few_labels = FewLabelModel(match, state["few_labels"])

    def _set_training_set(
        self,
        gold: sparse.csr_array,
        index: TrainingIndex,
        featurizer: Featurizer,
        keeps_documents: bool,
        stored_totals: State | None = None,
    ) -> None:
        candidates = None
        if self._strategy is not Strategy.ALL_LABELS:
            candidates = min(_CANDIDATES_PER_PLACE * self.shortlist_size, len(self.taxonomy))
        self._train = TrainingSet(
            self.taxonomy,
            gold,
            index,
            featurizer,
            candidates,
            fine_tune=self.options.fine_tune,
            keeps_documents=keeps_documents,
            stored_totals=stored_totals,
        )
        self._few_labels = None
        self._offsets = None
        self._disputes = None
        if self._tempers_disputes and Disputes.exist(gold):
            self._disputes = Disputes(self._train)

    def _taxonomy_match(self) -> TaxonomyMatch | None:
        return next((signal for signal in self._signals if isinstance(signal, TaxonomyMatch)), None)


def _fit_signals(signals: list[Signal], batch: Batch, skip: list[Signal]) -> None:
    """Fit the signals in order, apart from those to `skip`, to the batch of all training documents."""
    for place, signal in enumerate(signals):
        if signal in skip:
            continue
        if signal.needs_candidates and batch.candidates is None:
            prune_training_batch(signals[:place], batch)
        signal.fit(batch)


def _can_refit(signal: Signal) -> bool:
    """Whether the signal learns from labels, and can do so again from the vectors that a run keeps."""
    return signal.uses_labels and not signal.needs_texts


def _batch_of_vectors(index: TrainingIndex) -> Batch:
    """Return the batch of all training documents as a run keeps them, without their texts."""
    vectors = index.points.vectors
    return Batch.of(Documents([""] * vectors.shape[0], vectors=vectors), index.points, index)
