"""Where the records are in a JSON file of documents, which may list them or wrap them in one object."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from htc_gym.io.detect.header import document_tables
from htc_gym.io.detect.readings import Reading, ask
from htc_gym.io.documents.label_studio import flatten_tasks, is_task
from htc_gym.io.options import Request
from htc_gym.io.tables.records import cell_of, json_values, record_tables
from htc_gym.io.tables.table import Table, column_name
from htc_gym.utils.errors import InputError


def json_tables(path: Path, chunks: Iterable[str], request: Request, size: int | None, quiet: bool) -> Iterator[Table]:
    """Records that are arrays are read as a sheet's rows, since the first may be a header."""
    records = _records(path, chunks, request.options.sheet)
    top = list(islice(records, 1))
    records = chain(top, records)
    if top and isinstance(top[0][1], list) and len(top[0][1]) > 1:
        rows = ((number, _cells(record)) for number, (_, record) in enumerate(records, 1))
        return document_tables(path, rows, request, ",", size)
    return record_tables(path, flatten_tasks(path, records, request.options.label_column, quiet), size)


def _cells(record: Any) -> list[str]:
    cells = cell_of(record if isinstance(record, list) else [record])
    return [cell if isinstance(cell, str) else json.dumps(cell) for cell in cells]


def _records(path: Path, chunks: Iterable[str], keys: Sequence[str]) -> Iterator[tuple[int, Any]]:
    """Each record with its line. `keys` name the lists to read, if one object holds several."""
    values = json_values(path, chunks)
    top = list(islice(values, 2))
    if len(top) == 1 and isinstance(top[0][1], dict) and not is_task(top[0][1]):
        line, wrapper = top[0]
        top = [(line, record) for record in _unwrap(path, wrapper, keys)]
    for line, value in chain(top, values):
        match value:
            case str(text):
                yield line, {"text": text}
            case [str(text), dict(annotations)]:  # spaCy's training pairs
                yield line, {"text": text} | annotations
            case _:
                yield line, value


def _unwrap(path: Path, wrapper: dict[str, Any], keys: Sequence[str]) -> Iterable[Any]:
    """The records in one object: a list under a key such as `data`, pandas's forms, or else the object itself."""
    lists = {key: value for key, value in wrapper.items() if isinstance(value, list) and value}
    has_text = "text" in map(column_name, wrapper)
    if "columns" in lists and isinstance(wrapper.get("data"), list):
        titles = [str(title) for title in lists["columns"]]
        return [dict(zip(titles, row, strict=False)) if isinstance(row, list) else row for row in wrapper["data"]]
    tables = [key for key, items in lists.items() if all(isinstance(item, dict | list) for item in items)]
    if tables and not has_text:
        if not set(keys) <= set(tables):
            raise InputError(f"{path}: --sheet must name a list of records, such as {tables[0][:60]!r}")
        if len(tables) > 1 and not keys:
            readings = [Reading(f"The {len(lists[key]):,} in {key[:60]!r}", [("sheet", key)]) for key in tables]
            raise ask(path, "the object holds several lists of records. Repeat --sheet to join them", readings)
        return chain.from_iterable(lists[key] for key in keys or tables)
    if wrapper and all(isinstance(value, dict) for value in wrapper.values()):
        if not has_text:
            return [{"id": key} | value for key, value in wrapper.items()]
        return [{key: column.get(row) for key, column in wrapper.items()} for row in next(iter(wrapper.values()))]
    if "text" in lists and len(lists) == len(wrapper) and len(set(map(len, lists.values()))) == 1:
        return [dict(zip(wrapper, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    return [wrapper]
