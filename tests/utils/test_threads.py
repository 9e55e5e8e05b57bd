"""No GPU is needed: the work here touches none, and CUDA's own calls are mocked."""

import threading
from unittest.mock import Mock

import pytest
import torch

from htc_gym.utils.threads import map_in_threads


@pytest.fixture(autouse=True)
def _two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(("name", "gpu"), [("cuda", 3), ("cuda:1", 1)])
def test_work_beside_a_gpu_runs_side_by_side_on_the_callers_gpu(monkeypatch, name, gpu):
    current = threading.local()  # As CUDA's current device is
    current.gpu = 3
    monkeypatch.setattr(torch.cuda, "current_device", lambda: getattr(current, "gpu", 0))
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: setattr(current, "gpu", index))
    monkeypatch.setattr(torch, "ones", Mock())
    monkeypatch.setattr(torch.linalg, "cholesky", Mock())
    both = threading.Barrier(2)

    def work(_):
        assert threading.current_thread() is not threading.main_thread()
        both.wait(timeout=60)
        return torch.cuda.current_device()

    assert map_in_threads(work, range(2), torch.device(name)) == [gpu, gpu]
