"""Runs that the release of format 1 stored, for every agent and encoder."""

import json
import shutil
from pathlib import Path

import pytest

import htc_gym
from tests.helpers import succeed
from tests.runs.stored import released_scores

HERE = Path(__file__).parent
EVERY_KIND = HERE / "format-1-all"
RUNS = sorted(path.parent for path in HERE.glob("format-1*/*/run.json"))


def assert_predicts_as_released(run, released):
    expected = released_scores(released.parent, released.name)
    found = htc_gym.load(run, device="cpu").predict_scores(list(expected))
    assert found == [pytest.approx(scores, abs=2e-4) for scores in expected.values()]


@pytest.mark.parametrize("run", [run for run in RUNS if run.name != "oracle"], ids=lambda run: run.name)
def test_a_run_predicts_what_it_always_did_even_when_saved_again(run, monkeypatch, tmp_path):
    monkeypatch.chdir(run.parent)  # The runs name their model and their data by relative paths.
    assert_predicts_as_released(run, run)
    htc_gym.load(run, device="cpu").save(tmp_path)
    assert_predicts_as_released(tmp_path, run)


@pytest.mark.parametrize("name", ["oracle", "flat-evidence", "td-svm"])
def test_a_run_scores_on_its_own_data_what_it_did_when_trained(name, monkeypatch):
    monkeypatch.chdir(EVERY_KIND)
    stored = json.loads(Path(name, "run.json").read_text(encoding="utf-8"))["results"]["test"]
    found = json.loads(succeed("evaluate", name, "--json", "--device", "cpu").stdout)
    assert {key: found[key] for key in stored} == pytest.approx(stored)


def test_an_unfinished_run_resumes_to_the_model_that_the_release_would_have_made(monkeypatch, tmp_path):
    for name in ("unfinished", "shop"):
        shutil.copytree(EVERY_KIND / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert "Resuming after policy gradient" in succeed("train", "shop", "--out", "unfinished", "--resume").stderr
    assert_predicts_as_released("unfinished", EVERY_KIND / "unfinished")


def test_the_stored_runs_cover_every_released_agent_and_encoder():
    configs = [json.loads((run / "run.json").read_text(encoding="utf-8"))["config"] for run in RUNS]
    assert len({config["agent"] for config in configs}) == 14
    assert len({config["encoder"].partition(":")[0] for config in configs}) == 13  # `index` cannot be trained on.
