import pytest

from tests.helpers import succeed


@pytest.fixture(scope="session")
def shop_run(shop, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    succeed("train", shop, "--out", out, "--set", "rl_epochs=1")
    return out
