"""Word vectors as text: GloVe's, and word2vec's and fastText's, which have a header of two numbers."""

from collections.abc import Callable, Container
from pathlib import Path

import numpy as np

from htc_gym.io.text import line_error, stream_lines
from htc_gym.utils.errors import InputError


def read_word_vectors(
    path: Path, wanted: Container[str], tokenize: Callable[[str], list[str]]
) -> dict[str, np.ndarray]:
    """The float32 `(size,)` vector of each wanted word in the file.

    If `tokenize` turns several spellings into one word, such as "Cat" and "cat", the exact spelling is preferred.
    """
    vectors: dict[str, np.ndarray] = {}
    size = 0
    for line, content in stream_lines(path):
        if not size:
            fields = content.split()
            if _is_header(fields):
                size = int(fields[1])
                continue
            size = len(fields) - 1
        spelling = content.split(maxsplit=1)[0]
        words = tokenize(spelling)
        # The length tells "cat" and "Cat" from "cat." and "#cat".
        if len(words) != 1 or words[0] not in wanted or len(words[0]) != len(spelling):
            continue
        word = words[0]
        before_numbers, *numbers = content.rsplit(maxsplit=size)
        if before_numbers != spelling and not _is_number(before_numbers.split()[-1]):
            continue  # A phrase, as GloVe's larger files have.
        vector = _parse_vector(numbers, size)
        if before_numbers != spelling or vector is None:
            raise line_error(path, line, f"expected a word and {size or 'its'} numbers, but found {content[:60]!r}")
        if spelling == word or word not in vectors:
            vectors[word] = vector
    if not size:
        raise InputError(f"{path}: expected lines of a word and its numbers, but found none")
    return vectors


def _is_header(fields: list[str]) -> bool:
    """Whether a line holds just the number of words and the size of their vectors."""
    return len(fields) == 2 and all(map(str.isdecimal, fields)) and int(fields[1]) > 0


def _parse_vector(numbers: list[str], size: int) -> np.ndarray | None:
    """Float32 `(size,)`, or None unless these are `size` finite numbers."""
    if not numbers or len(numbers) != size:
        return None
    try:
        vector = np.array(numbers, np.float64)
    except ValueError:
        return None
    if not (np.abs(vector) < 1e30).all():
        return None
    return vector.astype(np.float32)


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
