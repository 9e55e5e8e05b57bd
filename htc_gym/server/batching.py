"""Joining the requests for predictions that arrive together, since a batch costs little more than one text."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from htc_gym.corpus import Documents
from htc_gym.model.options import PredictOptions
from htc_gym.server import limits
from htc_gym.server.errors import Busy

Predictions = list[dict[str, Any]]

_MOST_GATHERING_SECONDS = 0.02


class _Request(NamedTuple):
    documents: Documents
    options: PredictOptions
    reply: asyncio.Future[Predictions]


class Batcher:
    """Runs one batch at a time in a thread. Whatever arrives meanwhile becomes the next batch."""

    def __init__(self, predict: Callable[[Documents, PredictOptions], Predictions]) -> None:
        self._predict, self._queue, self._queued_texts = predict, deque[_Request](), 0
        self._worker: asyncio.Task[None] | None = None
        self._expected, self._deadline, self._all_here = 0, 0.0, asyncio.Event()

    async def predict(self, documents: Documents, options: PredictOptions) -> Predictions:
        if self._queued_texts + len(documents) > limits.TEXTS_IN_QUEUE:
            raise Busy(f"{limits.TEXTS_IN_QUEUE:,} texts may wait at once, and that many do. Try again in a moment")
        self._queue.append(request := _Request(documents, options, asyncio.get_running_loop().create_future()))
        self._queued_texts += len(documents)
        if len(self._queue) >= self._expected:
            self._all_here.set()
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await request.reply

    async def _work(self) -> None:
        """The clients that a batch answers are often back within moments, so the next waits briefly for as many.

        Otherwise they would split into groups that take turns, and every turn has a cost of its own.
        """
        clock = asyncio.get_running_loop().time
        while self._queue:
            if len(self._queue) < self._expected:
                self._all_here.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._all_here.wait(), self._deadline - clock())
            batch, began = self._take_batch(), clock()
            await self._answer(batch)
            self._expected = len(batch) + len(self._queue)
            self._deadline = clock() + min((clock() - began) / 2, _MOST_GATHERING_SECONDS)

    def _take_batch(self) -> list[_Request]:
        """The oldest request, with as many as fit of those that have the same options."""
        batch, rest, size = [self._queue[0]], deque[_Request](), len(self._queue.popleft().documents)
        for request in self._queue:
            if request.options == batch[0].options and size + len(request.documents) <= limits.TEXTS_IN_REQUEST:
                batch.append(request)
                size += len(request.documents)
            else:
                rest.append(request)
        self._queue, self._queued_texts = rest, self._queued_texts - size
        return batch

    async def _answer(self, batch: list[_Request]) -> None:
        try:
            documents = Documents.join([request.documents for request in batch])
            found = iter(await asyncio.to_thread(self._predict, documents, batch[0].options))
        except Exception as error:
            if len(batch) > 1:  # One client's fault must not fail the others.
                for request in batch:
                    await self._answer([request])
            elif not batch[0].reply.done():
                batch[0].reply.set_exception(error)
            return
        for request in batch:
            own = [next(found) for _ in request.documents.ids]
            if not request.reply.done():  # It is cancelled when the server stops.
                request.reply.set_result(own)
