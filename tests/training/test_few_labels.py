"""Scores claim no more than the labelled documents bear out."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from htc_gym import HTCClassifier, load
from tests.garden import EDGES, GARDEN, garden_texts
from tests.helpers import succeed

CASES = Path(__file__).with_name("cases")


def test_copies_that_disagree_share_the_score_and_go_to_review(tmp_path):
    succeed("train", CASES / "copies.csv", "--out", tmp_path / "run")
    new = "general assistant\nGeneral assistant (part time)\nward nurse\n"
    printed = succeed("predict", tmp_path / "run", "--top-k", 2, "--precision", 0.9, stdin=new).stdout
    copy, near_copy, clear = map(json.loads, printed.splitlines())
    for found in (copy, near_copy):
        assert found["top_scores"] == pytest.approx({"Retail": 11 / 20, "Kitchen": 9 / 20}, abs=0.05)
        assert found["review"]
    assert clear["top_scores"]["Nursing"] > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"among_siblings": True}, {"hard_negatives": True}])
@pytest.mark.parametrize("votes", [{"t1": 1, "p1": 1}, {"t1": 6, "t2": 2}, {"p1": 4, "p2": 3, "t2": 3}])
def test_any_vote_among_copies_is_kept(votes, options):
    texts, labels = garden_texts(300)
    for label, count in votes.items():
        texts += ["wooden kneeler"] * count
        labels += [[label]] * count
    model = HTCClassifier(taxonomy=GARDEN, settings={"encoder_options": options}).fit(texts, labels)
    assert "wooden kneeler" in model._model.documents.corpus.train.documents.texts
    scores = dict(zip(model.classes_, model.predict_proba(["Wooden kneeler"])[0], strict=True))
    for label, count in votes.items():
        assert scores[label] == pytest.approx(count / sum(votes.values()), abs=0.1)


def test_one_example_a_label_is_learned(tmp_path):
    succeed("train", CASES / "one-each.csv", "--out", tmp_path / "run")
    model = load(tmp_path / "run")
    with (CASES / "one-each.csv").open() as file:
        gold = {row["text"]: [row["label"]] for row in csv.DictReader(file)}
    learned = model._model.documents.corpus.train.documents.texts
    assert len(learned) == 19
    assert model.predict(learned) == [gold[text] for text in learned]


def test_one_vector_a_label_is_learned():
    vectors = np.c_[np.ones((30, 3)), np.eye(30)]
    model = HTCClassifier().fit(vectors, [f"k{row}" for row in range(30)])
    train = model._model.documents.corpus.train
    assert model.predict(train.documents.vectors) == [[model.classes_[label]] for label in train.gold.indices]


@pytest.mark.slow
@pytest.mark.parametrize("count", [60, 600])
@pytest.mark.parametrize("parts", [["x", "y"], ["x", "y", "z"]])
def test_parts_that_nothing_tells_apart_share_the_score(count, parts):
    texts, labels = garden_texts(count)
    rng = random.Random(0)
    texts = [f"{text} {rng.choice(['red', 'green', 'old', 'young'])}" for text in texts]
    split = GARDEN.with_edges([*EDGES[:-1], *(("P", part) for part in parts)])
    model = HTCClassifier(taxonomy=GARDEN).fit(texts, labels).update(taxonomy=split, mapping={"p3": parts})
    trees = [*texts[4::5][:10], *garden_texts(20, 3, ["p3"])[0], "old oak trunk"]
    scores = model.predict_proba(trees)
    assert scores[:, split.index["P"]].min() > 0.8
    assert scores[:, [split.index[part] for part in parts]] == pytest.approx(1 / len(parts), abs=0.2)


@pytest.mark.parametrize("agent", ["self-critical", "svm"])
def test_a_blank_text_gets_no_label_in_any_form(agent):
    model = HTCClassifier(taxonomy=GARDEN, agent=agent).fit(*garden_texts(40))
    texts = ["", float("nan"), None, " \n\u00a0", "--", "basil pesto"]
    expected = [[]] * 5 + [["P", "p2"]]
    assert model.predict(texts) == model.predict(pd.Series(texts)) == expected
    assert model.predict(texts, top_k=1) == [[]] * 5 + [["p2"]]
    assert model.predict(texts, threshold=0.001)[:5] == expected[:5]
    assert model.predict_proba(texts).any(1).tolist() == [False] * 5 + [True]
    if agent != "svm":
        assert model.review(texts, lambda row, label: None) == expected
