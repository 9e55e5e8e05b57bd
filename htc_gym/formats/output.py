"""Atomic writes: a file is either replaced whole or left as it was."""

import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_DRAFT = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")
# A draft's name must fit the file system even where the file's own only just does.
_NAME_IN_DRAFT = 50


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path`, with its permissions, only once it is safely on disk.

    A symbolic link is itself replaced, so that one in a run folder cannot lead the writing elsewhere.
    """
    draft = path.with_name(f".{path.name[:_NAME_IN_DRAFT]}.{secrets.token_hex(4)}.partial")
    # The draft of a private file must be private from its first moment.
    mode = 0o600 if path.is_file() else 0o666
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
    if (descriptor := _own_descriptor(path)) or is_stream(path):
        # Opening /dev/stdout anew would empty a file that the shell is appending to.
        with os.fdopen(os.dup(descriptor), "wb") if descriptor else path.open("wb") as stream:
            yield stream
    else:
        with replacing(Path(os.path.realpath(path))) as file:
            yield file


def write_output(path: Path, content: bytes) -> None:
    with open_output(path) as file:
        file.write(content)


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe, a device or this process's standard output or error, which cannot be replaced."""
    return bool(_own_descriptor(path)) or (path.exists() and not path.is_file() and not path.is_dir())


def is_draft(path: Path, of: str | None = None) -> bool:
    """Whether `path` is a draft that `replacing` made: of the file named `of`, or else of any."""
    found = _DRAFT.fullmatch(path.name)
    return found is not None and (of is None or found[1] == of[:_NAME_IN_DRAFT])


def _own_descriptor(path: Path) -> int | None:
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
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
