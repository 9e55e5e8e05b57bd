"""The runs and corpus folders that the release of format 2 stored."""

import json
import shutil
from pathlib import Path

import pytest

import htc_gym
from htc_gym.evidence.signals import SIGNALS
from htc_gym.runs.folder import read_run
from tests.helpers import succeed
from tests.runs.stored import corpus_summary, new_documents, predictions

STORED = Path(__file__).with_name("format-2")
EXPECTED = json.loads((STORED / "expected.json").read_text(encoding="utf-8"))


@pytest.fixture(autouse=True)
def _beside_the_runs(monkeypatch):
    monkeypatch.chdir(STORED)  # The runs name their model and their data by relative paths.


@pytest.mark.parametrize("name", EXPECTED["corpora"])
def test_a_corpus_folder_opens_whole(name):
    assert corpus_summary(Path(name)) == EXPECTED["corpora"][name]


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_a_run_predicts_what_it_always_did_even_when_saved_again(name, tmp_path):
    htc_gym.load(name, device="cpu").save(tmp_path / name)
    for run in (Path(name), tmp_path / name):
        assert predictions(run) == [pytest.approx(scores, abs=5e-4) for scores in EXPECTED["runs"][name]]


@pytest.mark.parametrize("name", ["default", "siblings", "hard-negatives", "table", "ask", "ask-rule"])
def test_a_run_scores_on_its_own_data_what_it_did_when_trained(name):
    stored = read_run(Path(name)).results.test
    found = json.loads(succeed("evaluate", name, "--json", "--device", "cpu").stdout)
    assert {key: found[key] for key in stored} == pytest.approx(stored, abs=2e-3)


@pytest.mark.parametrize("name", ["default", "siblings", "hard-negatives", "table", "ask", "no-labels", "updated"])
def test_a_run_can_be_updated_without_its_data(name, tmp_path, monkeypatch):
    new = STORED / (new_documents(Path(name)) if name == "table" else "texts/test.jsonl")
    shutil.copytree(name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    succeed("update", name, new, "--out", "next", "--device", "cpu")
    updated = read_run(Path("next"))
    assert updated.documents
    is_scored = name not in ("no-labels", "siblings")  # The one has no test split, and the other was refitted.
    assert ("mrr" in updated.results.test) == is_scored


def test_what_a_person_said_still_overrules_the_model():
    texts = Path("new.txt").read_text(encoding="utf-8").splitlines()[:2]
    corrected, answered = htc_gym.load("updated", device="cpu").update(["w5 w5"], [["b2"]]).predict_scores(texts)
    assert corrected == {"d": 1, "d2": 1}
    assert "b" not in answered


def test_an_unfinished_run_resumes(tmp_path, monkeypatch):
    for name in ("unfinished", "texts"):
        shutil.copytree(name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert "Resuming after policy gradient" in succeed("train", "texts", "--out", "unfinished", "--resume").stderr
    finished, default = (read_run(run).results.test for run in (Path("unfinished"), STORED / "default"))
    assert finished["samples_f1"] == pytest.approx(default["samples_f1"], abs=0.1)


def test_every_signal_is_in_a_stored_run():
    """A new signal needs a stored run of its own when it is released."""
    stored = {signal for name in EXPECTED["runs"] for signal in read_run(Path(name)).encoder["signals"]}
    unreleased = {"label_weights", "meanings"}
    assert stored == {signal.name for signal in SIGNALS} - unreleased
