import json

import numpy as np
import pytest

from htc_gym import HTCClassifier, InputError, Taxonomy, load
from tests.garden import GARDEN, deepest, garden_texts, write_taxonomy
from tests.helpers import refuse, succeed, write_jsonl

BY_EACH_PART = {"two hoses": "t2", "good for digging": "t1", "fresh thyme": "p2", "a birchwood": "p3"}


@pytest.mark.parametrize("among_siblings", [False, True])
def test_names_descriptions_synonyms_and_parts_of_words_are_matched(among_siblings, tmp_path):
    settings = {"encoder_options": {"among_siblings": among_siblings, "shortlist": 3}}
    model = HTCClassifier(taxonomy=GARDEN, settings=settings).fit([])
    assert deepest(model.predict(BY_EACH_PART)) == [[label] for label in BY_EACH_PART.values()]
    probabilities = model.predict_proba([*BY_EACH_PART, ""])
    assert (probabilities[:-1] > 0).all()
    assert not probabilities[-1].any()
    assert np.array_equal(probabilities, GARDEN.cap_by_parents(probabilities))
    model.save(tmp_path / "run")
    assert np.array_equal(load(tmp_path / "run").predict_proba([*BY_EACH_PART, ""]), probabilities)


def test_a_label_is_told_from_its_namesake_by_its_branch():
    model = HTCClassifier(taxonomy={"Kitchen": ["Knives", "Pans"], "Camping": ["Tents"]}).fit([])
    twins = Taxonomy.from_nodes([("Kitchen",), ("Kitchen", "Knives"), ("Camping",), ("Camping", "Knives")])
    assert model.predict(["knives"]) == [["Kitchen", "Knives"]]
    assert HTCClassifier(taxonomy=twins).fit([]).predict(["camping knives"]) == [["Camping", "Camping > Knives"]]


def test_unlabelled_texts_teach_new_words_and_priors():
    alone = HTCClassifier(taxonomy=GARDEN).fit([])
    taught = HTCClassifier(taxonomy=GARDEN).fit(garden_texts(200)[0])
    leaves = [GARDEN.index[label] for label in ("t1", "t2", "p1", "p2", "p3")]
    unheard = ["shaft", "nozzle reel", "petal bouquet", "pesto sprig", "acorn trunk"]
    assert taught.predict_proba(unheard)[:, leaves].argmax(1).tolist() == [0, 1, 2, 3, 4]
    assert alone.predict_proba(unheard)[:, leaves].argmax(1).tolist() != [0, 1, 2, 3, 4]
    skewed = HTCClassifier(taxonomy=GARDEN).fit(garden_texts(100, labels=["p3"])[0])
    assert skewed.predict_proba(["zzz"])[0, leaves].argmax() == 4


@pytest.mark.slow
@pytest.mark.parametrize(("count", "among_siblings"), [(3, False), (40, False), (40, True), (260, False), (260, True)])
def test_a_label_with_no_documents_is_still_predicted(count, among_siblings):
    texts, labels = garden_texts(count, labels=["t1", "t2", "p1", "p2"])
    settings = {"encoder_options": {"among_siblings": among_siblings}}
    model = HTCClassifier(taxonomy=GARDEN, settings=settings).fit([*texts, "not labelled"], [*labels, None])
    assert deepest(model.predict(["oak and birch trees"])) == [["p3"]]


def test_a_sentence_encoder_is_matched_too(bert):
    taxonomy = Taxonomy([("", "a"), ("", "b")], {"a": "w1", "b": "w2"}, None, {"a": "mud"}, {"b": ["strap"]})
    model = HTCClassifier(taxonomy=taxonomy, encoder=f"evidence:{bert}").fit(["mud w3", "strap w4"])
    assert model.predict(["strap", "w1 mud"]) == [["b"], ["a"]]
    assert model.update(["w7 w8"], ["a"]).predict(["w8 w7"]) == [["a"]]


def test_a_model_with_no_labels_can_review():
    model = HTCClassifier(taxonomy=GARDEN).fit([])
    assert model.review(["something"], lambda _, label: label in ("P", "p1")) == [["P", "p1"]]


@pytest.mark.parametrize("name", [None, "texts.txt", "texts.csv", "texts.jsonl"])
def test_the_command_says_what_it_cannot_know(name, tmp_path):
    texts, data = garden_texts(30)[0], [tmp_path / name] if name else []
    if name == "texts.jsonl":
        write_jsonl(data[0], [{"text": text} for text in texts])
    elif name:
        header, extra = ("id,text,status\n", "{},{},open\n") if name.endswith("csv") else ("", "{1}\n")
        data[0].write_text(header + "".join(extra.format(*row) for row in enumerate(texts)))
    taxonomy = write_taxonomy(tmp_path / "garden.tsv")
    result = succeed("train", *data, "--taxonomy", taxonomy, "--out", tmp_path / "run")
    assert "not calibrated" in result.stdout
    assert "F1" not in result.output
    assert "sentence encoder" in result.stderr
    assert ("none of its 30 document(s) has a label" in result.stderr) == bool(name)
    assert json.loads(succeed("predict", tmp_path / "run", stdin="a hose").stdout)["labels"] == ["T", "t2"]
    facts = json.loads(succeed("inspect", *data, "--taxonomy", taxonomy, "--json").stdout)
    assert (facts["documents"], facts["documents_unlabelled"]) == (0, 30 * bool(name))


def test_a_folder_with_only_held_out_documents_is_scored(tmp_path):
    write_taxonomy(tmp_path / "taxonomy.tsv")
    for seed, split in enumerate(("dev", "test")):
        rows = zip(*garden_texts(30, seed), strict=True)
        write_jsonl(tmp_path / f"{split}.jsonl", [{"text": text, "labels": labels} for text, labels in rows])
    result = succeed("train", tmp_path, "--out", tmp_path / "run")
    assert "Samples-F1" in result.stdout
    assert "not calibrated" not in result.stdout
    assert json.loads(succeed("evaluate", tmp_path / "run", "--json").stdout)["samples_f1"] > 0.9


def test_labels_under_an_odd_title_are_not_taken_for_unlabelled_texts(tmp_path):
    rows = "".join(f"{text},{labels[0]}\n" for text, labels in zip(*garden_texts(30), strict=True))
    (data := tmp_path / "data.csv").write_text("text,shelf\n" + rows)
    facts = succeed("inspect", data, "--taxonomy", write_taxonomy(tmp_path / "garden.tsv"), "--json").stdout
    assert json.loads(facts)["documents"] == 30


def test_what_needs_labels_says_so(tmp_path):
    taxonomy = write_taxonomy(tmp_path / "garden.tsv")
    arguments = ["train", "--taxonomy", taxonomy, "--out", tmp_path / "run"]
    refuse("which the svm agent needs", *arguments, "--agent", "svm")
    refuse("which the lsa encoder needs", *arguments, "--encoder", "lsa")
    refuse("give DATA, --taxonomy FILE, or both", "train", "--out", tmp_path / "run")
    with pytest.raises(InputError, match="Give labels or a taxonomy"):
        HTCClassifier().fit(["a text"])
    with pytest.raises(InputError, match="needs texts and a taxonomy"):
        HTCClassifier(taxonomy=GARDEN).fit(np.eye(3))
