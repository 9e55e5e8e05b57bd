"""A trained encoder and agent together: what a run folder holds, and what predicts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.agents.base import Agent, Decisions
from htc_gym.agents.registry import agent_class
from htc_gym.belief.belief import Belief
from htc_gym.config.settings import AskConfig
from htc_gym.corpus import Corpus, Documents, Split
from htc_gym.encoders.base import Features
from htc_gym.encoders.pinned_options import with_model_folder
from htc_gym.encoders.registry import make_encoder
from htc_gym.envs.asking import document_keys
from htc_gym.envs.rules import target_labels
from htc_gym.evidence.term_space import TermSpace, training_gold
from htc_gym.metrics import Tally
from htc_gym.model.assignable import assignable_labels, implying_labels, with_implied
from htc_gym.model.backoff import BackoffOrder
from htc_gym.model.calibration import Calibration
from htc_gym.model.corrections import Corrections
from htc_gym.model.own_data import read_own_data
from htc_gym.model.ranking import DECIMALS, Ranker, rounded
from htc_gym.model.ranking_metrics import Ranking
from htc_gym.model.scope import are_empty, familiarity, least_familiarity, without_blanks
from htc_gym.model.sources import user_code
from htc_gym.model.thresholds import DevPredictions, Record, restore_record
from htc_gym.runs.documents import KeptDocuments
from htc_gym.runs.folder import SavedRun, read_run, require_unused, write_run
from htc_gym.runs.lock import locked
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError, is_out_of_memory
from htc_gym.utils.processes import distributed_map
from htc_gym.utils.progress import track

RankingSink = Callable[[np.ndarray, Ranking], None]
"""Takes the rows of each batch in turn, with their ranking. Those of all batches might not fit in memory."""


class PredictionsWithGold(NamedTuple):
    """A model's labels for N documents, beside the gold ones."""

    predicted: sparse.csr_array  # bool (N, L)
    gold: sparse.csr_array  # bool (N, L)
    taxonomy: Taxonomy  # The gold's: the model's own labels, followed by any that it has never met
    logits: np.ndarray  # One for each entry of `predicted`
    inconsistent: float  # The share of documents that lacked the ancestor of a label until the agent added it
    questions: np.ndarray  # (N,): how many were asked about each document


@dataclass
class Model:
    """A fitted agent, which holds its encoder, with the calibration of its scores and the results of its training."""

    agent: Agent
    calibration: Calibration = field(default_factory=Calibration)
    results: dict[str, Any] = field(default_factory=dict)
    documents: KeptDocuments | None = None  # None in a run of format 1, or with `keep_documents=false`
    corrections: Corrections = field(default_factory=Corrections)
    trusts_code: bool = True  # Whether code that its settings name may be imported. A loaded run needs leave for that
    # The rules that have been built to ask questions for this model, by the reviewer's error. They are not saved.
    interviewers: dict[float, Agent] = field(default_factory=dict)
    record: Record | None = None  # How it did on dev. None if it had no dev, and in a run of format 1
    filing: np.ndarray | None = None  # What `filing_labels` gives, in a run that keeps no gold to tell from
    # What `review/` has worked out about this model and may need again. A copy starts without it.
    worked_out: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def taxonomy(self) -> Taxonomy:
        return self.agent.encoder.taxonomy

    @property
    def text_columns(self) -> list[str]:
        return self.results.get("text_columns", [])

    @cached_property
    def own_data(self) -> Corpus | str:
        """The corpus that it was trained on, or else a clause that says why that cannot be had."""
        if not self.documents and not self.agent.config.keep_documents:
            return "it was trained with keep_documents=false"
        return self.training_data()

    def training_data(self) -> Corpus | str:
        """As `own_data`, but read from its files if need be, whatever the run was allowed to keep."""
        if self.documents:
            return self.documents.corpus
        return read_own_data(self.agent.config, self.results, self.taxonomy)

    def assignable_labels(self) -> np.ndarray:
        """Return bool `(L,)`: the labels that documents are filed under directly."""
        if self.filing is not None:
            return self.filing
        if self.documents:
            gold = [self.documents.state[name]["gold"] for name in {"dev", *self.agent.config.learned_splits}]
        elif (trained := training_gold(self.agent.encoder)) is not None:
            gold = [trained]
        else:
            gold = [] if isinstance(self.own_data, str) else [self.own_data.train.gold]
        return assignable_labels(self.taxonomy, gold)

    def predict(self, documents: Documents) -> Iterator[dict[str, float]]:
        """Yield each document's labels, in the taxonomy's order, with the probability that each is right."""
        for decided in self._decide(documents, self.corrections):
            logits, labels = decided.logits, self.taxonomy.labels
            names = [labels[label] for label in logits.indices.tolist()]
            scores = self._scores(logits.data).tolist()
            for start, end in pairwise(logits.indptr.tolist()):
                yield dict(zip(names[start:end], scores[start:end], strict=True))

    def placed_scores(self, documents: Documents, ranked: tuple[Ranker, RankingSink] | None = None) -> sparse.csr_array:
        """Return `(N, L)` probabilities, with an entry for each label placed, even if that is 0. N must not be 0."""
        parts = self._decide(documents, self.corrections, ranked=ranked)
        logits = sparse.vstack([part.logits for part in parts], format="csr")
        return sparse.csr_array((self._scores(logits.data), logits.indices, logits.indptr), logits.shape)

    def scores_of(self, found: PredictionsWithGold) -> sparse.csr_array:
        """Return what `placed_scores` would, from predictions that are at hand."""
        placed, shape = found.predicted, (found.predicted.shape[0], len(self.taxonomy))
        return sparse.csr_array((self._scores(found.logits), placed.indices, placed.indptr), shape)

    def all_scores(self, documents: Documents) -> np.ndarray:
        """Return the `(N, L)` probabilities of all labels, whether or not they are placed."""
        scores = np.empty((len(documents), len(self.taxonomy)))
        ranker = self.ranker()
        for rows in track(documents.batch_rows(ranker.documents_per_batch), "predicting"):
            scores[rows] = rounded(ranker.all_probabilities(documents.take(rows)))
        return scores

    def ranker(self, wanted: np.ndarray | None = None, depth: int = 0) -> Ranker:
        """Return what ranks all labels, or at least the likeliest `depth` of the bool `(L,)` wanted ones."""
        return Ranker(self.agent, self.calibration, self.corrections, wanted, depth)

    def predict_with_gold(
        self,
        split: Split,
        features: Features | None = None,
        gold_taxonomy: Taxonomy | None = None,
        ask: AskConfig | None = None,
        ranked: tuple[Ranker, RankingSink] | None = None,
    ) -> PredictionsWithGold:
        """Predict the labels of `split`, and return them beside its gold.

        Args:
            features: The split's features, if they are at hand. They spare encoding it again.
            wider: The taxonomy of the gold, if it has new labels after the model's own. Those count as missed.
            ask: The terms on which the agent may first ask a reviewer, who is simulated from the gold.
            ranked: A ranker, and what takes its rankings. Give no `features` if it `needs_rough` chances.
        """
        gold = target_labels(gold_taxonomy or self.taxonomy, self.agent.config, split.gold)
        shown = gold[:, : len(self.taxonomy)] if self.agent.reads_gold or ask else None
        parts = list(self._decide(split.documents, self.corrections.for_scoring(), features, shown, ask, ranked))
        questions = np.concatenate(
            [np.zeros(p.logits.shape[0], int) if p.questions is None else p.questions for p in parts]
        )
        logits = sparse.vstack([part.logits for part in parts], format="csr")
        predicted = sparse.csr_array((np.ones(logits.nnz, bool), logits.indices, logits.indptr), gold.shape)
        inconsistent = sum(part.inconsistent for part in parts) / len(split)
        return PredictionsWithGold(
            predicted, gold, gold_taxonomy or self.taxonomy, logits.data, inconsistent, questions
        )

    def evaluate(
        self, split: Split, features: Features | None = None, gold_taxonomy: Taxonomy | None = None
    ) -> dict[str, float]:
        """Return the metrics. If the run was trained with `ask`, they are those after a simulated review."""
        found, tally = (
            self.predict_with_gold(split, features, gold_taxonomy, self.agent.config.ask),
            self.new_tally(gold_taxonomy),
        )
        tally.add(found.predicted, found.gold, found.questions.sum())
        return tally.scores()

    def new_tally(self, gold_taxonomy: Taxonomy | None = None) -> Tally:
        config = self.agent.config
        return Tally(
            len(gold_taxonomy or self.taxonomy), config.ordered, None if config.ask is None else config.ask.cost
        )

    def calibrate(self, split: Split, features: Features) -> None:
        """Fit the scores to how often the labels predicted for held-out documents are right, and keep a record."""
        if (found := self.predict_with_gold(split, features)).predicted.nnz:
            self.calibration = Calibration.fit(found.logits, found.gold[found.predicted.nonzero()])
        record = self.record_on(split, found)
        self.record = record if self.agent.config.keep_documents else record.summarised()
        self.worked_out.clear()

    def record_on(self, split: Split, found: PredictionsWithGold) -> DevPredictions:
        """Return what a promise of precision rests on, given the predictions for held-out documents."""
        taxonomy, placed, documents = self.taxonomy, found.predicted, split.documents
        filing = self.assignable_labels()
        ladders = BackoffOrder.of(with_implied(self.scores_of(found), implying_labels(taxonomy, filing)), taxonomy)
        gold = taxonomy.close(split.gold)
        right = gold[ladders.rows, ladders.labels] if placed.nnz else np.zeros(0, bool)
        finished = taxonomy.deepest(placed) @ ~filing == 0
        in_scope, least = ~are_empty(documents), None
        if (space := TermSpace.of(self.agent.encoder)) is not None:
            least = least_familiarity(familiar := familiarity(space, documents))
            in_scope &= familiar >= least
        copy_of = np.unique(documents.hashes(), return_inverse=True)[1]
        return DevPredictions(ladders, right, finished, in_scope, copy_of, least)

    def save(self, folder: Path) -> None:
        """Write a run into a folder that is new or empty."""
        with locked(folder):
            require_unused(folder)
            self.write(folder)

    def write(self, folder: Path) -> None:
        agent, encoder = self.agent, self.agent.encoder
        # With every option spelled out, so that a later change of a default cannot change this model.
        options = {"encoder_options": encoder.options, "agent_options": agent.options}
        config = agent.config.model_copy(update={key: part.model_dump(mode="json") for key, part in options.items()})
        state: dict[str, Any] = {"agent": agent.get_state(), "calibration": self.calibration._asdict()}
        if agent.uses_belief:
            state["belief"] = agent.belief.get_state()
        if len(self.corrections):
            state["corrections"] = self.corrections.get_state()
        if self.record:
            state["record"] = self.record.get_state()
        if self.filing is not None:
            state["filing"] = self.filing
        documents = self.documents.state if self.documents else None
        write_run(SavedRun(config, self.taxonomy, encoder.get_state(), state, self.results, documents), folder)

    @classmethod
    def load(
        cls, folder: Path, device: str = "auto", trust_code: bool = False, model_folder: Path | None = None
    ) -> "Model":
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
        try:
            encoder.set_state(run.encoder)
            agent = agent_class(config.agent, config.ask is not None)(config, encoder)
            if agent.uses_belief:
                agent.belief = Belief(run.taxonomy, run.agent["belief"], device)
            agent.set_state(run.agent["agent"])
            documents = KeptDocuments(run.documents, run.taxonomy) if run.documents else None
            corrections = Corrections(**run.agent.get("corrections", {}))
            record = restore_record(run.agent["record"]) if "record" in run.agent else None
            calibration = Calibration(**run.agent["calibration"])
            filing = run.agent.get("filing")
            return cls(
                agent, calibration, run.results, documents, corrections, trust_code, record=record, filing=filing
            )
        except (KeyError, TypeError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise
            raise InputError(f"{folder} is damaged: its files do not fit together ({error})") from None

    def _decide(
        self,
        documents: Documents,
        corrections: Corrections,
        features: Features | None = None,
        gold: sparse.csr_array | None = None,
        ask: AskConfig | None = None,
        ranked: tuple[Ranker, RankingSink] | None = None,
    ) -> Iterator[Decisions]:
        ranker, sink = ranked or (None, None)

        def decide(rows: np.ndarray) -> tuple[np.ndarray, Decisions, Ranking | None]:
            part, blend_probabilities = documents if len(rows) == len(documents) else documents.take(rows), None
            if features is not None:
                encoded = features[rows]
            elif ranker and ranker.needs_blend:
                encoded, blend_probabilities = self.agent.encoder.transform_with_ranking(part)
            else:
                encoded = self.agent.encoder.transform(part)
            if ask is not None and gold is not None:
                decided = self.agent.decide_with_reviewer(encoded, gold[rows], document_keys(rows), ask)
            else:
                decided = self.agent.decide_batch(encoded, None if gold is None else gold[rows])
            ranking = ranker.rank(part, encoded, blend_probabilities, decided) if ranker else None
            logits = corrections.overrule(part, without_blanks(part, decided.logits), self.taxonomy)
            return rows, decided._replace(logits=logits, weighed=None), ranking

        batches = documents.batch_rows((ranker or self.agent).documents_per_batch)
        for rows, decided, ranking in distributed_map(decide, track(batches, "predicting")):
            if sink and ranking:
                sink(rows, ranking)
            yield decided

    def _scores(self, logits: np.ndarray) -> np.ndarray:
        return self.calibration.probabilities(logits).round(DECIMALS)
