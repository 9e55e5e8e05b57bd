import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from htc_gym.sparse.rows import largest, ranges, take_rows


def tables(values=(0, 0, 0, -2, 0.5, 1, 3)):
    return arrays(np.float32, st.tuples(st.integers(1, 40), st.just(7)), elements=st.sampled_from(values))


def test_ranges_lie_end_to_end():
    assert ranges(np.array([5, 9, 2]), np.array([2, 0, 3])).tolist() == [5, 6, 2, 3, 4]


@pytest.mark.parametrize("count", [0, 5, 1000])
def test_taken_rows_are_those_that_scipy_takes(count):
    matrix = sparse.random_array((30, 9), density=0.2, format="csr", rng=0)
    rows = np.random.default_rng(0).integers(30, size=count)
    taken = sparse.csr_array(take_rows(matrix, rows), (count, 9))
    np.testing.assert_array_equal(taken.toarray(), matrix.toarray()[rows])


@given(tables(), st.integers(1, 8))
def test_largest_keeps_the_first_of_each_rows_largest(table, count):
    expected = table.copy()
    np.put_along_axis(expected, np.argsort(-abs(table), kind="stable")[:, count:], 0, 1)
    np.testing.assert_array_equal(largest(sparse.csr_array(table), count).toarray(), expected)
