"""JSON and JSON Lines. Numbers stay as typed, so that the label 1.10 is not 1.1."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from htc_gym.io.batches import batches
from htc_gym.io.tables.table import Table, column_name
from htc_gym.io.text import line_error, stream_lines
from htc_gym.utils import limits

TOO_NESTED = f"nested more than {limits.NESTING} deep, which is the limit"
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_GAP = re.compile(r"[\s\ufeff,]*")
_LONGEST_WORD = len("-Infinity")


def json_values(path: Path, chunks: Iterable[str]) -> Iterator[tuple[int, Any]]:
    """Each value in the text, or each item of its one array, with the line that it starts on. The text is streamed."""
    chunks = filter(None, chunks)
    text = ""
    at = 0
    line = 1
    depth = None  # 1 inside the array, -1 after it, and 0 if there is none

    def read_more() -> bool:
        """Double what is left of the text, so that a long value is parsed only a few times."""
        nonlocal text, at
        parts = [text[at:]]
        for chunk in chunks:
            parts.append(chunk)
            if sum(map(len, parts)) > 2 * len(parts[0]):
                break
        if len(parts) > 1:
            text = "".join(parts)
            at = 0
        return len(parts) > 1

    while at < len(text) or read_more():
        end = _GAP.match(text, at).end()  # type: ignore[union-attr]
        if end == at and (text[at], depth) in (("[", None), ("]", 1)):
            depth = 1 if depth is None else -1
            end += 1
        elif end == at:
            try:
                value, end = _decode(path, text, at, line)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or error.pos >= len(text) - _LONGEST_WORD
                if may_be_cut and read_more():
                    continue
                line += _lines_to_error(text, at, error)
                raise line_error(path, line, f"not valid JSON ({error.msg})") from None
            if end == len(text) and read_more():  # A number may go on in the next chunk.
                continue
            depth = depth or 0
            if depth < 0 or (isinstance(value, list) and not depth):
                raise line_error(path, line, "not valid JSON: expected one array, or one object a line")
            yield line, value
        line += text.count("\n", at, end)
        at = end
    if depth == 1:
        raise line_error(path, line, "not valid JSON: the array is not closed")


def _lines_to_error(text: str, start: int, error: json.JSONDecodeError) -> int:
    """A record on one line that is cut short shows only at the start of the next, so its own line is named."""
    first_line, _, rest = text[start : error.pos].rstrip().partition("\n")
    return 1 + rest.count("\n") if rest and first_line.strip() in "{[" else 0


def _decode(path: Path, text: str, at: int, line: int) -> tuple[Any, int]:
    """The value that starts at `at`, on `line`, and where it ends."""
    try:
        value, end = _DECODER.raw_decode(text, at)
    except RecursionError:
        raise line_error(path, line, TOO_NESTED) from None
    is_long = end - at > 2 * limits.NESTING
    if (
        is_long
        and text.count("[", at, end) + text.count("{", at, end) > limits.NESTING
        and _depth(value) > limits.NESTING
    ):
        raise line_error(path, line, TOO_NESTED)
    return value, end


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list)]:
        depth, level = depth + 1, list(chain(*level))
    return depth


def stream_records(path: Path, *keys: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The objects of a JSON Lines file that is too large to hold. Each must have `keys`."""
    for line, content in stream_lines(path):
        try:
            record, end = _decode(path, content, 0, line)
        except json.JSONDecodeError as error:
            raise line_error(path, line, f"not valid JSON ({error.msg})") from None
        if not isinstance(record, dict) or end < len(content) or not all(key in record for key in keys):
            raise line_error(path, line, f"expected one object{' with ' * bool(keys)}{' and '.join(keys)}")
        yield line, cell_of(record)


def record_tables(path: Path, records: Iterable[tuple[int, Any]], size: int | None) -> Iterator[Table]:
    """Tables with a column for every key met so far. A missing key gives None in its cell."""
    names: dict[str, str] = {}
    return (table_of(path, batch, names) for batch in batches(records, size))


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
    if isinstance(value, list):  # Tested first, since the abstract types are slow.
        return [*map(cell_of, value)]
    if isinstance(value, Mapping):
        return {key: cell_of(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, Iterable):
        return [cell_of(item) for item in value]
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None or str(value) in ("nan", "<NA>", "NaT") else str(value)
