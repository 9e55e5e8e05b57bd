"""Running independent jobs in threads. SciPy's sparse code uses one core, but releases the GIL."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from htc_gym.utils.progress import track

T = TypeVar("T")
R = TypeVar("R")

# More would mostly wait for the GIL.
_MOST_WORKERS = 4


def workers(device: torch.device) -> int:
    return min(torch.get_num_threads(), _MOST_WORKERS) if device.type == "cpu" else 1


def map_in_threads(work: Callable[[T], R], items: Sequence[T], device: torch.device, title: str = "") -> list[R]:
    """Map `work` over the items, sharing out torch's threads. With a `title`, it shows its progress.

    `work` must not draw from a shared random generator, and must set its own gradient mode.
    """
    threads, count = torch.get_num_threads(), min(workers(device), len(items))
    steps = track(items, title) if title else items
    if count < 2:
        return [work(item) for item in steps]

    def take_share() -> None:
        torch.get_num_threads()  # A thread's first use of torch resets its count.
        torch.set_num_threads(threads // count)

    try:
        with ThreadPoolExecutor(count, initializer=take_share) as pool:
            results = pool.map(work, items)
            return [next(results) for _ in steps]
    finally:
        torch.set_num_threads(threads)  # It is also what later threads start with.
