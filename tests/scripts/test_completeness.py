"""Checks that no script goes untested, and that the manual's commands suit the scripts."""

import argparse
import runpy
import sys
from unittest.mock import patch

import pytest

from tests.scripts import test_scripts
from tests.scripts.running import ROOT, SCRIPTS
from tests.test_docs import EXAMPLE, PAGES, commands, read

TESTED_ELSEWHERE = {
    "check_device.py": "tests/devices/on_stand_in.py",
    "write_reference.py": "tests/test_reference.py",
}


@pytest.mark.parametrize("script", sorted(SCRIPTS.glob("*.py")), ids=lambda path: path.name)
def test_every_script_is_run_by_a_test(script):
    if script.name in TESTED_ELSEWHERE:
        assert script.name in read(ROOT / TESTED_ELSEWHERE[script.name])
    else:
        assert hasattr(test_scripts, f"test_{script.stem}"), f"add test_{script.stem} to test_scripts.py"


def python_commands(page):
    """Return the arguments of each `python` command in the page's shell examples."""
    result = []
    for language, code in EXAMPLE.findall(read(page)):
        if language == "sh":
            result += [words[1:] for words in commands(code) if words[0] == "python"]
    return result


class ParsedError(Exception):
    """Ends a script once it has accepted its arguments."""


@pytest.mark.slow
@pytest.mark.parametrize("page", [name for name, page in PAGES.items() if "\npython " in read(page)])
def test_the_scripts_accept_the_manuals_commands(page):
    """At their full size these take many minutes, so they are only parsed."""
    parse_args = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser, *arguments):
        parse_args(parser, *arguments)
        raise ParsedError

    for argv in python_commands(PAGES[page]):
        with (
            patch.object(sys, "argv", argv),
            patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop),
            pytest.raises(ParsedError),
        ):
            runpy.run_path(str(ROOT / argv[0]), run_name="__main__")
