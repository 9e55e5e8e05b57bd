"""The queries about the versions of the model."""

import json
from collections.abc import Collection
from typing import Any

from htc_gym.server.store.database import Database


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

    def report(self, version: int) -> dict[str, Any]:
        """Return a version's report. The run itself has an empty one."""
        query = "SELECT ifnull(max(report), '{}') FROM models WHERE version = ?"
        return json.loads(self._database.read_value(query, version))

    def set_report(self, version: int, report: dict[str, Any]) -> None:
        with self._database.writing() as sql:
            sql.execute("UPDATE models SET report = ? WHERE version = ?", (json.dumps(report), version))

    def delete(self, versions: Collection[int]) -> None:
        """Blank the rows of these versions. Each stays, with no run, so that no other model ever gets its number."""
        query = "UPDATE models SET run = '', chosen = 0, report = '{}' WHERE version = ?"
        with self._database.writing() as sql:
            sql.executemany(query, [(version,) for version in versions])

    def failure(self, run: str) -> str | None:
        """Return why the run's last update gave no version, if it gave none."""
        return self._database.read_value("SELECT max(message) FROM failed_updates WHERE run = ?", run)

    def set_failure(self, run: str, message: str | None) -> None:
        with self._database.writing() as sql:
            sql.execute("DELETE FROM failed_updates WHERE run = ?", (run,))
            if message is not None:
                sql.execute("INSERT INTO failed_updates VALUES (?, ?)", (run, message))
