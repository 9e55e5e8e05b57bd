import subprocess
import sys
from pathlib import Path

import pytest

import htc_gym
from htc_gym.model.model import Model
from htc_gym.runs.guard import locked
from tests.helpers import refuse, succeed

RELEASED = Path(__file__).parent / "format-1-all"
HOLD = """
import pathlib, sys
from htc_gym.runs.guard import locked

with locked(pathlib.Path(sys.argv[1])):
    print("held", flush=True)
    sys.stdin.read()
"""


def commands(data):
    return {
        "train": ["train", data, "--agent", "random"],
        "resume": ["train", data, "--agent", "random", "--resume"],
        "compare": ["compare", data, "--agents", "random"],
        "search": ["search", data, "--agent", "random", "--grid", "seed=0"],
    }


def test_another_process_keeps_every_writer_out_until_it_is_killed(shop, tmp_path):
    out = tmp_path / "run"
    (tmp_path / "link").symlink_to(out)
    with subprocess.Popen([sys.executable, "-c", HOLD, out], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline().strip() == b"held"
        for command in commands(shop).values():
            refuse("is in use: another htc-gym command", *command, "--out", tmp_path / "link")
        with pytest.raises(htc_gym.InputError, match="is in use"):
            htc_gym.load(RELEASED / "svm").save(out)
        holder.kill()
    succeed(*commands(shop)["train"], "--out", out)
    assert not list(out.glob(".*"))


@pytest.mark.parametrize("name", commands(""))
def test_a_command_holds_its_folder_and_its_trials_while_it_writes(name, shop, tmp_path, monkeypatch):
    write, written = Model.write, []

    def write_beside_a_rival(model, folder):
        for held in (tmp_path, folder):
            with pytest.raises(htc_gym.InputError, match="is in use"), locked(held):
                pass
        written.append(write(model, folder))

    monkeypatch.setattr(Model, "write", write_beside_a_rival)
    succeed(*commands(shop)[name], "--out", tmp_path)
    assert len(written) == 1


def test_a_refused_command_leaves_none_of_the_folders_that_it_made(tmp_path):
    for command in commands(tmp_path / "missing.csv").values():
        refuse("no such file", *command, "--out", tmp_path / "runs" / "new")
    assert not list(tmp_path.iterdir())


def test_a_run_starts_over_the_drafts_of_a_killed_one_and_clears_only_those(shop, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    for name in ("checkpoints/.settings.json", ".agent.safetensors", ".labels.csv"):
        (tmp_path / f"{name}.0123abcd.partial").touch()
    succeed(*commands(shop)["resume"], "--out", tmp_path)
    assert [path.name for path in tmp_path.rglob(".*")] == [".labels.csv.0123abcd.partial"]
