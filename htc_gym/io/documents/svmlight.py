"""Multi-label svmlight: `A,B 3:0.5 17:1`. scikit-learn's reader is of no use here, as it rejects named labels."""

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents, RowNumber
from htc_gym.io.batches import batches
from htc_gym.io.documents.rows import Rows
from htc_gym.io.options import Request
from htc_gym.io.text import filled_lines, line_error
from htc_gym.taxonomy import Label
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

# The Extreme Classification Repository starts a file with its numbers of documents, features and labels.
COUNTS = re.compile(r"([0-9]{1,18})\s+[0-9]+(?:\s+[0-9]+)?")
_COUNTED_FROM = ("features from 0", "features from 1")
_INDEX_ZERO = re.compile(r"(?<!\S)0:")
_LARGEST_INDEX, _LARGEST_VALUE = 2**31 - 2, 1e38
_FIRST_FEATURE = re.compile(r"(?:^|\s)(?:qid:\d+(?:\s|$)|(?=-?\d+:))")
_PAIRS = re.compile(r"\s*+(?:[^\s:]++:[^\s:]++\s*+)*+")
_COMMENT = re.compile(r"(?:^|\s)#.*")


def has_index_zero(path: Path, chunks: Iterable[str]) -> bool:
    """Whether a file counts its features from 0, as scikit-learn writes by default. Only an index of 0 shows that."""
    # A quick look at whole chunks spares most files a search of each line.
    if not any(
        chunk.startswith(("0:", ":")) or " 0:" in chunk or "\t0:" in chunk or "\n0:" in chunk for chunk in chunks
    ):
        return False
    return any(_INDEX_ZERO.search(_COMMENT.sub("", text)) for _, text in filled_lines(path, chunks))


def read_svmlight(
    path: Path, chunks: Iterable[str], request: Request, size: int | None, has_zero: bool, quiet: bool
) -> Iterator[Rows]:
    """`has_zero` says whether index 0 occurs in this file, or in another of its corpus.

    A file with no index 0 may count from 0 all the same. So the first index is returned in place of the text columns,
    which a run remembers, and later files are read as the training file was.
    """
    first_index = request.options.first_index
    if first_index is None:
        first_index = remembered_first_index(request.remembered)
    if first_index is None:
        first_index = 0 if has_zero else 1
    stripped = ((line, _COMMENT.sub("", text) if "#" in text else text) for line, text in filled_lines(path, chunks))
    lines = (line for line in stripped if line[1])
    top = list(islice(lines, 1))
    counts = top and COUNTS.fullmatch(top[0][1])
    first = 0
    for batch in batches(lines if counts else chain(top, lines), size):
        documents, labels = _parse(path, batch, first, first_index, request)
        rows = Rows.of(path, documents, labels, [line for line, _ in batch], request.options)
        yield replace(rows, text_columns=[_COUNTED_FROM[first_index]])
        first += len(batch)
    if counts and int(counts[1]) != first and not quiet:
        log.warning("%s: its first line announces %s documents, but it holds %d", path, counts[1], first)


def remembered_first_index(text_columns: Sequence[str]) -> int | None:
    """The first index of the svmlight files that a run was trained on, or None if it does not say."""
    return next((index for index, name in enumerate(_COUNTED_FROM) if name in text_columns), None)


def _parse(
    path: Path, lines: list[tuple[int, str]], first: int, first_index: int, request: Request
) -> tuple[Documents, list[list[Label] | None]]:
    labels: list[list[Label] | None] = []
    distinct: set[Label] = set()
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
            raise _feature_error(path, line, content, first_index) from None
        labels.append([label for label in head.split(",") if label.strip()] or None)
        ends.append(len(indices))
        if request.labelled and request.taxonomy is None:  # A taxonomy may pick a few out of any number.
            distinct.update(labels[-1] or ())
            if len(distinct) > limits.LABELS:
                raise line_error(path, line, f"more than {limits.LABELS:,} labels, which is the limit")

    columns, data = np.asarray(indices), np.asarray(values)
    if len(bad := np.flatnonzero((columns < first_index) | (columns > _LARGEST_INDEX) | ~(abs(data) < _LARGEST_VALUE))):
        raise _feature_error(path, *lines[bisect_right(ends, bad[0]) - 1], first_index)
    columns = columns - first_index
    vectors = sparse.csr_array((data, columns, ends), shape=(len(lines), columns.max(initial=0) + 1))
    vectors.sum_duplicates()
    if len(repeats := np.flatnonzero(np.diff(vectors.indptr) != np.diff(ends))):
        raise line_error(path, lines[repeats[0]][0], "a feature index appears twice")
    vectors.eliminate_zeros()
    return Documents([RowNumber(first + row) for row in range(len(lines))], vectors=vectors), labels


def _feature_error(path: Path, line: int, content: str, first_index: int) -> InputError:
    """The error for the first bad feature of a line that has one."""
    for feature in _FIRST_FEATURE.split(content, maxsplit=1)[1].split():
        index, _, value = feature.partition(":")
        try:
            column, number = int(index), float(value)
        except ValueError:
            break
        if not first_index <= column <= _LARGEST_INDEX:
            cause = f"feature index {index}: indices start at {first_index} and end at {_LARGEST_INDEX}"
            return line_error(path, line, cause + ". If this file counts from 0, give --first-index 0" * (column == 0))
        if not abs(number) < _LARGEST_VALUE:
            return line_error(path, line, f"feature {index} has the value {value}, which is not a finite float32")
    return line_error(path, line, f"expected index:value, but found {feature[:40]!r}")
