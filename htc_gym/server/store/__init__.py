"""The review store: one SQLite file with the files that people brought, their answers, and the list of models."""

from pathlib import Path

from htc_gym.server.store.contents import DRAWN, Document, Job, Source, State, Step, Work
from htc_gym.server.store.database import Database
from htc_gym.server.store.documents import DocumentTable
from htc_gym.server.store.jobs import JobTable
from htc_gym.server.store.llm_answers import LLMAnswerTable
from htc_gym.server.store.models import ModelTable

__all__ = ["DRAWN", "Document", "Job", "Source", "State", "Step", "Store", "Work"]


class Store(Database):
    @property
    def models_folder(self) -> Path:
        """The folder that holds a run for each version, named by its number."""
        return Path(f"{self.path}.models")

    @property
    def jobs(self) -> JobTable:
        return JobTable(self)

    @property
    def documents(self) -> DocumentTable:
        return DocumentTable(self)

    @property
    def llm_answers(self) -> LLMAnswerTable:
        return LLMAnswerTable(self)

    @property
    def models(self) -> ModelTable:
        return ModelTable(self)
