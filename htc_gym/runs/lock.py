"""The lock that gives a run, or a folder of runs, one writer at a time."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from htc_gym.io.output import PRIVATE_FILE, PRIVATE_FOLDER
from htc_gym.runs.folder import LOCK, is_finished
from htc_gym.utils.errors import InputError
from htc_gym.utils.processes import gather, is_main_process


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
