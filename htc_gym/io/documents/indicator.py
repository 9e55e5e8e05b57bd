"""Answers in the columns of a `y` that was a matrix of 0 and 1, which is what scikit-learn's scorers compare with."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from htc_gym.io.documents.separators import Separators
from htc_gym.io.options import ReadOptions
from htc_gym.taxonomy import Taxonomy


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
