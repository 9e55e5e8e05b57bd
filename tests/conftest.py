import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.asking import write_vague
from tests.helpers import succeed, write_model, write_shop

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def data_home(tmp_path_factory):
    """Keep the tests out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HTC_GYM_DATA", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """A folder of corpus folders that may not be redistributed."""
    folder = Path(os.environ.get("HTC_GYM_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real corpora: set HTC_GYM_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    return write_shop(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def vague(tmp_path_factory):
    return write_vague(tmp_path_factory.mktemp("vague"))


@pytest.fixture(scope="session")
def asking_run(vague, tmp_path_factory, data_home):
    folder = tmp_path_factory.mktemp("asking") / "run"
    succeed("train", vague, "--out", folder, "--set", "ask=0.04", "--set", "rl_epochs=2", "--device", "cpu")
    return folder
