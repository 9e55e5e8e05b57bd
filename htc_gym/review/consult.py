"""A language model as the first reviewer: which documents it is asked about, and what it is offered.

It is first asked about documents whose labels are known. If that shows it to be of use, it gets the open documents
whose labels it could change. Shapes use N for all these documents and L for labels.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.model.held_out import held_out_view
from htc_gym.model.llm_answers import Answer, LLMAnswers
from htc_gym.model.model import Model
from htc_gym.model.promises import CannotPromise
from htc_gym.model.random_rows import draws
from htc_gym.model.record import positions_of
from htc_gym.model.scope import are_blank
from htc_gym.model.thresholds import NO_PROMISE
from htc_gym.model.triage import pass_thresholds
from htc_gym.model.trust import Candidates, Trust
from htc_gym.model.validation import OwnView
from htc_gym.runs.documents import KeptDocuments
from htc_gym.sparse.rows import row_lengths, stored
from htc_gym.taxonomy import Taxonomy, marked, path_to
from htc_gym.training.weighing import Weighing, answered_documents, candidates_of, labelled_for_model, texts_of, weigh
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

# A document that the model is this likely to have right is not worth a call.
_SURE = 0.98
# So many answers show whether a language model is of any use.
_FIRST_LOOK = 60
# It is then measured on a few documents a label, within these bounds, but on no more than there are to ask about.
_MEASURED_A_LABEL = 4
_FEWEST_MEASURED = 300
_MOST_MEASURED = 1000
_SHARE_OF_CAP_TO_MEASURE = 1 / 3
# An answer can change the result if choosing one of this many rivals of the model's labels would.
_RIVALS = 3
# It is asked again if the model has since put this much probability on labels that were not offered.
_UNOFFERED_TO_ASK_AGAIN = 0.25


class Option(NamedTuple):
    id: str
    path: list[str]  # The names from the top down
    description: str


class Question(NamedTuple):
    text: str
    options: list[Option]
    takes_several: bool


class Chooser(Protocol):
    """What `htc_gym.llm.LanguageModel` is to this module."""

    name: str

    @property
    def identity(self) -> str:
        """A hash of its name and its address."""

    @property
    def calls_left(self) -> int | None: ...

    @property
    def usage(self) -> str: ...

    def choose(self, questions: Sequence[Question]) -> Iterator[tuple[int, list[str]]]:
        """Yield each question's position with the chosen ids, as they come. One with no usable reply is left out."""


class Keeper(Protocol):
    """Where one language model's answers are put as they come, so that none is paid for twice."""

    def find(self, keys: np.ndarray) -> list[Answer]: ...

    def add(self, answer: Answer) -> None: ...


class Consultation:
    """One file's turn with a language model. If `run` is cut short, `result` still has the answers so far.

    Args:
        precision: The one that the documents are to be filed at, if any. Confirming a label can then file it.
        among: Bool, for each document: whether it may be asked about. The default is all.
    """

    def __init__(
        self,
        model: Model,
        documents: Documents,
        llm: Chooser,
        keeper: Keeper,
        precision: float | None = None,
        among: np.ndarray | None = None,
    ) -> None:
        if documents.texts is None:
            raise InputError("a language model needs texts, but these documents are vectors")
        model.agent.encoder.transform(documents.take(range(min(len(documents), 1))))  # A run of vectors refuses here.
        self._model = model
        self._llm = llm
        self._keeper = keeper
        self._precision = precision

        earlier = LLMAnswers.of(llm.name, [], model.taxonomy)
        if model.llm is not None and model.llm.answers.name == llm.name:
            earlier = model.llm.answers
        elif model.llm is not None:
            log.warning("The answers of %s are set aside: a run follows one language model", model.llm.answers.name)
        is_open = ~are_blank(documents) & ~np.isin(documents.hashes(), labelled_for_model(model))
        may_ask = is_open if among is None else is_open & among
        to_measure = _to_measure(model, documents)
        parts = [documents.take(np.flatnonzero(is_open)), to_measure]
        if model.training_corpus is not None:
            parts.append(answered_documents(earlier, texts_of(model.training_corpus)))
        pool = Documents.join(parts)
        self._keys, first_rows = np.unique(pool.hashes(), return_index=True)
        self._pool = pool.take(first_rows)
        self._view = held_out_view(model, self._pool)
        self._answers = earlier.followed_by(LLMAnswers.of(llm.name, keeper.find(self._keys), model.taxonomy))
        self._new: list[Answer] = []
        self._is_asked = np.zeros(len(self._keys), bool)

        offered = stored(self._view.ends)
        self._candidates = candidates_of(model, self._view, offered, sparse.csr_array(offered.shape, dtype=bool))
        self._confidence = _confidence(self._candidates, self._candidates.priors.data, self._candidates.is_placed)
        self._waits = _would_wait(model, self._view, precision)
        is_unsure = ((self._confidence < _SURE) | self._waits) & (row_lengths(offered) > 0)
        self._is_open = is_unsure & np.isin(self._keys, documents.hashes()[may_ask])
        # It is measured on documents like those that it will get. Sure ones only make up a first look.
        known = self._keys.searchsorted(to_measure.hashes())
        known = known[row_lengths(offered)[known] > 0]
        self._known = known[np.argsort(~is_unsure[known], kind="stable")][: max(is_unsure[known].sum(), _FIRST_LOOK)]

    def run(self) -> None:
        """Ask the questions. What the language model raises is passed on."""
        if not self._is_open.any():
            return
        self._ask(self._known[:_FIRST_LOOK])
        weighing = self._weigh()
        if weighing is not None and weighing.answers.verdict.accuracy is not None:
            if not weighing.trust.beats_chance:
                return
            self._ask(self._known[: self._measured_count()], share_of_cap=_SHARE_OF_CAP_TO_MEASURE)
        else:
            rows = np.flatnonzero(self._is_open)
            self._ask(rows[np.argsort(draws(self._pool.take(rows)), kind="stable")][:_FIRST_LOOK])

        # Answers about the file's own held-out documents change the trust, and with it what is worth asking.
        while True:
            weighing = self._weigh()
            if weighing is None or not weighing.answers.verdict.is_used:
                return
            rows = np.flatnonzero(self._is_open & self._can_change(weighing.trust))
            has_asked = self._ask(rows[np.argsort(self._confidence[rows], kind="stable")])
            if not has_asked and not self._ask(self._outdated(weighing), again=True):
                return

    @property
    def has_answers(self) -> bool:
        return bool(self._new or len(self._answers))

    def result(self) -> Model:
        """Return the model with the answers so far, and with their texts, so that an update can learn from them."""
        model = self._model
        weighing = self._weigh()
        if weighing is None:
            return model
        log.info("%s", weighing.answers.verdict.describe(self._llm.name))
        corpus = model.training_corpus
        if corpus is not None:
            kept_keys = np.concatenate([part.hashes() for part in texts_of(corpus)])
            is_new = np.isin(self._keys, self._answers.keys) & ~np.isin(self._keys, kept_keys)
            if is_new.any():
                unlabelled = [corpus.unlabelled_documents or Documents([], []), self._pool.take(np.flatnonzero(is_new))]
                corpus = replace(corpus, unlabelled_documents=Documents.join(unlabelled))
                model = replace(model, documents=KeptDocuments.of(corpus))
        return model.with_llm(weighing.answers)

    def _measured_count(self) -> int:
        by_labels = np.clip(_MEASURED_A_LABEL * self._model.assignable_labels.sum(), _FEWEST_MEASURED, _MOST_MEASURED)
        return int(min(by_labels, self._is_open.sum()))

    def _ask(self, rows: np.ndarray, again: bool = False, share_of_cap: float = 1.0) -> bool:
        """Ask about those with no answer, or `again` about any, but about none twice. Return whether there were any."""
        rows = rows[~self._is_asked[rows]]
        if not again:
            rows = rows[~np.isin(self._keys[rows], self._answers.keys)]
        if self._llm.calls_left is not None and share_of_cap < 1:
            rows = rows[: int(share_of_cap * self._llm.calls_left)]
        self._is_asked[rows] = True
        taxonomy = self._model.taxonomy
        texts = self._pool.full_texts()
        # In the taxonomy's order, since a language model that knew the ranking would add less to it.
        offered = [sorted(marked(self._view.ends, row)) for row in rows]
        options = {label: _option(taxonomy, label) for label in set().union(*offered)}
        takes_several = self._model.config.paths != "one"
        questions = [
            Question(texts[row], [options[label] for label in labels], takes_several)
            for row, labels in zip(rows, offered, strict=True)
        ]
        for position, chosen in self._llm.choose(questions):
            ids = [option.id for option in questions[position].options]
            answer = Answer(int(self._keys[rows[position]]), ids, chosen, int(time.time()))
            self._new.append(answer)
            self._keeper.add(answer)
        return len(rows) > 0

    def _weigh(self) -> Weighing | None:
        self._answers = self._answers.followed_by(LLMAnswers.of(self._llm.name, self._new, self._model.taxonomy))
        self._new.clear()
        rows, _ = positions_of(self._keys, self._answers.keys)
        if not len(rows):
            return None
        return weigh(self._model, self._answers, self._pool.take(rows), self._view.take(rows))

    def _can_change(self, trust: Trust) -> np.ndarray:
        """Return bool `(N,)`: whether some answer would change a document's labels, or have it filed."""
        candidates = self._candidates
        is_placed = candidates.is_placed
        ranks = candidates.ranks(np.where(is_placed, -1, candidates.priors.data))
        can_change = np.zeros(len(self._keys), bool)
        for rival in range(_RIVALS):
            disputing = candidates._replace(is_chosen=(ranks == rival) & ~is_placed)
            is_given = trust.decide(disputing, trust.probabilities(disputing))
            can_change |= candidates.totals(is_given != is_placed) > 0
        if self._precision is not None:
            confirming = candidates._replace(is_chosen=is_placed)
            confirmed = _confidence(candidates, trust.probabilities(confirming), is_placed)
            can_change |= self._waits & (confirmed >= self._precision)
        return can_change

    def _outdated(self, weighing: Weighing) -> np.ndarray:
        """Return the open rows whose answers were about a list of labels that no longer serves."""
        answers = weighing.answers.answers
        rows, positions = positions_of(self._keys, answers.keys)
        offered = answers.offered[positions]
        unoffered = weighing.answers.scores[positions].multiply(stored(self._view.ends[rows]) > offered).sum(axis=1)
        return rows[self._is_open[rows] & (unoffered > _UNOFFERED_TO_ASK_AGAIN) & (row_lengths(offered) > 0)]


def _to_measure(model: Model, documents: Documents) -> Documents:
    """Return the distinct labelled documents to measure a language model on, the most useful first.

    Estimates and promises rest on those that are a fair sample, and the file's own say the most about the file.
    """
    answered = model.answered.split.documents
    keys, rows = np.unique(answered.hashes(), return_index=True)
    answered = answered.take(rows)
    is_fair = np.isin(keys, model.validation.hashes)
    order = np.lexsort((draws(answered), ~is_fair, ~np.isin(keys, documents.hashes())))
    return answered.take(order[~are_blank(answered)[order]])


def _would_wait(model: Model, view: OwnView, precision: float | None) -> np.ndarray:
    """Return bool `(N,)`: whether each document would wait for review at this precision. With none, none does."""
    if precision is None:
        return np.zeros(view.logits.shape[0], bool)
    try:
        thresholds = model.thresholds(precision)
    except CannotPromise:
        thresholds = NO_PROMISE
    return ~pass_thresholds(model.triage_context, model.scores(view.logits), thresholds)


def _confidence(candidates: Candidates, probabilities: np.ndarray, is_given: np.ndarray) -> np.ndarray:
    """Return `(N,)`: for the least sure of a document's candidates, the probability that it is rightly given or not."""
    confidence = np.ones(candidates.priors.shape[0])
    np.minimum.at(confidence, candidates.rows, np.where(is_given, probabilities, 1 - probabilities))
    # The model may give no label because it has no idea, which is no confidence.
    return np.where(candidates.totals(is_given) > 0, confidence, confidence.clip(max=0.5))


def _option(taxonomy: Taxonomy, label: int) -> Option:
    path = [taxonomy.names[step] for step in path_to(taxonomy, label)]
    return Option(taxonomy.labels[label], path, taxonomy.descriptions[label])
