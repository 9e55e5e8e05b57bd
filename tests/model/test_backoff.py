import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from htc_gym.model.backoff import BackoffOrder, BackoffParams, assignable_labels, implying_labels, with_implied
from htc_gym.taxonomy import Taxonomy, indicator
from tests.helpers import SHOP, label_sets, taxonomies, with_ancestors


def slow_deepest(taxonomy, labels):
    above = {
        up for label in labels for up in with_ancestors(taxonomy, [taxonomy.labels[label]]) - {taxonomy.labels[label]}
    }
    return [label for label in labels if taxonomy.labels[label] not in above]


@st.composite
def scored(draw):
    """A taxonomy, and the closed label sets of three documents with chances that often tie."""
    taxonomy = draw(taxonomies())
    placed = taxonomy.close(indicator(draw(label_sets(taxonomy, 3)), len(taxonomy)))
    size, values = 3 * len(taxonomy), st.sampled_from([0.0, 0.3, 0.6, 0.85, 0.97, 1.0])
    probabilities = taxonomy.cap_by_parents(np.reshape(draw(st.lists(values, min_size=size, max_size=size)), (3, -1)))
    return taxonomy, sparse.csr_array((probabilities[placed.nonzero()], placed.indices, placed.indptr), placed.shape)


@given(st.data())
def test_the_deepest_labels_are_those_above_no_other(data):
    taxonomy = data.draw(taxonomies())
    sets = data.draw(label_sets(taxonomy, 2))
    found = taxonomy.deepest(indicator(sets, len(taxonomy)))
    assert [set(found[[row]].indices) for row in range(2)] == [set(slow_deepest(taxonomy, one)) for one in sets]


@given(scored(), st.sampled_from([0, 0.5, 4, 100]), st.sampled_from([0.5, 0.95]))
def test_a_document_keeps_the_closed_first_steps_that_are_worth_most(case, penalty, target):
    taxonomy, probabilities = case
    order = BackoffOrder.of(probabilities, taxonomy)
    for row, kept in enumerate(order.kept([BackoffParams(penalty, target)])[0]):
        steps, probability = order.labels[order.rows == row].tolist(), probabilities.toarray()[row]
        worths = []
        for count in range(len(steps) + 1):
            names = {taxonomy.labels[label] for label in steps[:count]}
            assert with_ancestors(taxonomy, names) == names
            shortfall = sum(target - probability[label] for label in slow_deepest(taxonomy, steps[:count]))
            worths.append(probability[steps[:count]].sum() - penalty * shortfall)
        assert worths[kept] >= max(worths) - 1e-9
        assert BackoffOrder.of(probabilities[[row]], taxonomy).kept([BackoffParams(penalty, target)])[0, 0] == kept


@given(scored())
def test_a_higher_price_never_adds_a_label(case):
    kept = BackoffOrder.of(case[1], case[0]).kept([BackoffParams(penalty, 0.9) for penalty in (0, 0.3, 1, 3, 10, 100)])
    assert (np.diff(kept, axis=0) <= 0).all()


def test_a_risk_that_is_not_worth_one_level_may_be_worth_four():
    taxonomy = Taxonomy.from_paths(["a > b > c > d > e"])
    probabilities = sparse.csr_array([[0.99, 0.99, 0.99, 0.99, 0.85], [0.99, 0.85, 0.85, 0.85, 0.85]])
    assert BackoffOrder.of(probabilities, taxonomy).kept([BackoffParams(10, 0.95)]).tolist() == [[4, 5]]


def test_documents_are_filed_under_leaves_and_wherever_gold_ends():
    taxonomy = Taxonomy(SHOP)
    gold = indicator([[taxonomy.index[label] for label in row] for row in (["outdoor", "tents"], ["shoes"])], 5)
    assert set(np.array(taxonomy.labels)[assignable_labels(taxonomy, [gold])]) == {"shoes", "sandals", "boots", "tents"}


def test_an_only_child_is_as_sure_as_a_parent_under_which_nothing_is_filed():
    taxonomy = Taxonomy.from_paths(["a > b > c", "d > e", "f > g", "f > h"])
    implying = implying_labels(taxonomy, assignable_labels(taxonomy, [indicator([[taxonomy.find("d")]], 8)]))
    probabilities = sparse.csr_array([[0.9, 0.8, 0.7, 0.9, 0.8, 0.9, 0.8, 0], [0.5, 0, 0, 0, 0, 0, 0, 0]])
    raised = with_implied(probabilities, implying).toarray().tolist()
    assert raised == [[0.9, 0.9, 0.9, 0.9, 0.8, 0.9, 0.8, 0], [0.5, 0, 0, 0, 0, 0, 0, 0]]
