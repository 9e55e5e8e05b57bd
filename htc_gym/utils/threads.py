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


def workers() -> int:
    """Return how many threads share a job: as many with a GPU, since tokenising, sparse steps and trees use the CPU."""
    return min(torch.get_num_threads(), _MOST_WORKERS)


def map_in_threads(work: Callable[[T], R], items: Sequence[T], device: torch.device, title: str = "") -> list[R]:
    """Map `work` over the items, sharing out torch's threads. With a `title`, it shows its progress.

    `work` must not draw from a shared random generator, and must set its own gradient mode.
    """
    count = min(workers(), len(items))
    steps = track(items, title) if title else items
    if count < 2:
        return [work(item) for item in steps]

    threads = torch.get_num_threads()
    gpu = _prepare_gpu(device) if device.type == "cuda" else None

    def start_worker() -> None:
        torch.get_num_threads()  # A thread's first use of torch resets its count.
        torch.set_num_threads(threads // count)
        if gpu is not None:
            torch.cuda.set_device(gpu)  # In a new thread, "cuda" would mean the first GPU and not this process's.

    try:
        with ThreadPoolExecutor(count, initializer=start_worker) as pool:
            results = pool.map(work, items)
            return [next(results) for _ in steps]  # The progress advances as the results arrive.
    finally:
        torch.set_num_threads(threads)  # It is also what later threads start with.


def _prepare_gpu(device: torch.device) -> int:
    """Make a CUDA device ready for several threads, and return its index."""
    # torch loads CUDA's linear algebra on first use, and fails if two threads do so at once.
    torch.linalg.cholesky(torch.ones(1, 1, device=device))
    return torch.cuda.current_device() if device.index is None else device.index
