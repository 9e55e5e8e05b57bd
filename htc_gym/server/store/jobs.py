"""The store's jobs: the files that people brought, and how far each has come."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

from htc_gym.corpus import Documents
from htc_gym.server.errors import NotFound
from htc_gym.server.store.contents import to_contents
from htc_gym.server.store.database import Database
from htc_gym.server.store.documents import State


@dataclass(frozen=True)
class Job:
    """A row of `jobs` in the schema, with the number of its documents in each state."""

    id: int
    name: str
    created: str
    reading: dict[str, Any]
    notes: list[str]
    precision: float
    refusal: str | None
    sorted_by: str
    sorted: int
    counts: dict[str, int]
    questions: int  # Those about the reviewed documents

    @property
    def size(self) -> int:
        return sum(self.counts.values())

    def sorted_with(self, model: str) -> int:
        """How many rows this model has sorted, for the precision that the job has now."""
        return self.sorted if self.sorted_by == self.sorting_key(model) else 0

    def sorting_key(self, model: str) -> str:
        return f"{model}/{self.precision}"


class JobTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(
        self, name: str, file: bytes, reading: dict[str, Any], notes: list[str], precision: float, documents: Documents
    ) -> int:
        contents = map(json.dumps, to_contents(documents))
        # JSON can spell half of a surrogate pair, which SQLite cannot hold.
        names = (each.encode(errors="replace").decode() for each in documents.ids)
        rows = list(zip(range(len(documents)), names, contents, strict=True))
        with self._database.writing() as sql:
            values = name, json.dumps(reading), json.dumps(notes), precision
            job = sql.execute(
                "INSERT INTO jobs (name, reading, notes, precision) VALUES (?, ?, ?, ?)", values
            ).lastrowid
            assert job is not None
            sql.execute("INSERT INTO files VALUES (?, ?)", (job, file))
            sql.executemany(
                "INSERT INTO documents (job, row, place, name, content) VALUES (?, ?, ?, ?, ?)",
                ((job, row, row, *rest) for row, *rest in rows),
            )
            counts = [(job, state, len(rows) * (state == "new")) for state in get_args(State)]
            sql.executemany("INSERT INTO tallies (job, state, documents) VALUES (?, ?, ?)", counts)
        return job

    def all(self) -> list[Job]:
        """Newest first."""
        return self._select("ORDER BY id DESC")

    def get(self, job: int) -> Job:
        if not (found := self._select("WHERE id = ?", job)):
            raise NotFound(f"there is no job {job}")
        return found[0]

    def file(self, job: int) -> bytes:
        if not (found := self._database.read("SELECT content FROM files WHERE job = ?", job)):
            raise NotFound(f"there is no job {job}")
        return found[0][0]

    def delete(self, job: int) -> None:
        with self._database.writing() as sql:
            if not sql.execute("DELETE FROM jobs WHERE id = ?", (job,)).rowcount:
                raise NotFound(f"there is no job {job}")

    def set_precision(self, job: int, precision: float) -> None:
        with self._database.writing() as sql:
            sql.execute("UPDATE jobs SET precision = ?, refusal = NULL WHERE id = ?", (precision, job))

    def record_sorting(
        self, job: Job, model: str, start: int, predictions: Sequence[dict[str, Any]], refusal: str | None
    ) -> None:
        """Keep the predictions of the rows from `start` on. A document that a person has touched keeps its state."""
        rows = [
            (json.dumps(prediction), "waiting" if prediction["review"] else "filed", job.id, row)
            for row, prediction in enumerate(predictions, start)
        ]
        with self._database.writing() as sql:
            sql.executemany(
                "UPDATE documents SET prediction = ?, state = iif(revision, state, ?) WHERE job = ? AND row = ?", rows
            )
            progress = job.sorting_key(model), start + len(rows), refusal, job.id
            sql.execute("UPDATE jobs SET sorted_by = ?, sorted = ?, refusal = ? WHERE id = ?", progress)

    def _select(self, clause: str, *values: Any) -> list[Job]:
        query = f"""SELECT *,
            (SELECT json_group_object(state, documents) FROM tallies WHERE job = id) AS counts,
            (SELECT questions FROM tallies WHERE job = id AND state = 'reviewed') AS questions
            FROM jobs {clause}"""
        return [
            Job(**dict(row) | {key: json.loads(row[key]) for key in ("reading", "notes", "counts")})
            for row in self._database.read(query, *values)
        ]
