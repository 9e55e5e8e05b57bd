import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htc_gym import Taxonomy
from htc_gym.server.labels import Labels
from htc_gym.server.search import LabelSearch
from htc_gym.taxonomy import leaves

DAG = Labels(Taxonomy([("", "a"), ("", "b"), ("a", "x"), ("b", "x"), ("b", "y"), ("", "c"), ("c", "z")]))
NAMES = {
    "3331": "Machinery",
    "33312": "Construction Machinery Manufacturing",
    "333120": "Construction Machinery Manufacturing",
    "3118": "Bread and Bakery Products",
    "311811": "Retail Bakeries",
    "311812": "Retail Bakehouses",
    "238220": "Plumbing Contractors",
    "111339": "Plums",
}
EDGES = [("3331", "33312"), ("33312", "333120"), ("3118", "311811"), ("3118", "311812"), ("", "238220"), ("", "111339")]
INDUSTRIES = Taxonomy(EDGES, NAMES, descriptions={"333120": "Bulldozers and cranes", "111339": "For bakeries"})


def searching(taxonomy):
    search = LabelSearch(taxonomy)
    return lambda query, under=None, count=5, scores=None: search.find(query, under, count, leaves(taxonomy), scores)


def test_search_finds_one_of_40000_labels():
    edges = [(f"g{number % 200}", f"n{number}") for number in range(40_000)]
    names = {"n7": "Crème brûlée", "n8": "Creme", "n9": "Sour cream and crème", "g7": "Desserts"}
    find = searching(Taxonomy(edges, names, synonyms={"n10": ["Burnt cream"]}))
    assert find("CREME") == (["n8", "n7", "n9"], 3)
    assert [find(query, count=1)[0] for query in ("brul cre", "burnt", "n3999")] == [["n7"], ["n10"], ["n3999"]]
    assert (find("creme", "Desserts"), find("")[1]) == ((["n7"], 1), 200)
    assert find("", "g7", 2) == (["n7", "n207"], 200)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("construction machinery", ["333120", "33312"]),
        ("Construction Machinery Manufacturing", ["333120", "33312"]),
        ("33312", ["333120", "33312"]),
        ("333121", []),
        ("plumber", ["238220", "111339"]),
        ("bakery", ["311811", "311812", "3118", "111339"]),
        ("bulldozer", ["333120"]),
    ],
)
def test_search_leads_with_labels_to_file_under_and_knows_word_forms_and_descriptions(query, expected):
    assert searching(INDUSTRIES)(query)[0] == expected


def test_of_equal_matches_the_documents_likeliest_comes_first():
    scores = np.array([label == "311812" for label in INDUSTRIES.labels], float)
    find = searching(INDUSTRIES)
    assert (find("retail")[0], find("retail", scores=scores)[0]) == (["311811", "311812"], ["311812", "311811"])


def test_a_code_is_shown_unless_it_only_repeats_the_name():
    assert Labels(Taxonomy([("", "10")], {"10": "0"})).code("10") == "10"
    assert Labels(Taxonomy.from_paths(["Shoes > Boots"])).code("Shoes > Boots") is None


def test_removing_a_label_removes_the_ancestors_that_only_it_brought():
    scores = DAG.closed(["x", "y", "z"])
    assert list(DAG.without_label(scores, "x", [])) == list(DAG.closed(["y", "z"]))
    assert list(DAG.without_label(scores, "b", [])) == ["c", "z"]
    assert list(DAG.without_label(scores, "b", ["a", "y"])) == ["a", "c", "z"]


@given(st.lists(st.tuples(st.sampled_from(DAG.taxonomy.labels), st.booleans())))
def test_after_any_edits_the_labels_have_their_ancestors_and_the_tree_shows_exactly_them(edits):
    scores = {}
    for label, applies in edits:
        scores = DAG.with_label(scores, label) if applies else DAG.without_label(scores, label, [])
        assert (label in scores, scores) == (applies, DAG.closed(scores))
    tree = DAG.tree(scores, dict(edits), None)
    assert sorted(node.label for node in tree if node.score is not None) == sorted(scores)
    assert all(node.answer in (None, "yes" if node.label in scores else "no") for node in tree)


def test_the_tree_has_each_label_once_with_the_question_and_the_answers():
    assert DAG.tree({"b": 0.9, "x": 0.6}, {"y": False}, "z") == [
        ("b", 0, 0.9, None),
        ("x", 1, 0.6, None),
        ("y", 1, None, "no"),
        ("c", 0, None, None),
        ("z", 1, None, None),
    ]
