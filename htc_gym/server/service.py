"""Everything behind the routes, joined together, and the deleting of a job. It knows nothing of HTTP."""

import threading
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from htc_gym.corpus import Documents
from htc_gym.io.options import ReadOptions
from htc_gym.io.output import PRIVATE_FOLDER, close_to_others
from htc_gym.model.options import PLAIN, Prediction, PredictOptions
from htc_gym.review.consult import Chooser
from htc_gym.runs.folder import delete_run, require_outside_runs
from htc_gym.server.errors import Conflict
from htc_gym.server.labels import Labels
from htc_gym.server.llm_worker import LLMWorker
from htc_gym.server.predictor import Predictor
from htc_gym.server.progress import Estimator
from htc_gym.server.review_queue import ReviewQueue
from htc_gym.server.search import LabelSearch
from htc_gym.server.served import ServedModel
from htc_gym.server.store import Job, Store
from htc_gym.server.triage_worker import TriageWorker
from htc_gym.server.updating import Source, Versions
from htc_gym.server.uploads import ReadFile, read_file
from htc_gym.training.retrain import require_corpus
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import validate

_LOWEST_PRECISION = 0.01


class Service:
    """An open run and an open store, with the workers that use them.

    Args:
        precision: For the files that are brought without one.
        show_training_texts: Whether `why` may give callers the nearest documents that the model learned from.
        llm: The language model that is the first reviewer, if one is. Nothing else can name one.
    """

    def __init__(
        self,
        source: Source,
        store: Path,
        precision: float = 0.95,
        show_training_texts: bool = False,
        llm: Chooser | None = None,
    ) -> None:
        _check_precision(precision)
        model = source.load()
        if llm is not None:
            require_corpus(model, "A language model as the first reviewer")
        require_outside_runs(store)
        self.name = source.folder.resolve().name
        self.precision = precision
        self.labels = Labels(model.taxonomy)
        self.label_search = LabelSearch(model.taxonomy)
        self.predictor = Predictor(self._predict, len(model.taxonomy))
        self._show_training_texts = show_training_texts
        # Starting an update, choosing a version and deleting a job must not overlap.
        self._versions_lock = threading.Lock()
        with ExitStack() as cleanup:
            self.store = cleanup.enter_context(Store(store, model.taxonomy))
            close_to_others(self.store.models_folder)
            self.versions = Versions(source, model, self.store, precision, on_change=self._follow_terms)
            self.review_queue = ReviewQueue(self.store, self.labels, self.current)
            self.triage_worker = TriageWorker(self.store, self.current, self._offer_to_llm)
            self.estimator = Estimator(self.store, self.current)
            self.llm_worker = None
            if llm is not None:
                self.store.llm_answers.make_latest(llm.name)
                self.llm_worker = LLMWorker(self.store, self.current, llm, self.triage_worker.order)
            if llm is not None or self.store.llm_answers.last_id():
                for job in self.store.jobs.all():
                    self.triage_worker.order(job.id)
            for worker in filter(None, (self.triage_worker, self.estimator, self.llm_worker)):
                worker.start()
                cleanup.callback(worker.stop)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def current(self) -> ServedModel:
        """Return the model in use."""
        return self.versions.current

    def read(self, name: str, content: bytes, options: ReadOptions) -> ReadFile:
        """Read a file as `bring` would, and keep nothing."""
        served = self.current()
        read = read_file(name, content, options, served.model)
        # A model of vectors refuses texts here, and the other way round.
        served.predict(read.documents.take([0]), PLAIN)
        return read

    def bring(self, name: str, content: bytes, options: ReadOptions, precision: float | None = None) -> Job:
        """Make a job of a file. It is triaged in the background."""
        if precision is None:
            precision = self.precision
        _check_precision(precision)
        documents, given, notes = self.read(name, content, options)
        reading = {
            "options": options.model_dump(mode="json", exclude_defaults=True),
            "remembered": self.current().model.text_columns,
        }
        job_id = self.store.jobs.add(name, content, reading, notes, precision, documents, given)
        self._follow_terms()
        return self.store.jobs.get(job_id)

    def bring_once(self, file: Path, options: ReadOptions) -> Job:
        """As `bring`, unless the store already has this file, read in this way. A restart then adds nothing."""
        content = file.read_bytes()
        for job in self.store.jobs.all():
            is_read_alike = job.name == file.name and ReadOptions(**job.reading["options"]) == options
            if is_read_alike and self.store.jobs.file(job.id) == content:
                return job
        return self.bring(file.name, content, options)

    def set_precision(self, job_id: int, precision: float) -> Job:
        """Triage a job again, for this precision."""
        _check_precision(precision)
        self.store.jobs.set_precision(job_id, precision)
        self._follow_terms()
        return self.store.jobs.get(job_id)

    def delete(self, job_id: int, forget: bool) -> None:
        """Delete a job, but keep its answered documents to learn from. One that has none is erased.

        Args:
            forget: Whether to erase those too, with the versions that learned from them. If one of those is in use,
                the run itself takes over. The job may have been deleted before.
        """
        with self._versions_lock:
            job = self.store.jobs.get(job_id, even_if_deleted=forget)
            if self.versions.is_updating:
                raise Conflict("the update that is under way may hold this job's texts. Delete it once that has ended")
            if job.answers and not forget:
                delete_job(self.store, job)
                return
            if self.current().version in _versions_trained_on(self.store, job):
                self.versions.choose(0)
            erase_job(self.store, job)

    def start_update(self) -> None:
        with self._versions_lock:
            self.store.models_folder.mkdir(PRIVATE_FOLDER, exist_ok=True)
            self.versions.start_update()

    def choose_version(self, version: int) -> None:
        with self._versions_lock:
            self.versions.choose(version)

    def _offer_to_llm(self, job: Job) -> None:
        if self.llm_worker is not None:
            self.llm_worker.offer(job)

    def _follow_terms(self) -> None:
        self.triage_worker.follow_terms()

    def _predict(self, documents: Documents, options: PredictOptions) -> list[Prediction]:
        predictions = self.current().predict(documents, options)
        if options.why and not self._show_training_texts:
            for prediction in predictions:
                for reason in prediction["why"].values():
                    # Not only the texts go: an id may be a name, and similarities let a caller guess a text by steps.
                    reason["nearest"] = []
        return predictions


def _check_precision(precision: float) -> None:
    validate(PredictOptions, {"precision": precision})
    if precision < _LOWEST_PRECISION:
        raise InputError(f"a precision of {precision:g} is under 1%, and would file anything. For 95%, give 0.95")


def delete_job(store: Store, job: Job) -> None:
    """Delete a job's file and its unanswered documents, and what the versions' reports quote of it."""
    _remove_from_reports(store, job)
    store.jobs.keep_only_answers(job.id)
    store.compact()


def erase_job(store: Store, job: Job) -> None:
    """Erase a job's rows, the versions that learned from it, and what the other versions' reports quote of it.

    No update may be under way. The job's own rows go last, so that an erasure that is cut short can be repeated.
    """
    store.models.delete(_versions_trained_on(store, job))
    _delete_unlisted_versions(store)
    _remove_from_reports(store, job)
    store.jobs.erase(job.id)
    store.compact()


def _remove_from_reports(store: Store, job: Job) -> None:
    document_ids = store.documents.names(job.id)
    for version, report in store.models.reports_since(job.created).items():
        store.models.set_report(version, _without_examples(report, document_ids))


def _versions_trained_on(store: Store, job: Job) -> set[int]:
    """Return the versions, of any run, that learned from the job. Each keeps the texts that it learned from."""
    versions = set()
    for version, report in store.models.reports_since(job.created).items():
        if "jobs" in report:
            if job.id in report["jobs"]:
                versions.add(version)
        elif job.answers:  # A stored report may not list its jobs.
            versions.add(version)
    return versions


def _delete_unlisted_versions(store: Store) -> None:
    """Delete each run folder that the store does not list. One that a killed update left may hold any job's texts."""
    listed = store.models.reports_since()
    for folder in list(store.models_folder.glob("*")):
        is_version = folder.name.isdecimal() and folder.is_dir() and not folder.is_symlink()
        if is_version and int(folder.name) not in listed:
            delete_run(folder)


def _without_examples(report: Any, document_ids: Collection[str]) -> Any:
    """Return a report, or a part of one, without the quoted documents that have one of these ids."""
    if isinstance(report, dict):
        return {key: _without_examples(part, document_ids) for key, part in report.items()}
    if isinstance(report, list):
        kept = [part for part in report if not (isinstance(part, dict) and part.get("id") in document_ids)]
        return [_without_examples(part, document_ids) for part in kept]
    return report
