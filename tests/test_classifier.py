import sys

import pytest
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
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
        (["a", None], ["a", "b"], "document 1"),
        (["a"], ["a", "b"], "1 documents and 2"),
    ],
)
def test_bad_arguments_are_named(texts, labels, message):
    with pytest.raises(InputError, match=message):
        HTCClassifier().fit(texts, labels)
