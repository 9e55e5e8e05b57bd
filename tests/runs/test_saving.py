"""A saved run is private, and a save that was killed stops no other."""

import os
import shutil
import stat
import sys
from pathlib import Path

import pytest

import htc_gym
from tests.helpers import refuse, shop_rows, succeed, write_jsonl


@pytest.fixture(scope="module")
def run(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saving") / "run"
    succeed("train", shop, "--out", folder, "--device", "cpu")
    return folder


@pytest.fixture(scope="module")
def killed_saves(run, tmp_path_factory):
    """Copies of a folder as it is before each rename of a save, which is what a kill at that moment leaves."""
    place = tmp_path_factory.mktemp("killed")
    model = htc_gym.load(run)
    copies = []
    rename = Path.replace

    def copy_first(source, target):
        copies.append(shutil.copytree(place / "out", place / str(len(copies))))
        return rename(source, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", copy_first)
        model.save(place / "out")
    return copies


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


def test_a_save_that_was_killed_at_any_moment_can_be_repeated(run, killed_saves, tmp_path):
    model = htc_gym.load(run)
    model.save(tmp_path / "whole")
    assert (killed_saves[-1] / "agent.json").exists()
    for killed in killed_saves:
        out = shutil.copytree(killed, tmp_path / killed.name)
        model.save(out)
        assert sorted(os.listdir(out)) == sorted(os.listdir(tmp_path / "whole"))  # noqa: PTH208
        assert htc_gym.load(out).predict(["lace mud"]) == model.predict(["lace mud"])


def test_the_update_command_goes_on_after_a_killed_save(run, killed_saves, tmp_path):
    out = shutil.copytree(killed_saves[-1], tmp_path / "out")
    succeed("update", run, write_jsonl(tmp_path / "new.jsonl", shop_rows(2, 5)), "--out", out)
    succeed("predict", out, stdin="lace mud")


@pytest.mark.parametrize("name", ["taxonomy.tsv", "notes.txt"])
@pytest.mark.parametrize("moment", [0, -2, -1])
def test_a_users_file_is_never_taken_for_part_of_a_killed_save(run, killed_saves, tmp_path, name, moment):
    out = shutil.copytree(killed_saves[moment], tmp_path / "out")
    (out / name).write_text("mine")
    before = contents(out)
    refuse("not an empty folder", "update", run, "--retrain", "--out", out)
    assert contents(out) == before


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX modes")
def test_runs_and_cache_entries_are_private_whatever_the_umask(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("HTC_GYM_DATA", str(tmp_path))
    umask = os.umask(0)
    try:
        succeed("train", shop, "--out", tmp_path / "run", "--device", "cpu")
        htc_gym.load(tmp_path / "run").save(tmp_path / "copy")
    finally:
        os.umask(umask)
    assert list(tmp_path.glob("cache/*/state.json"))
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}
