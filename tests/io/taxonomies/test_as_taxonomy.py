import json

import gymnasium as gym
import networkx as nx
import pytest

from htc_gym import InputError
from htc_gym.io.taxonomies import as_taxonomy, read_taxonomy
from tests.helpers import SHOP, succeed
from tests.io.samples import PATHS, TAXONOMIES, TREE, save

DAG = {("", "a"), ("", "b"), ("a", "c"), ("b", "c"), ("c", "d"), ("", "e")}


@pytest.mark.parametrize("name", [*TAXONOMIES, TREE, PATHS], ids=lambda name: str(name)[:12])
def test_every_form_gives_the_same_tree(tmp_path, name):
    taxonomy = as_taxonomy(save(tmp_path, name, TAXONOMIES[name]) if isinstance(name, str) else name)
    assert taxonomy.names == ["Shoes", "Boots", "Other", "Bags", "Other"]
    assert [taxonomy.find(path) for path in PATHS] == [0, 1, 2, 3, 4]
    assert taxonomy.find("Boots") == 1
    with pytest.raises(InputError, match="could be"):
        taxonomy.find("Other")


@pytest.mark.parametrize(
    "given",
    [
        ("a.taxonomy", "Root\ta\tb\te\na\tc\nb\tc\nc\td\n"),
        ("a.txt", "a\tc\nb\tc\nc\td\ne\n"),
        ("a.txt", "Root e\na c\nb c\nc d\n"),
        ("a.csv", ",e\na,c\nb,c\nc,d\n"),
        ("a.csv", "source,target\nroot,e\na,c\nb,c\nc,d\n"),
        {"a": ["c"], "b": ["c"], "c": ["d"], "e": []},
        nx.DiGraph({"a": ["c"], "b": ["c"], "c": ["d"], "e": []}),
        [(None, "e"), ("a", "c"), ("b", "c"), ("c", "d")],
    ],
)
def test_edges_make_a_dag(tmp_path, given):
    assert set(as_taxonomy(save(tmp_path, *given) if isinstance(given, tuple) else given).edges) == DAG


def test_yaml_names_stay_as_typed_and_googles_ids_are_aliases(tmp_path):
    assert read_taxonomy(save(tmp_path, "a.yaml", "no: [01, 1.10, None, true]")).labels == [
        "no",
        "01",
        "1.10",
        "None",
        "true",
    ]
    assert read_taxonomy(save(tmp_path, "a.txt", TAXONOMIES["google.txt"])).find("5") == 4


@pytest.mark.parametrize(
    ("name", "content", "cycle"),
    [
        ("a.txt", "a\tb\nb\tc\nc\ta\n", "b -> c -> a -> b"),
        ("a.csv", "id,parent\n1,1\n", "1 -> 1"),
        ("a.json", '{"a": ["a"]}', "a -> a"),
    ],
)
def test_a_cycle_is_printed(tmp_path, name, content, cycle):
    with pytest.raises(InputError, match=f"{name}: the taxonomy has a cycle: {cycle}"):
        read_taxonomy(save(tmp_path, name, content))


@pytest.mark.parametrize(
    ("name", "labels", "is_tree"),
    [
        ("rcv1.taxonomy", 103, True),
        ("nyt.taxonomy", 166, True),
        ("yelp-categories.json", 1391, False),
        ("google-product-taxonomy.txt", 5595, True),
        ("iab-content-3.1.tsv", 704, True),
        ("bgc-hierarchy.txt", 152, True),
        ("edam-operation-edges.csv", 537, False),
    ],
)
def test_real_taxonomies_load_with_no_flags(real_data, name, labels, is_tree):
    facts = json.loads(succeed("inspect", "--taxonomy", real_data / "formats" / name, "--json").stdout)
    assert (facts["labels"], facts["is_tree"], facts["documents"]) == (labels, is_tree, 0)


def test_an_env_takes_a_graph(shop):
    env = gym.make(
        "HTC-HPO-v0", data=shop, taxonomy=nx.DiGraph([("all", "shoes"), ("all", "outdoor"), *SHOP[2:]]), encoder="index"
    )
    assert env.unwrapped.taxonomy.depth == 3
