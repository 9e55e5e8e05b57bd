"""One model as the server uses it: from several threads, and with its questions prepared in the background."""

import threading
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from htc_gym.corpus import Documents
from htc_gym.model.model import Model
from htc_gym.model.options import PredictOptions
from htc_gym.review.questions import Review, start_reviews
from htc_gym.server.errors import describe_failure
from htc_gym.server.store import Document

_REMEMBERED = 512


class NextQuestion(NamedTuple):
    """The next question about a document, if one is worth asking, and its labels so far."""

    question: str | None
    scores: dict[str, float]
    lacks_agent: bool = False  # There might be a question, but nothing can choose one yet


class ServedModel:
    """A model with its number among the versions. That is 0 for the run itself, which is the `original` of the others.

    Attributes:
        key: Tells this model from any other that has used the same store.
        questions: Whether it can ask. If it never will, `why_no_questions` has the cause.
    """

    def __init__(self, model: Model, run: str, version: int, original: "ServedModel | None" = None) -> None:
        self.model, self.version, self.key, self.terms = model, version, f"{run}/{version}", model.interviewers.terms()
        self.questions: Literal["preparing", "ready", "none"] = "preparing"
        self.why_no_questions: str | None = None
        self._original = original
        self._reviews: dict[tuple, Review] = {}
        self._outlooks: dict[tuple, NextQuestion] = {}
        # Encoders are not safe in threads. Choosing a question needs none, so it never waits for a large batch.
        self._encoding, self._thinking, self._preparation = threading.Lock(), threading.Lock(), threading.Lock()

    def predict(self, documents: Documents, options: PredictOptions, always_flag: bool = False) -> list[dict[str, Any]]:
        with self._encoding:
            return list(self.model.predict(documents, options, always_flag))

    def prepare_questions(self) -> None:
        """On a run that was trained without `ask`, this can take as long as training did."""
        with self._preparation:
            if self.questions == "preparing":
                try:
                    update = self.model.results.update
                    if self._original is not None and update is not None and not update.retrained:
                        self._borrow_beliefs(self._original)
                    self.model.interviewers.for_error(self.terms.error)
                    self.questions = "ready"
                except Exception as error:
                    self.why_no_questions, self.questions = describe_failure(error), "none"

    def prepare_questions_soon(self) -> None:
        if self.questions == "preparing" and not self._preparation.locked():
            threading.Thread(target=self.prepare_questions, daemon=True).start()

    def outlook(self, document: Document, answers: Mapping[str, bool | None]) -> NextQuestion | None:
        """Return None while there is no agent to ask questions."""
        if self.questions != "ready":
            return None
        if (found := self._outlooks.get(key := (document.job, document.row, *answers.items()))) is not None:
            return found
        review = self._review_of(document)
        with self._thinking:
            if key not in self._outlooks:  # Another thread may have been thinking ahead about just this.
                for _ in review.answers:
                    review.undo()
                for label, reply in answers.items():
                    review.answer(reply, label)
                _remember(self._outlooks, key, NextQuestion(review.question, review.scores))
            return self._outlooks[key]

    def _review_of(self, document: Document) -> Review:
        if (review := self._reviews.get(key := (document.job, document.row))) is not None:
            return review
        with self._encoding:
            if key not in self._reviews:
                _remember(self._reviews, key, next(start_reviews(self.model, Document.join([document]), self.terms)))
            return self._reviews[key]

    def _borrow_beliefs(self, original: "ServedModel") -> None:
        original.prepare_questions()
        self.model.interviewers.borrow(original.model.interviewers)


def _remember(memory: dict, key: tuple, value: Any) -> None:
    memory[key] = value
    if len(memory) > _REMEMBERED:
        del memory[next(iter(memory))]
