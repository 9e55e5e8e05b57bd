"""The migration of encoders' states. tests/runs/ checks that whole stored runs predict as they did."""

from pathlib import Path

import pytest

from htc_gym.config.settings import TrainConfig
from htc_gym.runs.folder import read_run
from htc_gym.runs.migrate_encoders import migrate_encoders
from htc_gym.runs.store import load_state

FORMAT_1 = Path(__file__).parents[1] / "runs" / "format-1-all"


@pytest.mark.parametrize("encoder", ["sparse", "word-ids", "han"])
def test_a_vocabulary_has_the_first_rules_unless_it_names_others(encoder):
    config = TrainConfig(encoder=encoder)
    assert migrate_encoders({"vocabulary": ["a"]}, config, 1)["token_rules"] == 1
    assert migrate_encoders({"vocabulary": ["a"], "token_rules": 3}, config, 2)["token_rules"] == 3


def test_a_causal_model_stays_causal():
    config = TrainConfig(encoder="sequence:model")
    assert migrate_encoders({}, config, 1) == {"causal": False}
    assert migrate_encoders({"causal": True}, config, 2) == {"causal": True}


def test_the_state_of_a_users_encoder_is_left_alone():
    state = {"vocabulary": ["a"], "vectorisers": [{"vocabulary": ["a"]}]}
    assert migrate_encoders(dict(state), TrainConfig(encoder="mine.py:Words"), 1) == state


@pytest.mark.parametrize("version", [1, 2])
def test_a_copy_of_a_format_1_encoder_is_migrated_in_a_run_of_either_format(version):
    folder = FORMAT_1 / "flat-run"
    state = migrate_encoders(load_state(folder, "encoder"), read_run(folder).config, version)
    assert [vectoriser["token_rules"] for vectoriser in state["encoder"]["vectorisers"]] == [1, 1]
