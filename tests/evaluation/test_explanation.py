import json

import pytest

from tests.helpers import succeed


def test_explain_walks_the_episode_that_predict_plays(shop_run):
    found = json.loads(succeed("explain", shop_run, "lace mud hike", "--json").stdout)
    placed = [label for step in found["steps"] for label in [step["chosen"], *step["ancestors"]]]
    assert (set(placed[:-1]), placed[-1]) == (set(found["scores"]), None)
    assert set(found["scores"]) == {"shoes", "outdoor", "boots"}
    assert all(step["choices"][0]["label"] == step["chosen"] for step in found["steps"])
    assert sum(choice["probability"] for choice in found["steps"][0]["choices"]) == pytest.approx(1)
    text = succeed("explain", shop_run, "lace mud hike").stdout
    assert "min_labels rules out STOP" in text
    assert "It stopped because STOP was likelier than the best label left" in text


def test_explain_names_the_limit_that_ended_an_episode(shop, tmp_path):
    succeed("train", shop, "--out", tmp_path, "--agent", "svm", "--set", "max_labels=1")
    assert "would pass max_labels=1" in succeed("explain", tmp_path, "pole peg").stdout
