"""The queries about documents: reading them, their order in the queue, and the history of what people did to each."""

import json
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from htc_gym.server.errors import NotFound
from htc_gym.server.store.contents import Document, State, Work
from htc_gym.server.store.database import Database, decoded

_ROWS_PER_QUERY = 500
_IS_UNTOUCHED = "revision = 0 AND NOT documents.confirmed"
_HAS_JOB = "NOT (SELECT deleted FROM jobs WHERE id = job)"
# The labels that a copy of a document's text was last given: in its own file, or else in any other, once the model in
# use has learned that text.
_LATEST_OF_COPY = """SELECT other.scores FROM documents AS other INDEXED BY confirmed_copies
    WHERE other.hash = documents.hash AND other.confirmed AND {} ORDER BY other.revision DESC LIMIT 1"""
_COPIED = f"""coalesce(
    ({_LATEST_OF_COPY.format("other.job = documents.job")}),
    ({_LATEST_OF_COPY.format("json_extract(documents.prediction, '$.learned')")})
)"""


class Change(NamedTuple):
    """A row that a reviewer changed, and the revision that this gave it."""

    row: int
    revision: int


class DocumentTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    # Reading

    def get(self, job: int, row: int) -> Document:
        documents = self._select(f"job = ? AND row = ? AND {_HAS_JOB}", job, row)
        if not documents:
            raise NotFound(f"job {job} has no row {row}")
        return documents[0]

    def rows(self, job: int, start: int, count: int) -> list[Document]:
        """Return up to `count` documents from row `start` on."""
        return self._select(f"job = ? AND row >= ? AND {_HAS_JOB} ORDER BY row LIMIT ?", job, start, count)

    def batches(self, job: int, size: int) -> Iterator[list[Document]]:
        """Yield all the documents of a job of this size. Others can use the store between the batches."""
        for start in range(0, size, _ROWS_PER_QUERY):
            batch = self.rows(job, start, _ROWS_PER_QUERY)
            if not batch:
                raise NotFound(f"job {job} has been deleted")
            yield batch

    def lengths(self, job: int, start: int, count: int) -> list[int]:
        """Return the characters that each of the same `rows` takes in the store."""
        query = "SELECT length(content) FROM documents WHERE job = ? AND row >= ? ORDER BY row LIMIT ?"
        return [row[0] for row in self._database.read(query, job, start, count)]

    def in_state(self, job: int, state: State, start: int, count: int) -> list[Document]:
        """Return a page of the documents in one state, in the order of the queue."""
        clause = f"job = ? AND state = ? AND {_HAS_JOB} ORDER BY place LIMIT ? OFFSET ?"
        return self._select(clause, job, state, count, start)

    def answered(self) -> list[Document]:
        """Return the documents about which a person has said something, in any job, with the latest answer last."""
        return sorted(self._select("answered ORDER BY job, revision"), key=lambda document: document.work.revision)

    def answered_since(self, revision: int, jobs: Collection[int]) -> int:
        """Return how many documents were answered after this revision, or in other jobs than these."""
        query = """SELECT count(*) FROM documents
            WHERE answered AND (revision > ? OR job NOT IN (SELECT value FROM json_each(?)))"""
        return self._database.read_value(query, revision, json.dumps(list(jobs)))

    def names(self, job: int) -> set[str]:
        return {row["name"] for row in self._database.read("SELECT name FROM documents WHERE job = ?", job)}

    def untouched(self, count: int, jobs: Collection[int]) -> list[Document]:
        """Return the latest `count` documents of these jobs that no one has changed, oldest first."""
        clause = f"{_IS_UNTOUCHED} AND job IN (SELECT value FROM json_each(?)) ORDER BY job DESC, row DESC LIMIT ?"
        return self._select(clause, json.dumps(list(jobs)), count)[::-1]

    # The queue

    def next_waiting(self, job: int, taken: Collection[int], count: int = 1) -> list[Document]:
        """Return the first documents of the queue, apart from the rows that are `taken` and the copies of those."""
        clause = f"""job = ? AND state = 'waiting' AND {_HAS_JOB} AND ifnull(hash, -row) NOT IN
            (SELECT ifnull(hash, -row) FROM documents WHERE job = ? AND row IN (SELECT value FROM json_each(?)))
            ORDER BY place LIMIT ?"""
        return self._select(clause, job, job, json.dumps(list(taken)), count)

    def unsure_rows(self, job: int) -> list[int]:
        """Return the rows that wait for another reason than being drawn at random."""
        query = """SELECT row FROM documents WHERE job = ? AND state = 'waiting'
            AND NOT (drawn AND NOT ifnull(json_extract(prediction, '$.review'), 1))"""
        return [row["row"] for row in self._database.read(query, job)]

    def end_of_queue(self, job: int) -> int:
        """Return a place after every other. Places start as row numbers."""
        last_row = self._database.read_value("SELECT max(row) FROM documents WHERE job = ?", job)
        query = "SELECT ifnull(max(place), 0) FROM documents WHERE job = ? AND state = 'waiting'"
        return 1 + max(last_row, self._database.read_value(query, job))

    def put_first(self, job: int, rows: Sequence[int]) -> None:
        """Put these rows at the front of the queue, in place of those that were. A skipped one stays at the end.

        Any that would be filed was drawn at random, and waits too.
        """
        with self._database.writing() as sql:
            sql.execute(f"UPDATE documents SET place = row WHERE job = ? AND place < 0 AND {_IS_UNTOUCHED}", (job,))
            earlier = [row["row"] for row in sql.execute("SELECT row FROM documents WHERE job = ? AND drawn", (job,))]
            sql.execute("UPDATE documents SET drawn = 0 WHERE job = ? AND drawn", (job,))
            sql.executemany(
                """UPDATE documents SET place = ?, drawn = NOT ifnull(json_extract(prediction, '$.review'), 1)
                WHERE job = ? AND row = ? AND place <= row""",
                ((place, job, row) for place, row in enumerate(rows, -len(rows))),
            )
            changed = json.dumps([*earlier, *rows])
            derive_states(sql, "job = ? AND row IN (SELECT value FROM json_each(?))", job, changed)

    # What people do

    def change(self, document: Document, work: Work, reviewer: str) -> None:
        """Replace a document's work, and keep the old in the history. The id of that entry is its new revision."""
        with self._database.writing() as sql:
            self.get(document.job, document.row)  # Its job may just have been deleted.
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

    def history_mark(self, job: int) -> tuple[int, ...]:
        """Return a value that changes with every action on the job, an undo too."""
        return tuple(self._database.read("SELECT count(*), ifnull(max(id), 0) FROM history WHERE job = ?", job)[0])

    def revert(self, document: Document) -> None:
        """Take back a document's latest change."""
        revision = document.work.revision
        with self._database.writing() as sql:
            self.get(document.job, document.row)
            entry = sql.execute("SELECT replaced FROM history WHERE id = ?", (revision,)).fetchone()
            sql.execute("DELETE FROM history WHERE id = ?", (revision,))
            _write_work(sql, document, Work.from_fields(json.loads(entry["replaced"])))

    def _select(self, clause: str, *values: Any) -> list[Document]:
        copied = f"ifnull(iif(state = 'reviewed' AND {_IS_UNTOUCHED}, {_COPIED}, NULL), 'null')"
        rows = self._database.read(f"SELECT *, {copied} AS copied FROM documents WHERE {clause}", *values)
        return [_document(row) for row in rows]


def derive_states(sql: sqlite3.Connection, clause: str, *values: Any) -> None:
    """Work out the state of each of these documents that no one has touched. Nothing else ever files one."""
    state = f"""CASE
        WHEN {_COPIED} IS NOT NULL THEN 'reviewed'
        WHEN prediction = 'null' THEN 'new'
        WHEN drawn OR json_extract(prediction, '$.review') THEN 'waiting'
        WHEN (SELECT sorted FROM jobs WHERE id = job) < (SELECT sum(documents) FROM tallies WHERE job = documents.job)
            THEN 'new'
        ELSE 'filed' END"""
    sql.execute(f"UPDATE documents SET state = {state} WHERE {clause} AND {_IS_UNTOUCHED} AND state != {state}", values)


def _document(row: sqlite3.Row) -> Document:
    fields = decoded(row, ("content", "prediction", "steps", "scores", "copied"))
    return Document(
        job=fields["job"],
        row=fields["row"],
        name=fields["name"],
        content=fields["content"],
        prediction=fields["prediction"],
        work=Work.from_fields(fields),
        copied=fields["copied"],
        is_drawn=bool(fields["drawn"]),
    )


def _write_work(sql: sqlite3.Connection, document: Document, work: Work) -> None:
    sql.execute(
        """UPDATE documents SET state = :state, place = :place, revision = :revision, questions = :questions,
            confirmed = :confirmed, answered = :answered, steps = :steps, scores = :scores
        WHERE job = :job AND row = :row""",
        {
            "state": work.state,
            "place": work.place,
            "revision": work.revision,
            "questions": work.questions,
            "confirmed": work.confirmed,
            "answered": work.is_answered,
            "steps": json.dumps(work.steps),
            "scores": json.dumps(work.scores),
            "job": document.job,
            "row": document.row,
        },
    )
    derive_states(sql, "job = ? AND row = ?", document.job, document.row)
    if work.confirmed or document.work.confirmed:
        own_hash = "SELECT hash FROM documents WHERE job = ? AND row = ?"
        derive_states(sql, f"hash = ({own_hash})", document.job, document.row)
