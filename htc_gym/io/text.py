"""A file's bytes and text, whatever its compression, encoding and line ends. The path `-` is standard input."""

import bz2
import codecs
import gzip
import io
import lzma
import sys
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, count, islice
from pathlib import Path
from typing import IO, Any

import chardet
from chardet import EncodingEra

from htc_gym.utils import limits
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

STDIN = Path("-")
READ_ERRORS = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, NotImplementedError, RuntimeError)
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": None}
_CHUNK = 2**20
_BYTES_IN_MEMORY = 2**26
_DETECTED_CHUNKS = 32
# Decoding with this handler puts half a surrogate pair, which no text holds, in place of each bad byte.
_BAD_BYTE = "\udcff"
codecs.register_error("htc_gym.mark", lambda error: (_BAD_BYTE, error.end))


def plain_name(path: Path) -> Path:
    """The file's name in lower case, without the suffix of its compression. A zip's is that of the file inside."""
    name = Path(path.name.lower())
    if name.suffix == ".zip" and not Path(name.stem).suffix:
        with _opened(path) as file:
            return Path(Path(file.name).name.lower())
    return Path(name.stem) if name.suffix in _OPENERS else name


def check_unpacked(path: Path, unpacked: int) -> None:
    if unpacked <= limits.SMALL_BYTES:
        return  # This is called for every row of a sheet, so the usual case avoids a `stat`.
    allowed = min(max(limits.SMALL_BYTES, limits.UNPACKED_RATIO * path.stat().st_size), limits.UNPACKED_BYTES)
    if unpacked > allowed:
        raise InputError(
            f"{path}: it unpacks to more than {allowed:,} bytes, which is the limit for a file of its size"
        )


def read_bytes(path: Path) -> bytes:
    return sys.stdin.buffer.read() if path == STDIN else b"".join(_byte_chunks(path))


class Text:
    """A file's text in chunks, with every line end as `\\n`. It can be iterated again, and is never held whole.

    A byte that does not decode is an error, unless `encoding` ends in `:replace`. With `unless_unicode`, `encoding` is
    ignored if the file is in UTF-8, UTF-16 or UTF-32. With `quiet`, only `self.encoding` tells what was detected.
    """

    def __init__(
        self, path: Path, encoding: str | None = None, unless_unicode: bool = False, quiet: bool = False
    ) -> None:
        self._path = path
        self._copy = None
        # A pipe can be read only once, and unpacking is too slow to repeat.
        if path == STDIN or not path.is_file() or path.suffix.lower() in _OPENERS:
            self._copy = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
            weakref.finalize(self, self._copy.close)
            for chunk in iter(lambda: sys.stdin.buffer.read(_CHUNK), b"") if path == STDIN else _byte_chunks(path):
                self._copy.write(chunk)
        given, _, errors = (encoding or "").partition(":")
        if given and unless_unicode and _detect_encoding(self._bytes()).startswith("utf"):
            given = ""
        self.encoding = given or _detect_encoding(self._bytes())
        try:
            if _is_binary(_decoded(self._bytes(), self.encoding)):
                raise InputError(f"{path}: this is not a text file. If it is one, give its --encoding")
            if errors != "replace":
                self._refuse_bad_bytes(self.encoding)
        except UnicodeError as error:  # The codec for UTF-16 takes no file that lacks a byte-order mark.
            raise InputError(f"{path}: it is not {self.encoding}: {error}") from None
        if not given and not self.encoding.startswith("utf"):
            self._refuse_damaged_utf8()
            if not quiet:
                log.warning("%s is not UTF-8: read as %s. --encoding names another", path, self.encoding)

    def _refuse_damaged_utf8(self) -> None:
        """One bad byte rules UTF-8 out for chardet, but a code page would garble every other accent in the file."""
        text = "".join(islice(_decoded(self._bytes(), "utf-8"), _DETECTED_CHUNKS))
        bad_bytes = text.count("\ufffd")
        if len(text) - len(text.encode("ascii", "ignore")) > 2 * bad_bytes:
            self._refuse_bad_bytes("utf-8")

    def _refuse_bad_bytes(self, encoding: str) -> None:
        line = 1
        for chunk in _decoded(self._bytes(), encoding, "htc_gym.mark"):
            good, bad, _ = chunk.partition(_BAD_BYTE)
            line += good.count("\n")
            if bad:
                advice = f"Mend it, or give another --encoding. --encoding {encoding}:replace replaces such bytes"
                raise line_error(self._path, line, f"it is not {encoding}. {advice}")

    def __iter__(self) -> Iterator[str]:
        held = ""
        for chunk in _decoded(self._bytes(), self.encoding):
            # Ctrl-Z, DOS's end-of-file mark, is dropped only if nothing follows it.
            chunk, held = held + chunk.removesuffix("\x1a"), "\x1a" * chunk.endswith("\x1a")
            yield chunk.replace("\0", " ")

    def verbatim(self) -> tuple[str, bool]:
        """The whole text with its own line ends, and whether it was stored as UTF-8 with no byte-order mark."""
        content = b"".join(self._bytes())
        text = content.decode(self.encoding, "replace").removeprefix("\ufeff")
        return text.removesuffix("\x1a"), content == text.encode(errors="replace")

    def _bytes(self) -> Iterator[bytes]:
        if self._copy is None:
            yield from _byte_chunks(self._path)
            return
        for start in count(0, _CHUNK):
            self._copy.seek(start)
            if not (chunk := self._copy.read(_CHUNK)):
                return
            yield chunk


def read_text(path: Path, encoding: str | None = None) -> str:
    return "".join(Text(path, encoding))


def numbered_lines(path: Path, chunks: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each line with its number from 1, without the empty lines at the end."""
    number, given, rest = 0, 0, ""
    for chunk in chain(chunks, "\n"):
        # Not splitlines(), which also breaks at characters that JSON allows inside a string.
        *lines, rest = (rest + chunk).split("\n")
        for line in lines:
            number += 1
            if len(line) > limits.LINE_CHARACTERS:
                raise _long_line(path, number)
            if line:
                if given + 1 < number:
                    yield from ((blank, "") for blank in range(given + 1, number))
                yield (given := number), line
        if len(rest) > limits.LINE_CHARACTERS:
            raise _long_line(path, number + 1)


def filled_lines(path: Path, chunks: Iterable[str], keep_tabs: bool = False) -> Iterator[tuple[int, str]]:
    """The lines that hold anything, stripped, with their numbers."""
    for number, line in numbered_lines(path, chunks):
        if stripped := line.strip().removeprefix("\ufeff"):
            yield number, line if keep_tabs else stripped


def stream_lines(path: Path, keep_tabs: bool = False) -> Iterator[tuple[int, str]]:
    """`filled_lines` in a single pass, for a publisher's large file. Its first chunk decides the encoding."""
    encoding = _detect_encoding(islice(_byte_chunks(path), 1))
    return filled_lines(path, _decoded(_byte_chunks(path), encoding), keep_tabs)


def _long_line(path: Path, line: int) -> InputError:
    return line_error(path, line, f"the line is longer than {limits.LINE_CHARACTERS:,} characters, which is the limit")


def line_error(path: Path | str, line: int, cause: object) -> InputError:
    return InputError(f"{'standard input' if path == STDIN else path}, line {line}: {cause}")


def _byte_chunks(path: Path) -> Iterator[bytes]:
    with _opened(path) as file:
        size = 0
        while chunk := file.read(_CHUNK):
            if path.suffix.lower() in _OPENERS:
                check_unpacked(path, size := size + len(chunk))
            yield chunk


def _detect_encoding(chunks: Iterable[bytes]) -> str:
    content = b"".join(islice(chunks, _DETECTED_CHUNKS))
    if content.isascii() and b"\0" not in content[:16]:  # UTF-16 has NULs from the start.
        return "utf-8"
    found = chardet.detect(content, encoding_era=EncodingEra.MODERN_WEB, max_bytes=_DETECTED_CHUNKS * _CHUNK)
    return (found["encoding"] or "utf-8").lower()


def _decoded(chunks: Iterable[bytes], encoding: str, errors: str = "replace") -> Iterator[str]:
    decoder, mark = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), True), "\ufeff"
    for chunk in chain(chunks, [b""]):
        if text := decoder.decode(chunk, not chunk):
            yield text.removeprefix(mark)
            mark = ""


def _is_binary(chunks: Iterable[str]) -> bool:
    """A scraped text may hold a stray NUL. A binary file has them from its first bytes on."""
    top, size, nuls = "", 0, 0
    for chunk in chunks:
        top, size, nuls = top + chunk[: 16 - len(top)], size + len(chunk), nuls + chunk.count("\0")
    return "\0" in top or nuls > 1 + size // 1000


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with ExitStack() as stack:
            if path.suffix.lower() != ".zip":
                yield stack.enter_context(_OPENERS.get(path.suffix.lower(), open)(path, "rb"))
                return
            archive = stack.enter_context(zipfile.ZipFile(path))
            names = [
                name for name in archive.namelist() if not name.endswith(("/", ".DS_Store")) and "__MACOSX" not in name
            ]
            if len(names) != 1:
                raise InputError(f"{path}: a zip must hold one file, but this holds {len(names)}. Unpack it")
            yield stack.enter_context(archive.open(names[0]))
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except (*READ_ERRORS, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {error}") from None
