"""Sharing one command's work among the processes that `torchrun` starts. A lone process does all the work itself.

Work is shared only inside `join_process_group`, so a program with its own process group can use the library freely.
"""

import gc
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from typing import Any, TypeVar

from htc_gym.utils.errors import InputError

T = TypeVar("T")
R = TypeVar("R")

# One process may wait for as long as another takes to fit an encoder. torchrun ends the job if any dies.
_TIMEOUT = timedelta(hours=24)


@dataclass
class _Group:
    rank: int = 0
    size: int = 1


group = _Group()


def torchrun_size() -> int:
    """How many processes torchrun started."""
    if "LOCAL_RANK" not in os.environ:
        return 1
    return int(os.environ.get("WORLD_SIZE", 1))


def is_main_process() -> bool:
    """Whether this is the one process that writes."""
    return group.rank == 0


@contextmanager
def join_process_group(device: str = "auto") -> Iterator[None]:
    """Join torchrun's other processes. On CUDA, each process of a machine takes the GPU of its own number."""
    if torchrun_size() == 1:
        yield
        return
    # A group that is still held at exit keeps its threads, which can then abort a job that has succeeded.
    # torch imports this module late, and its default arguments would hold the group.
    import torch.distributed.nn
    from torch import distributed

    on_gpus = device in ("auto", "cuda") and torch.cuda.is_available()
    if on_gpus:
        processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        gpus = torch.cuda.device_count()
        if processes > gpus:
            raise InputError(
                f"torchrun started {processes} processes on this machine, and each needs a GPU, but it has {gpus}. "
                "Lower --nproc-per-node, or use --device cpu"
            )
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    backend = "nccl" if on_gpus else "gloo"
    distributed.init_process_group(backend, timeout=_TIMEOUT)
    group.rank = distributed.get_rank()
    group.size = distributed.get_world_size()
    try:
        yield
        barrier()  # The first process may host the store through which the others are still talking.
    finally:
        group.rank = 0
        group.size = 1
        gc.collect()  # A DistributedDataParallel in a reference cycle would hold the group.
        distributed.destroy_process_group()


def gather(value: T) -> list[T]:
    """Return every process's `value`, by rank. All must call it."""
    if group.size == 1:
        return [value]
    from torch import distributed

    values: list[Any] = [None] * group.size
    distributed.all_gather_object(values, value)
    return values


def barrier() -> None:
    """Wait until every process has called this."""
    gather(None)


def distributed_map(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, with the items dealt out in turn. All processes must give the same items, and all get every result."""
    items = iter(items)
    while True:
        turn = list(islice(items, group.size))
        if not turn:
            return
        result: Any = None
        if group.rank < len(turn):
            result = work(turn[group.rank])
        yield from gather(result)[: len(turn)]
