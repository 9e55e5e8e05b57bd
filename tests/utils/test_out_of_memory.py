"""Running out of memory is never blamed on a file."""

import errno
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pyarrow
import pytest
import torch
import transformers

import htc_gym
from htc_gym.encoders import cache
from htc_gym.encoders.transformer.hub import pretrained_model
from htc_gym.evidence.encoder import EvidenceEncoder
from htc_gym.runs import store
from htc_gym.utils.errors import is_out_of_memory
from tests.helpers import cli

ERRORS = [
    MemoryError(),
    OSError(errno.ENOMEM, "Cannot allocate memory"),
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("unable to mmap 200000000 bytes from file <model.safetensors>: Cannot allocate memory (12)"),
]


def test_torchs_own_error_is_known_and_others_are_not():
    with pytest.raises(RuntimeError) as too_large:
        torch.empty(2**60, dtype=torch.uint8)
    assert is_out_of_memory(too_large.value)
    assert not is_out_of_memory(RuntimeError("size mismatch for weight"))
    assert not is_out_of_memory(FileNotFoundError(errno.ENOENT, "No such file", "out of memory.txt"))


@pytest.mark.parametrize("error", ERRORS, ids=repr)
def test_neither_a_state_nor_a_model_is_called_damaged(bert, tmp_path, monkeypatch, error):
    store.save_state({}, tmp_path, "state")
    store.save_packed({}, tmp_path / "packed")
    monkeypatch.setattr(store, "safe_open", Mock(side_effect=error))
    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", Mock(side_effect=error))
    with pytest.raises(type(error)):
        store.load_state(tmp_path, "state")
    with pytest.raises(type(error)):
        store.load_packed(tmp_path / "packed")
    with pytest.raises(type(error)):
        pretrained_model(str(bert))


@pytest.mark.parametrize("error", ERRORS, ids=repr)
def test_a_run_is_not_called_damaged(monkeypatch, error):
    run = Path(__file__).parents[1] / "runs" / "format-2" / "default"
    monkeypatch.setattr(EvidenceEncoder, "set_state", Mock(side_effect=error))
    with pytest.raises(type(error)):
        htc_gym.load(run)
    result = cli("predict", run, stdin="a text")
    assert result.exit_code == 1
    assert result.stderr.startswith("Error: out of memory")


@pytest.mark.parametrize("error", ERRORS, ids=repr)
def test_a_cache_entry_is_not_deleted(monkeypatch, error):
    cache.cached("Kept", "key", dict)
    monkeypatch.setattr(store, "safe_open", Mock(side_effect=error))
    with pytest.raises(type(error)):
        cache.cached("Kept", "key", dict)


@pytest.mark.parametrize(
    ("reader", "name"),
    [
        ("htc_gym.io.tables.excel._read", "labels.xlsx"),
        ("rdflib.Graph.parse", "labels.ttl"),
        ("pyarrow.parquet.ParquetFile", "labels.parquet"),
    ],
)
def test_a_users_file_is_not_called_unreadable(shop, tmp_path, monkeypatch, reader, name):
    (tmp_path / name).write_text("<a> <b> <c> .")
    monkeypatch.setattr(reader, Mock(side_effect=pyarrow.ArrowMemoryError()))
    assert "out of memory" in cli("inspect", shop, "--taxonomy", tmp_path / name).stderr


# In a process of its own, since one that has run other tests has freed memory to spare.
LOAD_UNDER_A_LIMIT = """
import pathlib, re, resource, sys
from htc_gym.runs import store

used = 1024 * int(re.search(r"VmSize:\\s+(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
resource.setrlimit(resource.RLIMIT_AS, (used + int(sys.argv[2]), resource.getrlimit(resource.RLIMIT_AS)[1]))
store.load_state(pathlib.Path(sys.argv[1]), "state")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
def test_a_state_that_does_not_fit_is_a_memory_error(tmp_path):
    size = 100 * 2**20
    store.save_state({"array": np.zeros(size, np.uint8)}, tmp_path, "state")
    # There is room to map the file, and none for a copy.
    line = [sys.executable, "-c", LOAD_UNDER_A_LIMIT, tmp_path, str(size * 3 // 2)]
    assert "MemoryError" in subprocess.run(line, capture_output=True, text=True).stderr.splitlines()[-1]
