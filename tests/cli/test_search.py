import json
from pathlib import Path

import pytest

import htc_gym
from tests.helpers import refuse, shop_rows, succeed, write_corpus, write_model

RECIPE = Path(__file__).parents[2] / "agents" / "token-vs-sequence.toml"


@pytest.mark.slow
def test_dev_chooses_over_seeds_and_a_second_call_trains_only_what_is_new(shop, tmp_path):
    command = ["search", shop, "--out", tmp_path, "--agent", "flat", "--set", "epochs=3", "--grid", "seed=0,1"]
    succeed(*command, "--grid", "learning_rate=1e-9")
    result = succeed(*command, "--grid", "learning_rate=1e-9,0.02")
    assert result.stderr.count("is finished already") == 2
    found = json.loads((tmp_path / "search.json").read_text())
    (best,) = found["best"]
    assert (best["point"], len(best["runs"]), len(found["trials"])) == ({"learning_rate": 0.02}, 2, 4)
    tests = [
        json.loads((tmp_path / name / "run.json").read_text())["results"]["test"]["macro_f1"] for name in best["runs"]
    ]
    assert best["test"]["mean"]["macro_f1"] == sum(tests) / 2
    assert not any("test" in trial for trial in found["trials"])


def test_the_study_runs_on_electra_and_reports_the_overlap_that_cannot_be(tmp_path):
    scale = {"sandals": "entailment", "boots": "neutral", "tents": "contradiction"}
    rows = [row | {"text_pair": "w1", "labels": [scale[row["labels"][0]]]} for row in shop_rows(30)]
    data = write_corpus(tmp_path / "nli", [("", label) for label in scale.values()], train=rows)
    model = write_model(tmp_path / "electra", "Electra")
    grid = [
        f"encoder=token:{model},sequence:{model}",
        "encoder_options.overlap=250,300",
        "encoder_options.learning_rate=1e-3",
        "batch_size=12",
    ]
    flags = ["--config", RECIPE, "--set", f"data={data}", "--set", "epochs=1", *(f"--grid={axis}" for axis in grid)]
    result = succeed("search", "HTC-XNLI-v0", "--out", tmp_path / "out", *flags)
    assert result.stderr.count("an overlap of 300 leaves no room") == 2
    assert result.stdout.split()[:3] == ["Accuracy", "Kappa", "SMD"]
    assert len(json.loads((tmp_path / "out" / "search.json").read_text())["best"]) == 2
    (token_run, _) = sorted((tmp_path / "out").glob("*/run.json"), key=lambda run: "token:" not in run.read_text())
    assert htc_gym.load(token_run.parent).settings["encoder_options"]["combine"] == "mean-label"


def test_a_bad_grid_trains_nothing(shop, tmp_path):
    refuse("nothing to search", "search", shop, "--out", tmp_path / "out")
    refuse("batch_size=0", "search", shop, "--out", tmp_path / "out", "--grid", "batch_size=8,0")
    assert not (tmp_path / "out").exists()
