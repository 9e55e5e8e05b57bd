"""Choosing a torch device, and working on it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch

from htc_gym.utils.errors import InputError


def resolve_device(name: str) -> torch.device:
    """`auto` is a CUDA GPU if there is one, else the CPU. Any other name is one of a backend that torch has."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
        count = torch.get_device_module(device).device_count()
    except RuntimeError:
        raise InputError(f"unknown device {name!r}: choose from auto, cpu, cuda, cuda:N, mps") from None
    if (device.index or 0) >= count:
        raise InputError(f"device {name!r} is not available to this build of torch on this machine. Use cpu or auto")
    return device


def has_float64(device: torch.device) -> bool:
    """Whether the device holds float64 tensors. Apple's GPUs do not, and torch has no general way to ask but to try."""
    try:
        torch.zeros(1, dtype=torch.float64, device=device)
    except TypeError:
        return False
    return True


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch, and NumPy's global generator for SB3, and give the caller's random states back afterwards."""
    numpy_state = np.random.get_state()
    on_cpu = device.type == "cpu"
    accelerators = [] if on_cpu else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        if on_cpu:
            torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would also seed every GPU.
        else:
            torch.manual_seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(numpy_state)


def mixed_precision(device: torch.device) -> AbstractContextManager:
    """bfloat16 for a transformer's layers, on a CUDA GPU that has it."""
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.autocast("cuda", torch.bfloat16)
    return nullcontext()


def to_device(batch: np.ndarray, device: torch.device) -> torch.Tensor:
    """Return the batch as a tensor. On CUDA it goes through pinned memory, to overlap the work on the batch before."""
    tensor = torch.from_numpy(batch)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
