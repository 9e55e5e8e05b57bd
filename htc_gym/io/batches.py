"""Cutting a stream of rows into batches."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def batches(items: Iterable[T], size: int | None) -> Iterator[list[T]]:
    """Yield lists of `size` items, or one list of them all if `size` is None. An empty input gives one empty list."""
    items = iter(items)
    yield list(islice(items, size))
    while batch := list(islice(items, size)):
        yield batch
