"""The old forms of an agent's state. tests/agents/learning/test_optimizers.py checks the order of numbered moments."""

import shutil
from pathlib import Path

import pytest

from htc_gym.agents.learning.optimizers import Optimizer
from htc_gym.config.settings import TrainConfig
from htc_gym.runs.migrate_agents import migrate_agents
from htc_gym.runs.store import load_packed, save_packed
from tests.helpers import succeed
from tests.runs.test_released_runs import EVERY_KIND, assert_predicts_as_released


@pytest.mark.parametrize(("stored", "expected"), [({}, False), ({"one_path": True}, True)])
def test_a_belief_of_format_2_assumes_one_path_only_if_it_says_so(stored, expected):
    state = migrate_agents({"agent": {}, "belief": dict(stored)}, TrainConfig(), 2)
    assert state["belief"] == {"one_path": expected}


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
