"""The queries about a language model's answers. They go by the hash of a text, so its copies in any job share one."""

import sqlite3

from htc_gym.model.llm_answers import Answer
from htc_gym.review.kept_answers import from_columns, to_columns
from htc_gym.server.errors import NotFound
from htc_gym.server.store.database import Database


class LLMAnswerTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def latest_name(self) -> str | None:
        """Return the name of the language model that answered last. Its answers are the ones in use."""
        rows = self._database.read("SELECT name FROM llm_answers ORDER BY id DESC LIMIT 1")
        return rows[0]["name"] if rows else None

    def make_latest(self, name: str) -> None:
        """Put a language model's earlier answers back in use, if it has any."""
        with self._database.writing() as sql:
            sql.execute(
                """INSERT OR REPLACE INTO llm_answers (name, hash, offered, chosen, time)
                SELECT name, hash, offered, chosen, time FROM llm_answers WHERE name = ? LIMIT 1""",
                (name,),
            )

    def by(self, name: str) -> list[Answer]:
        query = "SELECT hash, offered, chosen, time FROM llm_answers WHERE name = ?"
        return [from_columns(*row) for row in self._database.read(query, name)]

    def last_id(self) -> int:
        """Return a number that grows with every answer."""
        return self._database.read_value("SELECT ifnull(max(id), 0) FROM llm_answers")

    def jobs(self) -> set[int]:
        """Return the jobs that have a document with an answer."""
        query = """SELECT id FROM jobs WHERE NOT deleted AND EXISTS
            (SELECT 1 FROM documents WHERE job = jobs.id AND hash IN (SELECT hash FROM llm_answers))"""
        return {row["id"] for row in self._database.read(query)}

    def add(self, job: int, name: str, answer: Answer) -> None:
        """Keep an answer that was asked for on behalf of a job, unless that has been deleted meanwhile."""
        with self._database.writing() as sql:
            if not sql.execute("SELECT 1 FROM jobs WHERE id = ? AND NOT deleted", (job,)).fetchone():
                raise NotFound(f"job {job} has been deleted")
            query = "INSERT OR REPLACE INTO llm_answers (name, hash, offered, chosen, time) VALUES (?, ?, ?, ?, ?)"
            sql.execute(query, (name, *to_columns(answer)))


def delete_llm_answers(sql: sqlite3.Connection, job: int, keep_answered: bool) -> None:
    """Delete the answers about those of a job's texts that are about to leave the store."""
    leaves = "job = :job AND NOT (answered AND :keep_answered)"
    sql.execute(
        f"""DELETE FROM llm_answers WHERE hash IN (SELECT hash FROM documents WHERE {leaves})
        AND NOT EXISTS (SELECT 1 FROM documents WHERE hash = llm_answers.hash AND NOT ({leaves}))""",
        {"job": job, "keep_answered": keep_answered},
    )
