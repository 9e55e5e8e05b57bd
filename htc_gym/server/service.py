"""Everything behind the routes, joined together. It knows nothing of HTTP."""

import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from htc_gym.corpus import Documents
from htc_gym.io.options import ReadOptions
from htc_gym.io.output import PRIVATE_FOLDER, close_to_others
from htc_gym.model.options import PredictOptions
from htc_gym.runs.folder import require_outside_runs
from htc_gym.server.batching import Batcher, Predictions
from htc_gym.server.erasing import erase_job, versions_taught_by
from htc_gym.server.errors import Conflict
from htc_gym.server.files import read_file
from htc_gym.server.labels import Labels
from htc_gym.server.review_queue import ReviewQueue
from htc_gym.server.served import ServedModel
from htc_gym.server.store import Job, Store
from htc_gym.server.triage_worker import TriageWorker, sort
from htc_gym.server.updating import Source
from htc_gym.server.versions import Versions
from htc_gym.utils.validation import validate


class Service:
    """A run and a store, opened.

    Args:
        precision: For the files that are brought without one.
        show_training_texts: Whether `why` may give callers the nearest documents that the model learned from.
    """

    def __init__(self, source: Source, store: Path, precision: float = 0.95, show_training_texts: bool = False) -> None:
        validate(PredictOptions, {"precision": precision})
        model = source.load()
        require_outside_runs(store)
        self.name, self.precision, self.labels = source.folder.resolve().name, precision, Labels(model.taxonomy)
        self._show_training_texts = show_training_texts
        # An update must not start, nor a version be chosen, while a job is being erased.
        self._versions_lock = threading.Lock()
        with ExitStack() as cleanup:
            self.store = cleanup.enter_context(Store(store, model.taxonomy))
            close_to_others(self.store.models_folder)
            self.sorter = TriageWorker(self.store, self.current)
            self.versions = Versions(source, model, self.store, self.sorter.wake)
            self.desk = ReviewQueue(self.store, self.labels, self.current)
            self.batcher = Batcher(self._predict)
            self.sorter.start()
            cleanup.callback(self.sorter.stop)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def current(self) -> ServedModel:
        return self.versions.current

    def bring(self, name: str, content: bytes, options: ReadOptions, precision: float | None = None) -> Job:
        """Make a job of a file. It is sorted in the background."""
        served, precision = self.current(), self.precision if precision is None else precision
        validate(PredictOptions, {"precision": precision})
        documents, notes = read_file(name, content, options, served.model)
        sort(served, documents.take([0]), precision)  # A model of vectors refuses texts here, and the other way round.
        reading = {
            "options": options.model_dump(mode="json", exclude_defaults=True),
            "remembered": served.model.text_columns,
        }
        job = self.store.jobs.add(name, content, reading, notes, precision, documents)
        self.sorter.wake()
        return self.store.jobs.get(job)

    def promise(self, job: int, precision: float) -> Job:
        """Sort a job again, for another precision."""
        validate(PredictOptions, {"precision": precision})
        self.store.jobs.set_precision(job, precision)
        self.sorter.wake()
        return self.store.jobs.get(job)

    def bring_once(self, file: Path, options: ReadOptions) -> Job:
        """As `bring`, unless the store already has this file, read in this way. A restart then adds nothing."""
        content, jobs = file.read_bytes(), self.store.jobs
        for job in jobs.all():
            is_alike = (job.name, ReadOptions(**job.reading["options"])) == (file.name, options)
            if is_alike and jobs.file(job.id) == content:
                return job
        return self.bring(file.name, content, options)

    def delete(self, job: int) -> None:
        """Erase a job, and the versions that learned from it. If one of those is in use, the run itself takes over."""
        with self._versions_lock:
            found = self.store.jobs.get(job)
            if self.versions.is_updating:
                raise Conflict("the update that is under way may hold this job's texts. Delete it once that has ended")
            if self.current().version in versions_taught_by(self.store, found):
                self.versions.choose(0)
            erase_job(self.store, found)

    def start_update(self) -> None:
        with self._versions_lock:
            self.store.models_folder.mkdir(PRIVATE_FOLDER, exist_ok=True)
            self.versions.start_update()

    def choose_version(self, version: int) -> None:
        with self._versions_lock:
            self.versions.choose(version)

    def _predict(self, documents: Documents, options: PredictOptions) -> Predictions:
        predictions = self.current().predict(documents, options)
        if options.why and not self._show_training_texts:
            for prediction in predictions:
                for reason in prediction["why"].values():
                    # Not only the texts go: an id may be a name, and similarities let a caller guess a text by steps.
                    reason["nearest"] = []
        return predictions
