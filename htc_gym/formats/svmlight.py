"""Multi-label svmlight: `A,B 3:0.5 17:1`. scikit-learn's reader is of no use here, as it rejects named labels."""

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.formats.rows import Rows
from htc_gym.formats.table import batches
from htc_gym.formats.text import filled_lines, line_error
from htc_gym.taxonomy import Label
from htc_gym.utils.errors import InputError

_LARGEST_INDEX, _LARGEST_VALUE = 2**31 - 2, 1e38
_FIRST_FEATURE = re.compile(r"(?:^|\s)(?:qid:\d+(?:\s|$)|(?=-?\d+:))")
_PAIRS = re.compile(r"\s*+(?:[^\s:]++:[^\s:]++\s*+)*+")
_COMMENT = re.compile(r"(?:^|\s)#.*")


def read_svmlight(path: Path, chunks: Iterable[str], size: int | None) -> Iterator[Rows]:
    lines = ((line, _COMMENT.sub("", text) if "#" in text else text) for line, text in filled_lines(path, chunks))
    first = 0
    for batch in batches((line for line in lines if line[1]), size):
        yield _rows(path, batch, first)
        first += len(batch)


def _rows(path: Path, lines: list[tuple[int, str]], first: int) -> Rows:
    labels: list[list[Label]] = []
    ends, indices, values = [0], array("i"), array("f")
    for line, content in lines:
        head, *tail = _FIRST_FEATURE.split(content, maxsplit=1)
        features = "".join(tail)
        numbers = features.replace(":", " ").split()
        try:
            if not _PAIRS.fullmatch(features):
                raise ValueError
            indices.extend(map(int, numbers[::2]))
            values.extend(map(float, numbers[1::2]))
        except (ValueError, OverflowError):
            raise _feature_error(path, line, content) from None
        labels.append([label for label in head.split(",") if label.strip()])
        ends.append(len(indices))

    columns, data = np.asarray(indices), np.asarray(values)
    if len(bad := np.flatnonzero((columns < 1) | (columns > _LARGEST_INDEX) | ~(abs(data) < _LARGEST_VALUE))):
        raise _feature_error(path, *lines[bisect_right(ends, bad[0]) - 1])
    vectors = sparse.csr_array((data, columns - 1, ends), shape=(len(lines), columns.max(initial=1)))
    vectors.sum_duplicates()
    if len(repeats := np.flatnonzero(np.diff(vectors.indptr) != np.diff(ends))):
        raise line_error(path, lines[repeats[0]][0], "a feature index appears twice")
    vectors.eliminate_zeros()
    ids = [str(first + row) for row in range(len(lines))]
    return Rows(path, Documents(ids, vectors=vectors), labels, [line for line, _ in lines])


def _feature_error(path: Path, line: int, content: str) -> InputError:
    """The error for the first bad feature of a line that has one."""
    for feature in _FIRST_FEATURE.split(content, maxsplit=1)[1].split():
        index, _, value = feature.partition(":")
        try:
            column, number = int(index), float(value)
        except ValueError:
            break
        if not 1 <= column <= _LARGEST_INDEX:
            return line_error(path, line, f"feature index {index}: indices start at 1 and end at {_LARGEST_INDEX}")
        if not abs(number) < _LARGEST_VALUE:
            return line_error(path, line, f"feature {index} has the value {value}, which is not a finite float32")
    return line_error(path, line, f"expected index:value, but found {feature[:40]!r}")
