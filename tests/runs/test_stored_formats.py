"""The runs and corpus folders that the releases of formats 2 and 3 stored."""

import json
import shutil
from pathlib import Path

import pytest

import htc_gym
from htc_gym.evidence.signals import SIGNALS
from htc_gym.model.model import Model
from htc_gym.review.kept_answers import KeptAnswers
from htc_gym.runs.folder import read_run
from tests.helpers import succeed
from tests.runs.stored import STORED_IDENTITY, corpus_summary, history, new_documents, predictions

FORMATS = [Path(__file__).with_name(f"format-{version}") for version in (2, 3)]
EXPECTED = {folder: json.loads((folder / "expected.json").read_text(encoding="utf-8")) for folder in FORMATS}
RUNS = [(folder, name) for folder in FORMATS for name in EXPECTED[folder]["runs"]]


def name_of(value):
    return Path(value).name


@pytest.fixture(autouse=True, params=FORMATS, ids=name_of)
def stored(request, monkeypatch):
    monkeypatch.chdir(request.param)  # The runs name their model and their data by relative paths.
    return request.param


def test_a_corpus_folder_opens_whole(stored):
    assert {name: corpus_summary(Path(name)) for name in ("texts", "genes")} == EXPECTED[stored]["corpora"]


@pytest.mark.slow
@pytest.mark.parametrize(("stored", "name"), RUNS, indirect=["stored"], ids=name_of)
def test_a_run_predicts_what_it_always_did_even_when_saved_again(stored, name, tmp_path):
    htc_gym.load(name, device="cpu").save(tmp_path / name)
    for run in (Path(name), tmp_path / name):
        assert predictions(run) == [pytest.approx(scores, abs=5e-4) for scores in EXPECTED[stored]["runs"][name]]


@pytest.mark.parametrize("name", ["default", "siblings", "hard-negatives", "table", "ask", "ask-rule"])
def test_a_run_scores_on_its_own_data_what_it_did_when_trained(name):
    scores = read_run(Path(name)).results.test
    found = json.loads(succeed("evaluate", name, "--json", "--device", "cpu").stdout)
    assert {key: found[key] for key in scores} == pytest.approx(scores, abs=2e-3)


@pytest.mark.parametrize("name", ["default", "siblings", "hard-negatives", "table", "ask", "no-labels", "updated"])
def test_a_run_can_be_updated_without_its_data(stored, name, tmp_path, monkeypatch):
    new = stored / (new_documents(Path(name)) if name == "table" else "texts/test.jsonl")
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


def test_an_unfinished_run_resumes(stored, tmp_path, monkeypatch):
    for name in ("unfinished", "texts"):
        shutil.copytree(name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert "Resuming after policy gradient" in succeed("train", "texts", "--out", "unfinished", "--resume").stderr
    finished, default = (read_run(run).results.test for run in (Path("unfinished"), stored / "default"))
    assert finished["samples_f1"] == pytest.approx(default["samples_f1"], abs=0.1)


@pytest.mark.parametrize("stored", FORMATS[1:], indirect=True, ids=name_of)
def test_a_language_models_answers_open_whole_from_the_run_the_lines_and_the_kept_file(stored, tmp_path, monkeypatch):
    expected = EXPECTED[stored]["history"]
    assert history(Path("consulted")) == expected
    entries = [entry for line in expected for entry in line["history"]]
    assert {(entry["source"], entry["at_random"]) for entry in entries} == {("llm", False), ("person", True)}
    succeed("update", "consulted", "--retrain", "--out", tmp_path / "next", "--device", "cpu")
    assert history(tmp_path / "next") == expected

    succeed("update", "default", "reviewed.jsonl", "--out", tmp_path / "again", "--device", "cpu")
    monkeypatch.setenv("HTC_GYM_DATA", str(tmp_path))
    shutil.copy("llm-answers-1.sqlite", tmp_path)
    for run in (Path("consulted"), tmp_path / "again"):
        model = Model.load(run, "cpu")
        answers = model.llm.answers
        with KeptAnswers(STORED_IDENTITY, model) as kept:
            in_run = [answers.at(position, model.taxonomy) for position in range(len(answers))]
            assert sorted(kept.find(answers.keys)) == in_run
        assert model.llm.verdict.is_trusted


@pytest.mark.parametrize("stored", FORMATS[-1:], indirect=True, ids=name_of)
def test_every_signal_is_in_a_stored_run(stored):
    """A new signal needs a stored run of its own when it is released."""
    signals = {signal for name in EXPECTED[stored]["runs"] for signal in read_run(Path(name)).encoder["signals"]}
    assert signals == {signal.name for signal in SIGNALS}
