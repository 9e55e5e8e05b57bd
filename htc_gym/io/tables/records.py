"""JSON and JSON Lines. Numbers stay as typed, so that the label 1.10 is not 1.1."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Any

from htc_gym.io.tables.table import Table, batches, column_name
from htc_gym.io.text import line_error, stream_lines
from htc_gym.utils import limits

TOO_NESTED = f"nested more than {limits.NESTING} deep, which is the limit"
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_GAP = re.compile(r"[\s\ufeff,]+")
_LONGEST_WORD = len("-Infinity")


class _Place(Enum):
    """Where the reading of a JSON text has got to."""

    START = auto()
    IN_ARRAY = auto()
    AFTER_ARRAY = auto()
    IN_LINES = auto()  # The values follow each other with no array around them.


class _JsonBuffer:
    """The part of a streamed JSON text that is in memory. `line` is the line that the parsing has reached."""

    def __init__(self, path: Path, chunks: Iterable[str]) -> None:
        self._path = path
        self._chunks = filter(None, chunks)
        self._text = ""
        self._position = 0
        self.line = 1

    def peek(self) -> str:
        """Skip spaces and commas, and return the next character, or "" at the end of the text."""
        while self._position < len(self._text) or self._read_more():
            gap = _GAP.match(self._text, self._position)
            if gap is None:
                return self._text[self._position]
            self._advance_to(gap.end())
        return ""

    def skip_bracket(self) -> None:
        self._position += 1

    def read_value(self) -> Any:
        """Parse the next value, reading more text for as long as the value may go on."""
        while True:
            try:
                value, end = _decode(self._path, self._text, self._position, self.line)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or error.pos >= len(self._text) - _LONGEST_WORD
                if may_be_cut and self._read_more():
                    continue
                line = self.line + _lines_to_error(self._text, self._position, error)
                raise line_error(self._path, line, f"not valid JSON ({error.msg})") from None
            if end == len(self._text) and self._read_more():  # A number may go on in the next chunk.
                continue
            self._advance_to(end)
            return value

    def _advance_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        """Double what is left of the text, so that a long value is parsed only a few times. False at the end."""
        unparsed = self._text[self._position :]
        added = []
        added_size = 0
        for chunk in self._chunks:
            added.append(chunk)
            added_size += len(chunk)
            if added_size > len(unparsed):
                break
        if not added:
            return False
        self._text = "".join([unparsed, *added])
        self._position = 0
        return True


def json_values(path: Path, chunks: Iterable[str]) -> Iterator[tuple[int, Any]]:
    """Each value in the text, or each item of its one array, with the line that it starts on. The text is streamed."""
    buffer = _JsonBuffer(path, chunks)
    place = _Place.START
    for character in iter(buffer.peek, ""):
        if character == "[" and place is _Place.START:
            buffer.skip_bracket()
            place = _Place.IN_ARRAY
        elif character == "]" and place is _Place.IN_ARRAY:
            buffer.skip_bracket()
            place = _Place.AFTER_ARRAY
        else:
            line = buffer.line
            value = buffer.read_value()
            if place is _Place.START:
                place = _Place.IN_LINES
            if place is _Place.AFTER_ARRAY or (place is _Place.IN_LINES and isinstance(value, list)):
                raise line_error(path, line, "not valid JSON: expected one array, or one object a line")
            yield line, value
    if place is _Place.IN_ARRAY:
        raise line_error(path, buffer.line, "not valid JSON: the array is not closed")


def _lines_to_error(text: str, start: int, error: json.JSONDecodeError) -> int:
    """How many lines below the start of its value an error is reported.

    A record on one line that is cut short shows only at the start of the next, so its own line is named.
    """
    first_line, _, rest = text[start : error.pos].rstrip().partition("\n")
    is_indented = first_line.strip() in "{["
    if rest and is_indented:
        return 1 + rest.count("\n")
    return 0


def _decode(path: Path, text: str, start: int, line: int) -> tuple[Any, int]:
    """The value at position `start`, which is on `line`, and the position where it ends."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except RecursionError:
        raise line_error(path, line, TOO_NESTED) from None
    # The length and the brackets rule most values out, and are far quicker to count than the depth.
    if end - start > 2 * limits.NESTING:
        brackets = text.count("[", start, end) + text.count("{", start, end)
        if brackets > limits.NESTING and _depth(value) > limits.NESTING:
            raise line_error(path, line, TOO_NESTED)
    return value, end


def _depth(value: Any) -> int:
    """How deeply lists and dicts are nested in a value."""
    depth = 0
    level = [value]
    while True:
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return depth
        depth += 1
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container


def stream_records(path: Path, *keys: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The objects of a JSON Lines file that is too large to hold. Each must have `keys`."""
    for line, content in stream_lines(path):
        try:
            record, end = _decode(path, content, 0, line)
        except json.JSONDecodeError as error:
            raise line_error(path, line, f"not valid JSON ({error.msg})") from None
        if not isinstance(record, dict) or end < len(content) or not all(key in record for key in keys):
            cause = "expected one object"
            if keys:
                cause += f" with {' and '.join(keys)}"
            raise line_error(path, line, cause)
        yield line, cell_of(record)


def record_tables(path: Path, records: Iterable[tuple[int, Any]], size: int | None) -> Iterator[Table]:
    """Tables with a column for every key met so far. A missing key gives None in its cell."""
    titles: dict[str, str] = {}
    return (table_of(path, batch, titles) for batch in batches(records, size))


def table_of(path: Path, records: Iterable[tuple[int, Any]], titles: dict[str, str] | None = None) -> Table:
    """A table with a column for each key of the records.

    `titles` holds the keys of earlier records by their `column_name`. They keep their columns, and new keys are added.
    """
    if titles is None:
        titles = {}
    name_of = cache(column_name)
    named_rows = []
    for line, record in records:
        if not isinstance(record, Mapping):
            raise line_error(path, line, 'expected an object such as {"text": "...", "labels": ["..."]}')
        cell_by_name = {name_of(key): cell_of(value) for key, value in record.items()}
        named_rows.append((line, cell_by_name))
        if not cell_by_name.keys() <= titles.keys():
            titles.update({name_of(key): str(key) for key in record})
        if len(titles) > limits.FIELDS:
            raise line_error(path, line, f"more than {limits.FIELDS:,} different keys, which is the limit")
    rows = [(line, [cell_by_name.get(name) for name in titles]) for line, cell_by_name in named_rows]
    return Table(path, list(titles.values()), rows)


def cell_of(value: Any) -> Any:
    """Convert a value to a cell: text, or a list or dict of cells. None and NaN become the empty string."""
    if isinstance(value, str):
        if value.isascii():
            return value.strip()
        # JSON can hold half a surrogate pair, as in a post cut inside an emoji. Encoders and tokenizers reject those.
        return value.strip().encode(errors="replace").decode()
    if isinstance(value, list):  # Tested first, since the abstract types are slow.
        return list(map(cell_of, value))
    if isinstance(value, Mapping):
        return {key: cell_of(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, Iterable):
        return [cell_of(item) for item in value]
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or str(value) in ("nan", "<NA>", "NaT"):
        return ""
    return str(value)
