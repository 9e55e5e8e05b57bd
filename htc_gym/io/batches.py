"""Cutting a stream of rows into batches."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_CHARACTERS = 2**24
# Columns are detected from the first batch, so it has this many rows however long they are.
_FEWEST_FIRST = 200


def batches(items: Iterable[T], size: int | None) -> Iterator[list[T]]:
    """Yield lists of `size` items, or fewer long ones. With no `size`, or no items, there is just one list."""
    batch: list[T] = []
    characters = 0
    for number, item in enumerate(items if size else []):
        if len(batch) == size or (characters >= _CHARACTERS and number >= _FEWEST_FIRST):
            yield batch
            batch = []
            characters = 0
        batch.append(item)
        characters += _characters(item)
    yield batch if size else list(items)


def _characters(value: Any) -> int:
    """The length of all the text in a row, a record or a cell."""
    if isinstance(value, str):
        return len(value)
    if isinstance(value, dict):
        return sum(map(_characters, value.values()))
    return sum(map(_characters, value)) if isinstance(value, (list, tuple)) else 0
