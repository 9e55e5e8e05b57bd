"""A language model as the first reviewer of every job. This only asks it: progress.py puts its answers to use."""

import time
from collections.abc import Callable

import numpy as np

from htc_gym.model.llm_answers import Answer
from htc_gym.review.consult import Chooser, Consultation
from htc_gym.server.errors import NotFound, describe_failure
from htc_gym.server.progress import ANSWERS_A_ROUND, is_too_large, take_snapshot, unsure_rows
from htc_gym.server.served import ServedModel
from htc_gym.server.store import Job, Store
from htc_gym.server.worker import Worker
from htc_gym.utils.progress import captured_log, log

# The answers so far are put to use after this long, and then after ever longer, since that reads the whole job.
_FIRST_SECONDS_TO_USE = 10.0
# Each further failure doubles the wait, since even unusable replies cost money.
_FIRST_SECONDS_TO_RETRY = 30


class _JobKeeper:
    """Keeps the answers in the store. It raises `NotFound` once the job is deleted, which ends the asking."""

    def __init__(self, store: Store, job: int, name: str, on_answers: Callable[[int], None]) -> None:
        self._store = store
        self._job = job
        self._name = name
        self._on_answers = on_answers
        self._started = time.monotonic()
        self._seconds_to_use = _FIRST_SECONDS_TO_USE

    def find(self, keys: np.ndarray) -> list[Answer]:
        return self._store.llm_answers.by(self._name)

    def add(self, answer: Answer) -> None:
        self._store.llm_answers.add(self._job, self._name, answer)
        if time.monotonic() - self._started > self._seconds_to_use:
            self._seconds_to_use *= 1.5
            self._on_answers(self._job)


class LLMWorker(Worker):
    """Takes each job to the language model once it is triaged, and again after each round of people's answers.

    Args:
        on_answers: Called with a job's id when the store has new answers for it.

    Attributes:
        problem: Why the language model's last turn was cut short, if it was.
    """

    def __init__(
        self, store: Store, current_model: Callable[[], ServedModel], llm: Chooser, on_answers: Callable[[int], None]
    ) -> None:
        super().__init__()
        self.llm = llm
        self.problem: str | None = None
        self._store = store
        self._current_model = current_model
        self._on_answers = on_answers
        self._offered: dict[int, Job] = {}  # Each job as it was when it was last given a turn
        self._waiting: list[int] = []  # The first is having its turn
        self._seconds_to_retry = _FIRST_SECONDS_TO_RETRY

    def offer(self, job: Job) -> None:
        before = self._offered.get(job.id)
        if before is None or before.sorted_by != job.sorted_by or job.answers - before.answers >= ANSWERS_A_ROUND:
            self._offered[job.id] = job
            self._waiting.append(job.id)
            self.wake()

    def is_asking(self, job: Job) -> bool:
        return job.id in self._waiting and self.problem is None

    def _step(self) -> bool:
        if not self._waiting:
            return False
        try:
            self._consult(self._store.jobs.get(self._waiting[0]))
        except NotFound:
            pass
        except Exception as error:
            if self._stopped.is_set():
                return False
            self.problem = describe_failure(error)
            log.warning("%s is asked again in %d seconds: %s", self.llm.name, self._seconds_to_retry, self.problem)
            self._stopped.wait(self._seconds_to_retry)
            self._seconds_to_retry *= 2
            self._waiting.append(self._waiting[0])  # Other jobs come first, in case this one is the cause.
        else:
            self._seconds_to_retry = _FIRST_SECONDS_TO_RETRY
        self.problem = None
        del self._waiting[0]
        return True

    def _consult(self, job: Job) -> None:
        if not job.counts["waiting"] or self.llm.calls_left == 0 or is_too_large(self._store, job):
            return
        served = self._current_model()
        keeper = _JobKeeper(self._store, job.id, self.llm.name, self._on_answers)
        with served.in_use, captured_log():
            documents, _, model = take_snapshot(self._store, job, served)
            consultation = Consultation(
                model, documents, self.llm, keeper, job.precision, unsure_rows(self._store, job)
            )
        last_id = self._store.llm_answers.last_id()
        try:
            consultation.run()
        finally:
            if self._store.llm_answers.last_id() != last_id:
                log.info("So far, %s", self.llm.usage)
                self._on_answers(job.id)
