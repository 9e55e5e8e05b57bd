"""A job as the labelling loop sees it: `pick` orders its queue, and `estimate` says how far it has come.

Both count in a language model's answers, which are weighed again as people label more.
"""

import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from htc_gym.corpus import Documents
from htc_gym.model.llm_answers import LLMFeedback
from htc_gym.model.model import Model
from htc_gym.model.random_rows import draws
from htc_gym.model.triage import UNSURE, withdraw
from htc_gym.review.estimate import estimate_file
from htc_gym.review.pick import pick_documents
from htc_gym.server.access import MAX_CHARACTERS_TRACKED, MAX_DOCUMENTS_TRACKED
from htc_gym.server.errors import NotFound, describe_failure
from htc_gym.server.served import ServedModel
from htc_gym.server.store import Document, Job, Store
from htc_gym.server.worker import Worker
from htc_gym.training.feedback import Feedback
from htc_gym.training.update import with_feedback_noted
from htc_gym.utils.arrays import chunks
from htc_gym.utils.progress import captured_log

NextStep = Literal["retry", "wait", "update", "review", "export"]

PICKS = 150
# The next picks are made before the last ones have run out.
ANSWERS_A_ROUND = 2 * PICKS // 3
_ROWS_WRITTEN_AT_ONCE = 1000  # A reviewer's action waits for one such write at most.
_MOST_CANDIDATES = 10_000
# After an estimate the next waits this many times as long as it took, which leaves the cores to the reviewers.
_REST_PER_SECOND = 2
_MOST_SECONDS_OF_REST = 30
_TOO_LARGE = (
    f"the file has more than {MAX_DOCUMENTS_TRACKED:,} documents or {MAX_CHARACTERS_TRACKED:,} characters. "
    "Its queue is in the file's order, and `htc-gym estimate` can estimate it"
)


class Snapshot(NamedTuple):
    """A job's N documents at one moment."""

    documents: Documents
    is_settled: np.ndarray  # Bool (N,): by a person
    model: Model  # The one in use, told of exactly the labels that people have given these, and the language model's


class Estimate(NamedTuple):
    """What `estimate` said of a job, or why it could say nothing."""

    triage_key: str
    history_mark: tuple[int, ...]
    figures: dict[str, Any] | None
    problem: str | None


def order_queue(store: Store, job: Job, served: ServedModel) -> None:
    """Follow any language model's answers, and put what `pick` would give next at the front of the job's queue."""
    if not (job.counts["waiting"] or store.llm_answers.last_id()) or is_too_large(store, job):
        return
    with served.in_use, captured_log():
        snapshot = take_snapshot(store, job, served)
        _follow_llm(store, job, served, snapshot)
        documents, is_settled, model = snapshot
        is_waiting = unsure_rows(store, job)
        rows = np.arange(len(documents))
        if is_waiting.sum() > _MOST_CANDIDATES:
            # The lowest draws are a random part of the file, and hold every row that its sample will need.
            all_draws = draws(documents)
            rows = np.flatnonzero(all_draws <= np.sort(all_draws[is_waiting])[_MOST_CANDIDATES])
        # The random rows are a share of the count, so a short queue gets few.
        count = PICKS if is_waiting.sum() == (~is_settled).sum() else int(np.clip(is_waiting.sum(), 1, PICKS))
        picks = pick_documents(model, documents.take(rows), count, among=is_waiting[rows])
    store.documents.put_first(job.id, rows[picks.rows].tolist())


def follow_llm(store: Store, job: Job, served: ServedModel) -> None:
    """Weigh any language model's answers by all that people have said so far, and file the job's rows accordingly."""
    if job.is_triaged and store.llm_answers.last_id() and not is_too_large(store, job):
        with served.in_use, captured_log():
            _follow_llm(store, job, served, take_snapshot(store, job, served))


def _follow_llm(store: Store, job: Job, served: ServedModel, snapshot: Snapshot) -> None:
    llm = snapshot.model.llm
    if llm is None or job.sorted_by != job.triage_key(served.key):
        return
    earlier = served.llm_of(job.id)
    served.follow_llm(job.id, llm)
    keys = llm.answers.keys if earlier is None else np.union1d(llm.answers.keys, earlier.answers.keys)
    rows = np.flatnonzero(np.isin(snapshot.documents.hashes(), keys))
    if not len(rows):
        return
    # All the rows are triaged, since only the whole file shows whether it is like the held-out documents.
    watch = served.model.shift_watch()
    predictions, refusal = served.triage(job.id, snapshot.documents, job.precision, watch)
    if watch.reason:
        withdraw(predictions)
    # The weighing has seen a settled row's labels. If those are taken back, no promise covers it.
    for row in np.flatnonzero(snapshot.is_settled):
        predictions[row] |= {"review": True, "review_reason": UNSURE}
    refusal = refusal or watch.reason or None
    if refusal and not job.refusal:
        rows = np.arange(job.size)
    for part in chunks(rows, _ROWS_WRITTEN_AT_ONCE):
        store.jobs.revise_triage(job, {row: predictions[row] for row in part.tolist()}, refusal)


def unsure_rows(store: Store, job: Job) -> np.ndarray:
    """Return bool `(N,)`: whether each document waits, for another reason than being drawn at random."""
    return np.isin(np.arange(job.size), store.documents.unsure_rows(job.id))


def llm_feedback(store: Store, model: Model) -> LLMFeedback | None:
    """Return the store's answers from a language model. A run that keeps no documents cannot weigh them."""
    name = store.llm_answers.latest_name()
    if name is None or model.training_corpus is None:
        return None
    return LLMFeedback(name, store.llm_answers.by(name))


class Estimator(Worker):
    """Estimates the accuracy of the jobs that someone is looking at."""

    def __init__(self, store: Store, current_model: Callable[[], ServedModel]) -> None:
        super().__init__()
        self._store = store
        self._current_model = current_model
        self._estimates: dict[int, Estimate] = {}
        self._wanted: set[int] = set()

    def latest(self, job: Job) -> tuple[Estimate | None, bool]:
        """Return the last estimate for the job's model and precision, and whether it counts every answer so far.

        If it does not, a new one is made in the background.
        """
        estimate = self._estimates.get(job.id)
        if estimate is not None and estimate.triage_key != job.sorted_by:
            estimate = None
        is_current = estimate is not None and estimate.history_mark == self._history_mark(job)
        if job.is_triaged and not is_current:
            self._wanted.add(job.id)
            self.wake()
        return estimate, is_current

    def _history_mark(self, job: Job) -> tuple[int, ...]:
        return (*self._store.documents.history_mark(job.id), self._store.llm_answers.last_id())

    def _step(self) -> bool:
        if not self._wanted:
            return False
        job_id = self._wanted.pop()
        started = time.perf_counter()
        try:
            self._estimate(self._store.jobs.get(job_id))
        except NotFound:
            self._estimates.pop(job_id, None)
        self._stopped.wait(min(_REST_PER_SECOND * (time.perf_counter() - started), _MOST_SECONDS_OF_REST))
        return True

    def _estimate(self, job: Job) -> None:
        served = self._current_model()
        estimate = Estimate(job.triage_key(served.key), self._history_mark(job), None, None)
        last = self._estimates.get(job.id)
        if last is not None and last.triage_key == estimate.triage_key and last.history_mark == estimate.history_mark:
            return  # It was asked for again while it was being made.
        if is_too_large(self._store, job):
            self._estimates[job.id] = estimate._replace(problem=_TOO_LARGE)
            return
        try:
            with served.in_use, captured_log():
                documents, is_settled, model = take_snapshot(self._store, job, served)
                estimate = estimate._replace(figures=estimate_file(model, documents, job.precision, is_settled))
        except Exception as error:
            if self._stopped.is_set():
                return
            estimate = estimate._replace(problem=describe_failure(error))
        self._estimates[job.id] = estimate


def reviews_left(job: Job, figures: dict[str, Any] | None) -> list[int] | None:
    """Return how many more reviews get as many of the job's rows right as its precision asks: at least, and at most."""
    if figures is None or figures["more_labels"] is None:
        return None
    return [min(count, job.counts["waiting"]) for count in figures["more_labels"]]


def next_step(job: Job, figures: dict[str, Any] | None, would_update_pay: bool) -> NextStep:
    if job.failure is not None:
        return "retry"
    if not job.is_triaged:
        return "wait"
    if not job.counts["waiting"] or (figures is not None and figures["low"] >= job.precision):
        return "export"
    return "update" if would_update_pay else "review"


def is_too_large(store: Store, job: Job) -> bool:
    if job.size > MAX_DOCUMENTS_TRACKED:
        return True
    return sum(store.documents.lengths(job.id, 0, job.size)) > MAX_CHARACTERS_TRACKED


def take_snapshot(store: Store, job: Job, served: ServedModel) -> Snapshot:
    # Only the settled documents are kept as objects. All of a large job's would make each garbage collection slow.
    parts = []
    settled = []
    for batch in store.documents.batches(job.id, job.size):
        parts.append(Document.join(batch))
        settled += [document for document in batch if document.is_settled]
    documents = Documents.join(parts)

    settled.sort(key=lambda document: document.work.revision)
    rows = [document.row for document in settled]
    is_labelled = np.isin(documents.hashes(), documents.hashes()[rows])
    llm = llm_feedback(store, served.model)
    llm_keys = np.array([answer.key for answer in llm.answers] if llm else [], np.uint64)
    llm_rows = np.flatnonzero(np.isin(documents.hashes(), llm_keys) & ~is_labelled).tolist()
    labels = [*(list(document.scores) for document in settled), *[None] * len(llm_rows)]
    feedback = Feedback(documents.take(rows + llm_rows), labels, is_chosen=True, llm=llm)
    is_taken_back = served.has_learned(documents) & ~is_labelled
    model = with_feedback_noted(served.model, feedback, documents.take(np.flatnonzero(is_taken_back)))
    return Snapshot(documents, np.isin(np.arange(job.size), rows), model)
