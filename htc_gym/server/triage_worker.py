"""Triage in the background: dividing each job's documents into those that are filed and those that wait for review."""

import threading
import time
from collections.abc import Callable
from itertools import accumulate

from htc_gym.corpus import Documents
from htc_gym.model.options import PLAIN, Prediction, PredictOptions
from htc_gym.model.promises import CannotPromise
from htc_gym.server.errors import describe_failure
from htc_gym.server.served import ServedModel
from htc_gym.server.store import Document, Job, Store

# Other requests wait for the encoder while a batch has it, so batches are sized to take about this long.
_BATCH_SECONDS = 0.25
_MIN_BATCH_SIZE = 16
_MAX_BATCH_SIZE = 2048
_MAX_BATCH_CHARACTERS = 2**22
_SECONDS_BEFORE_RETRY = 5


class TriageWorker:
    """A thread that keeps every job triaged by the model in use. Its progress is stored, and so survives a restart.

    Attributes:
        failure: Why it is stuck, if it is.
    """

    def __init__(self, store: Store, current_model: Callable[[], ServedModel]) -> None:
        self.failure: str | None = None
        self._store = store
        self._current_model = current_model
        self._batch_size = _MIN_BATCH_SIZE
        self._has_work = threading.Event()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)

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
        while True:
            self._has_work.wait()
            self._has_work.clear()
            if self._stopped.is_set():  # Checked after clearing, which could otherwise erase the wake-up from `stop`
                return
            try:
                served = self._current_model()
                job = self._next_job(served)
                if job is not None:
                    self.wake()  # To look for more after this batch
                    self._triage_batch(job, served)
                self.failure = None
            except Exception as error:  # A full disk may have room again later.
                self.failure = describe_failure(error)
                self._stopped.wait(_SECONDS_BEFORE_RETRY)
                self.wake()

    def _next_job(self, served: ServedModel) -> Job | None:
        """Return the unfinished job with the fewest rows left, so that a small file does not wait for a large one."""

        def rows_left(job: Job) -> int:
            return job.size - job.rows_triaged_by(served.key)

        unfinished = [job for job in self._store.jobs.all() if rows_left(job) > 0]
        return min(unfinished, key=rows_left, default=None)

    def _triage_batch(self, job: Job, served: ServedModel) -> None:
        started = time.perf_counter()
        first_row = job.rows_triaged_by(served.key)
        # The batch size may have been fitted to much shorter texts than these.
        lengths = self._store.documents.lengths(job.id, first_row, self._batch_size)
        rows_that_fit = sum(total <= _MAX_BATCH_CHARACTERS for total in accumulate(lengths))
        documents = self._store.documents.rows(job.id, first_row, max(rows_that_fit, 1))
        if not documents:  # The job has just been deleted.
            return
        predictions, refusal = triage(served, Document.join(documents), job.precision)
        self._store.jobs.record_triage(job, served.key, first_row, predictions, refusal)

        seconds = time.perf_counter() - started
        ideal_size = int(len(documents) * _BATCH_SECONDS / seconds)
        self._batch_size = max(_MIN_BATCH_SIZE, min(ideal_size, 2 * self._batch_size, _MAX_BATCH_SIZE))


def triage(served: ServedModel, documents: Documents, precision: float) -> tuple[list[Prediction], str | None]:
    """Return the predictions at a precision, and why it cannot be promised, if it cannot. All are then for review."""
    try:
        return served.predict(documents, PredictOptions(precision=precision)), None
    except CannotPromise as refusal:
        guesses = served.predict(documents, PLAIN, always_flag=True)
        return [guess | {"review": True} for guess in guesses], str(refusal)
