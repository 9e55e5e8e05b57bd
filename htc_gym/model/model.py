"""A trained model: what a run folder holds, and the one place where predictions are made.

Shapes use N for documents and L for labels.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from htc_gym.agents.base import Agent
from htc_gym.agents.registry import agent_class
from htc_gym.belief.belief import Belief
from htc_gym.config.settings import AskConfig, TrainConfig
from htc_gym.corpus import Corpus, Documents, Split
from htc_gym.encoders.base import Features, in_parts
from htc_gym.encoders.registry import make_encoder, with_model_folder
from htc_gym.envs.asking import document_keys
from htc_gym.envs.rules import target_labels
from htc_gym.evidence import TermSpace, training_gold
from htc_gym.metrics import Tally
from htc_gym.model.asking import Interviewers
from htc_gym.model.backoff import assignable_labels, implying_labels
from htc_gym.model.calibration import Calibration
from htc_gym.model.full_codes import with_full_codes
from htc_gym.model.held_out import answered_in, dev_record_of
from htc_gym.model.llm_answers import WeighedAnswers
from htc_gym.model.options import PLAIN, Prediction, PredictOptions
from htc_gym.model.promises import CannotPromise, Labelled, PrecisionLimit
from htc_gym.model.ranking import DECIMALS, Ranker, Ranking, rounded
from htc_gym.model.reasons import Explainer
from htc_gym.model.record import LLM, MODEL, LabelRecord, Origin, positions_of
from htc_gym.model.scope import Similarity, are_blank, familiarity_threshold, without_blanks
from htc_gym.model.shift import ShiftWatch
from htc_gym.model.sources import CorpusLookup, read_training_corpus, user_code
from htc_gym.model.thresholds import (
    NO_DEV_RECORD,
    NO_PROMISE,
    NONE_FILED,
    DevRecord,
    PrecisionThresholds,
    restore_dev_record,
)
from htc_gym.model.triage import Triage, TriageContext, llm_threshold
from htc_gym.model.validation import OutOfFold, Validation
from htc_gym.runs.documents import KeptDocuments
from htc_gym.runs.folder import SavedRun, read_run, require_unused, write_run
from htc_gym.runs.guard import locked
from htc_gym.runs.results import DataInfo, Results
from htc_gym.runs.store import State
from htc_gym.sparse.rows import largest, with_rows, with_values
from htc_gym.taxonomy import Taxonomy, indicator, leaves
from htc_gym.utils.errors import InputError, is_out_of_memory
from htc_gym.utils.processes import distributed_map
from htc_gym.utils.progress import log, track

# For an encoder that gives no shortlists
_SHORTLIST_SIZE = 32


class PredictionsWithGold(NamedTuple):
    """A model's labels for N documents, beside the gold ones."""

    predicted: sparse.csr_array  # bool (N, L)
    gold: sparse.csr_array  # bool (N, L)
    taxonomy: Taxonomy  # The gold's: the model's own labels, followed by any that it has never met
    logits: np.ndarray  # One for each entry of `predicted`
    inconsistent: float  # The share of documents that lacked the ancestor of a label until the agent added it
    questions: np.ndarray  # (N,): how many were asked about each document


class _Batch(NamedTuple):
    """What the agent decided for some of the documents, after what the record says."""

    rows: np.ndarray
    logits: sparse.csr_array  # (rows, L), with an entry for each label placed
    inconsistent: int
    questions: np.ndarray
    ranking: Ranking | None


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted agent, which holds its encoder, with all else that prediction needs.

    It never changes, so whatever it derives from its fields is cached. `dataclasses.replace` makes a changed copy.

    Attributes:
        calibration: Turns the agent's logits into probabilities.
        record: What people have said about particular documents.
        llm: What a language model has said, weighed. None if none has been asked.
        out_of_fold: Its answers for some of the documents that it learned, made without their labels.
        dev_record: How it did on held-out documents, which promises rest on. None if that was not recorded.
        data_info: What it remembers of its training data.
        documents: The training data itself. None if the run keeps no documents.
        trained_on: Uint64 hashes of the documents that it learned from, ascending. None if the run keeps none.
        stored_assignable: The `assignable_labels`, in a run that keeps no gold to derive them from.
        results: How training went.
        trusts_code: Whether code that its settings name may be imported. A loaded run needs the user's consent.
    """

    agent: Agent
    calibration: Calibration = field(default_factory=Calibration)
    record: LabelRecord = field(default_factory=LabelRecord.empty)
    llm: WeighedAnswers | None = None
    out_of_fold: OutOfFold | None = None
    dev_record: DevRecord | None = None
    data_info: DataInfo = field(default_factory=DataInfo)
    documents: KeptDocuments | None = None
    trained_on: np.ndarray | None = None
    stored_assignable: np.ndarray | None = None
    results: Results = field(default_factory=Results)
    trusts_code: bool = True

    @property
    def config(self) -> TrainConfig:
        return self.agent.config

    @property
    def taxonomy(self) -> Taxonomy:
        return self.agent.encoder.taxonomy

    @property
    def text_columns(self) -> list[str]:
        return self.data_info.text_columns

    def with_record(self, record: LabelRecord) -> Self:
        """Return a copy that follows another record. Its promises rest on the same documents as before."""
        return replace(self, record=record, dev_record=self._record_for_promises)

    def with_llm(self, llm: WeighedAnswers | None) -> Self:
        """Return a copy that follows other answers of a language model. Nothing that is cached depends on those."""
        new = copy.copy(self)
        object.__setattr__(new, "llm", llm)
        return new

    def history(self, key: np.uint64) -> list[dict[str, Any]]:
        """Return what has been said about the document with this hash: by people, and then by a language model."""
        entries = self.record.history(key, self.taxonomy)
        return entries if self.llm is None else entries + self.llm.answers.history(key, self.taxonomy)

    # Predicting

    def predict(
        self,
        documents: Documents,
        options: PredictOptions = PLAIN,
        always_flag: bool = False,
        watch: ShiftWatch | None = None,
    ) -> Iterator[Prediction]:
        """Return the objects that `htc-gym predict` prints, one for each document, in order.

        Args:
            always_flag: Whether to add `review` even with no precision or threshold. That changes no label.
            watch: What is shown the documents, if there is a precision. It comes from `shift_watch`.

        Raises:
            CannotPromise: At once, and not only when the first prediction is taken.
        """
        self.check_options(options)
        batches = self._decide(documents, self.record, ranker=self._ranker_for(options))
        return chain.from_iterable(
            self._predictions(documents, batch, options, always_flag, watch) for batch in batches
        )

    def check_options(self, options: PredictOptions) -> None:
        """Raise `CannotPromise` if the options ask for a precision that this model cannot promise."""
        if options.precision is not None:
            self._thresholds_before_llm(options.precision)

    def shift_watch(self) -> ShiftWatch:
        """Return what compares one file with the held-out documents."""
        dev_record = self._record_for_promises
        profile = None if dev_record is None else dev_record.profile
        if profile is None and self.validation.size:
            profile = dev_record_of(self, self.validation).profile
        return ShiftWatch(profile)

    def answers(
        self, documents: Documents, features: Features | None = None, record: LabelRecord | None = None
    ) -> sparse.csr_array:
        """Return the `(N, L)` logits of the labels placed: the model's own, unless it is given a record to follow."""
        parts = [batch.logits for batch in self._decide(documents, record or LabelRecord.empty(), features)]
        return sparse.vstack(parts, format="csr") if parts else sparse.csr_array((0, len(self.taxonomy)))

    def shortlists(self, documents: Documents, features: Features | None = None) -> sparse.csr_array:
        """Return the model's own `(N, L)` probabilities of each document's likeliest labels."""
        encoder = self.agent.encoder
        if encoder.gives_shortlists:
            if features is None:
                features = in_parts(encoder.transform, documents, "weighing evidence")
            return sparse.csr_array(features)
        ranker = Ranker(self.agent, self.calibration, LabelRecord.empty())
        parts = [sparse.csr_array((0, len(self.taxonomy)), dtype=np.float32)]
        for rows in documents.batch_rows(ranker.documents_per_batch):
            scores = sparse.csr_array(rounded(ranker.all_probabilities(documents.take(rows))), dtype=np.float32)
            parts.append(largest(scores, _SHORTLIST_SIZE))
        return sparse.vstack(parts, format="csr")

    def all_scores(self, documents: Documents) -> np.ndarray:
        """Return the `(N, L)` probabilities of all labels, whether or not they are placed."""
        scores = np.empty((len(documents), len(self.taxonomy)))
        ranker = self.ranker()
        for rows in track(documents.batch_rows(ranker.documents_per_batch), "predicting"):
            scores[rows] = rounded(ranker.all_probabilities(documents.take(rows)))
        return scores

    def ranker(self, wanted: np.ndarray | None = None, depth: int = 0) -> Ranker:
        """Return what ranks all labels, or at least the likeliest `depth` of the bool `(L,)` wanted ones."""
        return Ranker(self.agent, self.calibration, self.record, self.llm, wanted, depth)

    def _ranker_for(self, options: PredictOptions) -> Ranker | None:
        if options.threshold is None and options.top_k is None:
            return None
        if options.threshold is not None and options.threshold <= self.calibration.min_probability:
            return self.ranker()  # Even the labels off a shortlist may pass.
        return self.ranker(self.assignable_labels, options.top_k or 1)

    def _decide(
        self,
        documents: Documents,
        record: LabelRecord,
        features: Features | None = None,
        gold: sparse.csr_array | None = None,
        ask: AskConfig | None = None,
        ranker: Ranker | None = None,
    ) -> Iterator[_Batch]:
        """Run the encoder and the agent, a batch at a time. Under torchrun the processes share the batches."""

        def decide(rows: np.ndarray) -> _Batch:
            batch = _take(documents, rows)
            blend_probabilities = None
            if features is not None:
                encoded = features[rows]
            elif ranker is not None and ranker.needs_blend:
                encoded, blend_probabilities = self.agent.encoder.transform_with_ranking(batch)
            else:
                encoded = self.agent.encoder.transform(batch)

            if gold is None:
                decided = self.agent.decide_batch(encoded, None)
            elif ask is None:
                decided = self.agent.decide_batch(encoded, gold[rows])
            else:
                decided = self.agent.decide_with_reviewer(encoded, gold[rows], document_keys(rows), ask)

            ranking = None if ranker is None else ranker.rank(batch, encoded, blend_probabilities, decided)
            logits = record.overrule(batch, without_blanks(batch, decided.logits), self.taxonomy)
            if self.config.level and not self.agent.reads_gold:
                logits = with_full_codes(self.agent, batch, encoded, logits, record, was_asked=ask is not None)
            questions = np.zeros(len(rows), int) if decided.questions is None else decided.questions
            return _Batch(rows, logits, decided.inconsistent, questions, ranking)

        batch_size = self.agent.documents_per_batch if ranker is None else ranker.documents_per_batch
        return distributed_map(decide, track(documents.batch_rows(batch_size), "predicting"))

    def _predictions(
        self,
        all_documents: Documents,
        batch: _Batch,
        options: PredictOptions,
        always_flag: bool,
        watch: ShiftWatch | None,
    ) -> list[Prediction]:
        """Turn the agent's decisions for one batch into what the options ask for."""
        documents = _take(all_documents, batch.rows)
        if options.threshold is not None and batch.ranking is not None:
            scores = batch.ranking.at_least(options.threshold, len(self.taxonomy))
        elif self.llm is None:
            scores = self.scores(batch.logits)
        elif options.precision is not None:
            scores = self._without_echo(documents, self.scores(batch.logits))
        else:
            scores = self.llm.with_given(documents, self.scores(batch.logits))

        review_reasons = None
        if options.precision is not None:
            triage = Triage(self.triage_context, documents, scores, self.record)
            if watch is not None:
                triage.show_to(watch)
            thresholds = self._thresholds_before_llm(options.precision)
            result = triage.with_promise(thresholds)
            if self.llm is not None:
                result = triage.after_llm(result, self.llm, thresholds, options.precision)
            scores, review_reasons = result
        elif options.threshold is not None or always_flag:
            triage = Triage(self.triage_context, documents, scores, self.record)
            scores, review_reasons = triage.without_promise(drop_empty=options.threshold is not None)

        sources = self.sources_of(documents, scores)
        if options.precision is not None:
            sources[(sources == LLM) & (review_reasons != "")] = MODEL  # Such a document keeps only the model's labels.
        label_ids = self.taxonomy.labels
        all_labels = scores.indices.tolist()
        all_scores = scores.data.tolist()
        predictions = []
        for row, (start, end) in enumerate(pairwise(scores.indptr.tolist())):
            labels = all_labels[start:end]
            ids = [label_ids[label] for label in labels]
            prediction: Prediction = {"id": documents.ids[row], "labels": ids}
            prediction["scores"] = dict(zip(ids, all_scores[start:end], strict=True))
            prediction["source"] = sources[row]
            if review_reasons is not None:
                prediction["review"] = bool(review_reasons[row])
                if prediction["review"]:
                    prediction["review_reason"] = review_reasons[row]
            top: dict[int, float] = {}
            if options.top_k is not None and batch.ranking is not None:
                if labels or not are_blank(documents.take([row]))[0]:
                    top = batch.ranking.top(row, self.assignable_labels, options.top_k)
                prediction["top"] = [label_ids[label] for label in top]
                prediction["top_scores"] = {label_ids[label]: score for label, score in top.items()}
            if options.why:
                deepest = sorted(self.taxonomy.deepest(indicator([labels], len(label_ids))).indices.tolist())
                explained = list(dict.fromkeys([*deepest, *top]))
                prediction["why"] = self._explainer.reasons(documents.take([row]), explained)
            predictions.append(prediction)
        return predictions

    def sources_of(self, documents: Documents, scores: sparse.csr_array) -> np.ndarray:
        """Return who each document's labels are from, given their `(N, L)` scores."""
        sources = self.record.sources_of(documents, scores)
        if self.llm is not None:
            sources[self.llm.are_theirs(documents)] = LLM
        return sources

    def _without_echo(self, documents: Documents, scores: sparse.csr_array) -> sparse.csr_array:
        """Return its `(N, L)` scores as they would be, had it not learned these documents from a language model.

        A promise rests on held-out scores, so it needs these even if that one's answers have since been set aside.
        """
        if self.out_of_fold is None:
            return scores
        rows, positions = positions_of(documents.hashes(), self.out_of_fold.keys)
        echoes, _ = positions_of(self.out_of_fold.keys[positions], self._unlabelled_keys)
        return with_rows(scores, rows[echoes], self.scores(self.out_of_fold.view.logits[positions[echoes]]))

    @cached_property
    def _unlabelled_keys(self) -> np.ndarray:
        """The hashes of the corpus's documents that no person has answered about, ascending."""
        corpus = self.training_corpus
        if corpus is None or not corpus.unlabelled_documents:
            return np.zeros(0, np.uint64)
        return np.setdiff1d(corpus.unlabelled_documents.hashes(), self.record.keys)

    def scores(self, logits: sparse.csr_array) -> sparse.csr_array:
        """Return `(N, L)` probabilities, with an entry for each label placed, even if that is 0."""
        probabilities = self.calibration.probabilities(logits.data).round(DECIMALS)
        return with_values(logits, probabilities)

    # Scoring against gold labels

    def predict_with_gold(
        self,
        split: Split,
        features: Features | None = None,
        gold_taxonomy: Taxonomy | None = None,
        ask: AskConfig | None = None,
        ranker: Ranker | None = None,
        on_ranking: Callable[[np.ndarray, Ranking], None] | None = None,
    ) -> PredictionsWithGold:
        """Predict the labels of `split`, and return them beside its gold.

        Args:
            features: The split's features, if they are at hand. Give none if the ranker `needs_blend`.
            gold_taxonomy: The taxonomy of the gold, if it has new labels after the model's own. Those count as missed.
            ask: The terms on which the agent may first ask a reviewer, who is simulated from the gold.
            ranker: What ranks the labels in the same pass.
            on_ranking: Takes the rows of each batch with their ranking. Those of all batches might not fit in memory.
        """
        taxonomy = gold_taxonomy or self.taxonomy
        gold = target_labels(taxonomy, self.config, split.gold)
        known_gold = None
        if self.agent.reads_gold or ask is not None:
            known_gold = gold[:, : len(self.taxonomy)]

        batches = []
        for batch in self._decide(split.documents, self.record.for_scoring(), features, known_gold, ask, ranker):
            if on_ranking is not None and batch.ranking is not None:
                on_ranking(batch.rows, batch.ranking)
            batches.append(batch._replace(ranking=None))

        logits = sparse.vstack([batch.logits for batch in batches], format="csr")
        predicted = sparse.csr_array((np.ones(logits.nnz, bool), logits.indices, logits.indptr), gold.shape)
        inconsistent = sum(batch.inconsistent for batch in batches) / len(split)
        questions = np.concatenate([batch.questions for batch in batches])
        return PredictionsWithGold(predicted, gold, taxonomy, logits.data, inconsistent, questions)

    def scores_of(self, outcome: PredictionsWithGold) -> sparse.csr_array:
        """Return the `(N, L)` probabilities of the labels that were predicted."""
        placed = outcome.predicted
        shape = (placed.shape[0], len(self.taxonomy))
        return self.scores(sparse.csr_array((outcome.logits, placed.indices, placed.indptr), shape))

    def evaluate(
        self, split: Split, features: Features | None = None, gold_taxonomy: Taxonomy | None = None
    ) -> dict[str, float]:
        """Return the metrics. If the run was trained with `ask`, they are those after a simulated review."""
        outcome = self.predict_with_gold(split, features, gold_taxonomy, self.config.ask)
        tally = self.new_tally(gold_taxonomy)
        tally.add(outcome.predicted, outcome.gold, outcome.questions.sum())
        return tally.scores()

    def new_tally(self, gold_taxonomy: Taxonomy | None = None) -> Tally:
        question_cost = None if self.config.ask is None else self.config.ask.cost
        taxonomy = gold_taxonomy or self.taxonomy
        return Tally(len(taxonomy), self.config.ordered, question_cost, taxonomy)

    # Held-out documents and promises

    @cached_property
    def answered(self) -> Validation:
        """All the labelled documents for which it has an answer that did not draw on their labels, apart from test."""
        return answered_in(self, self.training_corpus or Corpus.of_taxonomy(self.taxonomy))

    @cached_property
    def validation(self) -> Validation:
        """Those of `answered` that are a fair sample."""
        return self.answered.fair_part(self.record, self.taxonomy)

    @property
    def needs_random_rows(self) -> bool:
        """Whether it is measured by the rows that `pick` draws, and not by a dev split alone."""
        return not self.data_info.documents["dev"] or Origin.RANDOM in self.record.origins

    def thresholds(self, precision: float) -> PrecisionThresholds:
        """Return the thresholds that reach a precision, or raise `CannotPromise`."""
        record = self._record_for_promises
        if record is None:
            raise PrecisionLimit().refusal(precision, self._why_no_record())
        sizes = self.data_info.documents
        by_pick = self.agent.cross_validates and self.needs_random_rows
        all_count = record.limit.documents > sizes["dev"]
        return record.thresholds(precision, Labelled(sum(sizes.values()), by_pick, all_count))

    def _thresholds_before_llm(self, precision: float) -> PrecisionThresholds:
        """As `thresholds`, except that a language model may keep a promise which the model alone cannot."""
        try:
            return self.thresholds(precision)
        except CannotPromise:
            if self.llm is None or llm_threshold(self.triage_context, self.llm, NO_PROMISE, precision) == NONE_FILED:
                raise
            return NO_PROMISE

    @cached_property
    def _record_for_promises(self) -> DevRecord | None:
        """The stored record, or else one that is made now from the held-out documents, if those can be had."""
        if self.dev_record is not None:
            return self.dev_record
        if not self.data_info.documents["dev"] and self.out_of_fold is None:
            return NO_DEV_RECORD
        if self.config.refit or self.training_corpus is None:
            return None
        return dev_record_of(self, self.validation) if self.validation.size else NO_DEV_RECORD

    def _why_no_record(self) -> str:
        lacking = "the run has no record of how it did on its dev split"
        if self.config.refit:
            return f"{lacking}, and was refitted on that split. Train it again"
        return f"{lacking}, and {self.why_no_corpus}. Put the data back, or train it again"

    # What it derives from its training data

    @property
    def training_corpus(self) -> Corpus | None:
        """The corpus that it was trained on. None if that cannot be had, and `why_no_corpus` then says why."""
        return self._corpus_lookup.corpus

    @property
    def why_no_corpus(self) -> str:
        return self._corpus_lookup.why_missing

    def find_training_corpus(self) -> CorpusLookup:
        """Look for the training corpus in its files too, even if the run was told to keep no documents."""
        if self.documents is not None:
            return CorpusLookup(self.documents.corpus)
        return read_training_corpus(self.config, self.data_info, self.taxonomy)

    @cached_property
    def _corpus_lookup(self) -> CorpusLookup:
        if self.documents is None and not self.config.keep_documents:
            return CorpusLookup(None, "it was trained with keep_documents=false")
        return self.find_training_corpus()

    @cached_property
    def assignable_labels(self) -> np.ndarray:
        """Bool `(L,)`: the labels that documents are filed under directly."""
        if self.config.level:
            return leaves(self.taxonomy)
        if self.stored_assignable is not None:
            return self.stored_assignable
        if self.documents is not None:
            splits = {"dev", *self.config.learned_splits}
            return assignable_labels(self.taxonomy, [self.documents.gold(name) for name in splits])
        gold = training_gold(self.agent.encoder)
        if gold is None and self.training_corpus is not None:
            gold = self.training_corpus.train.gold
        return assignable_labels(self.taxonomy, [] if gold is None else [gold])

    @cached_property
    def term_space(self) -> TermSpace | None:
        """The encoder's own space, or else one of the training documents, or else one of the encoder's vocabulary."""
        encoder = self.agent.encoder
        space = TermSpace.of(encoder)
        if space is not None:
            return space
        corpus = self.training_corpus
        if corpus is None:
            space = TermSpace.of_vocabulary(encoder)
            if space is None:
                reason = self.why_no_corpus
                log.warning("This run cannot tell an unfamiliar document from a familiar one, because %s", reason)
            return space
        if not len(corpus.train):
            return None
        return TermSpace.fit(corpus.train, self.taxonomy, encoder.token_rules)

    @cached_property
    def triage_context(self) -> TriageContext:
        implying = implying_labels(self.taxonomy, self.assignable_labels)
        return TriageContext(self.taxonomy, self.assignable_labels, implying, self.term_space, self._min_familiarity())

    def _min_familiarity(self) -> float:
        space = self.term_space
        if space is None or space.training is None:
            return 0.0  # With no neighbours to measure by, only a document with no known term is unfamiliar.
        dev_record = self.dev_record if self.data_info.documents["dev"] else self._record_for_promises
        if dev_record is not None and dev_record.min_familiarity is not None:
            return dev_record.min_familiarity
        # After a refit the encoder's own space holds dev too, which would then look wholly familiar.
        holds_dev = self.config.refit and TermSpace.of(self.agent.encoder) is not None
        if holds_dev or self.training_corpus is None:
            return 0.0
        return familiarity_threshold(Similarity.of(space, self.training_corpus.dev.documents).familiarity)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.agent, self.record, self.term_space, self._corpus_lookup)

    @cached_property
    def interviewers(self) -> Interviewers:
        """The agents that choose its questions to a reviewer."""
        return Interviewers(self.agent)

    # Saving and loading

    def save(self, folder: Path) -> None:
        """Write a run into a folder that is new or empty."""
        with locked(folder):
            require_unused(folder)
            self.write(folder)

    def write(self, folder: Path) -> None:
        """Write a run into a folder whose lock the caller holds."""
        agent = self.agent
        # Every option is spelled out, so that a later change of a default cannot change this model.
        options = {
            "encoder_options": agent.encoder.options.model_dump(mode="json"),
            "agent_options": agent.options.model_dump(mode="json"),
        }
        state: State = {"agent": agent.get_state(), "calibration": self.calibration._asdict()}
        if agent.uses_belief:
            state["belief"] = agent.belief.get_state()
        if len(self.record):
            state["label_record"] = self.record.get_state()
        if self.llm is not None:
            state["llm"] = self.llm.get_state()
        if self.out_of_fold is not None:
            state["out_of_fold"] = self.out_of_fold.get_state()
        if self.dev_record is not None:
            state["dev_record"] = self.dev_record.get_state()
        if self.stored_assignable is not None:
            state["assignable_labels"] = self.stored_assignable
        run = SavedRun(
            config=self.config.model_copy(update=options),
            taxonomy=self.taxonomy,
            encoder=agent.encoder.get_state(),
            agent=state,
            data_info=self.data_info,
            results=self.results,
            trained_on=self.trained_on,
            documents=self.documents,
        )
        write_run(run, folder)

    @classmethod
    def load(
        cls, folder: Path, device: str = "auto", trust_code: bool = False, model_folder: Path | None = None
    ) -> Self:
        """Open a run. `model_folder` is where its pretrained model is now, if that has moved."""
        run = read_run(folder)
        config = with_model_folder(run.config.model_copy(update={"device": device}), model_folder)
        for key, name in user_code(config).items():
            if key != "reward" and not trust_code:  # Predicting needs no reward.
                raise InputError(
                    f"{folder} needs the code of {name}, which loading would run. "
                    "If you trust it, pass --trust-code, or trust_code=True in Python"
                )
        encoder = make_encoder(config, run.taxonomy)
        state = run.agent
        try:
            encoder.set_state(run.encoder)
            agent = agent_class(config.agent, config.ask is not None)(config, encoder)
            if agent.uses_belief:
                agent.belief = Belief(run.taxonomy, state["belief"], device)
            agent.set_state(state["agent"])
            dev_record = restore_dev_record(state["dev_record"]) if "dev_record" in state else None
            return cls(
                agent=agent,
                calibration=Calibration(**state["calibration"]),
                record=LabelRecord.from_state(state["label_record"])
                if "label_record" in state
                else LabelRecord.empty(),
                out_of_fold=OutOfFold.from_state(state["out_of_fold"]) if "out_of_fold" in state else None,
                llm=WeighedAnswers.from_state(state["llm"]) if "llm" in state else None,
                dev_record=dev_record,
                data_info=run.data_info,
                documents=run.documents,
                trained_on=run.trained_on,
                stored_assignable=state.get("assignable_labels"),
                results=run.results,
                trusts_code=trust_code,
            )
        except (KeyError, TypeError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise
            raise InputError(f"{folder} is damaged: its files do not fit together ({error})") from None


def _take(documents: Documents, rows: np.ndarray) -> Documents:
    """Return a batch of consecutive rows, with no copy if it holds them all."""
    return documents if len(rows) == len(documents) else documents.take(rows)
