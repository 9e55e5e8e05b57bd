"""The store's list of the models that updates made. `run` is always the checksum of the run that is served."""

import json
from collections.abc import Collection
from typing import Any

from htc_gym.server.store.database import Database


class ModelTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def made_from(self, run: str) -> list[dict[str, Any]]:
        """Each model's version, time and report, newest first."""
        rows = self._database.read("SELECT * FROM models WHERE run = ? ORDER BY version DESC", run)
        return [{"version": row["version"], "created": row["created"], **json.loads(row["report"])} for row in rows]

    def chosen(self, run: str) -> int:
        """The version in use. That of the run itself is 0."""
        return self._database.read("SELECT ifnull(max(version), 0) FROM models WHERE run = ? AND chosen", run)[0][0]

    def last_version(self) -> int:
        return self._database.read("SELECT ifnull(max(version), 0) FROM models")[0][0]

    def add(self, run: str, version: int, report: dict[str, Any]) -> None:
        with self._database.writing() as sql:
            sql.execute(
                "INSERT INTO models (version, run, report) VALUES (?, ?, ?)", (version, run, json.dumps(report))
            )

    def reports_since(self, time: str = "") -> dict[int, dict[str, Any]]:
        """The report of each version of any run that was made at or after `time`."""
        rows = self._database.read("SELECT version, report FROM models WHERE run != '' AND created >= ?", time)
        return {row["version"]: json.loads(row["report"]) for row in rows}

    def set_report(self, version: int, report: dict[str, Any]) -> None:
        with self._database.writing() as sql:
            sql.execute("UPDATE models SET report = ? WHERE version = ?", (json.dumps(report), version))

    def delete(self, versions: Collection[int]) -> None:
        """A row that belongs to no run stays for each, so that its number is never given to another model."""
        with self._database.writing() as sql:
            query = "UPDATE models SET run = '', chosen = 0, report = '{}' WHERE version = ?"
            sql.executemany(query, [(version,) for version in versions])

    def choose(self, run: str, version: int) -> None:
        with self._database.writing() as sql:
            sql.execute("UPDATE models SET chosen = (version = ?) WHERE run = ?", (version, run))
