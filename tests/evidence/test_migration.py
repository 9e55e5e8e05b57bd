"""Stored evidence of earlier formats. tests/runs/ checks that those runs still predict the same."""

from pathlib import Path

import numpy as np
import pytest

import htc_gym
from htc_gym.config.settings import TrainConfig
from htc_gym.runs.folder import read_run
from htc_gym.runs.migrate_evidence import migrate_evidence
from htc_gym.runs.store import load_state

RUNS = Path(__file__).parents[1] / "runs"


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
    evidence = migrate_evidence(state, TrainConfig(encoder="run:second"), 2)["encoder"]["encoder"]
    assert evidence["strategy"] == "all_labels"
    np.testing.assert_array_equal(evidence["keys"], 0)
