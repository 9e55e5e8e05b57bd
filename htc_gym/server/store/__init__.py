"""The review store: one SQLite file with the files that people brought, their answers, and the list of models."""

from pathlib import Path

from htc_gym.server.store.database import Database
from htc_gym.server.store.documents import Document, DocumentTable, State, Step, Work
from htc_gym.server.store.jobs import Job, JobTable
from htc_gym.server.store.models import ModelTable

__all__ = ["Document", "Job", "State", "Step", "Store", "Work"]


class Store(Database):
    @property
    def models_folder(self) -> Path:
        """It has a run folder for each version, named by its number."""
        return Path(f"{self.path}.models")

    @property
    def jobs(self) -> JobTable:
        return JobTable(self)

    @property
    def documents(self) -> DocumentTable:
        return DocumentTable(self)

    @property
    def models(self) -> ModelTable:
        return ModelTable(self)
