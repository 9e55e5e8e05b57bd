import json
from pathlib import Path

import numpy as np
import pytest

from htc_gym.encoders import cache
from htc_gym.encoders.cache import cached, encoders_digest, read_only_cache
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


def test_an_entry_of_another_format_is_not_read(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(cache, "FORMAT_VERSION", 2)
        fetch("key", 7)
    assert fetch("key", 8)[1] == 8


@pytest.mark.parametrize("folder", ["encoders", "evidence", "sparse", "utils"])
def test_the_digest_changes_with_the_code_that_computes_features(folder, monkeypatch):
    before = encoders_digest()
    changed = Path(cache.__file__).parents[1] / folder / "__init__.py"
    read_bytes = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: b"changed" if path == changed else read_bytes(path))
    assert encoders_digest.__wrapped__() != before
