import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from htc_gym.sparse import products
from htc_gym.sparse.rows import largest
from tests.sparse.test_rows import tables

# The limits under which every product takes one form.
FORMS = {
    "numpy": {"_FEWEST_COMPILED_ROWS": np.inf},
    "numpy in parts": {"_FEWEST_COMPILED_ROWS": np.inf, "_PRODUCTS_AT_ONCE": 50, "_CELLS_AT_ONCE": 20},
    "compiled": {"_FEWEST_COMPILED_ROWS": 0, "_FEWEST_COMPILED_MULTIPLICATIONS": 0},
}
in_every_form = pytest.mark.parametrize("form", FORMS)


def only(form):
    return patch.multiple(products, **FORMS[form])


@in_every_form
@settings(deadline=None, max_examples=40)
@given(tables(), tables())
def test_every_product_equals_the_dense_one(form, new, fixed):
    expected = new @ fixed.T
    left = sparse.csr_array(new)
    right = sparse.csr_array(fixed)
    chosen = np.random.default_rng(0).integers(len(fixed), size=(len(new), 3))
    with only(form):
        np.testing.assert_array_equal(products.Products(right, torch.device("cpu"))(left), expected)
        np.testing.assert_array_equal(products.dense_product(left, right.T.tocsr()), expected)
        pairs = products.pair_products(left, right, chosen)
    np.testing.assert_array_equal(pairs, np.take_along_axis(expected, chosen, 1))


@in_every_form
@settings(deadline=None, max_examples=40)
@given(tables(), tables())
def test_a_group_gives_the_best_product_of_its_rows(form, new, fixed):
    rng = np.random.default_rng(0)
    starts = np.union1d(0, rng.integers(len(fixed), size=3))
    chosen = rng.integers(len(starts), size=(len(new), 4))
    best = np.maximum.reduceat(new @ fixed.T, starts, axis=1)
    with only(form):
        grouped = products.group_products(
            sparse.csr_array(new), sparse.csr_array(fixed), chosen, np.r_[starts, len(fixed)]
        )
    np.testing.assert_array_equal(grouped, np.take_along_axis(best, chosen, 1))


@in_every_form
@settings(deadline=None, max_examples=40)
@given(tables(), tables(), st.integers(1, 8), st.integers(1, 8))
def test_top_products_are_the_first_of_the_largest_and_are_padded_with_zeros(form, new, fixed, terms, count):
    left = sparse.csr_array(new)
    product = np.pad(largest(left, terms) @ fixed.T, ((0, 0), (0, count))).clip(min=0)
    order = np.argsort(-product, kind="stable")[:, :count]
    with only(form):
        top = products.top_products(left, sparse.csr_array(fixed.T), terms, count)
    np.testing.assert_array_equal(top.values, np.take_along_axis(product, order, 1))
    np.testing.assert_array_equal(top.columns, order * (top.values > 0))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [0, 1, 50])
def test_the_forms_agree_to_the_last_bit(rows, dtype):
    left = sparse.random_array((rows, 60), density=0.4, format="csr", dtype=dtype, rng=0)
    right = sparse.random_array((70, 60), density=0.4, format="csr", dtype=dtype, rng=1)
    by_term = right.T.tocsr()
    chosen = np.random.default_rng(0).integers(70, size=(rows, 5))
    results = []
    for form in FORMS:
        with only(form):
            dense = products.dense_product(left, by_term)
            top = products.top_products(left, by_term, 9, 6)
            results.append([dense, *top, products.pair_products(left, right, chosen)])
    for result in results[1:]:
        np.testing.assert_equal(result, results[0])


@pytest.mark.slow
def test_numba_is_loaded_by_one_large_product_and_by_no_number_of_small_ones():
    code = """
import sys
from scipy import sparse
from htc_gym.sparse.products import dense_product

matrix = sparse.random_array((300, 300), density=0.5, format="csr", dtype="float32", rng=0)
for _ in range(1000):
    dense_product(matrix[:1], matrix)
print("numba" in sys.modules)
dense_product(matrix, matrix)
print("numba" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "True"]
