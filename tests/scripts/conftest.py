import logging
import sys
from unittest.mock import patch

import gymnasium as gym
import joblib
import pytest
import torch
from threadpoolctl import threadpool_limits

from tests.helpers import SHOP, shop_rows, succeed, write_corpus
from tests.scripts.running import SCRIPTS, measure_in_process


@pytest.fixture(autouse=True)
def _as_a_script(monkeypatch):
    """Let the scripts import each other, and afterwards undo what they set for their whole process."""
    monkeypatch.syspath_prepend(SCRIPTS)
    monkeypatch.setattr("measuring.measure", measure_in_process)
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    logger = logging.getLogger("htc_gym")
    level = logger.level
    threads = torch.get_num_threads()
    with threadpool_limits(), patch.dict(gym.registry), joblib.parallel_config("sequential"):
        yield
    torch.set_num_threads(threads)
    logger.setLevel(level)
    for script in SCRIPTS.glob("*.py"):
        sys.modules.pop(script.stem, None)


@pytest.fixture(scope="session")
def large_shop(tmp_path_factory):
    """Enough documents for 20 new ones in an update, and for a promise of precision."""
    folder = tmp_path_factory.mktemp("corpora") / "shop"
    return write_corpus(folder, SHOP, train=shop_rows(220), dev=shop_rows(100, 1), test=shop_rows(40, 2))


@pytest.fixture(scope="session")
def shop_run(large_shop, tmp_path_factory, data_home):
    folder = tmp_path_factory.mktemp("shop") / "run"
    succeed("train", large_shop, "--out", folder, "--set", "rl_epochs=2", "--device", "cpu")
    return folder


@pytest.fixture
def short_training(tmp_path):
    """A function that returns a definition of a corpus, with settings that make training short."""

    def write(corpus):
        path = tmp_path / "short.toml"
        path.write_text(f"data = '{corpus}'\nepochs = 1\nrl_epochs = 1\nhidden_size = 16\ndevice = 'cpu'\n")
        return path

    return write
