import numpy as np
import torch
from hypothesis import given

from htc_gym.datasets import synthetic
from htc_gym.encoders.vectoriser import Vectoriser
from htc_gym.evidence.index import nearest
from htc_gym.evidence.index.regions import Regions, fit_regions
from tests.sparse.test_rows import tables


@given(tables())
def test_the_nearest_come_first_and_equals_in_their_order(table):
    cosines = np.ascontiguousarray(np.tile(table.T, 2))
    near = nearest.nearest_in(torch.tensor(cosines))
    order = np.argsort(-cosines, kind="stable")[:, :30]
    np.testing.assert_array_equal(near.closeness, np.take_along_axis(cosines, order, 1).clip(0))
    np.testing.assert_array_equal(near.rows[near.closeness > 0], order[near.closeness > 0])


def test_the_pruned_index_finds_the_neighbours_that_a_region_misses():
    corpus = synthetic.load(synthetic.Shape(labels=300, documents=3000), 0)
    vectoriser, train = Vectoriser.fit(corpus.train.documents, "words", 100_000)
    new = vectoriser.transform(corpus.dev.documents)
    regions = Regions(train, fit_regions(train, 64), torch.device("cpu"))
    cosines = (new @ train.T).toarray()
    members = regions.members[regions.homes(new)]
    inside = nearest.nearest_in(torch.tensor(np.take_along_axis(cosines, members, 1)))
    inside = inside._replace(rows=np.take_along_axis(members, inside.rows, 1))
    improved = nearest.PrunedIndex(train).improve(inside, new, None)

    def recall(near):
        return (near.rows[:, :, None] == np.argsort(-cosines)[:, None, :5]).any(1).mean()

    assert recall(inside) < 0.7
    assert recall(improved) > 0.95
    np.testing.assert_allclose(improved.closeness, np.take_along_axis(cosines, improved.rows, 1), atol=1e-6)
