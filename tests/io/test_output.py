import stat
import sys

import pytest

from htc_gym.io.output import open_output, replacing, write_atomically, write_output

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX modes and links")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("kept", [0o600, 0o640, 0o666])
def test_a_replaced_file_keeps_its_mode_and_its_draft_is_no_more_public(tmp_path, kept):
    (path := tmp_path / "a.csv").touch()
    path.chmod(kept)
    with open_output(path) as file:
        assert [mode(each) for each in tmp_path.iterdir()] == [kept, kept]
        file.write(b"new")
    assert (path.read_bytes(), mode(path)) == (b"new", kept)


def test_a_new_file_gets_the_usual_mode_even_with_the_longest_name(tmp_path):
    (tmp_path / "usual").touch()
    write_output(path := tmp_path / ("a" * 255), b"new")
    assert mode(path) == mode(tmp_path / "usual")


@pytest.mark.parametrize("exists", [True, False])
def test_a_users_link_stays_and_its_target_is_written(tmp_path, exists):
    (link := tmp_path / "link").symlink_to("target")
    if exists:
        link.write_bytes(b"old")
    write_output(link, b"new")
    assert (link.is_symlink(), (tmp_path / "target").read_bytes()) == (True, b"new")


def test_a_link_among_a_runs_own_files_leads_the_writing_nowhere(tmp_path):
    (tmp_path / "precious").write_bytes(b"old")
    (link := tmp_path / "agent.json").symlink_to("precious")
    write_atomically(link, b"new")
    assert ((tmp_path / "precious").read_bytes(), link.read_bytes()) == (b"old", b"new")


def test_two_writers_each_have_a_draft_and_spare_a_users_partial_file(tmp_path):
    path = tmp_path / "a.csv"
    (tmp_path / "a.csv.partial").write_bytes(b"mine")
    with replacing(path) as slow:
        slow.write(b"slow, ")
        slow.flush()
        write_atomically(path, b"quick")
        assert path.read_bytes() == b"quick"
        slow.write(b"but whole")
    found = {each.name: each.read_bytes() for each in tmp_path.iterdir()}
    assert found == {"a.csv": b"slow, but whole", "a.csv.partial": b"mine"}


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), open_output(path):
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")
