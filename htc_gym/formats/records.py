"""JSON and JSON Lines. Numbers stay as typed, so that the label 1.10 is not 1.1."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from htc_gym.formats.table import Table, batches, column_name
from htc_gym.formats.text import line_error, long_line, stream_lines
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError

TOO_NESTED = f"nested more than {limits.NESTING} deep, which is the limit"
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_GAP = re.compile(r"[\s\ufeff]*")
_STRING_OR_BRACKET = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|([\[{])|([\]}])')


def json_values(path: Path, chunks: Iterable[str]) -> Iterator[tuple[int, Any]]:
    """Each value in the text, or each item of its one array, with the line that it starts on."""
    cursor, long = _Cursor(path, chunks), None
    in_array, opening = cursor.takes("["), cursor.line
    while (ahead := cursor.ahead()) and not (in_array and ahead == "]"):
        line = cursor.line
        value, size = cursor.value()
        # The line limit spares a file that is all on one line, but not one record among others.
        long = line if size > limits.LINE_CHARACTERS and cursor.line == line and not in_array else long
        if long and line > opening:
            raise long_line(path, long)
        yield line, value
        if not cursor.takes(",") and in_array:
            break
    if in_array and (not cursor.takes("]") or cursor.ahead()):
        raise line_error(path, cursor.line, "not valid JSON: expected one array, or one object a line")


class _Cursor:
    """A place in a text that comes in chunks, of which only the part still to be read is held."""

    def __init__(self, path: Path, chunks: Iterable[str]) -> None:
        self._path, self._chunks, self._text, self._at, self.line = path, iter(chunks), "", 0, 1

    def ahead(self) -> str:
        """The next character after any space, or nothing at the end."""
        while True:
            self._move(_GAP.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._extend():
                return self._text[self._at : self._at + 1]

    def takes(self, mark: str) -> bool:
        found = self.ahead() == mark
        self._at += found
        return found

    def value(self) -> tuple[Any, int]:
        """The next value, and its length."""
        while True:
            try:
                value, end = decode(self._path, self._text, self._at, self.line)
            except InputError:
                if self._extend():
                    continue
                raise
            # A number may go on in the next chunk, even after its point or its exponent's sign.
            if end + 2 < len(self._text) or not self._extend():
                size = end - self._at
                self._move(end)
                return value, size

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def _extend(self) -> bool:
        """At least double what is left, so that a large value is tried only a few times."""
        parts, wanted = [self._text[self._at :]], len(self._text) - self._at
        for chunk in self._chunks:
            parts.append(chunk)
            if (wanted := wanted - len(chunk)) < 0:
                break
        if len(parts) > 1:
            self._text, self._at = "".join(parts), 0
        return len(parts) > 1


def decode(path: Path, text: str, at: int, line: int) -> tuple[Any, int]:
    """The value that starts at `at`, on `line`, and where it ends."""
    try:
        value, end = _DECODER.raw_decode(text, at)
    except json.JSONDecodeError as error:
        # A line cut short shows only at the start of the next one.
        within = text[at : error.pos].rstrip().count("\n") if text[at:].partition("\n")[0].strip() in "{[" else 0
        raise line_error(path, line + within, f"not valid JSON ({error.msg})") from None
    except RecursionError:
        raise line_error(path, line, TOO_NESTED) from None
    if text.count("[", at, end) + text.count("{", at, end) > limits.NESTING:
        depth = 0
        for match in _STRING_OR_BRACKET.finditer(text, at, end):
            if (depth := depth + bool(match[1]) - bool(match[2])) > limits.NESTING:
                raise line_error(path, line, TOO_NESTED)
    return value, end


def stream_records(path: Path, *keys: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The objects of a JSON Lines file that is too large to hold. Each must have `keys`."""
    for line, content in stream_lines(path):
        record, end = decode(path, content, 0, line)
        if not isinstance(record, dict) or end < len(content) or not all(key in record for key in keys):
            raise line_error(path, line, f"expected one object{' with ' * bool(keys)}{' and '.join(keys)}")
        yield line, cell_of(record)


def json_tables(path: Path, chunks: Iterable[str], size: int | None) -> Iterator[Table]:
    """Read records into tables with a column for every key met so far. A missing key gives None in its cell."""
    values = json_values(path, chunks)
    top = list(islice(values, 2))
    if len(top) == 1 and isinstance(top[0][1], dict):
        top = [(top[0][0], record) for record in _unwrap(path, top[0][1])]
    names: dict[str, str] = {}
    for batch in batches(chain(top, values), size):
        yield table_of(path, [(line, {"text": item} if isinstance(item, str) else item) for line, item in batch], names)


def table_of(path: Path, records: Iterable[tuple[int, Any]], names: dict[str, str] | None = None) -> Table:
    """`names` holds the keys of earlier records, which keep their columns, and gains any new ones."""
    name_of, fields, names = lru_cache(None)(column_name), [], {} if names is None else names
    for line, record in records:
        if not isinstance(record, Mapping):
            raise line_error(path, line, 'expected an object such as {"text": "...", "labels": ["..."]}')
        fields.append((line, {name_of(key): cell_of(value) for key, value in record.items()}))
        if not fields[-1][1].keys() <= names.keys():
            names |= {name_of(key): str(key) for key in record}
        if len(names) > limits.FIELDS:
            raise line_error(path, line, f"more than {limits.FIELDS:,} different keys, which is the limit")
    return Table(path, list(names.values()), [(line, [cells.get(name) for name in names]) for line, cells in fields])


def cell_of(value: Any) -> Any:
    """Convert a value to a cell: text, or a list or dict of cells. None and NaN become the empty string."""
    if isinstance(value, str):
        # JSON can hold half a surrogate pair, as in a post cut inside an emoji. Encoders and tokenizers reject those.
        return value.strip() if value.isascii() else value.strip().encode(errors="replace").decode()
    if isinstance(value, Mapping):
        return {key: cell_of(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, Iterable):
        return [cell_of(item) for item in value]
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None or str(value) in ("nan", "<NA>", "NaT") else str(value)


def _unwrap(path: Path, record: dict[str, Any]) -> Iterator[Any]:
    """The records in one object: a list under a key such as `data`, pandas's forms, or else the object itself."""
    lists = [value for value in record.values() if isinstance(value, list) and value]
    nested = [value for value in lists if all(isinstance(item, dict) for item in value)]
    if len(nested) > 1:
        raise InputError(f"{path}: the object holds several lists of records. Save each as a file of its own")
    if nested and not any(column_name(key) == "text" for key in record):
        yield from nested[0]
    elif isinstance(record.get("columns"), list) and isinstance(record.get("data"), list):
        yield from (
            dict(zip(map(str, record["columns"]), row, strict=False)) if isinstance(row, list) else row
            for row in record["data"]
        )
    elif record and all(isinstance(value, dict) for value in record.values()):
        if "text" in map(column_name, record):
            yield from ({key: column.get(row) for key, column in record.items()} for row in next(iter(record.values())))
        else:
            yield from ({"id": key} | value for key, value in record.items())
    elif (
        isinstance(record.get("text"), list)
        and {len(value) for value in lists} == {len(record["text"])}
        and len(lists) == len(record)
    ):
        yield from (dict(zip(record, row, strict=True)) for row in zip(*lists, strict=True))
    else:
        yield record
