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
    found: dict[str, np.ndarray] = {}
    size = 0
    for line, content in stream_lines(path):
        if not size:
            head = content.split()
            size = int(head[1]) if len(head) == 2 and all(map(str.isdecimal, head)) else -1
            if size > 0:
                continue
            size = len(head) - 1
        spelling = content.split(maxsplit=1)[0]
        words = tokenize(spelling)
        # The length tells "cat" and "Cat" from "cat." and "#cat".
        if len(words) != 1 or words[0] not in wanted or len(words[0]) != len(spelling):
            continue
        word, *numbers = content.rsplit(maxsplit=size)
        if word != spelling and not _is_number(word.split()[-1]):
            continue  # A phrase, as GloVe's larger files have.
        try:
            vector = np.array(numbers, np.float64)
        except ValueError:
            vector = np.array([np.nan])
        if word != spelling or len(vector) != size or not size or not (np.abs(vector) < 1e30).all():
            raise line_error(path, line, f"expected a word and {size or 'its'} numbers, but found {content[:60]!r}")
        if spelling == words[0] or words[0] not in found:
            found[words[0]] = vector.astype(np.float32)
    if not size:
        raise InputError(f"{path}: expected lines of a word and its numbers, but found none")
    return found


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
