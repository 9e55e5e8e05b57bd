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
    """The documents of a JSON file, `size` records at a time."""
    records = _records(path, chunks, request.options.sheet)
    top = list(islice(records, 1))
    records = chain(top, records)
    are_arrays = any(isinstance(record, list) and len(record) > 1 for _, record in top)
    if are_arrays:  # They are read as a sheet's rows, since the first may be a header.
        rows = ((number, _cells(record)) for number, (_, record) in enumerate(records, 1))
        return document_tables(path, rows, request, ",", size)
    return record_tables(path, flatten_tasks(path, records, request.options.label_column, quiet), size)


def _cells(record: Any) -> list[str]:
    """An array's items as texts, with nested values as JSON."""
    if not isinstance(record, list):
        record = [record]
    cells = []
    for cell in cell_of(record):
        text = cell if isinstance(cell, str) else json.dumps(cell)
        cells.append(text)
    return cells


def _records(path: Path, chunks: Iterable[str], keys: Sequence[str]) -> Iterator[tuple[int, Any]]:
    """Each record with its line. `keys` name the lists to read, if one object holds several."""
    values = json_values(path, chunks)
    top = list(islice(values, 2))
    if len(top) == 1:
        line, value = top[0]
        if isinstance(value, dict) and not is_task(value):
            top = [(line, record) for record in _unwrap(path, value, keys)]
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
        return _split_records(lists["columns"], wrapper["data"])
    tables = {key: items for key, items in lists.items() if _are_records(items)}
    if tables and not has_text:
        return _chosen_records(path, tables, keys)
    if wrapper and all(isinstance(value, dict) for value in wrapper.values()):
        if has_text:
            return _column_records(wrapper)
        return [{"id": key} | value for key, value in wrapper.items()]  # pandas's orient="index"
    lengths = {len(items) for items in lists.values()}
    if "text" in lists and len(lists) == len(wrapper) and len(lengths) == 1:  # A list for each column
        return [dict(zip(wrapper, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    return [wrapper]


def _are_records(items: list[Any]) -> bool:
    return all(isinstance(item, dict | list) for item in items)


def _split_records(columns: list[Any], rows: list[Any]) -> Iterator[Any]:
    """The records of pandas's orient="split", which lists the titles apart from the rows."""
    titles = [str(title) for title in columns]
    for row in rows:
        if isinstance(row, list):
            yield dict(zip(titles, row, strict=False))
        else:
            yield row


def _column_records(columns: dict[str, dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The records of pandas's orient="columns", which is `{column: {row: value}}`."""
    first_column = next(iter(columns.values()))
    for row in first_column:
        yield {title: column.get(row) for title, column in columns.items()}


def _chosen_records(path: Path, tables: dict[str, list[Any]], keys: Sequence[str]) -> Iterable[Any]:
    """The records in the lists that `keys` name, or in the only list."""
    if not set(keys) <= set(tables):
        example = next(iter(tables))
        raise InputError(f"{path}: --sheet must name a list of records, such as {example[:60]!r}")
    if len(tables) > 1 and not keys:
        readings = [Reading(f"The {len(tables[key]):,} in {key[:60]!r}", [("sheet", key)]) for key in tables]
        raise ask(path, "the object holds several lists of records. Repeat --sheet to join them", readings)
    return chain.from_iterable(tables[key] for key in keys or tables)
