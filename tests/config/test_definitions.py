from pathlib import Path

import numpy as np
import pytest

import htc_gym

EXAMPLES = Path(__file__).parents[2] / "envs"


def first_labels(observations, masks):
    return np.where(observations["placed"].sum(1) < 4, masks.argmax(1), masks.shape[1] - 1)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.stem)
def test_each_example_changes_the_task_that_it_is_based_on(path):
    base = "HTC-Synthetic-v0" if "Synthetic" in path.read_text() else "HTC-HPO-v0"
    changed, plain = (htc_gym.evaluate(first_labels, data, "dev", encoder="index") for data in (path, base))
    assert changed["mean_reward"] != pytest.approx(plain["mean_reward"])


def test_an_unknown_base_is_named(tmp_path):
    (tmp_path / "env.toml").write_text('base = "HTC-HOP-v0"')
    with pytest.raises(htc_gym.InputError, match=r"env\.toml: unknown base env id"):
        htc_gym.register("HTC-Bad-v0", tmp_path / "env.toml")
