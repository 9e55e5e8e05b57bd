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
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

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
_MARK_BAD_BYTES = "htc_gym.mark"
codecs.register_error(_MARK_BAD_BYTES, lambda error: (_BAD_BYTE, error.end))
_BYTE_ORDER_MARK = "\ufeff"
_END_OF_FILE = "\x1a"  # Ctrl-Z, which DOS puts at the end of a file


def plain_name(path: Path) -> Path:
    """The file's name in lower case, without the suffix of its compression. A zip's is that of the file inside."""
    name = Path(path.name.lower())
    if name.suffix == ".zip" and not Path(name.stem).suffix:
        with _opened(path) as file:
            return Path(Path(file.name).name.lower())
    if name.suffix in _OPENERS:
        return Path(name.stem)
    return name


def check_unpacked(path: Path, unpacked: int) -> None:
    """Refuse a file that unpacks to far more bytes than it has, as a zip bomb does."""
    if unpacked <= limits.SMALL_BYTES:
        return  # This is called for every row of a sheet, so the usual case avoids a `stat`.
    allowed = min(max(limits.SMALL_BYTES, limits.UNPACKED_RATIO * path.stat().st_size), limits.UNPACKED_BYTES)
    if unpacked > allowed:
        raise InputError(
            f"{path}: it unpacks to more than {allowed:,} bytes, which is the limit for a file of its size"
        )


def read_bytes(path: Path) -> bytes:
    if path == STDIN:
        return sys.stdin.buffer.read()
    return b"".join(_byte_chunks(path))


class _Scan(NamedTuple):
    """What decoding a whole file shows."""

    is_binary: bool
    first_bad_line: int | None  # The line of the first byte that does not decode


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
        if path == STDIN or not path.is_file() or _is_compressed(path):
            self._copy = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
            weakref.finalize(self, self._copy.close)
            chunks = _chunks_of(sys.stdin.buffer) if path == STDIN else _byte_chunks(path)
            for chunk in chunks:
                self._copy.write(chunk)

        named, _, errors = (encoding or "").partition(":")
        if named and unless_unicode and _detect_encoding(self._bytes()).startswith("utf"):
            named = ""
        self.encoding = named or _detect_encoding(self._bytes())
        self._check_decodes(allow_bad_bytes=errors == "replace")
        if not named and not self.encoding.startswith("utf"):
            self._refuse_damaged_utf8()
            if not quiet:
                log.warning("%s is not UTF-8: read as %s. --encoding names another", path, self.encoding)

    def _check_decodes(self, allow_bad_bytes: bool) -> None:
        try:
            scan = _scan(self._bytes(), self.encoding)
        except UnicodeError as error:  # The codec for UTF-16 takes no file that lacks a byte-order mark.
            raise InputError(f"{self._path}: it is not {self.encoding}: {error}") from None
        if scan.is_binary:
            raise InputError(f"{self._path}: this is not a text file. If it is one, give its --encoding")
        if not allow_bad_bytes:
            self._refuse_bad_bytes(scan, self.encoding)

    def _refuse_damaged_utf8(self) -> None:
        """One bad byte rules UTF-8 out for chardet, but a code page would garble every other accent in the file."""
        text = "".join(islice(_decoded(self._bytes(), "utf-8"), _DETECTED_CHUNKS))
        bad_bytes = text.count("\ufffd")
        non_ascii = len(text) - len(text.encode("ascii", "ignore"))
        if non_ascii > 2 * bad_bytes:
            self._refuse_bad_bytes(_scan(self._bytes(), "utf-8"), "utf-8")

    def _refuse_bad_bytes(self, scan: _Scan, encoding: str) -> None:
        if scan.first_bad_line is not None:
            advice = f"Mend it, or give another --encoding. --encoding {encoding}:replace replaces such bytes"
            raise line_error(self._path, scan.first_bad_line, f"it is not {encoding}. {advice}")

    def __iter__(self) -> Iterator[str]:
        held_back = ""  # The end-of-file mark is dropped only if nothing follows it.
        for chunk in _decoded(self._bytes(), self.encoding):
            text = held_back + chunk.removesuffix(_END_OF_FILE)
            held_back = _END_OF_FILE if chunk.endswith(_END_OF_FILE) else ""
            yield text.replace("\0", " ")

    def verbatim(self) -> tuple[str, bool]:
        """The whole text with its own line ends, and whether it was stored as UTF-8 with no byte-order mark."""
        content = b"".join(self._bytes())
        text = content.decode(self.encoding, "replace").removeprefix(_BYTE_ORDER_MARK)
        is_plain_utf8 = content == text.encode(errors="replace")
        return text.removesuffix(_END_OF_FILE), is_plain_utf8

    def _bytes(self) -> Iterator[bytes]:
        if self._copy is None:
            yield from _byte_chunks(self._path)
            return
        start = 0
        while True:
            self._copy.seek(start)  # Several iterators may be reading the copy.
            chunk = self._copy.read(_CHUNK)
            if not chunk:
                return
            yield chunk
            start += len(chunk)


def read_text(path: Path, encoding: str | None = None) -> str:
    return "".join(Text(path, encoding))


def numbered_lines(path: Path, chunks: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each line with its number from 1, without the empty lines at the end."""
    number = 0
    last_yielded = 0
    unfinished = ""
    for chunk in chain(chunks, "\n"):
        # Not splitlines(), which also breaks at characters that JSON allows inside a string.
        lines = (unfinished + chunk).split("\n")
        unfinished = lines.pop()
        for line in lines:
            number += 1
            if len(line) > limits.LINE_CHARACTERS:
                raise _long_line_error(path, number)
            if not line:
                continue
            while last_yielded + 1 < number:
                last_yielded += 1
                yield last_yielded, ""
            last_yielded = number
            yield number, line
        if len(unfinished) > limits.LINE_CHARACTERS:
            raise _long_line_error(path, number + 1)


def filled_lines(path: Path, chunks: Iterable[str], keep_tabs: bool = False) -> Iterator[tuple[int, str]]:
    """The lines that hold anything, with their numbers. They are stripped, unless `keep_tabs` is set."""
    for number, line in numbered_lines(path, chunks):
        stripped = line.strip().removeprefix(_BYTE_ORDER_MARK)
        if not stripped:
            continue
        if keep_tabs:
            yield number, line
        else:
            yield number, stripped


def stream_lines(path: Path, keep_tabs: bool = False) -> Iterator[tuple[int, str]]:
    """`filled_lines` in a single pass, for a publisher's large file. Its first chunk decides the encoding."""
    encoding = _detect_encoding(islice(_byte_chunks(path), 1))
    return filled_lines(path, _decoded(_byte_chunks(path), encoding), keep_tabs)


def _long_line_error(path: Path, line: int) -> InputError:
    return line_error(path, line, f"the line is longer than {limits.LINE_CHARACTERS:,} characters, which is the limit")


def line_error(path: Path | str, line: int, cause: object) -> InputError:
    source = "standard input" if path == STDIN else path
    return InputError(f"{source}, line {line}: {cause}")


def _is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _OPENERS


def _byte_chunks(path: Path) -> Iterator[bytes]:
    with _opened(path) as file:
        size = 0
        for chunk in _chunks_of(file):
            size += len(chunk)
            if _is_compressed(path):
                check_unpacked(path, size)
            yield chunk


def _chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK), b"")


def _detect_encoding(chunks: Iterable[bytes]) -> str:
    content = b"".join(islice(chunks, _DETECTED_CHUNKS))
    if content.isascii() and b"\0" not in content[:16]:  # UTF-16 has NULs from the start.
        return "utf-8"
    detected = chardet.detect(content, encoding_era=EncodingEra.MODERN_WEB, max_bytes=_DETECTED_CHUNKS * _CHUNK)
    return (detected["encoding"] or "utf-8").lower()


def _decoded(chunks: Iterable[bytes], encoding: str, errors: str = "replace") -> Iterator[str]:
    """Chunks of text, with no byte-order mark, and with every line end as `\\n`."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), translate=True)
    is_first = True
    for chunk in chain(chunks, [b""]):
        text = decoder.decode(chunk, final=not chunk)
        if not text:
            continue
        if is_first:
            text = text.removeprefix(_BYTE_ORDER_MARK)
            is_first = False
        yield text


def _scan(chunks: Iterable[bytes], encoding: str) -> _Scan:
    start = ""
    size = 0
    nuls = 0
    line = 1
    first_bad_line = None
    for chunk in _decoded(chunks, encoding, _MARK_BAD_BYTES):
        start += chunk[: 16 - len(start)]
        size += len(chunk)
        nuls += chunk.count("\0")
        if first_bad_line is None:
            good_text, bad_byte, _ = chunk.partition(_BAD_BYTE)
            line += good_text.count("\n")
            if bad_byte:
                first_bad_line = line
    # A scraped text may hold a stray NUL. A binary file has them from its first bytes on.
    is_binary = "\0" in start or nuls > 1 + size // 1000
    return _Scan(is_binary, first_bad_line)


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    """Open a file to read its unpacked bytes. An error in opening or in reading it becomes an `InputError`."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".zip":
            with zipfile.ZipFile(path) as archive, archive.open(_only_member(path, archive)) as file:
                yield file
        else:
            opener = _OPENERS.get(suffix, open)
            with opener(path, "rb") as file:
                yield file
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except (*READ_ERRORS, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {error}") from None


def _only_member(path: Path, archive: zipfile.ZipFile) -> str:
    """The name of the one file in a zip, apart from those that macOS adds."""
    names = [name for name in archive.namelist() if not name.endswith(("/", ".DS_Store")) and "__MACOSX" not in name]
    if len(names) != 1:
        raise InputError(f"{path}: a zip must hold one file, but this holds {len(names)}. Unpack it")
    return names[0]
