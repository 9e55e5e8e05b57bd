import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htc_gym import HTCClassifier, InputError, Taxonomy, load
from htc_gym.io.documents.feedback import read_label_map
from htc_gym.model.record import LabelRecord
from htc_gym.taxonomy import indicator
from htc_gym.training.remap_labels import LabelChanges, remap_record
from tests.garden import EDGES, GARDEN, NAMES, deepest, garden_texts, write_taxonomy
from tests.helpers import refuse, succeed

# Spades get a new id, hoses move under a new label, roses and herbs merge, and trees split.
NEW = Taxonomy(
    [("", "T"), ("", "P"), ("", "W"), ("T", "dig"), ("W", "t2"), ("P", "bed"), ("P", "oak"), ("P", "birch")],
    NAMES | {"W": "Water", "dig": "Diggers", "bed": "Bedding", "oak": "Oak", "birch": "Birch"},
)
MAP = "old,new\nSpades,dig\np1,bed\np2,Bedding\np3,oak\np3,birch\n"


@pytest.fixture(scope="module")
def model():
    texts, labels = garden_texts(60)
    closed = [[row[0][0].upper(), *row] for row in labels]
    return HTCClassifier(taxonomy=GARDEN).fit(texts, closed).update(["a kneeler", "a shed"], ["t1", "p3"])


def test_every_kind_of_change_is_followed_and_printed(model, tmp_path):
    model.save(tmp_path / "run")
    (tmp_path / "map.csv").write_text(MAP)
    arguments = ["update", tmp_path / "run", "--taxonomy", write_taxonomy(tmp_path / "new.tsv", NEW)]
    refuse("4 label(s) with documents are not in the new taxonomy: 't1'", *arguments, "--out", tmp_path / "second")
    lines = succeed(*arguments, "--map", tmp_path / "map.csv", "--out", tmp_path / "second").stdout.splitlines()
    assert lines[:6] == [
        "renamed: Tools > Spades (t1) -> Tools > Diggers (dig), 13 document(s)",
        "moved: Tools > Hoses (t2) -> Water > Hoses (t2), 12 document(s)",
        "merged: Plants > Roses (p1) -> Plants > Bedding (bed), 12 document(s)",
        "merged: Plants > Herbs (p2) -> Plants > Bedding (bed), 12 document(s)",
        "split: Plants > Trees (p3) -> Plants > Oak (oak) | Plants > Birch (birch), 13 document(s)",
        "added: Water (W)",
    ]
    new = load(tmp_path / "second")
    texts = ["trench shaft", "nozzle reel", "petal bouquet", "pesto sprig", "oak trunk acorn", "birch trunk acorn"]
    assert deepest(new.predict(texts)) == [["dig"], ["t2"], ["bed"], ["bed"], ["oak"], ["birch"]]
    assert new.predict(["nozzle reel"]) == [["W", "t2"]]
    kneeler, shed = new.predict_scores(["a kneeler", "a shed"])
    assert (kneeler, shed["P"]) == ({"T": 1, "dig": 1}, 1)
    assert json.loads(succeed("evaluate", tmp_path / "second", "--split", "dev", "--json").stdout)["samples_f1"] == 1


def test_a_removed_label_leaves_its_documents_to_its_parent_or_unlabelled(model):
    without = GARDEN.with_edges([edge for edge in EDGES if edge[1] in ("P", "p1", "p2")])
    new = model.update(taxonomy=without, mapping={"p3": None, "t1": None, "t2": [], "T": None})
    assert new.predict(["oak acorn trunk", "a shed"]) == [["P"], ["P"]]
    assert new._model.documents.corpus.unlabelled == 25


def test_an_added_label_needs_no_map_and_no_documents(model):
    more = GARDEN.with_edges([*EDGES, ("T", "wheelbarrows")])
    assert model.update(taxonomy=more).predict(["wheelbarrows"]) == [["T", "wheelbarrows"]]


def test_new_documents_guide_a_split(model):
    split = GARDEN.with_edges([*EDGES[:-1], ("P", "x"), ("P", "y")])
    new = model.update(["acorn", "birch"], ["x", "y"], taxonomy=split, mapping={"p3": ["x", "y"]})
    assert deepest(new.predict(["oak acorn trunk", "oak birch trunk"])) == [["x"], ["y"]]


def test_labels_below_a_renamed_path_follow_it():
    old, new = (Taxonomy.from_paths([f"{top} > Boots > Long", "Bags"]) for top in ("Shoes", "Footwear"))
    changes = LabelChanges(old, new, {"Shoes": "Footwear"}, np.ones(4, bool))
    assert changes.renamed()["Shoes > Boots > Long"] == "Footwear > Boots > Long"


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"p9": "bed"}, "in the old taxonomy, unknown label 'p9'"),
        ({"p1": "beds"}, "in the new taxonomy, unknown label 'beds'"),
        ({"p1": ["bed", None]}, "both removed and mapped"),
        ([("p1", "bed")], "a map is a file or a dict"),
    ],
)
def test_a_bad_map_is_refused(mapping, message):
    with pytest.raises(InputError, match=message):
        LabelChanges(GARDEN, NEW, mapping, np.zeros(len(GARDEN), bool))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("map.csv", "\ufeffNew;Old;Note\r\nb;a;why\r\n;c;gone\r\n\r\n"),
        ("map.tsv", "old\tnew\na\tb\nc\n"),
        ("map.jsonl", '{"old": "a", "new": ["b"]}\n{"old": "c", "new": null}'),
    ],
)
def test_maps_as_people_save_them(name, content, tmp_path):
    (tmp_path / name).write_bytes(content.encode())
    assert [row[1:] for row in read_label_map(tmp_path / name)] == [("a", "b"), ("c", "")]


def test_a_map_without_its_columns_is_refused(tmp_path):
    (tmp_path / "map.csv").write_text("from,to\na,b\n")
    with pytest.raises(InputError, match="needs the columns old and new"):
        read_label_map(tmp_path / "map.csv")


@given(st.sampled_from(["t1", "t2", "p1", "p2", "p3"]), st.sets(st.sampled_from(GARDEN.labels)))
def test_answers_that_were_true_stay_true(leaf, asked):
    mapping = {"t1": "dig", "p1": "bed", "p2": "bed", "p3": ["oak", "birch"]}
    changes, truth = LabelChanges(GARDEN, NEW, mapping, np.ones(len(GARDEN), bool)), {leaf, leaf[0].upper()}
    yes, no = (indicator([[GARDEN.index[one] for one in part]], len(GARDEN)) for part in (asked & truth, asked - truth))
    said = LabelRecord.of(np.zeros(1, np.uint64), GARDEN.close(yes), no=no, complete=False)
    verdicts = remap_record(said, changes).verdicts(0, NEW)
    for successor in changes.successors[GARDEN.index[leaf]]:
        applies = NEW.lineage[[successor]].toarray()[0]
        assert not (applies & (verdicts == -1)).any()
        # A yes about a parent alone cannot know that a child has since moved away.
        assert (leaf == "t2" and leaf not in asked) or not (~applies & (verdicts == 1)).any()
