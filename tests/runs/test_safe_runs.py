import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import htc_gym
from htc_gym.config.settings import TrainConfig
from htc_gym.runs.folder import SavedRun, read_run, write_run
from htc_gym.runs.tracking import Checkpoints
from tests.helpers import SHOP, cli, refuse, shop_rows, succeed, write_jsonl, write_shop

FORMAT_1 = Path(__file__).parent / "format-1"
QUICK = [
    "--device",
    "cpu",
    "--set",
    "epochs=2",
    "--set",
    "rl_epochs=2",
    "--set",
    "document_size=16",
    "--set",
    "hidden_size=16",
]
PPO = ["--agent", "maskable-ppo", "--set", "agent_options.n_envs=8", "--set", "agent_options.minibatch=64"]


def weights(folder):
    return (folder / "agent.safetensors").read_bytes()


def stop_at(patch, count, error=KeyboardInterrupt):
    """Stop while checkpoint `count` is being written."""
    save, saves = Checkpoints.save, []

    def fail(_):
        raise error

    def failing_save(self, name, state):
        saves.append(name)
        if len(saves) == count:
            patch.setattr(os, "fsync", fail)
        save(self, name, state)

    patch.setattr(Checkpoints, "save", failing_save)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "stops"),
    [
        (["--agent", "hilap"], [1, 3, 4]),
        ([], [2]),
        ([*PPO, "--encoder", "textcnn"], [4]),
        (["--agent", "flat", "--encoder", "token:{}"], [2]),
        (["--agent", "flat", "--refit"], [4]),
    ],
    ids=["hilap", "default", "ppo", "transformer", "refit"],
)
def test_a_resumed_run_is_the_unbroken_one(shop, bert, tmp_path, flags, stops):
    train = ["train", shop, *QUICK, *(flag.format(bert) for flag in flags), "--out"]
    succeed(*train, tmp_path / "whole")
    for stop in stops:
        out = tmp_path / str(stop)
        with pytest.MonkeyPatch.context() as patch:
            stop_at(patch, stop)
            assert "--resume goes on" in cli(*train, out).stderr
        refuse("unfinished run", "evaluate", out)
        result = succeed("train", shop, "--out", out, "--resume")
        assert ("Resuming after" in result.stderr) == (stop % 2 == 0)
        assert weights(out) == weights(tmp_path / "whole")
        assert not (out / "checkpoints").exists()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="no SIGKILL")
def test_a_killed_process_resumes(shop, tmp_path):
    train = ["train", str(shop), "--agent", "flat", *QUICK, "--set", "epochs=9", "--set", "patience=9", "--out"]
    with subprocess.Popen(
        [sys.executable, "-m", "htc_gym", *train, tmp_path / "killed"], stderr=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stderr if "epoch 2/" in line)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert "Resuming after" in succeed(*train, tmp_path / "killed", "--resume").stderr
    succeed(*train, tmp_path / "whole")
    assert weights(tmp_path / "killed") == weights(tmp_path / "whole")


def test_a_full_disk_leaves_the_last_checkpoint_and_only_the_same_run_resumes(tmp_path):
    data, out = write_shop(tmp_path / "data"), tmp_path / "run"
    train = ["train", data, "--out", out, "--agent", "flat", *QUICK]
    with pytest.MonkeyPatch.context() as patch:
        stop_at(patch, 2, OSError(errno.ENOSPC, "No space left on device"))
        refuse("No space left on device", *train)
    assert sorted(path.name for path in (out / "checkpoints").iterdir()) == ["settings.json", "supervised.safetensors"]
    refuse("Add --resume", *train)
    refuse("begun with seed=0", *train, "--resume", "--seed", 1)

    checkpoint = out / "checkpoints" / "supervised.safetensors"
    good = checkpoint.read_bytes()
    checkpoint.write_bytes(good[:-1000] + bytes([good[-1000] ^ 1]) + good[-999:])
    refuse("supervised.safetensors is damaged", *train, "--resume")
    checkpoint.write_bytes(good)
    write_jsonl(data / "train.jsonl", shop_rows(61))
    refuse("its data have changed", *train, "--resume")
    write_shop(data)
    assert "Resuming after supervised epoch 1" in succeed(*train, "--resume").stderr
    assert "finished already" in succeed(*train, "--resume").stderr
    write_jsonl(data / "test.jsonl", shop_rows(5, 2))
    refuse("its data have changed", *train, "--resume")


@pytest.mark.parametrize("column", ["name", "description", "synonyms"])
def test_a_run_is_not_resumed_once_what_is_said_of_a_label_has_changed(tmp_path, column):
    def describe(text):
        rows = [f"{parent}\t{child}\t{text if child == 'tents' else ''}\n" for parent, child in SHOP]
        (data / "taxonomy.tsv").write_text(f"parent\tchild\t{column}\n" + "".join(rows), encoding="utf-8")

    data = write_shop(tmp_path / "data")
    train = ["train", data, "--out", tmp_path / "run", "--agent", "flat", *QUICK]
    describe("Shelters|Tipis")
    with pytest.MonkeyPatch.context() as patch:
        stop_at(patch, 2)
        cli(*train)
    for resumed in ("Resuming after", "finished already"):
        describe("Awnings")
        refuse("have changed", *train, "--resume")
        describe("Shelters|Tipis")
        assert resumed in succeed(*train, "--resume").stderr


def test_one_flipped_bit_is_noticed(tmp_path):
    path = shutil.copytree(FORMAT_1 / "default", tmp_path / "run") / "agent.safetensors"
    path.write_bytes(path.read_bytes()[:-1] + bytes([path.read_bytes()[-1] ^ 1]))
    refuse("agent.safetensors is missing or damaged", "evaluate", tmp_path / "run")


@given(st.lists(st.text(st.sampled_from('ab\t",;=\n\r\u00e9 '), min_size=1).filter(str.strip), min_size=1, max_size=4))
def test_a_saved_taxonomy_reads_back_the_same(tmp_path, labels):
    taxonomy = htc_gym.Taxonomy([("", "Root"), *(("Root", label) for label in labels)], aliases={"7": "Root"})
    write_run(SavedRun(TrainConfig(), taxonomy, {}, {}), tmp_path)
    again = read_run(tmp_path).taxonomy
    assert (again.edges, again.names, again.aliases) == (taxonomy.edges, taxonomy.names, taxonomy.aliases)
