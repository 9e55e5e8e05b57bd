import doctest
import inspect
import pydoc
import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import gymnasium as gym
import pytest

import htc_gym

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "write_reference.py"))
PUBLIC = SCRIPT["public_objects"]()


def test_the_reference_is_up_to_date():
    assert SCRIPT["PAGE"].read_text(encoding="utf-8") == SCRIPT["reference"](), "run scripts/write_reference.py"


def test_every_released_name_is_still_public():
    released = "HTCClassifier load register evaluate Taxonomy InputError Agent StepwiseAgent Encoder envs.TorchEnv "
    released += (
        "sb3.make_vec_env sb3.F1Callback sb3.EncoderExtractor wrappers.MaskInObservation wrappers.FlatObservation"
    )
    assert {f"htc_gym.{name}" for name in released.split()} <= set(PUBLIC)


# An exception has no signature to compare with.
@pytest.mark.parametrize(
    "name", [name for name in PUBLIC if name not in ("htc_gym.InputError", "htc_gym.review.CannotPromise")]
)
def test_a_docstring_explains_every_argument(name):
    for value in [PUBLIC[name], *filter(callable, SCRIPT["documented_members"](PUBLIC[name]).values())]:
        explained = re.findall(r"^ +\**(\w+):", value.__doc__, re.MULTILINE)
        assert set(inspect.signature(value).parameters) - {"self"} <= set(explained), value


@pytest.mark.parametrize("name", ["htc_gym", *PUBLIC])
def test_a_public_name_has_examples_that_run(name, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "mine", None)  # Examples define this module.
    runner, value = doctest.DocTestRunner(), PUBLIC.get(name, htc_gym)
    with mock.patch.dict(gym.registry):
        for test in doctest.DocTestFinder(recurse=name in PUBLIC).find(value, name):
            runner.run(test)
    assert ">>>" in value.__doc__
    assert runner.tries > 0 == runner.failures


def test_help_introduces_the_package_and_lists_its_names():
    page = pydoc.plain(pydoc.render_doc(htc_gym))
    assert all(part in page for part in (">>> import htc_gym", "class HTCClassifier", "evaluate(policy"))
    assert Path(htc_gym.__file__).with_name("py.typed").exists()
