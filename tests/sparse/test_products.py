import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from htc_gym.datasets import synthetic
from htc_gym.encoders.vectoriser import Vectoriser
from htc_gym.evidence.index import nearest
from htc_gym.evidence.index.regions import Regions, fit_regions
from htc_gym.evidence.solvers.ridge import fit_kernel_ridge
from htc_gym.sparse import products
from htc_gym.utils.compiling import compiled
from tests.helpers import warmed_up

CPU = torch.device("cpu")


def tables(values=(0, 0, 0, -2, 0.5, 1, 3)):
    return arrays(np.float32, st.tuples(st.integers(1, 40), st.just(7)), elements=st.sampled_from(values))


@settings(deadline=None)
@given(tables(), tables())
def test_every_product_equals_the_dense_one(new, fixed):
    expected, left, right = new @ fixed.T, sparse.csr_array(new), sparse.csr_array(fixed)
    np.testing.assert_array_equal(products.Products(right, CPU)(left), expected)
    np.testing.assert_array_equal(products.dense_product(left, right.T.tocsr()), expected)
    chosen = np.random.default_rng(0).integers(len(fixed), size=(len(new), 3))
    np.testing.assert_array_equal(products.PairProducts(right)(left, chosen), np.take_along_axis(expected, chosen, 1))


@settings(deadline=None)
@given(tables(), tables(), st.integers(1, 8), st.integers(1, 8), st.booleans())
def test_the_compiled_products_equal_numpys_to_the_last_bit(new, fixed, terms, count, has_ties):
    rng = np.random.default_rng(0)
    left, right = (sparse.csr_array(part * (has_ties or rng.random(part.shape, np.float32))) for part in (new, fixed))
    chosen, by_term, results = rng.integers(len(fixed), size=(len(new), 3)), right.T.tocsr(), []
    for is_warm in (False, True):
        with warmed_up(is_warm):
            best = products.best_of_product(left, by_term, terms, count)
            results.append([products.dense_product(left, by_term), products.PairProducts(right)(left, chosen), best])
    np.testing.assert_equal(*results)


def test_rows_are_added_to_as_torch_does():
    table, added = torch.rand(2, 900, 19, generator=torch.Generator().manual_seed(0))
    expected = table.index_add(0, rows := torch.arange(200, 900), added[:700])
    with warmed_up(True):
        products.add_to_rows(table, rows, added[:700])
    assert table.equal(expected)


@given(tables())
def test_the_nearest_come_first_and_equals_in_their_order(table):
    cosines = np.ascontiguousarray(np.tile(table.T, 2))
    found, order = nearest.nearest_in(torch.tensor(cosines)), np.argsort(-cosines, kind="stable")[:, :30]
    np.testing.assert_array_equal(found.closeness, np.take_along_axis(cosines, order, 1).clip(0))
    np.testing.assert_array_equal(found.rows[found.closeness > 0], order[found.closeness > 0])


def test_a_large_ridge_solved_in_blocks_is_that_of_the_inverse():
    rng = np.random.default_rng(0)
    points, targets = rng.normal(size=(600, 20)), rng.integers(2, size=(600, 4)) * [1.0, 0, 1, 1]
    inverse = np.linalg.inv(points @ points.T + 0.3 * np.eye(600))
    left_out, coefficients = fit_kernel_ridge(torch.tensor(points @ points.T), torch.tensor(targets), 0.3, 330)
    np.testing.assert_allclose(coefficients, inverse @ targets, atol=1e-8)
    np.testing.assert_allclose(left_out, (targets - inverse @ targets / inverse.diagonal()[:, None])[330:], atol=1e-8)


@given(tables(), st.integers(1, 8))
def test_largest_keeps_the_first_of_each_rows_largest(table, count):
    expected = table.copy()
    np.put_along_axis(expected, np.argsort(-abs(table), kind="stable")[:, count:], 0, 1)
    np.testing.assert_array_equal(products.largest(sparse.csr_array(table), count).toarray(), expected)


@given(tables((0, 0, 0.5, 1, 3)), st.integers(1, 8))
def test_top_columns_are_padded_where_a_row_is_short(table, count):
    for row, columns in zip(table, products.top_columns(sparse.csr_array(table), count), strict=True):
        assert sorted(row[columns[columns >= 0]]) == sorted(row[row > 0])[-count:]


def test_the_pruned_index_finds_the_neighbours_that_a_region_misses():
    corpus = synthetic.load(synthetic.Shape(labels=300, documents=3000), 0)
    vectoriser, train = Vectoriser.fit(corpus.train.documents, "words", 100_000)
    new, regions = vectoriser.transform(corpus.dev.documents), Regions(train, fit_regions(train, 64), CPU)
    cosines, members = (new @ train.T).toarray(), regions.members[regions.homes(new)]
    inside = nearest.nearest_in(torch.tensor(np.take_along_axis(cosines, members, 1)))
    inside = inside._replace(rows=np.take_along_axis(members, inside.rows, 1))
    found = nearest.PrunedIndex(train).improve(inside, new, None)

    def recall(near):
        return (near.rows[:, :, None] == np.argsort(-cosines)[:, None, :5]).any(1).mean()

    assert recall(inside) < 0.7
    assert recall(found) > 0.95
    np.testing.assert_allclose(found.closeness, np.take_along_axis(cosines, found.rows, 1), atol=1e-6)


def test_a_loop_is_compiled_even_with_nowhere_to_keep_it():
    # numba keeps nothing for a function that has no file, as for one whose folders are all read-only.
    assert compiled(eval(compile("lambda number: number + 1", "nowhere.py", "eval")))(1) == 2
