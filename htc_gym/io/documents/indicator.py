"""Answers in the columns of a `y` that was a matrix of 0 and 1, which is what scikit-learn's scorers compare with."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from htc_gym.io.documents.separators import Separators
from htc_gym.io.options import ReadOptions
from htc_gym.taxonomy import Taxonomy


class LabelLists(list[list[str]]):
    """Each document's label ids: a list, which NumPy reads as an `(N, len(columns))` matrix of 0 and 1.

    Programs expect lists of ids from `predict`, while a scorer calls the same method and needs a matrix like its `y`.
    """

    def __init__(self, rows: Iterable[list[str]], columns: Sequence[str]) -> None:
        super().__init__(rows)
        self._columns = columns

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return LabelLists(found, self._columns) if isinstance(key, slice) else found

    # Not `__array__`, which pandas would use too, and then refuse these lists as a column.
    @property
    def __array_interface__(self) -> dict[str, Any]:
        labels, places = np.unique(np.array(self._columns, object), return_inverse=True)
        index = {label: position for position, label in enumerate(labels)}
        matrix = np.zeros((len(self), len(labels)), np.int64)
        for row, found in enumerate(self):
            matrix[row, [index[label] for label in found if label in index]] = 1
        matrix = np.ascontiguousarray(matrix[:, places])
        return {"version": 3, "shape": matrix.shape, "typestr": matrix.dtype.str, "data": matrix}


def column_labels(names: Sequence[str], taxonomy: Taxonomy, options: ReadOptions) -> list[str]:
    """The id of the label that each column names. A column of zeros may name none, and then keeps its name."""
    separators = Separators(options, taxonomy)
    found = (taxonomy.matches(separators.of_item(name)) for name in names)
    return [taxonomy.labels[one[0]] if len(one) == 1 else name for name, one in zip(names, found, strict=True)]


def in_columns(scores: np.ndarray, taxonomy: Taxonomy, columns: Sequence[str]) -> np.ndarray:
    """Rearrange `(N, L)` scores as `(N, len(columns))`. A column for a label outside the taxonomy holds zeros."""
    positions = np.array([taxonomy.index.get(label, -1) for label in columns])
    return np.where(positions >= 0, scores[:, positions], 0.0)
