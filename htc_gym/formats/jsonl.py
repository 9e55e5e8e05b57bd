"""JSON Lines documents: `text`, `labels`, and optionally `id` and `text_pair`."""

import json
from pathlib import Path
from typing import Any

from htc_gym.errors import InputError
from htc_gym.formats.rows import Rows, TextRow
from htc_gym.formats.text import line_error, read_lines

# Numbers stay as typed, so that the label 1.10 is not 1.1.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


def read_jsonl(path: Path, labelled: bool) -> Rows:
    rows = []
    for line, content in read_lines(path):
        try:
            rows.append(_parse(line, _DECODER.decode(content), labelled))
        except json.JSONDecodeError as error:
            cause = f"not valid JSON ({error.msg}, column {error.colno}). Each line must hold one whole object"
            raise line_error(path, line, cause) from None
        except (InputError, RecursionError) as error:
            raise line_error(path, line, error) from None
    return Rows.of_texts(path, rows)


def _parse(line: int, record: Any, labelled: bool) -> TextRow:
    if not isinstance(record, dict):
        raise InputError('expected an object such as {"text": "...", "labels": ["..."]}')
    fields = {key.strip().casefold(): value for key, value in record.items()}
    for key in ("text", "labels") if labelled else ("text",):
        if key not in fields:
            raise InputError(f"no {key!r} field (found {', '.join(map(repr, record)) or 'none'})")
    labels = fields["labels"] if labelled else []
    labels = [_text(label, "each label") for label in (labels if isinstance(labels, list) else [labels])]
    name, text, pair = (_text(fields.get(key), repr(key)) for key in ("id", "text", "text_pair"))
    return TextRow(line, name, text, pair, labels)


def _text(value: Any, what: str) -> str:
    # The only floats left are NaN and Infinity, which Python writes for a missing value.
    if value is None or isinstance(value, float):
        return ""
    if not isinstance(value, str):
        raise InputError(f"{what} must be a string, not {json.dumps(value)[:60]}")
    # JSON can spell half a surrogate pair, as in a post cut inside an emoji, which no file or tokenizer takes.
    return value.strip().encode(errors="replace").decode()
