"""The store's documents, the work that people have done on each, and the history that lets them undo it."""

import json
import sqlite3
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from htc_gym.corpus import Documents
from htc_gym.server.errors import NotFound
from htc_gym.server.store.contents import Content, from_contents
from htc_gym.server.store.database import Database

State = Literal["new", "filed", "waiting", "reviewed"]

_ANSWERED = "revision > 0 AND (confirmed OR steps != '[]')"


class Step(NamedTuple):
    """What a person said about one label, in answer to a question or by setting it themselves."""

    label: str
    reply: bool | None
    asked: bool


@dataclass(frozen=True)
class Work:
    """The part of a document's row that people change. The schema describes the fields."""

    state: State
    place: int
    revision: int
    confirmed: bool
    steps: tuple[Step, ...]
    scores: dict[str, float] | None

    @classmethod
    def of(cls, state: State, place: int, revision: int, confirmed: int, steps: list, scores: Any) -> "Work":
        return cls(state, place, revision, bool(confirmed), tuple(Step(*step) for step in steps), scores)

    @property
    def answers(self) -> dict[str, bool | None]:
        return {step.label: step.reply for step in self.steps}

    @property
    def questions(self) -> int:
        """Confirming all the labels is a question too."""
        return sum(step.asked for step in self.steps) + self.confirmed

    @property
    def is_edited(self) -> bool:
        return not all(step.asked for step in self.steps)


@dataclass(frozen=True)
class Document:
    job: int
    row: int
    name: str
    content: Content
    prediction: dict[str, Any] | None
    work: Work

    @property
    def scores(self) -> dict[str, float]:
        """The labels that it has now: a person's if there are any, and otherwise those that the model is sure of."""
        return (self.prediction or {}).get("scores", {}) if self.work.scores is None else self.work.scores

    @staticmethod
    def join(documents: Sequence["Document"]) -> Documents:
        return from_contents([each.name for each in documents], [each.content for each in documents])


class DocumentTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, job: int, row: int) -> Document:
        if not (found := self._select("job = ? AND row = ?", job, row)):
            raise NotFound(f"job {job} has no row {row}")
        return found[0]

    def rows(self, job: int, start: int, count: int) -> list[Document]:
        return self._select("job = ? AND row >= ? ORDER BY row LIMIT ?", job, start, count)

    def lengths(self, job: int, start: int, count: int) -> list[int]:
        """The characters that each of these `rows` takes in the store."""
        query = "SELECT length(content) FROM documents WHERE job = ? AND row >= ? ORDER BY row LIMIT ?"
        return [row[0] for row in self._database.read(query, job, start, count)]

    def in_state(self, job: int, state: State, start: int, count: int) -> list[Document]:
        """In the order of the queue."""
        return self._select("job = ? AND state = ? ORDER BY place LIMIT ? OFFSET ?", job, state, count, start)

    def next_waiting(self, job: int, taken: Collection[int], count: int = 1) -> list[Document]:
        return [each for each in self.in_state(job, "waiting", 0, len(taken) + count) if each.row not in taken][:count]

    def answered(self) -> list[Document]:
        """The documents of every job about which a person has said something."""
        return self._select(f"{_ANSWERED} ORDER BY job, row")

    def has_answers(self, job: int) -> bool:
        return bool(self._select(f"job = ? AND {_ANSWERED} LIMIT 1", job))

    def names(self, job: int) -> set[str]:
        return {row["name"] for row in self._database.read("SELECT name FROM documents WHERE job = ?", job)}

    def untouched(self, count: int) -> list[Document]:
        """Those of the newest job come first."""
        return self._select("revision = 0 ORDER BY job DESC, row DESC LIMIT ?", count)[::-1]

    def end_of_queue(self, job: int) -> int:
        query = "SELECT max(place) FROM documents WHERE job = ? AND state = ?"
        return 1 + max(self._database.read(query, job, state)[0][0] or 0 for state in ("waiting", "new"))

    def change(self, document: Document, work: Work, reviewer: str) -> None:
        entry = document.job, document.row, reviewer, json.dumps(asdict(document.work))
        with self._database.writing() as sql:
            added = sql.execute("INSERT INTO history (job, row, reviewer, replaced) VALUES (?, ?, ?, ?)", entry)
            _write(sql, document, work, added.lastrowid)

    def last_change(self, job: int, reviewer: str) -> tuple[int, int] | None:
        """The row that a reviewer changed last, and the revision that this gave it."""
        query = "SELECT row, id FROM history WHERE job = ? AND reviewer = ? ORDER BY id DESC LIMIT 1"
        return next(((row, revision) for row, revision in self._database.read(query, job, reviewer)), None)

    def revert(self, document: Document) -> None:
        """Take back a document's latest change."""
        with self._database.writing() as sql:
            entry = (document.work.revision,)
            work = Work.of(**json.loads(sql.execute("SELECT replaced FROM history WHERE id = ?", entry).fetchone()[0]))
            sql.execute("DELETE FROM history WHERE id = ?", entry)
            _write(sql, document, work, work.revision)

    def _select(self, clause: str, *values: Any) -> list[Document]:
        return [_document(row) for row in self._database.read(f"SELECT * FROM documents WHERE {clause}", *values)]


def _document(row: sqlite3.Row) -> Document:
    content, prediction, steps, scores = (json.loads(row[key]) for key in ("content", "prediction", "steps", "scores"))
    work = Work.of(row["state"], row["place"], row["revision"], row["confirmed"], steps, scores)
    return Document(row["job"], row["row"], row["name"], content, prediction, work)


def _write(sql: sqlite3.Connection, document: Document, work: Work, revision: int | None) -> None:
    values = work.state, work.place, revision, work.questions, work.confirmed
    sql.execute(
        """UPDATE documents SET state = ?, place = ?, revision = ?, questions = ?, confirmed = ?, steps = ?, scores = ?
        WHERE job = ? AND row = ?""",
        (*values, json.dumps(work.steps), json.dumps(work.scores), document.job, document.row),
    )
