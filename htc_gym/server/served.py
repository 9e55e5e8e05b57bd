"""A model as the server uses it: from several threads, with its questions cached and its requests batched."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from htc_gym.corpus import Documents
from htc_gym.model.model import Model
from htc_gym.model.options import Prediction, PredictOptions
from htc_gym.review.questions import Review, start_reviews
from htc_gym.server.access import MAX_TEXTS_IN_QUEUE, MAX_TEXTS_IN_REQUEST
from htc_gym.server.errors import Busy, describe_failure
from htc_gym.server.store import Document

_CACHE_SIZE = 512
_MAX_GATHERING_SECONDS = 0.02


class NextQuestion(NamedTuple):
    """The next question about a document, if one is worth asking, and its labels so far."""

    question: str | None
    scores: dict[str, float]
    lacks_agent: bool = False  # There might be a question, but nothing can choose one yet


class ServedModel:
    """One version of the model, safe to use from several threads.

    Args:
        run: The checksum of the run that is served.
        version: 0 for that run itself, and from 1 for its updates.
        original: Version 0, if this is an update.

    Attributes:
        key: Tells this model from any other that has used the same store.
        questions: Whether it can ask. If it never will, `why_no_questions` has the cause.
    """

    def __init__(self, model: Model, run: str, version: int, original: "ServedModel | None" = None) -> None:
        self.model = model
        self.version = version
        self.key = f"{run}/{version}"
        self.questions: Literal["preparing", "ready", "none"] = "preparing"
        self.why_no_questions: str | None = None
        self._original = original
        self._terms = model.interviewers.terms()
        self._review_cache: dict[tuple, Review] = {}
        self._question_cache: dict[tuple, NextQuestion] = {}
        # Encoders are not safe in threads. Choosing a question needs none, so it never waits for a large batch.
        self._encoder_lock = threading.Lock()
        self._question_lock = threading.Lock()
        self._preparation_lock = threading.Lock()

    def predict(self, documents: Documents, options: PredictOptions, always_flag: bool = False) -> list[Prediction]:
        with self._encoder_lock:
            return list(self.model.predict(documents, options, always_flag))

    def prepare_questions(self) -> None:
        """Make the agent that chooses questions. For a run trained without `ask`, that can take as long as training."""
        with self._preparation_lock:
            if self.questions != "preparing":
                return
            try:
                self._borrow_from_original()
                self.model.interviewers.for_reviewer(self._terms.error_rates)
                self.questions = "ready"
            except Exception as error:
                self.why_no_questions = describe_failure(error)
                self.questions = "none"

    def prepare_questions_in_background(self) -> None:
        if self.questions == "preparing" and not self._preparation_lock.locked():
            threading.Thread(target=self.prepare_questions, daemon=True).start()

    def next_question(self, document: Document, answers: Mapping[str, bool | None]) -> NextQuestion | None:
        """Return what follows these answers about a document, or None while there is no agent to ask questions."""
        if self.questions != "ready":
            return None
        key = (document.job, document.row, tuple(answers.items()))
        cached = self._question_cache.get(key)
        if cached is not None:
            return cached
        review = self._review_of(document)
        with self._question_lock:
            if key not in self._question_cache:  # Another thread may just have prefetched it.
                for _ in review.answers:
                    review.undo()
                for label, reply in answers.items():
                    review.answer(reply, label)
                _add_to_cache(self._question_cache, key, NextQuestion(review.question, review.scores))
            return self._question_cache[key]

    def _review_of(self, document: Document) -> Review:
        key = (document.job, document.row)
        cached = self._review_cache.get(key)
        if cached is not None:
            return cached
        with self._encoder_lock:
            if key not in self._review_cache:
                reviews = start_reviews(self.model, Document.join([document]), self._terms)
                _add_to_cache(self._review_cache, key, next(reviews))
            return self._review_cache[key]

    def _borrow_from_original(self) -> None:
        """Reuse the original's beliefs, if this is an update that did not train again."""
        update = self.model.results.update
        if self._original is not None and update is not None and not update.retrained:
            self._original.prepare_questions()
            self.model.interviewers.borrow(self._original.model.interviewers)


def _add_to_cache(cache: dict[tuple, Any], key: tuple, value: Any) -> None:
    cache[key] = value
    if len(cache) > _CACHE_SIZE:
        oldest = next(iter(cache))
        del cache[oldest]


class _Request(NamedTuple):
    documents: Documents
    options: PredictOptions
    reply: asyncio.Future[list[Prediction]]


class Batcher:
    """Joins the requests for predictions that arrive together, since a batch costs little more than one text.

    It runs one batch at a time, in a thread. Whatever arrives meanwhile becomes the next batch.
    """

    def __init__(self, predict: Callable[[Documents, PredictOptions], list[Prediction]]) -> None:
        self._predict = predict
        self._queue: deque[_Request] = deque()
        self._queued_texts = 0
        self._worker: asyncio.Task[None] | None = None
        self._expected_requests = 0
        self._all_arrived = asyncio.Event()
        self._gathering_deadline = 0.0

    async def predict(self, documents: Documents, options: PredictOptions) -> list[Prediction]:
        if self._queued_texts + len(documents) > MAX_TEXTS_IN_QUEUE:
            raise Busy(f"{MAX_TEXTS_IN_QUEUE:,} texts may wait at once, and that many do. Try again in a moment")
        request = _Request(documents, options, asyncio.get_running_loop().create_future())
        self._queue.append(request)
        self._queued_texts += len(documents)
        if len(self._queue) >= self._expected_requests:
            self._all_arrived.set()
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await request.reply

    async def _work(self) -> None:
        """Answer batches until the queue is empty.

        The clients that a batch answers are often back within moments, so the next batch waits briefly for as many.
        Otherwise they would split into groups that take turns, and every batch has a fixed cost.
        """
        clock = asyncio.get_running_loop().time
        while self._queue:
            if len(self._queue) < self._expected_requests:
                self._all_arrived.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._all_arrived.wait(), self._gathering_deadline - clock())
            batch = self._take_batch()
            started = clock()
            await self._answer(batch)
            seconds = clock() - started
            self._expected_requests = len(batch) + len(self._queue)
            self._gathering_deadline = clock() + min(seconds / 2, _MAX_GATHERING_SECONDS)

    def _take_batch(self) -> list[_Request]:
        """Take the oldest request from the queue, with as many as fit of those that have the same options."""
        oldest = self._queue.popleft()
        batch = [oldest]
        texts = len(oldest.documents)
        remaining: deque[_Request] = deque()
        for request in self._queue:
            if request.options == oldest.options and texts + len(request.documents) <= MAX_TEXTS_IN_REQUEST:
                batch.append(request)
                texts += len(request.documents)
            else:
                remaining.append(request)
        self._queue = remaining
        self._queued_texts -= texts
        return batch

    async def _answer(self, batch: list[_Request]) -> None:
        try:
            documents = Documents.join([request.documents for request in batch])
            predictions = await asyncio.to_thread(self._predict, documents, batch[0].options)
        except Exception as error:
            if len(batch) > 1:  # One client's fault must not fail the others.
                for request in batch:
                    await self._answer([request])
            elif not batch[0].reply.done():
                batch[0].reply.set_exception(error)
            return
        start = 0
        for request in batch:
            end = start + len(request.documents)
            if not request.reply.done():  # It is cancelled when the server stops.
                request.reply.set_result(predictions[start:end])
            start = end
