import errno
import os

import numba
import pytest

from htc_gym.utils.compiling import compiled


def times_seven(number):
    return 7 * number


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def is_read_from_disk():
    function = compiled(times_seven)
    assert function(6) == 42
    return bool(function.stats.cache_hits)


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        ("nbi", lambda content: b""),
        ("nbi", lambda content: content[:-20]),
        ("nbi", lambda content: bytes(len(content))),
        ("nbc", lambda content: b""),
        ("nbc", lambda content: content[:-20]),
        ("nbc", flip_a_bit),
    ],
)
def test_a_damaged_cache_is_compiled_again_and_repaired(tmp_path, suffix, damage):
    assert not is_read_from_disk()
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert not is_read_from_disk()
    assert is_read_from_disk()


def test_a_full_disk_stops_nothing_even_with_a_damaged_cache(tmp_path, monkeypatch):
    def full(*paths):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full)
        assert not is_read_from_disk()
    assert not is_read_from_disk()
    next(tmp_path.rglob("*.nbi")).write_bytes(b"")
    monkeypatch.setattr(os, "replace", full)
    assert not is_read_from_disk()


def test_a_loop_is_compiled_even_with_nowhere_to_keep_it():
    # numba keeps nothing for a function that has no file, as for one whose folders are all read-only.
    assert compiled(eval(compile("lambda number: number + 1", "nowhere.py", "eval")))(1) == 2
