"""The versions of the model: making one from the answers, and choosing the one that is in use."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from htc_gym.model.model import Model
from htc_gym.runs.folder import digest
from htc_gym.server.errors import Conflict, NotFound, describe_failure
from htc_gym.server.served import ServedModel
from htc_gym.server.store import Store
from htc_gym.server.updating import Order, Source, update_elsewhere
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

_COMPARED = 2000


class Versions:
    """Version 0 is the run itself, which is never changed. Each other is that run updated from all the answers so far.

    Starting from the run each time means that an answer that was taken back leaves no trace in the next version.

    Attributes:
        current: The model in use. It is replaced whole, so a request that has begun keeps its own.
        failure: What went wrong with the last update, or with opening the chosen version.
    """

    def __init__(self, source: Source, model: Model, store: Store, on_change: Callable[[], None]) -> None:
        self._source, self._store, self._on_change = source, store, on_change
        self._run, self._changing = digest(source.folder / "run.json"), threading.Lock()
        self._original = self.current = ServedModel(model, self._run, 0)
        self.is_updating = False
        self.failure: str | None = None
        if chosen := store.models.chosen(self._run):
            try:
                self.current = self._open(chosen)
            except InputError as error:
                self.failure = f"Version {chosen} cannot be opened, so the original run is in use: {error}"
                log.warning(self.failure)

    def all(self) -> list[dict[str, Any]]:
        """Newest first."""
        updates = self._store.models.made_from(self._run)
        return [*updates, {"version": 0}]

    def choose(self, version: int) -> None:
        if version not in [each["version"] for each in self.all()]:
            raise NotFound(f"there is no version {version} of this run")
        self._begin_change()
        try:
            self._use(self._open(version))
        finally:
            self._changing.release()

    def start_update(self) -> None:
        answered = [
            each
            for each in self._store.documents.answered()
            if each.work.confirmed or any(reply is not None for reply in each.work.answers.values())
        ]
        if not answered:
            raise Conflict("there are no answers to learn from yet")
        version, sample = self._store.models.last_version() + 1, self._store.documents.untouched(_COMPARED) or answered
        while self._folder(version).exists():  # An update that was killed may have left it.
            version += 1
        order = Order(self._source, self._source_of(self.current.version), self._folder(version), answered, sample)
        self._begin_change()
        self.is_updating, self.failure = True, None
        threading.Thread(target=self._update, args=(order, version), daemon=True).start()

    def _update(self, order: Order, version: int) -> None:
        try:
            report = update_elsewhere(order) | {"compared_with": self.current.version}
            served = self._open(version)
            served.prepare_questions()
            self._store.models.add(self._run, version, report)
            self._use(served)
        except Exception as error:
            self.failure = f"The update failed, and the model is as it was: {describe_failure(error)}"
        finally:
            self._changing.release()
            self.is_updating = False

    def _begin_change(self) -> None:
        if not self._changing.acquire(blocking=False):
            raise Conflict("the model is being changed already. Wait for that to end")

    def _use(self, served: ServedModel) -> None:
        self._store.models.choose(self._run, served.version)
        self.current, self.failure = served, None
        self._on_change()

    def _open(self, version: int) -> ServedModel:
        if not version:
            return self._original
        return ServedModel(self._source_of(version).load(), self._run, version, self._original)

    def _source_of(self, version: int) -> Source:
        return self._source._replace(folder=self._folder(version)) if version else self._source

    def _folder(self, version: int) -> Path:
        return self._store.models_folder / str(version)
