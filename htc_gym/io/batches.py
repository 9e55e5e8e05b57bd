"""Cutting a stream of rows into batches."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_CHARACTERS = 2**24
# Columns are detected from the first batch, so it has this many rows however long they are.
_FEWEST_IN_FIRST_BATCH = 200


def batches(items: Iterable[T], size: int | None) -> Iterator[list[T]]:
    """Yield lists of `size` items, or fewer long ones. With no `size`, or no items, there is just one list."""
    if not size:
        yield list(items)
        return
    batch: list[T] = []
    characters = 0
    for number, item in enumerate(items):
        is_too_long = characters >= _CHARACTERS and number >= _FEWEST_IN_FIRST_BATCH
        if len(batch) == size or is_too_long:
            yield batch
            batch = []
            characters = 0
        batch.append(item)
        characters += _characters(item)
    yield batch


def _characters(value: Any) -> int:
    """The length of all the text in a row, a record or a cell."""
    if isinstance(value, str):
        return len(value)
    if isinstance(value, dict):
        return sum(map(_characters, value.values()))
    if isinstance(value, (list, tuple)):
        return sum(map(_characters, value))
    return 0
