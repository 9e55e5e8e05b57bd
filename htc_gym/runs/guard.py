"""Protecting what is on disk: refusing an output that would destroy a run or an input, and locking a folder."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from htc_gym.io.output import PRIVATE_FILE, PRIVATE_FOLDER, is_same_file
from htc_gym.io.text import STDIN
from htc_gym.runs.folder import LOCK, is_finished, require_outside_runs
from htc_gym.utils.errors import InputError
from htc_gym.utils.processes import gather, is_main_process


def require_safe_output(out: Path | None, inputs: Iterable[Path]) -> None:
    """Refuse to write over a file of any run or study, or over one of `inputs`, by whatever name or link.

    Args:
        out: The file to be written, or None for standard output.
        inputs: What the command reads. A folder stands for all that is in it, and `-` for standard input.
    """
    if out is not None:
        if out.is_dir():
            raise InputError(f"{out} is a folder, but --out needs the name of a file")
        require_outside_runs(out)
        if is_study_results(out):
            raise InputError(f"{out} is the results of a comparison or a search, which needs it. Write elsewhere")
    require_not_input(out, inputs)


def require_not_input(out: Path | None, inputs: Iterable[Path]) -> None:
    """Refuse to replace the file or folder `out` if an input would go with it."""
    written = _status(sys.stdout if out is None else out)
    # A terminal is both read and written, with nothing lost.
    if written is None or stat.S_ISCHR(written.st_mode) or stat.S_ISSOCK(written.st_mode):
        return
    for source in inputs:
        if _holds_file(source, written) or _overlap(out, source):
            name = "standard input" if source == STDIN else source
            raise InputError(f"{out or 'standard output'} is the input ({name}), and would be lost. Write elsewhere")


def _holds_file(source: Path, written: os.stat_result) -> bool:
    """Whether an input is the file that would be written, or a folder with that file in it under any name."""
    read = _status(sys.stdin if source == STDIN else source)
    if read is None:
        return False
    statuses: list[os.stat_result | None] = [read]
    # An empty file in an input folder may be one that the shell has just made for the output.
    if stat.S_ISDIR(read.st_mode) and written.st_size:
        statuses += map(_status, source.glob("*"))
    return any(is_same_file(status, written) for status in statuses if status is not None)


def is_study_results(path: Path) -> bool:
    """Whether `compare`, `benchmark` or `search` wrote this file, by which it knows a folder as its own."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(100).lstrip(b"{ \r\n").startswith(b'"htc_gym_version"')


def _overlap(out: Path | None, source: Path) -> bool:
    """Whether either path lies within the other."""
    if out is None or source == STDIN or _status(source) is None:
        return False
    out = Path(os.path.realpath(out))
    source = Path(os.path.realpath(source))
    return out.is_relative_to(source) or source.is_relative_to(out)


def _status(file: Path | IO | None) -> os.stat_result | None:
    """The status of a path or of an open file. None if it cannot be reached, or is a stream in memory."""
    if file is None:
        return None
    try:
        return file.stat() if isinstance(file, Path) else os.fstat(file.fileno())
    except (OSError, ValueError):
        return None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold `folder` against other commands, making it if need be. It is removed again if nothing was put in it.

    The operating system frees the lock when its process dies. torchrun's first process holds it for all of them.

    Raises:
        InputError: If another command holds the folder, or it cannot be made.
    """
    with ExitStack() as cleanup:
        refusal = None
        try:
            # A finished run is never written again, and may be on a read-only disk.
            if is_main_process() and not is_finished(folder):
                _acquire(Path(os.path.realpath(folder)), cleanup)
        except Timeout:
            refusal = f"{folder} is in use: another htc-gym command is writing to it. Wait for that one, or stop it"
        except FileExistsError:
            refusal = f"{folder} already exists and is not an empty folder. Nothing was changed: choose another"
        except OSError as error:
            refusal = f"{folder} cannot be created or written to: {error.strerror}"
        refusal = gather(refusal)[0]  # The main process decides for all.
        if refusal:
            raise InputError(refusal)
        yield


def _acquire(folder: Path, cleanup: ExitStack) -> None:
    for path in (*reversed(folder.parents), folder):
        if not path.exists():
            cleanup.callback(_remove_if_empty, path)
    folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    cleanup.enter_context(FileLock(folder / LOCK, mode=PRIVATE_FILE, blocking=False))
    # The file goes while it is still locked, since filelock rejects a lock on a deleted file.
    cleanup.callback(_remove_lock_file, folder / LOCK)


def _remove_lock_file(path: Path) -> None:
    with suppress(OSError):  # Windows cannot delete an open file.
        path.unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
