import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htc_gym import InputError, Taxonomy
from htc_gym.taxonomy import UnknownLabel, indicator
from tests.helpers import SHOP, label_sets, refuse, taxonomies, with_ancestors
from tests.io.reading import CASES


def test_labels_keep_the_order_of_the_child_column():
    taxonomy = Taxonomy([("b", "z"), (None, "b"), ("top", "a")])
    assert taxonomy.labels == ["z", "b", "top", "a"]
    assert taxonomy.levels.tolist() == [2, 1, 1, 2]
    assert taxonomy.is_tree
    assert not Taxonomy(SHOP).is_tree


def test_depth_is_the_longest_path():
    assert Taxonomy([("a", "b"), ("b", "c"), ("a", "c")]).depth == 3


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([("", "a"), ("a", "b"), ("b", "a")], "cycle: a -> b -> a"),
        ([("", "x"), ("a", "a")], "cycle: a -> a"),
        ([], "no labels"),
        ([("a", " ")], "empty id"),
    ],
)
def test_a_bad_taxonomy_is_refused(edges, message):
    with pytest.raises(InputError, match=message):
        Taxonomy(edges)


def test_paths_make_a_naturally_sorted_tree():
    taxonomy = Taxonomy.from_paths(["Shoes > Other", "Bags  >  Other", "item10", "item2", ">50K"])
    assert taxonomy.labels == [">50K", "Bags", "Bags > Other", "item2", "item10", "Shoes", "Shoes > Other"]
    assert taxonomy.names[2] == "Other"


def test_find_takes_ids_paths_and_either_unicode_form():
    taxonomy = Taxonomy([*SHOP, ("", "caf\u00e9")])
    assert taxonomy.find(" outdoor > boots ") == taxonomy.find("boots") == 3
    assert taxonomy.find("cafe\u0301") == 5
    with pytest.raises(InputError, match="unknown label 'shoes > tents'"):
        taxonomy.find("shoes > tents")
    with pytest.raises(InputError, match="Did you mean 'boots'"):
        taxonomy.find("Bots")


@given(taxonomies(), st.data())
def test_close_adds_exactly_the_ancestors(taxonomy, data):
    [labels] = data.draw(label_sets(taxonomy, 1))
    closed = taxonomy.close(indicator([labels], len(taxonomy))).indices
    assert {taxonomy.labels[i] for i in closed} == with_ancestors(taxonomy, [taxonomy.labels[i] for i in labels])


@given(taxonomies())
def test_a_capped_score_is_the_least_in_its_lineage(taxonomy):
    scores = np.random.default_rng(0).random((1, len(taxonomy)))
    expected = [min(scores[0, taxonomy.index[a]] for a in with_ancestors(taxonomy, [b])) for b in taxonomy.labels]
    assert taxonomy.cap_by_parents(scores)[0].tolist() == expected


def test_a_code_without_its_leading_zero_is_an_error_that_names_the_code():
    refuse("Did you mean '0110'?", "inspect", CASES / "zero-docs.csv", "--taxonomy", CASES / "zero-tax.csv")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("1.1", "'01.10'"), ("1,1", "'01.10'"), ("2", "'02.00' or '002'"), ("110.0", "'0110'"), ("1.13", "'1.11'")],
)
def test_the_hint_names_the_codes_of_the_same_value(typed, meant):
    taxonomy = Taxonomy(("", code) for code in ["1.11", "01.10", "02.00", "002", "0110", "1100"])
    with pytest.raises(UnknownLabel, match=rf"Did you mean {meant}\?"):
        taxonomy.find(typed)
