import json

import numpy as np
import pytest

from htc_gym.encoders.cache import cached, read_only_cache
from tests.helpers import succeed


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HTC_GYM_DATA", str(tmp_path))


def fetch(key, computed):
    state = cached("test", key, lambda: {"array": np.full(100, computed, np.float32), "number": computed})
    return state["array"].tolist(), state["number"]


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("state.safetensors", np.float32(7).tobytes(), np.float32(6).tobytes()),
        ("state.safetensors", b"F32", b"I32"),
        ("state.json", b"7", b"6"),
        ("sha256", b"state", b"\xfftate"),
    ],
)
def test_damage_that_still_parses_is_computed_again_and_mended(tmp_path, file, old, new):
    fetch("key", 7)
    (path,) = tmp_path.rglob(file)
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    assert fetch("key", 8) == fetch("key", 9) == ([8] * 100, 8)


def test_the_command_shows_the_size_and_clears_only_entries(tmp_path):
    assert "0 entries" in succeed("cache").stdout
    for key in "ab":
        fetch(key, 7)
    size = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
    found = json.loads(succeed("cache", "--json").stdout)
    assert found == {"folder": str(tmp_path / "cache"), "entries": 2, "bytes": size}
    (tmp_path / "cache" / f"test-{'0' * 32}.k1lled_x.partial").mkdir()
    (tmp_path / "cache" / "mine").mkdir()
    assert "Deleted 3 entries" in succeed("cache", "--clear").stderr
    assert list((tmp_path / "cache").iterdir()) == [tmp_path / "cache" / "mine"]
    assert fetch("a", 8)[1] == 8


def test_a_read_only_cache_serves_entries_and_adds_none():
    fetch("old", 7)
    with read_only_cache():
        assert (fetch("old", 8)[1], fetch("new", 8)[1]) == (7, 8)
    assert [fetch("new", 9)[1], fetch("new", 10)[1]] == [9, 9]
