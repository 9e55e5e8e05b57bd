"""Two gloo processes on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.helpers import refuse, shop_rows, succeed, write_jsonl

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")

TRAIN = ["--device", "cpu", "--agent", "hilap", "--encoder", "textcnn", "--set", "encoder_options.filters=4"]
TRAIN += ["--set", "hidden_size=8", "--set", "epochs=3", "--set", "rl_epochs=1"]


def torchrun(*arguments, **options):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    command += ["--master-addr", "127.0.0.1", "--master-port", port, *arguments]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(list(map(str, command)), env=env, text=True, cwd=Path(__file__).parents[2], **pipes)


def finish(*arguments):
    out, errors = (job := torchrun(*arguments)).communicate(timeout=300)
    assert job.returncode == 0, errors
    return out, errors


@pytest.mark.slow
def test_gradients_and_embeddings_match_one_process(shop, bert, tmp_path):
    from tests.cli import shared_work

    finish("-m", "tests.cli.shared_work", shop, bert, tmp_path)
    alone = shared_work.results(shop, bert, tmp_path / "alone")
    assert sum(abs(values).sum() > 0 for values in alone.values()) > 20
    for rank in range(2):
        shared = load_file(tmp_path / f"{rank}.safetensors")
        assert shared.keys() == alone.keys()
        for name, values in alone.items():
            np.testing.assert_allclose(shared[name], values, atol=1e-5, err_msg=name)


@pytest.mark.slow
def test_a_killed_job_resumes_and_then_predicts_in_order(shop, tmp_path):
    train = ["-m", "htc_gym", "train", shop, *TRAIN, "--out"]
    with torchrun(*train, tmp_path / "killed") as job:
        next(line for line in job.stderr if "epoch 2/" in line)
        workers = [
            pid for task in Path(f"/proc/{job.pid}/task").iterdir() for pid in (task / "children").read_text().split()
        ]
        os.kill(int(workers[-1]), signal.SIGKILL)
        job.communicate(timeout=300)
    assert job.returncode
    assert "Resuming after" in finish(*train, tmp_path / "killed", "--resume")[1]
    out, errors = finish(*train, run := tmp_path / "whole")
    assert (out.count("Micro-F1"), errors.count("Saved the run")) == (1, 1)
    assert len(list((run / "tensorboard").iterdir())) == 1
    assert (tmp_path / "killed" / "agent.safetensors").read_bytes() == (run / "agent.safetensors").read_bytes()
    # The scores that the processes reduced are those of the whole split.
    stored = json.loads((run / "run.json").read_text())["results"]["test"]
    assert json.loads(succeed("evaluate", run, "--json").stdout) == pytest.approx(stored)

    file = write_jsonl(tmp_path / "new.jsonl", shop_rows(1300, 5))
    shared, alone = finish("-m", "htc_gym", "predict", run, file)[0], succeed("predict", run, file).stdout
    for ours, theirs in zip(*(map(json.loads, lines.splitlines()) for lines in (shared, alone)), strict=True):
        assert ours == theirs | {"scores": pytest.approx(theirs["scores"], abs=2e-4)}


def test_a_command_that_cannot_be_shared_says_so(shop, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "0")
    refuse("runs in one process", "inspect", shop)
