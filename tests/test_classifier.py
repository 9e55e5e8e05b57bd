import pickle
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import htc_gym
from htc_gym import HTCClassifier, InputError, Taxonomy
from tests.helpers import SHOP, shop_rows

TEXTS, LABELS = zip(*((row["text"], row["labels"]) for row in shop_rows(50)), strict=True)
QUICK = {"rl_epochs": 1}


def test_fifty_documents_fit_save_and_load(tmp_path):
    model = HTCClassifier(seed=0).fit(TEXTS, [[f"Shop > {label}" for label in row] for row in LABELS])
    new = ["mud lace hike", "beach toe summer"]
    assert model.predict(new) == [["Shop", "Shop > boots"], ["Shop", "Shop > sandals"]]
    assert model.predict([]) == []
    model.save(tmp_path / "run")
    assert htc_gym.load(tmp_path / "run").predict_scores(new) == model.predict_scores(new)
    with pytest.raises(InputError, match="already exists"):
        model.save(tmp_path / "run")


def test_it_takes_sparse_vectors_in_a_pipeline():
    pipeline = clone(make_pipeline(TfidfVectorizer(), HTCClassifier(taxonomy=Taxonomy(SHOP), settings=QUICK)))
    assert pipeline.fit(TEXTS, LABELS).score(["mud lace hike", "peg camp pole"], ["boots", "tents"]) == 1


def test_a_run_loads_without_importing_its_reward(tmp_path, monkeypatch):
    (tmp_path / "my_reward.py").write_text("def score(placed, gold):\n    return (placed & gold).sum(1)\n")
    monkeypatch.chdir(tmp_path)
    model = HTCClassifier(reward="my_reward:score", settings=QUICK).fit(TEXTS, LABELS)
    model.save("run")
    del sys.modules["my_reward"]
    assert htc_gym.load("run").predict(TEXTS) == model.predict(TEXTS)
    assert "my_reward" not in sys.modules


def test_a_lambda_is_a_reward(tmp_path):
    model = HTCClassifier(
        reward=lambda placed, gold: placed.sum(1), settings={"rl_learning_rate": 0.05, "rl_epochs": 6}
    ).fit(TEXTS, LABELS)
    model.save(tmp_path)
    assert htc_gym.load(tmp_path).predict(["mud"]) == [["boots", "sandals", "tents"]]


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        ("one text", ["a"], "single text in a list"),
        (["a", {}], ["a", "b"], "document 1"),
        (["a"], ["a", "b"], "1 documents and 2"),
    ],
)
def test_bad_arguments_are_named(texts, labels, message):
    with pytest.raises(InputError, match=message):
        HTCClassifier().fit(texts, labels)


FLAT = {"agent": "flat", "settings": {"epochs": 6, "document_size": 32}}
PATHS = {"sandals": ["Shoes", "Other"], "boots": ["Shoes"], "tents": ["Camping", "Other"]}
RAGGED = [PATHS[row[0]] for row in LABELS]
PADDED = [[*row, ""][:2] for row in RAGGED]


@pytest.mark.parametrize(
    "labels",
    [
        PADDED,
        np.array(PADDED),
        pd.DataFrame(PADDED).replace("", None),
        np.array(PADDED)[:, None],
        pd.Series(map(" > ".join, RAGGED)),
    ],
    ids=["padded", "array", "frame", "three-dimensional", "series"],
)
def test_hiclass_levels_are_paths(labels):
    model = HTCClassifier(**FLAT).fit(pd.Series(TEXTS, index=range(50, 0, -1)), labels)
    assert model.classes_.tolist() == ["Camping", "Camping > Other", "Shoes", "Shoes > Other"]
    assert model.predict(["mud lace hike"]) == [["Shoes"]]
    assert model.score(TEXTS, labels) > 0.85


@pytest.mark.parametrize(
    ("rows", "levels", "classes"),
    [
        ([["A", "x"], ["A"], ["B", "y"]], None, ["A", "A > x", "B", "B > y"]),
        ([["A", "x"], ["A"], ["B", "y"]], False, ["A", "B", "x", "y"]),
        ([["a", "b"], ["b"], ["c", "a"]], None, ["a", "b", "c"]),
        ([["a", "b"], ["b"], ["b"]], True, ["a", "a > b", "b"]),
        (["01", 2, "NA | None"], None, ["01", "2", "NA", "None"]),
        (np.array([[1, 0], [1, 1], [0, 1]]), None, ["0", "1"]),
    ],
)
def test_ragged_rows_are_levels_or_separate_labels(rows, levels, classes):
    assert HTCClassifier(agent="random", levels=levels).fit(TEXTS[:3], rows).classes_.tolist() == classes


def test_predict_proba_covers_every_label_and_agrees_with_the_predictions():
    model = HTCClassifier(taxonomy=nx.DiGraph(SHOP[2:]), settings=QUICK).fit(TEXTS, LABELS)
    new = pd.Series(["mud lace hike", None, "peg camp"])
    probabilities = pd.DataFrame(model.predict_proba(new), columns=model.classes_)
    assert probabilities.shape == (3, 5)
    assert probabilities["boots"][0] > 0.5 > probabilities["tents"][0]
    assert (probabilities["boots"] <= probabilities[["shoes", "outdoor"]].min(axis=1)).all()
    for row, scores in enumerate(model.predict_scores(new)):
        assert probabilities.loc[row, list(scores)].to_dict() == scores
    assert pickle.loads(pickle.dumps(model)).predict(new) == model.predict(new)


def test_grid_search_works_though_a_fold_has_a_label_of_its_own():
    grid = {"agent": ["random", "flat"]}
    search = GridSearchCV(HTCClassifier(**FLAT), grid, cv=2, error_score="raise").fit(TEXTS, [["lone"], *LABELS[1:]])
    assert search.best_params_ == {"agent": "flat"}
