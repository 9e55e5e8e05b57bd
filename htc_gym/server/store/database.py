"""Opening the store's file, refusing one that cannot be trusted, and writing to it durably."""

import hashlib
import json
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from htc_gym.io.output import PRIVATE_FILE, close_to_others
from htc_gym.server.store.contents import from_contents, text_hashes
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError

SCHEMA_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"HTCg")
# The errors that come from the file's surroundings, and say nothing of its contents
_ACCESS_ERRORS = ("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_BUSY", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_PERM")


class Database:
    """One connection, which threads take turns to use. The file is made if it is missing or empty.

    Raises:
        InputError: If the file is in use, damaged, of a newer schema, or for another taxonomy. It is not changed.
    """

    def __init__(self, path: Path, taxonomy: Taxonomy) -> None:
        self.path = path
        self._lock = threading.RLock()
        if path.is_dir():
            raise InputError(f"{path} is a folder, but --store needs the name of a file")
        with ExitStack() as cleanup:
            try:
                real_path = Path(os.path.realpath(path))
                file_lock = FileLock(f"{real_path}.lock", mode=PRIVATE_FILE, blocking=False, thread_local=False)
                cleanup.enter_context(file_lock)
                if not real_path.exists():
                    real_path.touch(PRIVATE_FILE)  # SQLite gives its journal the same mode.
                self._connection = _connect(path)
                cleanup.callback(self._connection.close)
                self._connection.row_factory = sqlite3.Row
                self._set_up(taxonomy)
                close_to_others(real_path)
            except Timeout:
                raise InputError(f"{path} is in use by another server. Stop that, or give another --store") from None
            except (OSError, sqlite3.Error, UnicodeError) as error:
                if _is_about_access(error):
                    raise InputError(f"{path} cannot be opened: {error}. --store names another place") from None
                raise self._damaged(error) from None
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._cleanup.close()

    def read(self, query: str, *values: Any) -> list[sqlite3.Row]:
        with self._lock:
            return self._connection.execute(query, values).fetchall()

    def read_value(self, query: str, *values: Any) -> Any:
        """Return the first column of the first row."""
        return self.read(query, *values)[0][0]

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A transaction. When the block ends, all of it is on the disk, or none of it is."""
        with self._lock, self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield self._connection

    def compact(self) -> None:
        """Write the file anew, so that no byte of a deleted row stays in it.

        `secure_delete` alone misses the stale copies that moving a row leaves in the unused part of a page.
        """
        with self._lock:
            # A database browser may have switched the store to a write-ahead log, which holds old pages.
            self._connection.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")

    def _set_up(self, taxonomy: Taxonomy) -> None:
        """Check a file that has contents, and bring any file up to `SCHEMA_VERSION`."""
        # The default journal keeps everything in one file, so a copy of a stopped server's store is whole.
        self._connection.executescript("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")
        version = self.read_value("PRAGMA user_version")
        is_new = self.path.stat().st_size == 0
        if not is_new:
            self._check_integrity(version)
            self._check_taxonomy(taxonomy)
        if version < SCHEMA_VERSION:
            with self._connection as connection:
                connection.executescript(f"BEGIN IMMEDIATE; {_migration_script(version, SCHEMA_VERSION)}")
                connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
                if is_new:
                    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                    connection.execute("INSERT INTO taxonomy VALUES (?, ?)", (_digest(taxonomy), len(taxonomy)))

    def _check_integrity(self, version: int) -> None:
        if version > SCHEMA_VERSION:
            raise InputError(f"{self.path} has schema version {version}, newer than {SCHEMA_VERSION}: upgrade htc-gym")
        if version < 1 or self.read_value("PRAGMA application_id") != _APPLICATION_ID:
            raise self._damaged("it lacks the mark of one")
        verdict = self.read_value("PRAGMA integrity_check(1)")
        if verdict != "ok":
            raise self._damaged(" ".join(verdict.split()))

        with closing(_connect(":memory:")) as reference:
            reference.executescript(_migration_script(0, version))
            missing = _schema_names(reference) - _schema_names(self._connection)
        if missing:
            raise self._damaged(f"it lacks {min(missing)}")

        wrong_tallies = """SELECT 1 FROM tallies WHERE documents !=
            (SELECT count(*) FROM documents WHERE job = tallies.job AND state = tallies.state)"""
        if self.read("PRAGMA foreign_key_check") or self.read(wrong_tallies):
            raise self._damaged("some rows are missing")

    def _check_taxonomy(self, taxonomy: Taxonomy) -> None:
        rows = self.read("SELECT digest, labels FROM taxonomy")
        if len(rows) != 1:
            raise self._damaged("it names no taxonomy")
        stored = rows[0]
        if stored["digest"] != _digest(taxonomy):
            raise InputError(
                f"{self.path} is for another taxonomy, of {stored['labels']:,} labels, and not for this run's, "
                f"of {len(taxonomy):,}. Serve the run that it was made with, or give another --store"
            )

    def _damaged(self, cause: object) -> InputError:
        return InputError(
            f"{self.path} is damaged, or is not a review store ({cause}). Restore a copy, or give another --store"
        )


def decoded(row: sqlite3.Row, json_columns: Sequence[str]) -> dict[str, Any]:
    fields = dict(row)
    for column in json_columns:
        fields[column] = json.loads(fields[column])
    return fields


def _connect(path: Path | str) -> sqlite3.Connection:
    def text_hash(content: str) -> int | None:
        return text_hashes(from_contents([""], [json.loads(content)]))[0]

    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    connection.create_function("text_hash", 1, text_hash)
    return connection


def _digest(taxonomy: Taxonomy) -> str:
    """Return a checksum of the edges, whatever their order."""
    return hashlib.sha256(json.dumps(sorted(taxonomy.edges)).encode()).hexdigest()


def _migration_script(old_version: int, new_version: int) -> str:
    versions = range(old_version + 1, new_version + 1)
    files = [Path(__file__).with_name(f"schema-{version}.sql") for version in versions]
    return "".join(file.read_text(encoding="utf-8") for file in files)


def _schema_names(connection: sqlite3.Connection) -> set[str]:
    """Return the name of every table, column, index and trigger."""
    query = """SELECT name FROM sqlite_master UNION
        SELECT part.name || '.' || field.name FROM sqlite_master part, pragma_table_info(part.name) field"""
    return {row[0] for row in connection.execute(query)}


def _is_about_access(error: Exception) -> bool:
    return isinstance(error, OSError) or getattr(error, "sqlite_errorname", "").startswith(_ACCESS_ERRORS)
