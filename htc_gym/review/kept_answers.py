"""The answers of language models, kept on disk so that none is paid for twice. They hold no text and no address."""

import hashlib
import json
import sqlite3
from types import TracebackType
from typing import Self

import numpy as np

from htc_gym.datasets.home import data_home
from htc_gym.io.output import PRIVATE_FILE, PRIVATE_FOLDER
from htc_gym.model.llm_answers import Answer
from htc_gym.model.model import Model
from htc_gym.utils.errors import InputError

# A change of this table takes a new file name, and a migration.
_FILE = "llm-answers-1.sqlite"
_TABLE = """CREATE TABLE IF NOT EXISTS answers (
    scope TEXT, hash INTEGER, offered TEXT NOT NULL, chosen TEXT NOT NULL, time INTEGER NOT NULL,
    PRIMARY KEY (scope, hash)
) WITHOUT ROWID"""
_SECONDS_TO_WAIT = 30


class KeptAnswers:
    """What one language model has said about the labels of one taxonomy. Several processes may share the file."""

    def __init__(self, identity: str, model: Model) -> None:
        taxonomy = model.taxonomy
        # Other words for the labels, or another number of them to choose, make another question.
        asked = [identity, taxonomy.edges, taxonomy.names, taxonomy.descriptions, model.config.paths]
        self._scope = hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:32]
        self._path = data_home() / _FILE
        try:
            self._path.parent.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
            self._path.touch(PRIVATE_FILE)
            self._sql = sqlite3.connect(self._path, _SECONDS_TO_WAIT, isolation_level=None)
        except (OSError, sqlite3.Error) as error:
            raise self._failure(error) from None
        self._execute(_TABLE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._sql.close()

    def find(self, keys: np.ndarray) -> list[Answer]:
        query = """SELECT hash, offered, chosen, time FROM answers
            WHERE scope = ? AND hash IN (SELECT value FROM json_each(?))"""
        rows = self._execute(query, self._scope, json.dumps(keys.view(np.int64).tolist()))
        return [from_columns(*row) for row in rows]

    def add(self, answer: Answer) -> None:
        self._execute("INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?, ?)", self._scope, *to_columns(answer))

    def _execute(self, query: str, *values: object) -> list[tuple]:
        try:
            return self._sql.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> InputError:
        return InputError(
            f"the language model's answers cannot be kept in {self._path}: {error}. HTC_GYM_DATA names another folder"
        )


def to_columns(answer: Answer) -> tuple[int, str, str, int]:
    """Return an answer as SQLite can hold it. Its integers have a sign."""
    signed = int(np.uint64(answer.key).view(np.int64))
    return signed, json.dumps(answer.offered), json.dumps(answer.chosen), answer.time


def from_columns(signed: int, offered: str, chosen: str, time: int) -> Answer:
    return Answer(signed % 2**64, json.loads(offered), json.loads(chosen), time)
