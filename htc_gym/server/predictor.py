"""Sharing the model among the requests for predictions, so that no client keeps another waiting for long.

Small requests have a lane of their own. A large one is cut into parts, which take turns with those of the others.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio
import numpy as np

from htc_gym.corpus import Documents
from htc_gym.model.options import Prediction, PredictOptions
from htc_gym.server.access import MAX_CHARACTERS_EXPLAINED, MAX_CHARACTERS_IN_QUEUE, MAX_TEXTS_IN_QUEUE
from htc_gym.server.errors import Busy, Stopping, TooLarge
from htc_gym.utils.arrays import weighed_chunks

Predict = Callable[[Documents, PredictOptions], list[Prediction]]

# Work is counted in characters. These are the equivalents, for the default model.
_COST_OF_TEXT = 2000
_COST_OF_LABEL = 20
_VARIANTS_FOR_WHY = 50
_COST_OF_BATCH = 600_000  # About a sixth of a second
_COST_OF_SMALL_REQUEST = 150_000
_MAX_GATHERING_SECONDS = 0.02


class Predictor:
    """Answers requests, for a model with so many labels. It is used from the event loop alone, apart from `stop`."""

    def __init__(self, predict: Predict, label_count: int) -> None:
        self._label_count = label_count
        self._small_lane = _Lane(predict)
        self._large_lane = _Lane(predict)
        self._is_stopped = False

    def stop(self) -> None:
        self._is_stopped = True

    async def predict(self, documents: Documents, options: PredictOptions) -> AsyncGenerator[list[Prediction]]:
        """Yield the predictions, a part at a time. No work is done on a part until it is asked for."""
        lengths = documents.lengths()
        if options.why and lengths.max() > MAX_CHARACTERS_EXPLAINED:
            name = documents.ids[lengths.argmax()]
            raise TooLarge(
                f"`why` takes texts of up to {MAX_CHARACTERS_EXPLAINED:,} characters, and {name!r} is longer"
            )
        costs = self._costs(lengths, options)
        lane = self._small_lane if costs.sum() <= _COST_OF_SMALL_REQUEST else self._large_lane

        characters = int(lengths.sum())
        if lane.texts + len(documents) > MAX_TEXTS_IN_QUEUE or lane.characters + characters > MAX_CHARACTERS_IN_QUEUE:
            raise Busy(
                f"{MAX_TEXTS_IN_QUEUE:,} texts or {MAX_CHARACTERS_IN_QUEUE:,} characters may wait at once, "
                "and that many do. Try again in a moment"
            )
        lane.texts += len(documents)
        lane.characters += characters
        try:
            for rows in weighed_chunks(costs, len(documents), _COST_OF_BATCH):
                if self._is_stopped:
                    raise Stopping("the server is stopping")
                yield await lane.predict(documents.take(rows), options, costs[rows].sum())
        finally:
            lane.texts -= len(documents)
            lane.characters -= characters

    def _costs(self, lengths: np.ndarray, options: PredictOptions) -> np.ndarray:
        labels = options.top_k or 0
        if options.threshold is not None:
            labels += round(min(1 / options.threshold, self._label_count))
        costs = _COST_OF_TEXT + lengths.astype(np.int64) + _COST_OF_LABEL * min(labels, self._label_count)
        return costs * _VARIANTS_FOR_WHY if options.why else costs


class _Part(NamedTuple):
    documents: Documents
    options: PredictOptions
    cost: int
    reply: asyncio.Future[list[Prediction]]


@dataclass
class _Lane:
    """Joins the parts that arrive together, since a batch costs little more than one text.

    It runs one batch at a time, in a thread. Whatever arrives meanwhile becomes the next batch.
    """

    _predict: Predict
    texts: int = 0  # Of the requests that are not answered yet
    characters: int = 0
    _queue: deque[_Part] = field(default_factory=deque)
    _worker: asyncio.Task[None] | None = None
    _thread: anyio.CapacityLimiter = field(default_factory=lambda: anyio.CapacityLimiter(1))
    _expected_parts: int = 0
    _all_arrived: asyncio.Event = field(default_factory=asyncio.Event)
    _gathering_deadline: float = 0.0

    async def predict(self, documents: Documents, options: PredictOptions, cost: int) -> list[Prediction]:
        part = _Part(documents, options, cost, asyncio.get_running_loop().create_future())
        self._queue.append(part)
        if len(self._queue) >= self._expected_parts:
            self._all_arrived.set()
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await part.reply

    async def _work(self) -> None:
        """Answer batches until the queue is empty.

        The clients that a batch answers are often back within moments, so the next batch waits briefly for as many.
        Otherwise they would split into groups that take turns, and every batch has a fixed cost.
        """
        clock = asyncio.get_running_loop().time
        while self._queue:
            if len(self._queue) < self._expected_parts:
                self._all_arrived.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._all_arrived.wait(), self._gathering_deadline - clock())
            batch = self._take_batch()
            started = clock()
            await self._answer(batch)
            seconds = clock() - started
            self._expected_parts = len(batch) + len(self._queue)
            self._gathering_deadline = clock() + min(seconds / 2, _MAX_GATHERING_SECONDS)

    def _take_batch(self) -> list[_Part]:
        """Take the oldest part from the queue, with as many as fit of those that have the same options."""
        oldest = self._queue.popleft()
        batch = [oldest]
        cost = oldest.cost
        remaining: deque[_Part] = deque()
        for part in self._queue:
            if part.options == oldest.options and cost + part.cost <= _COST_OF_BATCH:
                batch.append(part)
                cost += part.cost
            else:
                remaining.append(part)
        self._queue = remaining
        return batch

    async def _answer(self, batch: list[_Part]) -> None:
        try:
            documents = Documents.join([part.documents for part in batch])
            predictions = await anyio.to_thread.run_sync(
                self._predict, documents, batch[0].options, abandon_on_cancel=True, limiter=self._thread
            )
        except Exception as error:
            if len(batch) > 1:  # One client's fault must not fail the others.
                for part in batch:
                    await self._answer([part])
            elif not batch[0].reply.done():
                batch[0].reply.set_exception(error)
            return
        start = 0
        for part in batch:
            end = start + len(part.documents)
            if not part.reply.done():  # It is cancelled when the server stops.
                part.reply.set_result(predictions[start:end])
            start = end
