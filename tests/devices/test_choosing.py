import pytest
import torch

from htc_gym import InputError
from htc_gym.utils.devices import resolve_device
from htc_gym.utils.processes import join_process_group


@pytest.mark.parametrize(
    ("name", "message"),
    [("gpu", "unknown"), ("meta", "unknown"), ("cuda:x", "unknown"), ("cuda:99", "not avail"), ("xpu:99", "not avail")],
)
def test_a_device_that_cannot_be_used_is_refused_by_name(name, message):
    with pytest.raises(InputError, match=message) as raised:
        resolve_device(name)
    assert name in str(raised.value)


def test_more_processes_than_gpus_are_refused(monkeypatch):
    for name, value in {"WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "4", "LOCAL_RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(InputError, match=r"4 processes .* it has 2"), join_process_group():
        pass
