"""Choosing a torch device, and seeding work on it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from htc_gym.errors import InputError


def resolve_device(name: str) -> torch.device:
    """`auto` is a CUDA GPU if there is one, else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
        count = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": torch.mps.device_count()}[device.type]
    except (RuntimeError, KeyError):
        raise InputError(f"unknown device {name!r}: choose from auto, cpu, cuda, cuda:N, mps") from None
    if (device.index or 0) >= count:
        raise InputError(f"device {name!r} is not available to this build of torch on this machine. Use cpu or auto")
    return device


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch inside the block, and give the caller's random state back after it."""
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        (torch.default_generator if device.type == "cpu" else torch).manual_seed(seed)
        yield
