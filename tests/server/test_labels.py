import htc_gym
from htc_gym.server.labels import Labels


def test_search_finds_one_of_40000_labels():
    edges = [(f"g{number % 200}", f"n{number}") for number in range(40_000)]
    names = {"n7": "Crème brûlée", "n8": "Creme", "n9": "Sour cream and crème", "g7": "Desserts"}
    labels = Labels(htc_gym.Taxonomy(edges, names, descriptions={"n7": "A custard"}, synonyms={"n10": ["Burnt cream"]}))
    assert labels.search("CREME", None, 5) == (["n8", "n7", "n9"], 3)
    assert [labels.search(query, None, 1)[0] for query in ("brul cre", "burnt", "n3999")] == [
        ["n7"],
        ["n10"],
        ["n3999"],
    ]
    assert (labels.search("creme", "Desserts", 5), labels.search("", None, 5)[1]) == ((["n7"], 1), 200)
    assert labels.search("", "g7", 2) == (["n7", "n207"], 200)
    assert [labels.describe("n7")[key] for key in ("path", "description")] == [["Desserts"], "A custard"]


def test_the_tree_has_each_label_once_with_the_question_and_the_answers():
    labels = Labels(htc_gym.Taxonomy([("", "a"), ("", "b"), ("a", "x"), ("b", "x"), ("b", "y"), ("", "c"), ("c", "z")]))
    tree = labels.tree({"b": 0.9, "x": 0.6}, {"y": False}, "z")
    assert [(node["id"], node["depth"], node["score"], node["answer"]) for node in tree] == [
        ("b", 0, 0.9, None),
        ("x", 1, 0.6, None),
        ("y", 1, None, "no"),
        ("c", 0, None, None),
        ("z", 1, None, None),
    ]
