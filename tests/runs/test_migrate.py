"""The migration of stored states. The other tests here check that whole stored runs predict as they did."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import htc_gym
from htc_gym.agents.learning.optimizers import Optimizer
from htc_gym.runs.folder import read_run
from htc_gym.runs.migrate import migrate_encoder, migrate_model
from htc_gym.runs.store import load_packed, load_state, save_packed
from tests.helpers import succeed
from tests.runs.test_released_runs import EVERY_KIND, assert_predicts_as_released

RUNS = Path(__file__).parent


@pytest.mark.parametrize("encoder", ["sparse", "word-ids", "han"])
def test_a_vocabulary_has_the_first_rules_unless_it_names_others(encoder):
    assert migrate_encoder({"vocabulary": ["a"]}, encoder, 1)["token_rules"] == 1
    assert migrate_encoder({"vocabulary": ["a"], "token_rules": 3}, encoder, 2)["token_rules"] == 3


def test_a_causal_model_stays_causal():
    assert migrate_encoder({}, "sequence:model", 1) == {"causal": False}
    assert migrate_encoder({"causal": True}, "sequence:model", 2) == {"causal": True}


def test_the_state_of_a_users_encoder_is_left_alone():
    state = {"vocabulary": ["a"], "vectorisers": [{"vocabulary": ["a"]}]}
    assert migrate_encoder(dict(state), "mine.py:Words", 1) == state


@pytest.mark.parametrize("version", [1, 2])
def test_a_copy_of_a_format_1_encoder_is_migrated_in_a_run_of_either_format(version):
    folder = EVERY_KIND / "flat-run"
    state = migrate_encoder(load_state(folder, "encoder"), read_run(folder).config.encoder, version)
    assert [vectoriser["token_rules"] for vectoriser in state["encoder"]["vectorisers"]] == [1, 1]


@pytest.mark.parametrize(
    ("run", "strategy"),
    [
        ("format-1-all/evidence-regions", "all_labels"),
        ("format-1-all/evidence-siblings", "among_siblings"),
        ("format-2/default", "all_labels"),
        ("format-2/siblings", "among_siblings"),
        ("format-2/hard-negatives", "hard_negatives"),
    ],
)
def test_a_stored_run_is_read_with_its_strategy_and_all_that_a_new_one_has(run, strategy):
    state = read_run(RUNS / run).encoder
    assert state["strategy"] == strategy
    assert state.keys() == htc_gym.load(RUNS / run, device="cpu")._model.agent.encoder.get_state().keys()


def test_evidence_within_a_run_encoder_is_migrated_even_if_it_is_older_than_that_run():
    state = load_state(RUNS / "format-1-all/evidence-regions", "encoder")
    for encoder in ("evidence", "run:first"):
        state = {"config": {"encoder": encoder}, "encoder": state}
    evidence = migrate_encoder(state, "run:second", 2)["encoder"]["encoder"]
    assert evidence["strategy"] == "all_labels"
    np.testing.assert_array_equal(evidence["keys"], 0)


@pytest.mark.parametrize(("stored", "expected"), [({}, False), ({"one_path": True}, True)])
def test_a_belief_of_format_2_assumes_one_path_only_if_it_says_so(stored, expected):
    state = migrate_model({"agent": {}, "belief": stored | {"error": 0.1}}, 2)
    assert state["belief"] == {"one_path": expected, "error_rates": [0.1, 0.1]}


def test_a_run_of_format_1_resumes_from_a_checkpoint_in_todays_form(monkeypatch, tmp_path):
    """That is how a resumed run is left if it is stopped again. Its settings.json still says format 1."""
    for name in ("unfinished", "shop"):
        shutil.copytree(EVERY_KIND / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    path = Path("unfinished/checkpoints/policy-gradient.safetensors")
    set_state = Optimizer.set_state

    def rewrite_and_stop(optimizer, state):
        set_state(optimizer, state)
        save_packed(load_packed(path) | {"optimizer": optimizer.get_state()}, path)
        raise SystemExit(0)

    with monkeypatch.context() as patch:
        patch.setattr(Optimizer, "set_state", rewrite_and_stop)
        succeed("train", "shop", "--out", "unfinished", "--resume")
    assert isinstance(load_packed(path)["optimizer"]["moments"], dict)
    assert "Resuming after policy gradient" in succeed("train", "shop", "--out", "unfinished", "--resume").stderr
    assert_predicts_as_released("unfinished", EVERY_KIND / "unfinished")


def test_the_results_of_an_old_run_are_read_whole():
    first = read_run(RUNS / "format-1" / "default")
    assert first.data_info.inferred_limits == ["min_labels", "paths"]
    assert first.data_info.documents == {"train": 27, "dev": 3, "test": 0}
    assert (first.results.dev["samples_f1"], first.results.update) == (1, None)
    report = read_run(RUNS / "format-2" / "updated").results.update
    assert (report.new, report.adjusted, report.odd, report.check) == (1, 2, [], None)
