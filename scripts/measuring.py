"""What the benchmark scripts share. It imports only the standard library, since `measure` also runs it as a program."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import IO, NamedTuple

HTC_GYM = [sys.executable, "-m", "htc_gym"]


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


def measure(command: list, env: dict | None = None, stdout: IO | int = sys.stderr) -> Cost:
    """Run a command, and return its wall time and the peak resident memory of its largest process.

    On Linux a child's peak is at least its parent's, so a small process stands in between.
    """
    read_end, write_end = os.pipe()
    arguments = [sys.executable, "-S", __file__, str(write_end), *map(str, command)]
    process = subprocess.run(arguments, env=os.environ | (env or {}), stdout=stdout, pass_fds=[write_end])
    os.close(write_end)
    with os.fdopen(read_end) as report:
        if process.returncode:
            raise SystemExit(f"failed: {command}")
        seconds, gigabytes = report.read().split()
    return Cost(float(seconds), float(gigabytes))


def with_cache(folder: os.PathLike) -> dict[str, str]:
    """Return the environment variables that make a command cache its features in `folder`."""
    return {"HTC_GYM_DATA": str(folder)}


def seconds_of(work: Callable, *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def print_head(*titles: str) -> None:
    """Begin a Markdown table."""
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|", flush=True)


def print_cells(*cells: object) -> None:
    """Print a row of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def _run_and_report(descriptor: int, command: list[str]) -> None:
    """In the process that stands in between: run the command, and write its cost to the file descriptor."""
    started = time.perf_counter()
    process = subprocess.Popen(command)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    gigabytes = usage.ru_maxrss * bytes_per_unit / 1e9
    os.write(descriptor, f"{seconds} {gigabytes}".encode())
    sys.exit(bool(status))


if __name__ == "__main__":
    _run_and_report(int(sys.argv[1]), sys.argv[2:])
