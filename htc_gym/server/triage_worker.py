"""Dividing each job's documents into those that are filed and those that wait, in the background."""

import threading
import time
from collections.abc import Callable
from itertools import accumulate
from typing import Any

from htc_gym.corpus import Documents
from htc_gym.model.options import PredictOptions
from htc_gym.model.promises import CannotPromise
from htc_gym.server.errors import describe_failure
from htc_gym.server.served import ServedModel
from htc_gym.server.store import Document, Job, Store

# Other requests wait for the encoder while a batch has it, so batches are sized to take about this long.
_BATCH_SECONDS, _FEWEST, _MOST = 0.25, 16, 2048
_MOST_CHARACTERS = 2**22
_PAUSE_AFTER_FAILURE = 5


class TriageWorker:
    """Keeps every job sorted by the model in use. Its place is in the store, so it goes on after a restart.

    Attributes:
        failure: Why it is stuck, if it is.
    """

    def __init__(self, store: Store, current: Callable[[], ServedModel]) -> None:
        self._store, self._current, self._size = store, current, _FEWEST
        self._has_work, self._stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self.failure: str | None = None

    def start(self) -> None:
        self._thread.start()
        self.wake()

    def wake(self) -> None:
        self._has_work.set()

    def stop(self) -> None:
        self._stopped.set()
        self.wake()
        self._thread.join()

    def _work(self) -> None:
        while self._has_work.wait() and not self._stopped.is_set():
            self._has_work.clear()
            try:
                served = self._current()
                if unsorted := [job for job in self._store.jobs.all() if job.sorted_with(served.key) < job.size]:
                    self.wake()
                    # A small file should not wait for a large one.
                    self._sort_batch(min(unsorted, key=lambda job: job.size - job.sorted_with(served.key)), served)
                self.failure = None
            except Exception as error:  # A full disk may have room again later.
                self.failure = describe_failure(error)
                self._stopped.wait(_PAUSE_AFTER_FAILURE)
                self.wake()

    def _sort_batch(self, job: Job, served: ServedModel) -> None:
        start, began = job.sorted_with(served.key), time.perf_counter()
        # The size may have been fitted to much shorter texts than these.
        totals = accumulate(self._store.documents.lengths(job.id, start, self._size))
        count = max(sum(total <= _MOST_CHARACTERS for total in totals), 1)
        documents = self._store.documents.rows(job.id, start, count)
        if documents:  # The job may just have been deleted.
            predictions, refusal = sort(served, Document.join(documents), job.precision)
            self._store.jobs.record_sorting(job, served.key, start, predictions, refusal)
            fitting = int(len(documents) * _BATCH_SECONDS / (time.perf_counter() - began))
            self._size = max(_FEWEST, min(fitting, 2 * self._size, _MOST))


def sort(served: ServedModel, documents: Documents, precision: float) -> tuple[list[dict[str, Any]], str | None]:
    """Return the predictions. If the precision cannot be promised they are all for review, and the reason comes too."""
    try:
        return served.predict(documents, PredictOptions(precision=precision)), None
    except CannotPromise as refusal:
        guesses = served.predict(documents, PredictOptions(), always_flag=True)
        return [guess | {"review": True} for guess in guesses], str(refusal)
