"""Multi-label svmlight: `A,B 3:0.5 17:1`. scikit-learn's reader is of no use here, as it rejects named labels."""

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents, RowNumber
from htc_gym.io.documents.rows import Rows
from htc_gym.io.options import Request
from htc_gym.io.tables.table import batches
from htc_gym.io.text import filled_lines, line_error
from htc_gym.sparse.rows import row_lengths
from htc_gym.taxonomy import Label
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

# The Extreme Classification Repository starts a file with its numbers of documents, features and labels.
COUNTS = re.compile(r"([0-9]{1,18})\s+[0-9]+(?:\s+[0-9]+)?")
_COUNTED_FROM = ("features from 0", "features from 1")
_INDEX_ZERO = re.compile(r"(?<!\S)0:")
_LARGEST_INDEX = 2**31 - 2
_LARGEST_VALUE = 1e38
_FIRST_FEATURE = re.compile(r"(?:^|\s)(?:qid:\d+(?:\s|$)|(?=-?\d+:))")
_PAIRS = re.compile(r"\s*+(?>(?:[^\s:]++:[^\s:]++\s*+)*)")
_COMMENT = re.compile(r"(?:^|\s)#.*")


def has_index_zero(path: Path, chunks: Iterable[str]) -> bool:
    """Whether a file counts its features from 0, as scikit-learn writes by default. Only an index of 0 shows that."""
    # A quick look at whole chunks spares most files a search of each line.
    if not any(map(_may_have_index_zero, chunks)):
        return False
    return any(_INDEX_ZERO.search(text) for _, text in _data_lines(path, chunks))


def read_svmlight(
    path: Path, chunks: Iterable[str], request: Request, size: int | None, has_zero: bool, quiet: bool
) -> Iterator[Rows]:
    """Read the documents as vectors. `has_zero` says whether index 0 occurs in this file, or in another of its corpus.

    A file with no index 0 may count from 0 all the same. So the first index is returned in place of the text columns,
    which a run remembers, and later files are read as the training file was.
    """
    first_index = request.options.first_index
    if first_index is None:
        first_index = remembered_first_index(request.remembered)
    if first_index is None:
        first_index = 0 if has_zero else 1

    lines = _data_lines(path, chunks)
    counts = None
    first_line = next(lines, None)
    if first_line is not None:
        counts = COUNTS.fullmatch(first_line[1])
        if counts is None:
            lines = chain([first_line], lines)

    row_count = 0
    for batch in batches(lines, size):
        vectors, labels = _parse(path, batch, first_index, request)
        ids: list[str] = [RowNumber(row_count + row) for row in range(len(batch))]
        rows = Rows.of(path, Documents(ids, vectors=vectors), labels, [line for line, _ in batch], request.options)
        yield replace(rows, text_columns=[_COUNTED_FROM[first_index]])
        row_count += len(batch)
    if counts and int(counts[1]) != row_count and not quiet:
        log.warning("%s: its first line announces %s documents, but it holds %d", path, counts[1], row_count)


def remembered_first_index(text_columns: Sequence[str]) -> int | None:
    """The first index of the svmlight files that a run was trained on, or None if it does not say."""
    return next((index for index, name in enumerate(_COUNTED_FROM) if name in text_columns), None)


def _may_have_index_zero(chunk: str) -> bool:
    return chunk.startswith(("0:", ":")) or " 0:" in chunk or "\t0:" in chunk or "\n0:" in chunk


def _data_lines(path: Path, chunks: Iterable[str]) -> Iterator[tuple[int, str]]:
    """The lines that hold anything, without their comments, and with their numbers."""
    for line, text in filled_lines(path, chunks):
        if "#" in text:
            text = _COMMENT.sub("", text)
        if text:
            yield line, text


def _parse(
    path: Path, lines: list[tuple[int, str]], first_index: int, request: Request
) -> tuple[sparse.csr_array, list[list[Label] | None]]:
    """The float32 `(len(lines), features)` vectors, and each line's labels."""
    labels: list[list[Label] | None] = []
    distinct_labels: set[Label] = set()
    row_ends = [0]
    indices = array("i")
    values = array("f")
    for line, content in lines:
        label_text, features = _labels_and_features(content)
        if not _PAIRS.fullmatch(features):
            raise _feature_error(path, line, content, first_index)
        numbers = features.replace(":", " ").split()
        try:
            indices.extend(map(int, numbers[::2]))
            values.extend(map(float, numbers[1::2]))
        except (ValueError, OverflowError):
            raise _feature_error(path, line, content, first_index) from None
        row_ends.append(len(indices))
        row_labels: list[Label] = [label for label in label_text.split(",") if label.strip()]
        labels.append(row_labels or None)
        if request.labelled and request.taxonomy is None:  # A taxonomy may pick a few out of any number.
            distinct_labels.update(row_labels)
            if len(distinct_labels) > limits.LABELS:
                raise line_error(path, line, f"more than {limits.LABELS:,} labels, which is the limit")
    return _checked_vectors(path, lines, np.asarray(values), np.asarray(indices), row_ends, first_index), labels


def _labels_and_features(content: str) -> tuple[str, str]:
    parts = _FIRST_FEATURE.split(content, maxsplit=1)
    if len(parts) == 1:
        return content, ""
    return parts[0], parts[1]


def _checked_vectors(
    path: Path,
    lines: list[tuple[int, str]],
    values: np.ndarray,
    indices: np.ndarray,
    row_ends: list[int],
    first_index: int,
) -> sparse.csr_array:
    """Build the matrix from its CSR parts as they were read. The `lines` are for naming a bad feature."""
    is_bad = (indices < first_index) | (indices > _LARGEST_INDEX) | ~(abs(values) < _LARGEST_VALUE)
    if is_bad.any():
        line, content = lines[bisect_right(row_ends, is_bad.argmax()) - 1]
        raise _feature_error(path, line, content, first_index)
    columns = indices - first_index
    vectors = sparse.csr_array((values, columns, row_ends), shape=(len(lines), columns.max(initial=0) + 1))
    vectors.sum_duplicates()
    has_repeats = row_lengths(vectors) != np.diff(row_ends)
    if has_repeats.any():
        line, _ = lines[has_repeats.argmax()]
        raise line_error(path, line, "a feature index appears twice")
    vectors.eliminate_zeros()
    return vectors


def _feature_error(path: Path, line: int, content: str, first_index: int) -> InputError:
    """The error for the first bad feature of a line that has one."""
    _, features = _labels_and_features(content)
    for feature in features.split():
        index, _, value = feature.partition(":")
        try:
            column = int(index)
            number = float(value)
        except ValueError:
            break
        if not first_index <= column <= _LARGEST_INDEX:
            cause = f"feature index {index}: indices start at {first_index} and end at {_LARGEST_INDEX}"
            if column == 0:
                cause += ". If this file counts from 0, give --first-index 0"
            return line_error(path, line, cause)
        if not abs(number) < _LARGEST_VALUE:
            return line_error(path, line, f"feature {index} has the value {value}, which is not a finite float32")
    return line_error(path, line, f"expected index:value, but found {feature[:40]!r}")
