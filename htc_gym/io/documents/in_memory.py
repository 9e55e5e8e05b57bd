"""Documents and labels as Python users hold them: lists, arrays, pandas columns and indicator matrices."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, cast

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents, RowNumber
from htc_gym.io.detect.cells import multi_hot_width
from htc_gym.io.detect.levels import are_paths
from htc_gym.io.detect.names import TrainedColumns
from htc_gym.io.documents.label_cells import Separators, labels_in, level_path, multi_hot_labels
from htc_gym.io.documents.rows import Rows
from htc_gym.io.documents.table_rows import rows_of, text_in
from htc_gym.io.options import ReadOptions, Request
from htc_gym.io.tables.records import cell_of, table_of
from htc_gym.io.tables.table import Table, column_name
from htc_gym.taxonomy import Label, Taxonomy, marked
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log


def documents_of(X: Any, options: ReadOptions, remembered: Sequence[str] = ()) -> Documents:
    """The documents in `X`: texts, pairs of texts, a pandas column or frame, or an `(N, features)` matrix.

    `remembered` names the columns that a model was trained on, which `X` must have if it is a frame.
    """
    documents, _ = _read_documents(X, options, remembered)
    documents.check_lengths("X")
    return documents


def documents_in_records(records: Sequence[dict[str, Any]], remembered: Sequence[str]) -> Documents:
    """The documents in records with named fields, which are read as the lines of a JSON file would be."""
    table = table_of(Path("records"), enumerate(records, 1))
    request = Request(ReadOptions(), labelled=False, remembered=remembered)
    return next(rows_of([table], request, quiet=True)).documents


def _read_documents(X: Any, options: ReadOptions, remembered: Sequence[str]) -> tuple[Documents, list[str]]:
    """The documents, and the names of the columns that held them."""
    if _holds_vectors(X):
        vectors = _vectors_of(X)
        return Documents(_row_numbers(vectors.shape[0]), vectors=vectors), []
    if isinstance(X, str) or not isinstance(X, Iterable):
        raise InputError("expected a list or column of texts, or a sparse matrix. Put a single text in a list")
    if not hasattr(X, "columns"):
        return _texts_of(cell_of(X)), []
    cells = cell_of(np.asarray(X, object))
    if len(X.columns) <= 1 and not _is_one_of_several(X.columns, remembered):
        return _texts_of(cells), []
    titles = [str(title) for title in X.columns]
    table = Table(Path("X"), titles, list(enumerate(cells, 1)))
    rows = next(rows_of([table], Request(options, labelled=False, remembered=remembered)))
    return replace(rows.documents, ids=_row_numbers(len(rows.documents))), rows.text_columns


def _texts_of(cells: Iterable[Any]) -> Documents:
    """A document for each cell, which is a text, or a list of one or two."""
    texts = []
    pairs = []
    for row, cell in enumerate(cells):
        parts = cell if isinstance(cell, list) else [cell]
        if len(parts) not in (1, 2) or not isinstance(parts[0], str) or not isinstance(parts[-1], str):
            raise InputError(f"document {row} is not a text or a pair of texts, but {cell!r:.60}")
        texts.append(text_in(parts[0]))
        pairs.append(text_in(parts[1]) if len(parts) == 2 else "")
    return Documents.of_texts(_row_numbers(len(texts)), texts, pairs)


def _row_numbers(count: int) -> list[str]:
    return [RowNumber(row) for row in range(count)]


def _is_one_of_several(columns: Iterable[Any], remembered: Sequence[str]) -> bool:
    """Whether a frame's only column is one of several that training read. Any other holds whole documents."""
    trained = {column_name(title) for title in TrainedColumns.of(remembered).texts}
    return len(remembered) > 1 and any(column_name(title) in trained for title in columns)


def _holds_vectors(X: Any) -> bool:
    """Whether `X` is numbers. A column of whole numbers may be codes, and one of NaN is missing texts."""
    if sparse.issparse(X):
        return True
    if isinstance(X, np.ndarray) and X.ndim == 1:
        return X.dtype.kind in "fc" and not np.isnan(X).all()
    if getattr(X, "ndim", 1) != 2:
        return False
    if isinstance(X, np.ndarray) and X.dtype == object:
        return X.size > 0 and all(isinstance(cell, Real) for cell in X.flat)
    return np.asarray(X).dtype.kind in "fiubc"


def _vectors_of(X: Any) -> sparse.csr_array:
    from sklearn.utils import check_array  # Only Python users pay for this import.

    try:
        checked = check_array(X, "csr", dtype=np.float32, ensure_all_finite=False, ensure_min_samples=0)
    except ValueError as error:
        raise InputError(f"the vectors cannot be used: {error}") from None
    vectors = sparse.csr_array(checked, copy=True)
    vectors.sum_duplicates()
    if not np.isfinite(vectors.data).all():
        raise InputError("the vectors hold NaN or infinity")
    return vectors


def rows_from(
    X: Any,
    y: Any,
    options: ReadOptions,
    taxonomy: Taxonomy | None,
    levels: bool | None,
    remembered: Sequence[str] = (),
    fitted_columns: Sequence[str] = (),
) -> Rows:
    """Documents with their labels. A row of `y` that is None, NaN or "" is not labelled yet, and `[]` has no label.

    `fitted_columns` are the labels of the indicator matrix that a model was trained on. They name the columns of a
    matrix of that width that has no names of its own.
    """
    documents, text_columns = _read_documents(X, options, remembered)
    documents.check_lengths("X")
    labels: list[list[Label] | None] = [None] * len(documents)
    columns: list[str] = []
    if y is not None or taxonomy is None:
        labels, columns = _labels_of(y, taxonomy, levels, fitted_columns)
    if len(documents) != len(labels) or (not labels and taxonomy is None):
        raise InputError(
            f"expected labels for each document, but there are {len(documents)} documents and {len(labels)} label lists"
        )
    rows = Rows.of(Path("y"), documents, labels, list(range(1, len(labels) + 1)), options)
    return replace(rows, text_columns=text_columns, indicator_columns=columns)


def _labels_of(
    y: Any, taxonomy: Taxonomy | None, levels: bool | None, fitted_columns: Sequence[str]
) -> tuple[list[list[Label] | None], list[str]]:
    """Each row's labels, and if `y` is an indicator matrix, the label of each of its columns."""
    if y is None:
        raise InputError("this requires y to be passed, but the target y is None. Give labels or a taxonomy")
    if isinstance(y, str) or not isinstance(y, Iterable):
        raise InputError("expected a label, or a list of labels, for each document")
    is_matrix = getattr(y, "ndim", 1) == 2
    if is_matrix and not levels and _is_indicator(y):
        names = _column_names(y, cast(np.ndarray, y).shape[1], taxonomy, fitted_columns)
        return _indicated_labels(y, names), names

    is_dense_matrix = is_matrix and not sparse.issparse(y)
    cells = cell_of(np.asarray(y, object)) if is_dense_matrix else cell_of(y)
    filled = [cell for cell in cells if cell != ""]
    string_lists = [cell for cell in filled if isinstance(cell, list) and all(isinstance(item, str) for item in cell)]
    if is_matrix and string_lists and len(string_lists[0]) == 1:  # A matrix of one column
        return [labels_in(row[0]) for row in string_lists], []
    if not levels:
        width = multi_hot_width([cell for cell in filled if any(cell)])
        if width:
            names = _column_names(y, width, taxonomy, fitted_columns)
            return [multi_hot_labels(cell, names) for cell in cells], names
    if levels is None and len(string_lists) == len(filled):
        levels = are_paths(string_lists, taxonomy, is_matrix)
        if levels:
            log.info("Reading each row of y as the levels of one path. levels=False reads it as separate labels")
    if levels:
        return [_path_in(cell) for cell in cells], []
    return [labels_in(cell) for cell in cells], []


def _path_in(cell: Any) -> list[Label] | None:
    """A flat list is the levels of one path, and is blank if they all are. Any other cell is read as usual."""
    is_flat_list = isinstance(cell, list) and not any(isinstance(item, list) for item in cell)
    if cell and is_flat_list:
        return level_path(cell) or None
    return labels_in(cell)


def _is_indicator(y: Any) -> bool:
    """Whether a matrix has several columns, and holds only 0, 1 and NaN."""
    values = y.tocoo().data if sparse.issparse(y) else np.asarray(y)
    if values.dtype.kind not in "fiub" or y.shape[1] <= 1:
        return False
    return bool((np.isin(values, (0, 1)) | np.isnan(values)).all())


def _column_names(y: Any, width: int, taxonomy: Taxonomy | None, fitted_columns: Sequence[str]) -> list[str]:
    """A frame's own names, else those of training, else the labels of a given taxonomy of that size, else numbers."""
    if hasattr(y, "columns"):
        return [str(title) for title in y.columns]
    if len(fitted_columns) == width:
        return list(fitted_columns)
    if taxonomy is not None and not taxonomy.derived and len(taxonomy) == width:
        return taxonomy.labels
    return [str(column) for column in range(width)]


def _indicated_labels(y: Any, names: list[str]) -> list[list[Label] | None]:
    """The names of the columns that hold a 1 in each row. A row of NaN is blank."""
    if sparse.issparse(y):
        is_blank = np.zeros(y.shape[0], bool)
        matrix = sparse.csr_array(y).astype(bool)
        matrix.eliminate_zeros()
    else:
        is_blank = np.isnan(np.asarray(y)).all(axis=1)
        matrix = sparse.csr_array(np.asarray(y) == 1)
    labels: list[list[Label] | None] = []
    for row in range(matrix.shape[0]):
        if is_blank[row]:
            labels.append(None)
        else:
            labels.append([names[column] for column in marked(matrix, row)])
    return labels


class LabelLists(list[list[str]]):
    """Each document's label ids: a list, which NumPy reads as an `(N, len(columns))` matrix of 0 and 1.

    Programs expect lists of ids from `predict`, while a scikit-learn scorer calls the same method and needs an
    indicator matrix with the columns of its `y`.
    """

    def __init__(self, rows: Iterable[list[str]], columns: Sequence[str]) -> None:
        super().__init__(rows)
        self._columns = columns

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return LabelLists(super().__getitem__(key), self._columns)
        return super().__getitem__(key)

    # Not `__array__`, which pandas would use too, and then refuse these lists as a column.
    @property
    def __array_interface__(self) -> dict[str, Any]:
        columns_of: dict[str, list[int]] = {}  # Several columns may name one label.
        for column, label in enumerate(self._columns):
            columns_of.setdefault(label, []).append(column)
        matrix = np.zeros((len(self), len(self._columns)), np.int64)
        for row, labels in enumerate(self):
            columns = [column for label in labels for column in columns_of.get(label, [])]
            matrix[row, columns] = 1
        return {"version": 3, "shape": matrix.shape, "typestr": matrix.dtype.str, "data": matrix}


def column_labels(names: Sequence[str], taxonomy: Taxonomy, options: ReadOptions) -> list[str]:
    """The id of the label that each column names. A column of zeros may name none, and then keeps its name."""
    separators = Separators(options, taxonomy)
    labels = []
    for name in names:
        positions = taxonomy.matches(separators.of_item(name))
        if len(positions) == 1:
            labels.append(taxonomy.labels[positions[0]])
        else:
            labels.append(name)
    return labels


def in_columns(scores: np.ndarray, taxonomy: Taxonomy, columns: Sequence[str]) -> np.ndarray:
    """Rearrange `(N, L)` scores as `(N, len(columns))`. A column for a label outside the taxonomy holds zeros."""
    positions = np.array([taxonomy.index.get(label, -1) for label in columns])
    return np.where(positions >= 0, scores[:, positions], 0.0)
