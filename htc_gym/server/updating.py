"""The versions of the model: making one from the reviewers' answers, and choosing the one that is in use.

An update runs in a process of its own, so that the server's threads never wait for it.
"""

import multiprocessing
import os
import signal
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from htc_gym.encoders.cache import read_only_cache
from htc_gym.model.llm_answers import LLMFeedback
from htc_gym.model.model import Model
from htc_gym.review.diff import diff_models
from htc_gym.review.progress import is_worth_updating
from htc_gym.runs.folder import digest
from htc_gym.runs.results import UpdateCheck
from htc_gym.server.errors import Conflict, NotFound, describe_failure
from htc_gym.server.progress import llm_feedback
from htc_gym.server.served import ServedModel
from htc_gym.server.store import Document, Job, Store
from htc_gym.training.feedback import Feedback
from htc_gym.training.safeguard import compare, compare_out_of_fold, is_clearly_worse, refusal, verdict
from htc_gym.training.update import update_model
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import captured_log, log

_MAX_DOCUMENTS_COMPARED = 2000
_MAX_UNLABELLED = 20_000
_MAX_LABELS_IN_REPORT = 30
_INTERRUPTED = (
    "The last update was interrupted when the server stopped. The model is as it was, and every answer is kept"
)


class Source(NamedTuple):
    """The arguments of `Model.load`."""

    folder: Path
    device: str = "auto"
    trust_code: bool = False
    model_folder: Path | None = None

    def load(self) -> Model:
        return Model.load(self.folder, self.device, self.trust_code, self.model_folder)


class UpdateTask(NamedTuple):
    """Update `run` from the `answered` documents into `out`. Compare the result with `in_use`, on the `sample`."""

    run: Source
    in_use: Source
    out: Path
    answered: Sequence[Document]  # The latest answer comes last
    unlabelled: Sequence[Document]  # The rest of their files, which a model with few labels learns from too
    sample: Sequence[Document]
    llm: LLMFeedback | None = None


class Versions:
    """Version 0 is the run itself, which is never changed. Each other is that run updated from all the answers so far.

    Starting from the run each time means that an answer that was taken back leaves no trace in the next version.
    Only one thread at a time may call `choose` or `start_update`.

    Attributes:
        current: The model in use. It is replaced whole, so a request that has begun keeps its own.
        is_updating: Whether an update is under way. No other change of version is allowed meanwhile.
        failure: What went wrong with the last update, or with opening the chosen version.
    """

    def __init__(
        self, source: Source, model: Model, store: Store, precision: float, on_change: Callable[[], None]
    ) -> None:
        self._source = source
        self._precision = precision
        self._store = store
        self._on_change = on_change
        self._run_checksum = digest(source.folder / "run.json")
        self._original = ServedModel(model, self._run_checksum, 0)
        self._original.warm_up(precision)
        self.current = self._original
        self.is_updating = False
        self.failure = store.models.failure(self._run_checksum)

        chosen = store.models.chosen(self._run_checksum)
        try:
            self.current = self._open(chosen)
        except InputError as error:
            self.failure = f"Version {chosen} cannot be opened, so the original run is in use: {error}"
            log.warning(self.failure)

    def all(self) -> list[dict[str, Any]]:
        """Return each version with its report, newest first."""
        updates = self._store.models.made_from(self._run_checksum)
        return [*updates, {"version": 0}]

    def unlearned(self) -> int:
        """Return how many answered documents the model in use has not learned."""
        report = self._store.models.report(self.current.version)
        return self._store.documents.answered_since(report.get("last_revision", 0), report.get("jobs", []))

    def unlearned_from_llm(self, job: Job) -> int:
        """Return how many sure labels from a language model the model in use has not learned."""
        served = self.current
        llm = served.llm_of(job.id)
        if llm is None or llm is served.model.llm:
            return 0
        # Every update makes some more labels sure. Only new answers are a reason for another.
        is_new = np.ones(len(llm.answers), bool)
        if served.model.llm is not None and served.model.llm.verdict.is_trusted:
            is_new = ~np.isin(llm.answers.keys, served.model.llm.answers.keys)
        return int((llm.is_sure & llm.applies & ~llm.is_held_out & is_new).sum())

    def would_update_pay(self, job: Job, unlearned: int) -> bool:
        model = self.current.model
        if self.is_updating or not model.config.keep_documents:
            return False
        return is_worth_updating(model, unlearned + self.unlearned_from_llm(job), job.counts["waiting"])

    def choose(self, version: int) -> None:
        if version not in [entry["version"] for entry in self.all()]:
            raise NotFound(f"there is no version {version} of this run")
        self._require_no_update()
        self._use(self._open(version))

    def start_update(self) -> None:
        """Begin a new version in the background. It takes over when it is ready."""
        self._require_no_update()
        answered = self._store.documents.answered()
        jobs = {document.job for document in answered} | self._store.llm_answers.jobs()
        if not jobs:
            raise Conflict("there are no answers to learn from yet")
        unlabelled = self._store.documents.untouched(_MAX_UNLABELLED, jobs)
        all_jobs = [job.id for job in self._store.jobs.all()]
        sample = self._store.documents.untouched(_MAX_DOCUMENTS_COMPARED, all_jobs) or answered

        version = self._store.models.last_version() + 1
        while self._folder(version).exists():  # An update that was killed may have left it.
            version += 1
        in_use = self._source_of(self.current.version)
        llm = llm_feedback(self._store, self._original.model)
        task = UpdateTask(self._source, in_use, self._folder(version), answered, unlabelled, sample, llm)
        self._store.models.set_failure(self._run_checksum, _INTERRUPTED)
        self.is_updating = True
        self.failure = None
        threading.Thread(target=self._update, args=(task, version), daemon=True).start()

    def _update(self, task: UpdateTask, version: int) -> None:
        try:
            report = update_in_subprocess(task)
            report["compared_with"] = self.current.version
            served = self._open(version)
            served.prepare_questions()
            self._store.models.add(self._run_checksum, version, report)
            self._use(served)
        except Exception as error:
            self.failure = f"The update failed, and the model is as it was: {describe_failure(error)}"
            with suppress(sqlite3.Error):
                self._store.models.set_failure(self._run_checksum, self.failure)
        finally:
            self.is_updating = False

    def _require_no_update(self) -> None:
        if self.is_updating:
            raise Conflict("the model is being changed already. Wait for that to end")

    def _use(self, served: ServedModel) -> None:
        self._store.models.choose(self._run_checksum, served.version)
        self.current = served
        self._on_change()
        self._store.models.set_failure(self._run_checksum, None)
        self.failure = None

    def _open(self, version: int) -> ServedModel:
        if version == 0:
            return self._original
        served = ServedModel(self._source_of(version).load(), self._run_checksum, version, self._original)
        served.warm_up(self._precision)
        return served

    def _source_of(self, version: int) -> Source:
        if version == 0:
            return self._source
        return self._source._replace(folder=self._folder(version))

    def _folder(self, version: int) -> Path:
        return self._store.models_folder / str(version)


def update_in_subprocess(task: UpdateTask) -> dict[str, Any]:
    """Carry out an update, and return a report of what changed."""
    context = multiprocessing.get_context("spawn")
    server_end, child_end = context.Pipe()
    process = context.Process(target=_subprocess_main, args=(child_end,), daemon=True)
    process.start()
    child_end.close()
    try:
        server_end.send(task)
        reply = server_end.recv()
    except (EOFError, OSError):
        raise InputError("its process ended early. The machine may have run out of memory") from None
    finally:
        server_end.close()
        process.join()
    if isinstance(reply, str):
        raise InputError(reply)
    return reply


# All that follows runs in the update's process.


def _subprocess_main(pipe: Connection) -> None:
    """Receive a task, and send back its report, or else the message of its failure."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the server too, and this ends with it.
    task = pipe.recv()
    threading.Thread(target=_exit_with_server, args=(pipe,), daemon=True).start()
    if hasattr(os, "nice"):
        os.nice(5)
    try:
        with captured_log():  # Training's remarks would repeat with every update.
            report = _run_update(task)
        pipe.send(report)
    except Exception as error:
        pipe.send(describe_failure(error))


def _exit_with_server(pipe: Connection) -> None:
    # The server sends nothing more, so this wakes only when its end closes, as it does even on SIGKILL.
    with suppress(OSError):
        pipe.poll(None)
    os._exit(0)


def _run_update(task: UpdateTask) -> dict[str, Any]:
    run = task.run.load()
    with read_only_cache():  # An entry would keep a job's texts after the job is deleted.
        feedback = replace(feedback_from([*task.unlabelled, *task.answered]), llm=task.llm)
        updated = update_model(run, feedback, allow_worse=True)
    update = updated.results.update
    assert update is not None
    against_run = update.check or compare_out_of_fold(run, updated)
    _require_no_worse(against_run, run, update.from_llm)
    # The update starts from the run, so it has not yet been compared with the version that it would replace.
    in_use = run
    against_in_use = against_run
    if task.in_use != task.run:
        in_use = task.in_use.load()
        against_in_use = compare(in_use, updated) or compare_out_of_fold(in_use, updated)
        _require_no_worse(against_in_use, in_use, update.from_llm)

    updated.save(task.out)
    if update.retrained:
        with suppress(InputError):  # This fills the cache for the server. Not every run can ask.
            updated.interviewers.for_reviewer(updated.interviewers.terms().error_rates)

    changes = diff_models(in_use, updated, Document.join(task.sample))
    return {
        "jobs": sorted({document.job for document in (*task.answered, *task.unlabelled)}),
        "last_revision": task.answered[-1].work.revision if task.answered else 0,
        "against_previous": _comparison(against_in_use),
        "against_run": _comparison(against_run),
        "documents": len(task.answered),
        "confirmed": sum(document.work.confirmed for document in task.answered),
        "held_out": update.held_out,
        "from_llm": update.from_llm,
        "scores": {"before": update.before, "after": update.after},
        "changes": changes | {"labels": changes["labels"][:_MAX_LABELS_IN_REPORT]},
        "names": _label_names(changes["examples"], updated),
    }


def feedback_from(documents: Sequence[Document]) -> Feedback:
    """Return what people said about these documents.

    A document's labels count only if a person confirmed them all. Otherwise the model would learn its own guesses.
    """
    labels: list[list[str] | None] = []
    answers: list[dict[str, bool | None]] = []
    for document in documents:
        if document.work.confirmed:
            labels.append(list(document.scores))
            answers.append({})
        else:
            labels.append(None)
            answers.append(document.work.answers)
    return Feedback(Document.join(documents), labels, answers, is_chosen=True)


def _comparison(check: UpdateCheck | None) -> dict[str, Any] | None:
    return None if check is None else {"verdict": verdict(check), **check.model_dump()}


def _require_no_worse(check: UpdateCheck | None, old: Model, from_llm: int) -> None:
    if is_clearly_worse(check):
        raise refusal(check, old, from_llm, "Look over the latest answers")


def _label_names(examples: list[dict[str, Any]], model: Model) -> dict[str, str]:
    """Return the name of each label that one of the examples gained or lost."""
    labels: set[str] = set()
    for example in examples:
        labels.update(example["gained"], example["lost"])
    taxonomy = model.taxonomy
    return {label: taxonomy.names[taxonomy.index[label]] for label in sorted(labels)}
