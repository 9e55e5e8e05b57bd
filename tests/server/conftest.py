import pytest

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


@pytest.fixture(autouse=True)
def untuned_process(monkeypatch):
    """The command must not change the threads of the process that runs the other tests."""
    monkeypatch.setattr("htc_gym.server.listening.tune_process", lambda: None)
