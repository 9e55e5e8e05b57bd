"""The decorator of compiled loops. Importing this loads numba."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.serialize import dumps


def compiled(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile on first use, without the GIL. The result is kept on disk if there is anywhere to write it."""
    dispatcher: Any = njit(nogil=True, **options)(function)
    with suppress(RuntimeError):  # No folder can be written.
        dispatcher._cache = _RepairingCache(function)  # `cache=True` sets this to numba's own, and takes no other.
    return dispatcher


class _CheckedEntries(CompileResultCacheImpl):
    """Cache entries with a checksum, since damaged machine code would crash the process or give wrong results."""

    def reduce(self, result: Any) -> tuple[int, bytes]:
        data = dumps(super().reduce(result))
        return zlib.crc32(data), data

    def rebuild(self, context: Any, entry: tuple[int, bytes]) -> Any:
        checksum, data = entry
        if zlib.crc32(data) != checksum:
            raise ValueError("the compiled code does not match its checksum")
        return super().rebuild(context, pickle.loads(data))


class _RepairingCache(FunctionCache):
    """numba's cache, except that a damaged entry or a full disk costs only the time to compile again."""

    _impl_class = _CheckedEntries

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # A damaged pickle can raise anything.
            try:
                self.flush()
            except OSError:
                self.disable()  # Saving would read the damaged index again.
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)
