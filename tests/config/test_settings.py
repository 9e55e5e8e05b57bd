"""Some settings belong to a stored run alone."""

from pathlib import Path

import gymnasium as gym
import pytest

import htc_gym
from tests.helpers import refuse

FORMAT_1 = Path(__file__).parents[1] / "runs" / "format-1" / "default"
INTERNAL = {"token_rules": 1, "split_by": "row", "join_sheets": False}


@pytest.mark.parametrize(("key", "value"), INTERNAL.items())
def test_a_user_cannot_give_an_internal_setting(shop, tmp_path, key, value):
    message = f"unknown setting '{key}'"
    refuse(message, "train", shop, "--out", tmp_path / "run", "--set", f"{key}={str(value).lower()}")
    with pytest.raises(htc_gym.InputError, match=message):
        gym.make("HTC-Synthetic-v0", **{key: value})
    with pytest.raises(htc_gym.InputError, match=message):
        htc_gym.HTCClassifier(settings={key: value}).fit(["mud", "tote"], ["Shoes", "Bags"])
    with pytest.raises(htc_gym.InputError, match=message):
        htc_gym.load(FORMAT_1).predict_file(shop / "test.jsonl", tmp_path / "out.csv", **{key: value})


def test_a_slip_of_the_pen_is_never_pointed_to_an_internal_setting(shop, tmp_path):
    result = refuse("unknown setting 'token_rule'", "train", shop, "--out", tmp_path / "run", "--set", "token_rule=1")
    assert "token_rules" not in result.stderr


def test_a_stored_run_keeps_its_own_values_and_a_new_fit_takes_the_present_ones():
    loaded = htc_gym.load(FORMAT_1)
    assert loaded._model.config.model_dump(include=set(INTERNAL)) == INTERNAL
    refitted = loaded.set_params(taxonomy=None).fit(["mud", "tote"], ["Shoes", "Bags"])
    expected = {"token_rules": 3, "split_by": "text", "join_sheets": True}
    assert refitted._model.config.model_dump(include=set(INTERNAL)) == expected
