import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from htc_gym.datasets import synthetic
from htc_gym.encoders.evidence import nearest, products
from htc_gym.encoders.evidence.regions import Regions, fit_regions
from htc_gym.encoders.vectoriser import Vectoriser

CPU = torch.device("cpu")


def tables(values=(0, 0, 0, -2, 0.5, 1, 3)):
    return arrays(np.float32, st.tuples(st.integers(1, 40), st.just(7)), elements=st.sampled_from(values))


@given(tables(), tables())
def test_every_product_equals_the_dense_one(new, fixed):
    expected, left, right = new @ fixed.T, sparse.csr_array(new), sparse.csr_array(fixed)
    np.testing.assert_array_equal(products.Products(right, CPU)(left), expected)
    np.testing.assert_array_equal(products.dense_product(left, right.T.tocsr()), expected)
    chosen = np.random.default_rng(0).integers(len(fixed), size=(len(new), 3))
    np.testing.assert_array_equal(products.PairProducts(right)(left, chosen), np.take_along_axis(expected, chosen, 1))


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
