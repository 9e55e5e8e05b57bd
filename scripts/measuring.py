"""What the benchmark scripts share."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import IO, NamedTuple


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


def measure(command: list, env: dict | None = None, stdout: IO | int = sys.stderr) -> Cost:
    """Run a command, for its wall time and the peak resident memory of its largest process.

    On Linux a child's peak is at least its parent's, so a small process stands in between.
    """
    read, write = os.pipe()
    arguments = [sys.executable, "-S", __file__, str(write), *map(str, command)]
    done = subprocess.run(arguments, env=os.environ | (env or {}), stdout=stdout, pass_fds=[write])
    os.close(write)
    with os.fdopen(read) as report:
        if done.returncode:
            raise SystemExit(f"failed: {command}")
        return Cost(*map(float, report.read().split()))


def seconds_of(work: Callable, *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def print_head(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|", flush=True)


def print_cells(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    began = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    os.write(int(sys.argv[1]), f"{time.perf_counter() - began} {peak}".encode())
    sys.exit(bool(status))
