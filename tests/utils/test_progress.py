"""Nothing that a user or a file has named can drive the terminal."""

import sys

import pytest

from htc_gym import InputError
from htc_gym.server.errors import describe_failure
from htc_gym.utils.progress import log, printable
from tests.helpers import cli

HOSTILE = "a\x1b]0;x\x07\x9b\r\n\u202eb"
ESCAPED = r"a\x1b]0;x\x07\x9b\r\n\u202eb"


def test_every_message_is_escaped_for_every_handler(caplog):
    log.warning("100%% of %s", HOSTILE)
    log.warning(f"100% of {HOSTILE}")
    assert caplog.messages == [f"100% of {ESCAPED}"] * 2


def test_a_logged_traceback_is_escaped(caplog):
    describe_failure(RuntimeError("a\x1b[2Jb"))
    assert r"RuntimeError: a\x1b[2Jb" in caplog.text


@pytest.mark.skipif(sys.platform == "win32", reason="no such names")
@pytest.mark.parametrize("case", ["read", "missing", "extra"])
def test_a_files_name_is_escaped_by_a_command(tmp_path, case):
    path = tmp_path / f"{HOSTILE}.csv"
    if case == "read":
        path.write_text("text,label\nmud,boots\npeg,tents\n")
    result = cli("inspect", *["first"] * (case == "extra"), path)
    assert ESCAPED in result.stderr
    assert result.output.replace("\n", "").isprintable()


def test_joiners_and_wide_spaces_are_text():
    assert printable("a\u200cb\u3000c\xa0d\t") == "a\u200cb\u3000c\xa0d\\t"


def test_an_error_is_escaped_in_python_too():
    assert str(InputError(HOSTILE)) == ESCAPED
