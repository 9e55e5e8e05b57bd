"""Triage in the background: dividing each job's documents into those that are filed and those that wait for review."""

import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate

from htc_gym.model.shift import ShiftWatch
from htc_gym.model.triage import withdraw
from htc_gym.server.errors import NotFound, describe_failure
from htc_gym.server.progress import ANSWERS_A_ROUND, order_queue
from htc_gym.server.served import ServedModel
from htc_gym.server.store import Document, Job, Store
from htc_gym.server.worker import Worker
from htc_gym.utils.progress import log

# Jobs take turns between batches, and a change of terms or a stop takes effect there.
_BATCH_SECONDS = 0.25
_MIN_BATCH_SIZE = 16
_MAX_BATCH_SIZE = 2048
_MAX_BATCH_CHARACTERS = 2**22
# A job that was being read each time that the server was killed may be what ran it out of memory.
_MOST_STARTS = 3
_KILLED = f"the server was killed {_MOST_STARTS} times while it read this file. It may have run out of memory"


@dataclass
class _Reading:
    """One pass through a job, by one model and for one precision."""

    triage_key: str
    watch: ShiftWatch | None = None
    next_row: int = 0
    batch_size: int = _MIN_BATCH_SIZE


class TriageWorker(Worker):
    """Keeps every job triaged by the model in use, and its queue in order. A job that fails holds up no other.

    Args:
        on_ordered: Called with a job each time that its queue has been put in order.
    """

    def __init__(
        self, store: Store, current_model: Callable[[], ServedModel], on_ordered: Callable[[Job], None] = lambda _: None
    ) -> None:
        super().__init__()
        self._on_ordered = on_ordered
        self._store = store
        self._current_model = current_model
        self._readings: dict[int, _Reading] = {}
        self._answers_when_ordered: dict[int, int] = {}
        self._jobs_to_order: set[int] = set()
        self._terms_lock = threading.Lock()
        for job in store.jobs.all():
            if not job.is_triaged and job.failure is None:
                store.jobs.clear_triage(job, current_model().key)
        self.follow_terms()

    def follow_terms(self) -> None:
        """Take back what was filed by another model or for another precision. Call it after any change of either."""
        self._clear_outdated()
        self.wake()

    def keep_in_order(self, job: Job) -> None:
        """Have the next documents of a job picked, if people are nearly through the last ones."""
        before = self._answers_when_ordered.get(job.id)
        if job.is_triaged and (before is None or abs(job.answers - before) >= ANSWERS_A_ROUND):
            self._answers_when_ordered[job.id] = job.answers
            self.order(job.id)

    def order(self, job_id: int) -> None:
        """Have a job's queue put in order again, if it is triaged. Any other is when its triage ends."""
        self._jobs_to_order.add(job_id)
        self.wake()

    def stop(self) -> None:
        super().stop()
        with suppress(sqlite3.Error):
            for job_id in list(self._readings):
                self._store.jobs.set_starts(job_id, 0)

    def _clear_outdated(self) -> ServedModel:
        with self._terms_lock:
            served = self._current_model()
            for job in self._store.jobs.all():
                if job.sorted_by != job.triage_key(served.key):
                    self._store.jobs.clear_triage(job, served.key)
            return served

    def _step(self) -> bool:
        served = self._clear_outdated()
        jobs = [job for job in self._store.jobs.all() if job.sorted_by == job.triage_key(served.key)]
        unfinished = [job for job in jobs if not job.is_triaged and job.failure is None]
        with suppress(NotFound):  # The job may be deleted at any moment.
            if self._jobs_to_order:
                job_id = self._jobs_to_order.pop()
                if self._store.jobs.get(job_id).is_triaged:
                    self._order(job_id, served)
            elif unfinished:
                # The fewest rows come first, so that a small file does not wait for a large one.
                job = min(unfinished, key=lambda job: job.size - job.sorted)
                try:
                    self._go_on_with(job, served)
                except MemoryError as error:
                    self._give_up(job, describe_failure(error))
            else:
                return False
        return True

    def _go_on_with(self, job: Job, served: ServedModel) -> None:
        reading = self._readings.get(job.id)
        if reading is None:
            if job.starts >= _MOST_STARTS:
                self._give_up(job, _KILLED)
                return
            self._store.jobs.set_starts(job.id, job.starts + 1)
        if reading is None or reading.triage_key != job.sorted_by or (reading.next_row and not job.sorted):
            reading = _Reading(job.sorted_by)
            self._readings[job.id] = reading
        if reading.next_row < job.size:
            self._triage_batch(job, served, reading)
        if reading.next_row == job.size:
            self._finish(job, served, reading)

    def _triage_batch(self, job: Job, served: ServedModel, reading: _Reading) -> None:
        started = time.perf_counter()
        # The batch size may have been fitted to much shorter texts than these.
        lengths = self._store.documents.lengths(job.id, reading.next_row, reading.batch_size)
        count = max(1, sum(total <= _MAX_BATCH_CHARACTERS for total in accumulate(lengths)))
        documents = self._store.documents.rows(job.id, reading.next_row, count)
        if not documents:
            raise NotFound(f"job {job.id} has been deleted")
        try:
            with served.in_use:
                reading.watch = reading.watch or served.model.shift_watch()
            predictions, refusal = served.triage(job.id, Document.join(documents), job.precision, reading.watch)
        except Exception as error:
            # Half as many may fit in memory. Any other fault is narrowed down to its document.
            reading.batch_size = count // 2
            if not reading.batch_size:
                self._give_up(job, f"at document {documents[0].name!r:.60}, {describe_failure(error)}")
            return
        if self._store.jobs.record_triage(job, reading.next_row, predictions, refusal):
            reading.next_row += count

        ideal_size = max(_MIN_BATCH_SIZE, int(count * _BATCH_SECONDS / (time.perf_counter() - started)))
        reading.batch_size = min(ideal_size, 2 * reading.batch_size, _MAX_BATCH_SIZE)

    def _finish(self, job: Job, served: ServedModel, reading: _Reading) -> None:
        why_withdrawn = "" if reading.watch is None else reading.watch.reason
        if why_withdrawn:
            for batch in self._store.documents.batches(job.id, job.size):
                predictions = [document.prediction for document in batch if document.prediction is not None]
                withdraw(predictions)
                if not self._store.jobs.record_triage(job, batch[0].row, predictions, why_withdrawn):
                    return
        self._order(job.id, served)
        self._store.jobs.finish_triage(job)
        del self._readings[job.id]

    def _give_up(self, job: Job, reason: str) -> None:
        self._store.jobs.fail(job, reason)
        self._readings.pop(job.id, None)

    def _order(self, job_id: int, served: ServedModel) -> None:
        job = self._store.jobs.get(job_id)
        self._answers_when_ordered[job.id] = job.answers
        try:
            order_queue(self._store, job, served)
        except (NotFound, sqlite3.Error):
            raise
        except Exception as error:
            log.warning("The queue of %s stays in the file's order: %s", job.name, describe_failure(error))
        self._on_ordered(job)
