import json
import runpy
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.helpers import run, succeed

PLUG_INS = Path(__file__).parents[2] / "agents"


@pytest.fixture(scope="module")
def to_beat():
    return max(0.8, run(dataset="synthetic", agent="random").results.test["samples_f1"] + 0.5)


@pytest.mark.slow
def test_the_dqn_beats_random_by_a_wide_margin(tmp_path, to_beat):
    agent = ["--agent", f"{PLUG_INS / 'dqn.py'}:DQN", "--set", "agent_options.steps=20000", "--device", "cpu"]
    succeed("train", "HTC-Synthetic-v0", "--out", tmp_path, *agent)
    assert json.loads(succeed("evaluate", tmp_path, "--json", "--trust-code").stdout)["samples_f1"] > to_beat
    assert len(EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("eval/samples_f1")) > 10


@pytest.mark.slow
@pytest.mark.parametrize(("name", "steps"), [("tianshou_dqn", 10_000), ("torchrl_ppo", 3072)])
def test_each_library_beats_random_by_a_wide_margin(tmp_path, to_beat, name, steps):
    train = runpy.run_path(str(PLUG_INS / f"{name}.py"))["train"]
    assert train("HTC-Synthetic-v0", str(tmp_path), steps)["samples_f1"] > to_beat
