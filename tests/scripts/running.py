"""Running the scripts in the tests' own process, and reading the tables that they print."""

import io
import math
import os
import re
import runpy
import shutil
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.helpers import succeed

ROOT = Path(__file__).parents[2]
SCRIPTS = ROOT / "scripts"
# It takes "nan" and "inf" too, so that they cannot hide in a cell.
NUMBER = re.compile(r"[-+]?(?:\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?|\bnan\b|\binf\b)")

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="no Chromium on PATH")


def run_script(name, *arguments):
    """Run a script as `__main__`, and return what it prints."""
    path = str(SCRIPTS / name)
    with patch.object(sys, "argv", [path, *map(str, arguments)]), redirect_stdout(io.StringIO()) as output:
        runpy.run_path(path, run_name="__main__")
    return output.getvalue()


def measure_in_process(command, env=None, stdout=None):
    """Stands in for `measuring.measure`, since each new process would spend seconds on importing torch.

    The time is real, and the memory is always 1 GB.
    """
    from measuring import Cost

    words = [str(word) for word in command if word != "-P"]
    started = time.perf_counter()
    with patch.dict(os.environ, env or {}):
        if words[1:3] == ["-m", "htc_gym"]:
            succeed(*words[3:])
        else:
            run_script(*words[1:])
    return Cost(time.perf_counter() - started, 1.0)


def tables(output):
    """Return each Markdown table as a list of rows. A row is a list of its cells, without the head."""
    result = []
    for block in re.findall(r"(?:^\|.*\n)+", output, re.MULTILINE):
        head, rule, *lines = block.splitlines()
        assert set(rule) == {"|", "-"}
        assert {line.count("|") for line in [rule, *lines]} == {head.count("|")}
        rows = []
        for line in lines:
            rows.append([cell.strip() for cell in line.split("|")[1:-1]])
        result.append(rows)
    return result


def column(rows, index):
    return [row[index] for row in rows]


def numbers(*cells):
    """Return all the numbers in the cells. Each cell must have one, and all must be finite."""
    values = []
    for cell in cells:
        matches = NUMBER.findall(cell)
        assert matches, f"no number in {cell!r}"
        values += [float(match.replace(",", "")) for match in matches]
    assert all(map(math.isfinite, values)), cells
    return values


def number(cell):
    """Return a cell's first number."""
    return numbers(cell)[0]


def assert_between(low, high, *cells):
    for value in numbers(*cells):
        assert low <= value <= high, cells


def assert_costs(*cells):
    """Times and sizes may be rounded to 0 at a tiny size."""
    assert min(numbers(*cells)) >= 0, cells


def assert_ratio(ours, baseline, ratio):
    """The three cells must agree, within what they lose by rounding."""
    assert number(ratio) == pytest.approx(number(ours) / number(baseline), rel=0.15, abs=0.01)
