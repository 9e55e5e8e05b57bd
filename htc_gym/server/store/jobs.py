"""The queries about whole jobs: adding them, recording their triage, and deleting them."""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from htc_gym.corpus import Documents
from htc_gym.server.errors import NotFound
from htc_gym.server.store.contents import Job, State, text_hashes, to_contents
from htc_gym.server.store.database import Database, decoded
from htc_gym.server.store.documents import derive_states
from htc_gym.server.store.llm_answers import delete_llm_answers


class JobTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(
        self,
        name: str,
        file: bytes,
        reading: dict[str, Any],
        notes: list[str],
        precision: float,
        documents: Documents,
        given: Mapping[int, list[str]] | None = None,
    ) -> int:
        """Store a file with its documents, and return the job's id. `given` has the file's own labels, by row."""
        # JSON can spell half of a surrogate pair, which SQLite cannot hold.
        ids = [document_id.encode(errors="replace").decode() for document_id in documents.ids]
        contents = [json.dumps(content) for content in to_contents(documents)]
        hashes = text_hashes(documents)
        with self._database.writing() as sql:
            job = sql.execute(
                "INSERT INTO jobs (name, reading, notes, precision) VALUES (?, ?, ?, ?)",
                (name, json.dumps(reading), json.dumps(notes), precision),
            ).lastrowid
            assert job is not None
            sql.execute("INSERT INTO files VALUES (?, ?)", (job, file))
            sql.executemany(
                "INSERT INTO documents (job, row, place, name, content, hash) VALUES (?, ?, ?, ?, ?, ?)",
                ((job, row, row, ids[row], contents[row], hashes[row]) for row in range(len(documents))),
            )
            for state in get_args(State):
                count = len(documents) if state == "new" else 0
                sql.execute("INSERT INTO tallies (job, state, documents) VALUES (?, ?, ?)", (job, state, count))
            if given:
                sql.executemany(
                    """UPDATE documents SET state = 'reviewed', confirmed = 1, answered = 1, scores = ?
                    WHERE job = ? AND row = ?""",
                    ((json.dumps(dict.fromkeys(labels, 1.0)), job, row) for row, labels in given.items()),
                )
                derive_states(sql, "job = ?", job)
        return job

    def all(self) -> list[Job]:
        """Return every job, newest first."""
        return self._select("NOT deleted ORDER BY id DESC")

    def deleted(self) -> list[Job]:
        """Return the deleted jobs whose answers are kept, newest first."""
        return self._select("deleted ORDER BY id DESC")

    def get(self, job: int, even_if_deleted: bool = False) -> Job:
        jobs = self._select("id = ? AND (? OR NOT deleted)", job, even_if_deleted)
        if not jobs:
            raise NotFound(f"there is no job {job}")
        return jobs[0]

    def file(self, job: int) -> bytes:
        rows = self._database.read("SELECT content FROM files WHERE job = ?", job)
        if not rows:
            raise NotFound(f"there is no job {job}")
        return rows[0]["content"]

    def erase(self, job: int) -> None:
        with self._database.writing() as sql:
            query = "SELECT DISTINCT hash FROM documents WHERE job = ? AND confirmed"
            hashes = [row["hash"] for row in sql.execute(query, (job,))]
            delete_llm_answers(sql, job, keep_answered=False)
            sql.execute("DELETE FROM jobs WHERE id = ?", (job,))
            derive_states(sql, "hash IN (SELECT value FROM json_each(?))", json.dumps(hashes))

    def keep_only_answers(self, job: int) -> None:
        """Delete a job's file, its history and each document that no one has answered about."""
        with self._database.writing() as sql:
            sql.execute("UPDATE jobs SET deleted = 1, notes = '[]', failure = NULL WHERE id = ?", (job,))
            sql.execute("DELETE FROM files WHERE job = ?", (job,))
            sql.execute("DELETE FROM history WHERE job = ?", (job,))
            delete_llm_answers(sql, job, keep_answered=True)
            sql.execute("DELETE FROM documents WHERE job = ? AND NOT answered", (job,))
            sql.execute(
                """UPDATE tallies SET documents =
                (SELECT count(*) FROM documents WHERE job = tallies.job AND state = tallies.state) WHERE job = ?""",
                (job,),
            )

    # Triage

    def set_precision(self, job: int, precision: float) -> None:
        """Triage starts again even if the precision is the same, which is how a job that failed is tried again."""
        with self._database.writing() as sql:
            sql.execute("UPDATE jobs SET precision = ?, starts = 0 WHERE id = ? AND NOT deleted", (precision, job))
            _clear_triage(sql, job, "")

    def clear_triage(self, job: Job, model_key: str) -> None:
        """Take back every filing, since its terms no longer hold. This model is to triage the job from the start."""
        with self._database.writing() as sql:
            _clear_triage(sql, job.id, job.triage_key(model_key))

    def record_triage(self, job: Job, start: int, predictions: Sequence[dict[str, Any]], refusal: str | None) -> bool:
        """Keep the predictions of the rows from `start` on, and file none. Return False if the terms have changed."""
        end = start + len(predictions)
        sorted_rows = min(end, job.size - 1)  # `finish_triage` counts the last.
        with self._database.writing() as sql:
            is_current = sql.execute(
                "UPDATE jobs SET sorted = max(sorted, ?), refusal = ? WHERE id = ? AND sorted_by = ? AND NOT deleted",
                (sorted_rows, refusal, job.id, job.sorted_by),
            ).rowcount
            if is_current:
                _write_predictions(sql, job.id, dict(enumerate(predictions, start)))
        return bool(is_current)

    def revise_triage(self, job: Job, predictions: Mapping[int, dict[str, Any]], refusal: str | None) -> None:
        """Replace the predictions of some rows, unless the terms have changed."""
        with self._database.writing() as sql:
            query = "UPDATE jobs SET refusal = ? WHERE id = ? AND sorted_by = ? AND sorted >= ? AND NOT deleted"
            if sql.execute(query, (refusal, job.id, job.sorted_by, job.size - 1)).rowcount:
                _write_predictions(sql, job.id, predictions)

    def finish_triage(self, job: Job) -> None:
        """File the documents that need no review, unless triage has been cleared meanwhile."""
        with self._database.writing() as sql:
            query = """UPDATE jobs SET sorted = sorted + 1, starts = 0
                WHERE id = ? AND sorted_by = ? AND sorted = ? AND NOT deleted"""
            if sql.execute(query, (job.id, job.sorted_by, job.size - 1)).rowcount:
                derive_states(sql, "job = ? AND state = 'new'", job.id)

    def set_starts(self, job: int, starts: int) -> None:
        with self._database.writing() as sql:
            sql.execute("UPDATE jobs SET starts = ? WHERE id = ?", (starts, job))

    def fail(self, job: Job, reason: str) -> None:
        with self._database.writing() as sql:
            query = "UPDATE jobs SET failure = ?, starts = 0 WHERE id = ? AND sorted_by = ?"
            sql.execute(query, (reason, job.id, job.sorted_by))

    def _select(self, clause: str, *values: Any) -> list[Job]:
        query = f"""SELECT *,
            (SELECT json_group_object(state, documents) FROM tallies WHERE job = id) AS counts,
            (SELECT questions FROM tallies WHERE job = id AND state = 'reviewed') AS questions,
            (SELECT count(*) FROM documents WHERE job = id AND answered) AS answers
            FROM jobs WHERE {clause}"""
        rows = self._database.read(query, *values)
        return [Job(**decoded(row, ("reading", "notes", "counts"))) for row in rows]


def _write_predictions(sql: sqlite3.Connection, job: int, by_row: Mapping[int, dict[str, Any]]) -> None:
    sql.executemany(
        "UPDATE documents SET prediction = ? WHERE job = ? AND row = ?",
        ((json.dumps(prediction), job, row) for row, prediction in by_row.items()),
    )
    derive_states(sql, "job = ? AND row IN (SELECT value FROM json_each(?))", job, json.dumps(list(by_row)))


def _clear_triage(sql: sqlite3.Connection, job: int, triage_key: str) -> None:
    query = "UPDATE jobs SET sorted_by = ?, sorted = 0, refusal = NULL, failure = NULL WHERE id = ?"
    sql.execute(query, (triage_key, job))
    derive_states(sql, "job = ? AND state = 'filed'", job)
