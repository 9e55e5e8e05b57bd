import pytest

from htc_gym.server import updating
from tests.server.pages import browser, visit  # noqa: F401
from tests.server.servers import in_thread


@pytest.fixture(scope="module")
def shared_server(asking_run, tmp_path_factory):
    with in_thread(asking_run, tmp_path_factory.mktemp("server") / "review.sqlite") as client:
        yield client


@pytest.fixture
def server(shared_server):
    """A server with no jobs."""
    yield shared_server
    for job in shared_server.call("GET", "jobs")["jobs"] + shared_server.call("GET", "jobs/deleted")["jobs"]:
        shared_server.call("DELETE", f"jobs/{job['id']}?forget=true")


@pytest.fixture
def quick_updates(monkeypatch):
    """Updates run in a thread, which spares the seconds that a new process takes to import."""
    monkeypatch.setattr(updating, "update_in_subprocess", updating._run_update)


@pytest.fixture(autouse=True)
def untuned_process(monkeypatch):
    """The command must not change the threads of the process that runs the other tests."""
    monkeypatch.setattr("htc_gym.server.listening.tune_process", lambda: None)
