"""Atomic writes: a file is either replaced whole or left as it was."""

import os
import re
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_DRAFT = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")
# A draft's name must fit the file system even where the file's own only just does.
_NAME_IN_DRAFT = 50
# Runs, review stores and the cache hold users' texts, so only their owner may read them.
PRIVATE_FILE = 0o600
PRIVATE_FOLDER = 0o700


@contextmanager
def replacing(path: Path, mode: int = PRIVATE_FILE) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path`, with its permissions, only once it is safely on disk.

    A new file gets `mode`, less the umask. A symbolic link is itself replaced, so that one in a run folder cannot
    lead the writing elsewhere.
    """
    draft = path.with_name(f".{path.name[:_NAME_IN_DRAFT]}.{secrets.token_hex(4)}.partial")
    if path.is_file():
        mode = PRIVATE_FILE  # The file may be private, and then its draft must be so from its first moment.
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if path.is_file():
                _copy_permissions(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def open_output(path: Path) -> Iterator[BinaryIO]:
    """`replacing`, for a file that the user names. A link's target is written, and a stream is written as it comes."""
    descriptor = _own_descriptor(path)
    if descriptor is not None:
        # Opening /dev/stdout anew would empty a file that the shell is appending to.
        with os.fdopen(os.dup(descriptor), "wb") as stream:
            yield stream
    elif is_stream(path):
        with path.open("wb") as stream:
            yield stream
    else:
        with replacing(Path(os.path.realpath(path)), 0o666) as file:
            yield file


def write_output(path: Path, content: bytes) -> None:
    with open_output(path) as file:
        file.write(content)


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe, a device or this process's standard output or error, which cannot be replaced."""
    if _own_descriptor(path) is not None:
        return True
    return path.exists() and not path.is_file() and not path.is_dir()


def is_draft(path: Path, of: str | None = None) -> bool:
    """Whether `path` is a draft that `replacing` made: of the file named `of`, or else of any."""
    match = _DRAFT.fullmatch(path.name)
    if match is None:
        return False
    return of is None or match[1] == of[:_NAME_IN_DRAFT]


def is_same_file(one: os.stat_result, other: os.stat_result) -> bool:
    """Whether two `stat` results are of one file. Windows gives every pipe and device the inode 0, so that is none."""
    return one.st_ino != 0 and os.path.samestat(one, other)


def close_to_others(path: Path) -> None:
    """Make a file or folder private if every user may read it. One that is shared with only a group stays so."""
    with suppress(FileNotFoundError, PermissionError):  # Only its owner can change it.
        mode = path.stat().st_mode
        if mode & stat.S_IROTH:
            path.chmod(mode & stat.S_IRWXU)


def _own_descriptor(path: Path) -> int | None:
    """1 if `path` is this process's standard output, 2 if it is its standard error, and otherwise None."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if is_same_file(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _copy_permissions(source: Path, draft: Path) -> None:
    if sys.platform != "win32":
        status = source.stat()
        # Only root may give a file away, and others may choose only among their own groups.
        with suppress(OSError):
            os.chown(draft, -1, status.st_gid)
            os.chown(draft, status.st_uid, -1)
    shutil.copymode(source, draft)
