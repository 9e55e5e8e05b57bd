import pytest

from htc_gym import InputError
from htc_gym.config.layering import merge, parse_assignment, read_settings


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("epochs=3", {"epochs": 3}),
        ("reward = f0.5", {"reward": "f0.5"}),
        ("max_labels=none", {"max_labels": None}),
        ("reward.weights.1.5=2", {"reward": {"weights": {"1.5": 2}}}),
        ("reward={beta=2}", {"reward": {"beta": 2}}),
    ],
)
def test_assignments(assignment, expected):
    assert parse_assignment(assignment) == expected


def test_a_reward_table_adds_to_an_earlier_name_and_a_name_replaces_a_table():
    assert merge({"reward": "f2"}, {"reward": {"cost": 1}}) == {"reward": {"name": "f2", "cost": 1}}
    assert merge({"reward": {"cost": 1}}, {"reward": "f2"}) == {"reward": "f2"}


def test_paths_in_a_file_are_relative_to_it(tmp_path):
    (tmp_path / "a.toml").write_text('data = "corpus"\nreward = "mine.py:score"\nencoder = "evidence:org/model"')
    expected = {"data": f"{tmp_path}/corpus", "reward": f"{tmp_path}/mine.py:score", "encoder": "evidence:org/model"}
    assert read_settings(tmp_path / "a.toml") == expected
    (tmp_path / "a.toml").write_text("\ndata = corpus")
    with pytest.raises(InputError, match=r"a\.toml: not valid TOML.*line 2"):
        read_settings(tmp_path / "a.toml")
