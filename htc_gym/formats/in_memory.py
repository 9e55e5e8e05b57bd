"""Documents and labels as Python users hold them: lists, arrays, pandas columns and sparse matrices."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.formats.options import ReadOptions
from htc_gym.formats.records import cell_of
from htc_gym.formats.rows import Rows, labels_in, level_path, rows_of, text_in
from htc_gym.formats.table import Table
from htc_gym.taxonomy import Label, Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log


def documents_of(X: Any, options: ReadOptions) -> Documents:
    """The documents in `X`: texts, pairs of texts, a pandas column or frame, or an `(N, features)` matrix."""
    if not sparse.issparse(X) and getattr(X, "ndim", 1) == 2 and np.asarray(X).dtype.kind in "fiub":
        X = sparse.csr_array(np.asarray(X, np.float32))
    if sparse.issparse(X):
        vectors = sparse.csr_array(X, dtype=np.float32, copy=True)
        vectors.sum_duplicates()
        if not np.isfinite(vectors.data).all():
            raise InputError("the vectors hold NaN or infinity")
        return Documents([str(row) for row in range(vectors.shape[0])], vectors=vectors)
    if isinstance(X, str) or not isinstance(X, Iterable):
        raise InputError("expected a list or column of texts, or a sparse matrix. Put a single text in a list")
    if hasattr(X, "columns") and len(X.columns) > 1:
        table = Table(Path("X"), [*map(str, X.columns)], list(enumerate(cell_of(np.asarray(X, object)), 1)))
        found = next(rows_of([table], options, labelled=False)).documents
        return Documents([str(row) for row in range(len(found))], found.texts, found.text_pairs)
    texts, pairs = [], []
    for row, cell in enumerate(cell_of(np.asarray(X, object) if hasattr(X, "columns") else X)):
        parts = cell if isinstance(cell, list) else [cell]
        if len(parts) not in (1, 2) or not all(isinstance(part, str) for part in parts):
            raise InputError(f"document {row} is not a text or a pair of texts, but {cell!r:.60}")
        texts.append(text_in(parts[0]))
        pairs.append(text_in(parts[1:]))
    return Documents([str(row) for row in range(len(texts))], texts, pairs if any(pairs) else None)


def rows_from(X: Any, y: Any, options: ReadOptions, taxonomy: Taxonomy | None, levels: bool | None) -> Rows:
    documents, labels = documents_of(X, options), _labels_of(y, taxonomy, levels)
    if len(documents) != len(labels) or not labels:
        raise InputError(
            f"expected labels for each document, but there are {len(documents)} documents and {len(labels)} label lists"
        )
    return Rows(Path("y"), documents, labels, list(range(1, len(labels) + 1)))


def _labels_of(y: Any, taxonomy: Taxonomy | None, levels: bool | None) -> list[list[Label]]:
    if isinstance(y, str) or not isinstance(y, Iterable):
        raise InputError("expected a label, or a list of labels, for each document")
    is_matrix = getattr(y, "ndim", 1) == 2
    if is_matrix and not levels and (names := _indicator_labels(y, taxonomy)):
        matrix = sparse.csr_array(y if sparse.issparse(y) else np.asarray(y, bool)).astype(bool)
        matrix.eliminate_zeros()
        return [[names[label] for label in row] for row in np.split(matrix.indices, matrix.indptr[1:-1])]
    cells = cell_of(np.asarray(y, object) if is_matrix and not sparse.issparse(y) else y)
    rows = [cell for cell in cells if isinstance(cell, list) and all(isinstance(step, str) for step in cell)]
    if is_matrix and len(rows[0] if rows else []) == 1:
        return [labels_in(row[0]) for row in rows]
    if levels is None and len(rows) == len(cells) and (levels := _are_levels(rows, taxonomy, is_matrix)):
        log.info("Reading each row of y as the levels of one path. levels=False reads it as separate labels")
    return [
        level_path(cell)
        if levels and isinstance(cell, list) and not any(isinstance(step, list) for step in cell)
        else labels_in(cell)
        for cell in cells
    ]


def _indicator_labels(y: Any, taxonomy: Taxonomy | None) -> Sequence[str]:
    """The label of each column if `y` is an `(N, L)` matrix of 0 and 1, and otherwise an empty list."""
    values = y.tocoo().data if sparse.issparse(y) else np.asarray(y)
    if values.dtype.kind not in "fiub" or y.shape[1] < 2 or not np.isin(values, (0, 1)).all():
        return []
    if hasattr(y, "columns"):
        return [*map(str, y.columns)]
    if taxonomy is not None and not taxonomy.derived and len(taxonomy) == y.shape[1]:
        return taxonomy.labels
    return [str(column) for column in range(y.shape[1])]


def _are_levels(rows: list[list[str]], taxonomy: Taxonomy | None, is_matrix: bool) -> bool:
    """Whether rows such as `["Animal", "Mammal"]` are paths, as in HiClass, and not sets of labels."""
    long = {tuple(filter(None, row)) for row in rows if sum(map(bool, row)) > 1}
    names = {name for row in rows for name in row if name}
    if not long or any(" > " in name for name in names):
        return False
    if taxonomy is not None and not taxonomy.derived:
        return not names <= taxonomy.index.keys() and all(map(taxonomy.matches, long))
    if taxonomy is not None:
        return taxonomy.depth > 1
    # In a set, any label may come first. In a path, only a top-level one does.
    tops = {row[0] for row in rows if row}
    parents = defaultdict(set)
    for row in long:
        for above, name in pairwise(row):
            parents[name].add(above)
    shared = sum(name in tops and above != {name} for name, above in parents.items())
    if is_matrix or any("" in row for row in rows):
        return 2 * shared <= len(parents)
    return not shared and 2 * sum(len(above) == 1 for above in parents.values()) >= len(parents)
