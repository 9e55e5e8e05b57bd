import runpy
from pathlib import Path

import numpy as np

import htc_gym

PLUG_INS = Path(__file__).parents[2] / "agents"


def test_the_dqn_beats_random_by_a_wide_margin(tmp_path):
    rng = np.random.default_rng(0)
    random = htc_gym.evaluate(lambda _, masks: (rng.random(masks.shape) * masks).argmax(1), "HTC-Synthetic-v0")
    learned = runpy.run_path(str(PLUG_INS / "dqn.py"))["train"]("HTC-Synthetic-v0", str(tmp_path), 20_000, device="cpu")
    assert learned["samples_f1"] > max(0.8, random["samples_f1"] + 0.5)
