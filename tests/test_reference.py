import doctest
import inspect
import pydoc
import re
import runpy
import sys
import tomllib
from pathlib import Path
from unittest import mock

import gymnasium as gym
import pytest

import htc_gym
from htc_gym.cli import main
from htc_gym.config.env_ids import register_built_in

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "write_reference.py"))
PUBLIC = SCRIPT["public_objects"]()


def test_the_reference_is_up_to_date():
    assert SCRIPT["PAGE"].read_text(encoding="utf-8") == SCRIPT["reference"](), "run scripts/write_reference.py"


def listed(first_cell):
    """The names in the rows of architecture.md's tables whose first cell matches, each with that cell."""
    page = SCRIPT["PAGE"].with_name("architecture.md").read_text(encoding="utf-8")
    rows = re.findall(rf"^\| ({first_cell}) \| (.*) \|$", page, re.MULTILINE)
    pairs = set()
    for cell, names in rows:
        pairs.update((cell.strip("`"), name) for name in re.findall(r"`(.+?)`", names))
    return pairs


def test_the_architecture_lists_every_public_name():
    assert {f"{module}.{name}" for module, name in listed(r"`htc_gym[\w.]*`")} == {*PUBLIC, "htc_gym.__version__"}
    assert {name for _, name in listed("Commands, with their flags")} == set(main.commands)
    with mock.patch.dict(gym.registry, clear=True):
        register_built_in()
        assert {name for _, name in listed("Env ids")} == set(gym.registry)


def test_the_architecture_has_every_part_of_the_package_in_the_order_of_imports():
    root = SCRIPT["PAGE"].parents[1]
    table = SCRIPT["PAGE"].with_name("architecture.md").read_text(encoding="utf-8").partition("\n## ")[0]
    rows = [re.findall(r"`(\w+)/?`", cell) for cell in re.findall(r"^\| (`.+?) \|", table, re.MULTILINE)]
    row_of = {}
    for row, names in enumerate(rows):
        row_of.update(dict.fromkeys(names, row))
    layers = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]["layers"]
    parts = " | ".join(layers).split(" | ")
    order = [row_of[name] for name in parts if not name.startswith("_")]
    assert order == sorted(order, reverse=True)
    assert len(order) == len(row_of)


def test_every_released_name_is_still_public():
    released = """
        HTCClassifier load register evaluate Taxonomy InputError Agent StepwiseAgent Encoder envs.TorchEnv
        sb3.make_vec_env sb3.F1Callback sb3.EncoderExtractor wrappers.MaskInObservation wrappers.FlatObservation
        llm.TextInterface llm.TextTask offline.export_to_minari review.Review review.Audit review.CannotPromise
    """
    assert {f"htc_gym.{name}" for name in released.split()} <= set(PUBLIC)


# An exception has no signature to compare with.
EXCEPTIONS = [name for name, value in PUBLIC.items() if inspect.isclass(value) and issubclass(value, Exception)]


@pytest.mark.parametrize("name", [name for name in PUBLIC if name not in EXCEPTIONS])
def test_a_docstring_explains_every_argument(name):
    for value in [PUBLIC[name], *filter(callable, SCRIPT["documented_members"](PUBLIC[name]).values())]:
        explained = re.findall(r"^ +\**(\w+):", value.__doc__, re.MULTILINE)
        assert set(inspect.signature(value).parameters) - {"self"} <= set(explained), value


@pytest.mark.slow
@pytest.mark.parametrize("name", ["htc_gym", *PUBLIC])
def test_a_public_name_has_examples_that_run(name, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "mine", None)  # Examples define this module.
    runner = doctest.DocTestRunner()
    value = PUBLIC.get(name, htc_gym)
    with mock.patch.dict(gym.registry):
        for test in doctest.DocTestFinder(recurse=name in PUBLIC).find(value, name):
            runner.run(test)
    assert ">>>" in value.__doc__
    assert runner.tries > 0
    assert runner.failures == 0


def test_help_introduces_the_package_and_lists_its_names():
    page = pydoc.plain(pydoc.render_doc(htc_gym))
    assert all(part in page for part in (">>> import htc_gym", "class HTCClassifier", "evaluate(policy"))
    assert Path(htc_gym.__file__).with_name("py.typed").exists()
