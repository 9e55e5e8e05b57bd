"""The queries of the store: about its jobs, their documents with the history of each, and the models."""

import json
import sqlite3
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple, get_args

from htc_gym.corpus import Documents
from htc_gym.server.errors import NotFound
from htc_gym.server.store.contents import Document, Job, State, Work, to_contents
from htc_gym.server.store.database import Database

_IS_ANSWERED = "revision > 0 AND (confirmed OR steps != '[]')"


class JobTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(
        self, name: str, file: bytes, reading: dict[str, Any], notes: list[str], precision: float, documents: Documents
    ) -> int:
        """Store a file with its documents, and return the job's id."""
        # JSON can spell half of a surrogate pair, which SQLite cannot hold.
        ids = [document_id.encode(errors="replace").decode() for document_id in documents.ids]
        contents = [json.dumps(content) for content in to_contents(documents)]
        with self._database.writing() as sql:
            job = sql.execute(
                "INSERT INTO jobs (name, reading, notes, precision) VALUES (?, ?, ?, ?)",
                (name, json.dumps(reading), json.dumps(notes), precision),
            ).lastrowid
            assert job is not None
            sql.execute("INSERT INTO files VALUES (?, ?)", (job, file))
            sql.executemany(
                "INSERT INTO documents (job, row, place, name, content) VALUES (?, ?, ?, ?, ?)",
                ((job, row, row, ids[row], contents[row]) for row in range(len(documents))),
            )
            for state in get_args(State):
                count = len(documents) if state == "new" else 0
                sql.execute("INSERT INTO tallies (job, state, documents) VALUES (?, ?, ?)", (job, state, count))
        return job

    def all(self) -> list[Job]:
        """Return every job, newest first."""
        return self._select("ORDER BY id DESC")

    def get(self, job: int) -> Job:
        jobs = self._select("WHERE id = ?", job)
        if not jobs:
            raise NotFound(f"there is no job {job}")
        return jobs[0]

    def file(self, job: int) -> bytes:
        rows = self._database.read("SELECT content FROM files WHERE job = ?", job)
        if not rows:
            raise NotFound(f"there is no job {job}")
        return rows[0]["content"]

    def delete(self, job: int) -> None:
        with self._database.writing() as sql:
            deleted = sql.execute("DELETE FROM jobs WHERE id = ?", (job,)).rowcount
            if not deleted:
                raise NotFound(f"there is no job {job}")

    def set_precision(self, job: int, precision: float) -> None:
        """Triage starts again even if the precision is the same, since only triage can restore the refusal."""
        with self._database.writing() as sql:
            sql.execute("UPDATE jobs SET precision = ?, refusal = NULL, sorted = 0 WHERE id = ?", (precision, job))

    def record_triage(
        self, job: Job, model_key: str, start: int, predictions: Sequence[dict[str, Any]], refusal: str | None
    ) -> None:
        """Keep the predictions of the rows from `start` on. A document that a person has touched keeps its state."""
        updates = []
        for row, prediction in enumerate(predictions, start):
            state = "waiting" if prediction["review"] else "filed"
            updates.append((json.dumps(prediction), state, job.id, row))
        with self._database.writing() as sql:
            sql.executemany(
                "UPDATE documents SET prediction = ?, state = iif(revision, state, ?) WHERE job = ? AND row = ?",
                updates,
            )
            sql.execute(
                "UPDATE jobs SET sorted_by = ?, sorted = ?, refusal = ? WHERE id = ?",
                (job.triage_key(model_key), start + len(updates), refusal, job.id),
            )

    def _select(self, clause: str, *values: Any) -> list[Job]:
        query = f"""SELECT *,
            (SELECT json_group_object(state, documents) FROM tallies WHERE job = id) AS counts,
            (SELECT questions FROM tallies WHERE job = id AND state = 'reviewed') AS questions
            FROM jobs {clause}"""
        rows = self._database.read(query, *values)
        return [Job(**_decoded(row, ("reading", "notes", "counts"))) for row in rows]


class Change(NamedTuple):
    """A row that a reviewer changed, and the revision that this gave it."""

    row: int
    revision: int


class DocumentTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, job: int, row: int) -> Document:
        documents = self._select("job = ? AND row = ?", job, row)
        if not documents:
            raise NotFound(f"job {job} has no row {row}")
        return documents[0]

    def rows(self, job: int, start: int, count: int) -> list[Document]:
        """Return up to `count` documents from row `start` on."""
        return self._select("job = ? AND row >= ? ORDER BY row LIMIT ?", job, start, count)

    def lengths(self, job: int, start: int, count: int) -> list[int]:
        """Return the characters that each of the same `rows` takes in the store."""
        query = "SELECT length(content) FROM documents WHERE job = ? AND row >= ? ORDER BY row LIMIT ?"
        return [row[0] for row in self._database.read(query, job, start, count)]

    def in_state(self, job: int, state: State, start: int, count: int) -> list[Document]:
        """Return a page of the documents in one state, in the order of the queue."""
        return self._select("job = ? AND state = ? ORDER BY place LIMIT ? OFFSET ?", job, state, count, start)

    def next_waiting(self, job: int, taken: Collection[int], count: int = 1) -> list[Document]:
        """Return the first documents of the queue whose rows are not `taken`."""
        waiting = self.in_state(job, "waiting", 0, len(taken) + count)
        free = [document for document in waiting if document.row not in taken]
        return free[:count]

    def answered(self) -> list[Document]:
        """Return the documents of every job about which a person has said something."""
        return self._select(f"{_IS_ANSWERED} ORDER BY job, row")

    def has_answers(self, job: int) -> bool:
        return bool(self._select(f"job = ? AND {_IS_ANSWERED} LIMIT 1", job))

    def names(self, job: int) -> set[str]:
        return {row["name"] for row in self._database.read("SELECT name FROM documents WHERE job = ?", job)}

    def untouched(self, count: int) -> list[Document]:
        """Return the latest `count` documents of all jobs that no one has changed, in the order in which they came."""
        newest_first = self._select("revision = 0 ORDER BY job DESC, row DESC LIMIT ?", count)
        return newest_first[::-1]

    def end_of_queue(self, job: int) -> int:
        """Return a place after every document that waits, or may once it is triaged."""
        query = "SELECT ifnull(max(place), 0) FROM documents WHERE job = ? AND state = ?"
        return 1 + max(self._database.read_value(query, job, state) for state in ("waiting", "new"))

    def change(self, document: Document, work: Work, reviewer: str) -> None:
        """Replace a document's work, and keep the old in the history. The id of that entry is its new revision."""
        with self._database.writing() as sql:
            revision = sql.execute(
                "INSERT INTO history (job, row, reviewer, replaced) VALUES (?, ?, ?, ?)",
                (document.job, document.row, reviewer, json.dumps(asdict(document.work))),
            ).lastrowid
            assert revision is not None
            _write_work(sql, document, replace(work, revision=revision))

    def last_change(self, job: int, reviewer: str) -> Change | None:
        query = "SELECT row, id FROM history WHERE job = ? AND reviewer = ? ORDER BY id DESC LIMIT 1"
        entries = self._database.read(query, job, reviewer)
        if not entries:
            return None
        return Change(entries[0]["row"], entries[0]["id"])

    def revert(self, document: Document) -> None:
        """Take back a document's latest change."""
        revision = document.work.revision
        with self._database.writing() as sql:
            entry = sql.execute("SELECT replaced FROM history WHERE id = ?", (revision,)).fetchone()
            work = Work.from_fields(json.loads(entry["replaced"]))
            # Triage at another precision or by another model may have flagged it since it was filed.
            is_flagged = document.prediction is not None and document.prediction["review"]
            if work.state == "filed" and is_flagged:
                work = replace(work, state="waiting")
            sql.execute("DELETE FROM history WHERE id = ?", (revision,))
            _write_work(sql, document, work)

    def _select(self, clause: str, *values: Any) -> list[Document]:
        rows = self._database.read(f"SELECT * FROM documents WHERE {clause}", *values)
        return [_document(row) for row in rows]


class ModelTable:
    """The versions that updates made. `run` is the checksum of the run that a version was made from."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def made_from(self, run: str) -> list[dict[str, Any]]:
        """Return each model's version, time and report, newest first."""
        rows = self._database.read("SELECT * FROM models WHERE run = ? ORDER BY version DESC", run)
        return [{"version": row["version"], "created": row["created"], **json.loads(row["report"])} for row in rows]

    def chosen(self, run: str) -> int:
        """Return the version in use. That of the run itself is 0."""
        return self._database.read_value("SELECT ifnull(max(version), 0) FROM models WHERE run = ? AND chosen", run)

    def choose(self, run: str, version: int) -> None:
        with self._database.writing() as sql:
            sql.execute("UPDATE models SET chosen = (version = ?) WHERE run = ?", (version, run))

    def last_version(self) -> int:
        return self._database.read_value("SELECT ifnull(max(version), 0) FROM models")

    def add(self, run: str, version: int, report: dict[str, Any]) -> None:
        query = "INSERT INTO models (version, run, report) VALUES (?, ?, ?)"
        with self._database.writing() as sql:
            sql.execute(query, (version, run, json.dumps(report)))

    def reports_since(self, time: str = "") -> dict[int, dict[str, Any]]:
        """Return the report of each version of any run that was made at or after `time`."""
        rows = self._database.read("SELECT version, report FROM models WHERE run != '' AND created >= ?", time)
        return {row["version"]: json.loads(row["report"]) for row in rows}

    def set_report(self, version: int, report: dict[str, Any]) -> None:
        with self._database.writing() as sql:
            sql.execute("UPDATE models SET report = ? WHERE version = ?", (json.dumps(report), version))

    def delete(self, versions: Collection[int]) -> None:
        """Blank the rows of these versions. Each stays, with no run, so that no other model ever gets its number."""
        query = "UPDATE models SET run = '', chosen = 0, report = '{}' WHERE version = ?"
        with self._database.writing() as sql:
            sql.executemany(query, [(version,) for version in versions])


def _decoded(row: sqlite3.Row, json_columns: Sequence[str]) -> dict[str, Any]:
    fields = dict(row)
    for column in json_columns:
        fields[column] = json.loads(fields[column])
    return fields


def _document(row: sqlite3.Row) -> Document:
    fields = _decoded(row, ("content", "prediction", "steps", "scores"))
    work = Work.from_fields(fields)
    return Document(fields["job"], fields["row"], fields["name"], fields["content"], fields["prediction"], work)


def _write_work(sql: sqlite3.Connection, document: Document, work: Work) -> None:
    sql.execute(
        """UPDATE documents SET state = :state, place = :place, revision = :revision, questions = :questions,
            confirmed = :confirmed, steps = :steps, scores = :scores
        WHERE job = :job AND row = :row""",
        {
            "state": work.state,
            "place": work.place,
            "revision": work.revision,
            "questions": work.questions,
            "confirmed": work.confirmed,
            "steps": json.dumps(work.steps),
            "scores": json.dumps(work.scores),
            "job": document.job,
            "row": document.row,
        },
    )
