"""Given vectors that are a table of measurements and not weights of terms: their columns are put on one scale."""

from typing import Self

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.encoders.vectoriser import Vectoriser, columns_with_gaps, in_columns, unit_rows, used_columns
from htc_gym.runs.store import State
from htc_gym.utils.arrays import chunks

# Vectors that use more columns than this are taken for weights of terms, and are never made dense.
MOST_COLUMNS = 4096
_CELLS_AT_ONCE = 4_000_000
_SAMPLE = 5000
# The distance between a normal distribution's first and ninth deciles, in standard deviations.
_DECILES = 2.563
# Past this many spreads from the centre, a value grows only as its logarithm.
_LINEAR = 1.5
# A 0 that is this many spreads from a column's other values stands for a missing value.
_STRAY = 4.0
# Marking gaps that are rarer than this in their column only adds noise.
_COMMON_GAPS = 0.05
# Columns share one unit if there are this many, and this share of their spreads are within this factor of the median.
_FEWEST_ALIKE = 16
_SHARE_ALIKE = 0.9
_ALIKE = 3.0
# The value of the last column.
_CONSTANT = 2.5


class Scaler(Vectoriser):
    """Centres and scales each column by its quantiles, and draws outliers in.

    A missing value gets its column's centre, and where such gaps are common a further column marks them. If the
    training documents do not say where their gaps are, a 0 that is far from its column's other values is taken for one.
    A constant is added last, before a row is brought to unit length, so that the row's own length is not lost.
    """

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.width = len(state["columns"]) + int(state["has_gaps"].sum()) + 1

    @classmethod
    def of_table(cls, documents: Documents, fewest: int = 1) -> Self | None:
        """Fit a scaler to documents that come in random order, or return None if they are no table."""
        if documents.vectors is None:
            return None
        gap_columns = columns_with_gaps(documents, fewest)
        columns = np.union1d(used_columns(documents, fewest)[0], gap_columns)
        if not 0 < len(columns) <= MOST_COLUMNS:
            return None
        sampled = documents.take(range(min(len(documents), _SAMPLE)))
        sample = _values_in(sampled, columns)
        if not _is_table(sample):
            return None
        if documents.gaps is None:
            has_gaps = np.array([_zeros_are_gaps(column) for column in sample.T])
            centres, spreads = _centres_and_spreads(sample, (sample == 0) & has_gaps)
        else:
            gaps = _gaps_in(sampled, columns)
            centres, spreads = _centres_and_spreads(sample, gaps)
            # At a centre of 0, only the mark tells a gap from a real 0.
            has_gaps = np.isin(columns, gap_columns) & ((gaps.mean(axis=0) >= _COMMON_GAPS) | (centres == 0))
        state = {
            "columns": columns,
            "centres": centres,
            "spreads": _in_shared_units(spreads, sample),
            "has_gaps": has_gaps,
            "gaps_are_given": documents.gaps is not None,
        }
        return cls(state)

    def scaled(self, vectors: sparse.csr_array) -> np.ndarray:
        """Return the dense `(N, width - 1)` scaled values that these unit vectors were made from."""
        dense = vectors.toarray()
        return _CONSTANT * dense[:, :-1] / dense[:, -1:]

    def _of_vectors(self, documents: Documents) -> sparse.csr_array:
        if not len(documents):
            return self._scale(documents)
        parts = chunks(np.arange(len(documents)), 1 + _CELLS_AT_ONCE // self.width)
        return sparse.vstack([self._scale(documents.take(rows)) for rows in parts], format="csr")

    def _scale(self, documents: Documents) -> sparse.csr_array:
        state = self.state
        table = _values_in(documents, state["columns"])
        gaps = (table == 0) & state["has_gaps"]
        if state["gaps_are_given"]:
            gaps = _gaps_in(documents, state["columns"])
        standardised = np.where(gaps, 0, table - state["centres"]) / state["spreads"]
        scaled = _LINEAR * np.arcsinh(standardised / _LINEAR)
        constant = np.full((len(table), 1), _CONSTANT)
        joined = np.hstack([scaled, gaps[:, state["has_gaps"]], constant], dtype=np.float32)
        return unit_rows(sparse.csr_array(joined))


def are_low_dimensional(documents: Documents) -> bool:
    """Whether they are vectors of so few columns that a dense table of columns by labels is cheap."""
    return documents.vectors is not None and documents.vectors.shape[1] <= MOST_COLUMNS


def _values_in(documents: Documents, columns: np.ndarray) -> np.ndarray:
    assert documents.vectors is not None
    return in_columns(documents.vectors, columns).toarray().astype(np.float64)


def _gaps_in(documents: Documents, columns: np.ndarray) -> np.ndarray:
    return in_columns(documents.gaps_of_width(columns[-1] + 1), columns).toarray()


def _is_table(sample: np.ndarray) -> bool:
    """Tell measurements from tf-idf, counts of words and marks of presence, which are mostly 0 and in one unit."""
    is_set = sample != 0
    filled = is_set.sum(0)
    if np.isin(sample, (0, 1)).all():
        # One-hot columns of the usual values would make all rows look alike, unless they are centred.
        return bool(filled[filled > len(sample) / 2].sum() > filled.sum() / 2)
    lengths = np.linalg.norm(sample, axis=1)
    if sample.min() >= 0 and np.allclose(lengths[lengths > 0], 1, atol=0.01):
        return False
    # The count of a common word is often 1, and a measurement seldom is.
    is_measured = (filled > len(sample) / 2) & ((sample == 1).sum(0) < filled / 10)
    typical = abs(sample).sum(0)[filled > 0] / filled[filled > 0]
    return bool(is_set.mean() > 0.5 or is_measured.any() or typical.max() > 1000 * typical.min())


def _zeros_are_gaps(column: np.ndarray) -> bool:
    """Whether a column has zeros that lie so far from its other values that they must be missing ones."""
    nonzero = column[column != 0]
    if len(nonzero) == len(column) or len(np.unique(nonzero)) <= 10:
        return False
    centre, spread = _centre_and_spread(nonzero)
    return bool(abs(centre) > _STRAY * spread)


def _centres_and_spreads(sample: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Return `(2, columns)`: the centre and the spread of each column's values outside its gaps."""
    columns = [values[~is_gap] for values, is_gap in zip(sample.T, gaps.T, strict=True)]
    return np.array([_centre_and_spread(column) for column in columns]).T


def _centre_and_spread(values: np.ndarray) -> tuple[float, float]:
    if not len(values):
        return 0.0, 1.0
    low, centre, high = np.quantile(values, [0.1, 0.5, 0.9])
    if high > low:
        return centre, (high - low) / _DECILES
    # In a column that seldom varies, as a one-hot one does, a change counts as much as in one that often does.
    changes = abs(values - centre)[values != centre]
    if len(changes):
        return centre, np.median(changes) / _DECILES
    magnitude = abs(centre) if centre else 1.0
    return centre, magnitude / _DECILES


def _in_shared_units(spreads: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Where the columns have one unit, as an embedding's do, one that varies more says more, and stays the larger."""
    is_numeric = ~np.isin(sample, (0, 1)).all(0)
    if is_numeric.sum() < _FEWEST_ALIKE:
        return spreads
    usual = np.median(spreads[is_numeric])
    is_alike = is_numeric & (abs(np.log(spreads / usual)) < np.log(_ALIKE))
    if is_alike.sum() < _SHARE_ALIKE * is_numeric.sum():
        return spreads
    return np.where(is_alike, usual, spreads)
