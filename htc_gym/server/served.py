"""One version of the model as the server uses it: from several threads, and with what a review needs cached."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Generic, Literal, NamedTuple, TypeVar

import numpy as np

from htc_gym.corpus import Documents
from htc_gym.model.llm_answers import WeighedAnswers
from htc_gym.model.model import Model
from htc_gym.model.options import PLAIN, Prediction, PredictOptions
from htc_gym.model.promises import CannotPromise
from htc_gym.model.shift import ShiftWatch
from htc_gym.model.sources import user_code
from htc_gym.model.triage import UNSURE
from htc_gym.review.questions import Review, start_reviews
from htc_gym.review.shortlist import shortlist
from htc_gym.server.errors import describe_failure
from htc_gym.server.store import Document
from htc_gym.utils.errors import InputError

T = TypeVar("T")

_CHOICES = 9  # One for each number key
_CACHED_QUESTIONS = 512
_CACHED_DOCUMENTS = 64


class NextQuestion(NamedTuple):
    """The next question about a document, if one is worth asking, and its labels so far."""

    question: str | None
    scores: dict[str, float]
    lacks_agent: bool = False  # There might be a question, but nothing can choose one yet


class ServedModel:
    """One version of the model, safe to use from several threads.

    An update remembers the answers that it learned, and `predict` follows them. A review must not, since people may
    have changed them since: there the store alone says what people said.

    Args:
        run: The checksum of the run that is served.
        version: 0 for that run itself, and from 1 for its updates.
        original: Version 0, if this is an update.

    Attributes:
        key: Tells this model from any other that has used the same store.
        questions: Whether it can ask. If it never will, `why_no_questions` has the cause.
        in_use: To be entered around any other use of `model`.
    """

    def __init__(self, model: Model, run: str, version: int, original: "ServedModel | None" = None) -> None:
        self.model = model
        self.version = version
        self.key = f"{run}/{version}"
        self.questions: Literal["preparing", "ready", "none"] = "preparing"
        self.why_no_questions: str | None = None
        # The built-in encoders and agents change nothing when they predict. A user's own may.
        is_thread_safe = user_code(model.config).keys() <= {"reward"}
        self.in_use: AbstractContextManager = nullcontext() if is_thread_safe else threading.RLock()
        self._original = original
        self._for_review = model if original is None else model.with_record(original.model.record)
        self._terms = self._for_review.interviewers.terms()
        self._by_job: dict[int, Model] = {}  # With a language model's answers as they were last weighed for the job
        self._clear_caches()
        self._preparation_lock = threading.Lock()

    @property
    def has_one_path(self) -> bool:
        return self.model.config.paths == "one"

    def predict(self, documents: Documents, options: PredictOptions) -> list[Prediction]:
        with self.in_use:
            return list(self.model.predict(documents, options))

    def warm_up(self, precision: float) -> None:
        """Build now what the first predictions would otherwise wait for."""
        text = " ".join(self.model.taxonomy.names[:3])
        for options in (PLAIN, PredictOptions(top_k=1), PredictOptions(precision=precision)):
            with suppress(InputError):  # A model of vectors takes no text, and the precision may be out of reach.
                self.predict(Documents([""], [text]), options)

    # For a review

    def llm_of(self, job: int) -> WeighedAnswers | None:
        """Return a language model's answers as they were last weighed for a job, or else by this version's update."""
        return self._for_job(job).llm

    def follow_llm(self, job: int, llm: WeighedAnswers) -> None:
        self._by_job[job] = self._for_job(job).with_llm(llm)
        self._clear_caches()

    def suggestion(self, document: Document) -> list[str] | None:
        """Return the ids that a language model chose. None if it was not asked, or has proved to be of no use."""
        llm = self.llm_of(document.job)
        if llm is None:
            return None
        _, positions = llm.find_used(Document.join([document]))
        return llm.answers.at(positions[0], self.model.taxonomy).chosen if len(positions) else None

    def triage(
        self, job: int, documents: Documents, precision: float, watch: ShiftWatch | None = None
    ) -> tuple[list[Prediction], str | None]:
        """Return the predictions at a precision, and why it cannot be promised, if it cannot. All then need review."""
        options = PredictOptions(precision=precision)
        refusal = None
        with self.in_use:
            try:
                self._for_job(job).check_options(options)
            except CannotPromise as error:
                options = PLAIN
                refusal = str(error)
            predictions = list(self._for_job(job).predict(documents, options, always_flag=True, watch=watch))
        # No promise covers a text that it has learned. The answer settles it, if that still stands.
        for row in np.flatnonzero(self.has_learned(documents)):
            predictions[row] |= {"review": True, "review_reason": UNSURE, "learned": True}
        return predictions, refusal

    def has_learned(self, documents: Documents) -> np.ndarray:
        """Return bool `(N,)`: whether this version learned an answer about each text from the store."""
        hashes = documents.hashes()
        own, of_run = (
            keys.searchsorted(hashes, "right") - keys.searchsorted(hashes)
            for keys in (self.model.record.keys, self._for_review.record.keys)
        )
        return own > of_run

    def guesses(self, documents: Sequence[Document]) -> list[Prediction]:
        """Return the labels that it would give each of one job's documents, however unsure it is."""
        with self.in_use:
            return list(self._for_job(documents[0].job).predict(Document.join(documents)))

    def all_scores(self, document: Document) -> np.ndarray:
        """Return the `(L,)` probabilities of all labels."""

        def compute() -> np.ndarray:
            with self.in_use:
                return self._for_job(document.job).all_scores(Document.join([document]))[0]

        return self._scores.get((document.job, document.row), compute)

    def choices(self, document: Document, answers: Mapping[str, bool | None]) -> dict[str, float]:
        """Return the likeliest labels that agree with these answers, with their probabilities."""
        return shortlist(
            self._for_review, self.all_scores(document), answers, _CHOICES, self.suggestion(document) or []
        )

    def next_question(self, document: Document, answers: Mapping[str, bool | None]) -> NextQuestion | None:
        """Return what follows these answers about a document, or None while there is no agent to ask questions."""
        if self.questions != "ready":
            return None

        def start() -> Review:
            return next(start_reviews(self._for_job(document.job), Document.join([document]), self._terms))

        def replay() -> NextQuestion:
            with self.in_use:
                review = self._reviews.get((document.job, document.row), start)
                for _ in review.answers:
                    review.undo()
                for label, reply in answers.items():
                    review.answer(reply, label)
                return NextQuestion(review.question, review.scores)

        return self._next_questions.get((document.job, document.row, tuple(answers.items())), replay)

    def prepare_questions(self) -> None:
        """Make the agent that chooses questions. For a run trained without `ask`, that can take as long as training."""
        with self._preparation_lock:
            if self.questions != "preparing":
                return
            try:
                self._borrow_from_original()
                self._for_review.interviewers.for_reviewer(self._terms.error_rates)
                self.questions = "ready"
            except Exception as error:
                self.why_no_questions = describe_failure(error)
                self.questions = "none"

    def prepare_questions_in_background(self) -> None:
        if self.questions == "preparing" and not self._preparation_lock.locked():
            threading.Thread(target=self.prepare_questions, daemon=True).start()

    def _for_job(self, job: int) -> Model:
        return self._by_job.get(job, self._for_review)

    def _clear_caches(self) -> None:
        self._scores = _Cache[np.ndarray](_CACHED_DOCUMENTS)
        self._reviews = _Cache[Review](_CACHED_DOCUMENTS)
        self._next_questions = _Cache[NextQuestion](_CACHED_QUESTIONS)

    def _borrow_from_original(self) -> None:
        """Reuse the original's beliefs, if this is an update that did not train again."""
        update = self.model.results.update
        if self._original is not None and update is not None and not update.retrained:
            self._original.prepare_questions()
            self._for_review.interviewers.borrow(self._original.model.interviewers)


class _Cache(Generic[T]):
    """The latest values. They are computed one at a time, so a thread gets the one that another was prefetching."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: dict[tuple, T] = {}
        self._lock = threading.Lock()

    def get(self, key: tuple, compute: Callable[[], T]) -> T:
        value = self._values.get(key)
        if value is not None:
            return value
        with self._lock:
            if key not in self._values:
                self._values[key] = compute()
                if len(self._values) > self._size:
                    del self._values[next(iter(self._values))]
            return self._values[key]
