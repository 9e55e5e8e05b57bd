import shutil
import threading

import pytest

from htc_gym import HTCClassifier, InputError
from htc_gym.runs.folder import digest
from htc_gym.server import updating
from tests.garden import GARDEN, garden_texts
from tests.server.servers import Reviewer, in_thread, sheet, wait_for


def labels_of(server, text):
    return server.call("POST", "predict", json={"texts": [text]})["predictions"][0]["labels"]


@pytest.mark.slow
def test_an_update_takes_over_survives_a_restart_and_can_be_taken_back(asking_run, tmp_path):
    store = tmp_path / "store"
    files = {file: digest(file) for file in asking_run.iterdir() if file.is_file()}
    with in_thread(asking_run, store) as server:
        job = server.bring(sheet(40)[0])["id"]
        assert "no answers" in server.post("/v1/models").json()["detail"]
        reviewer = Reviewer(server, job)
        first_results = server.results(job)
        text = reviewer.document["text"]
        old = labels_of(server, text)
        new = ["c", "c2"] if "c2" not in old else ["d", "d2"]
        reviewer.act("confirm", labels=new)
        server.call("POST", "models")
        assert (server.post("/v1/models").status_code, labels_of(server, text)) == (409, old)
        reviewer.act("confirm", labels=["a1"])
        wait_for(lambda: not server.call("GET", "status")["updating"])
        assert (server.call("GET", "status")["failure"], labels_of(server, text)) == (None, new)
        report, original = server.call("GET", "models")["models"]
        assert (report["version"], report["documents"], original) == (1, 1, {"version": 0})
        assert report["changes"]["documents"] == 39
        assert report["scores"]["after"].keys() == report["scores"]["before"].keys() != set()
        assert server.triaged(job)["reviewed"] == 2

    with in_thread(asking_run, store) as server:
        assert labels_of(server, text) == new
        assert server.put("/v1/models/current", json={"version": 2}).status_code == 404
        server.call("PUT", "models/current", json={"version": 0})
        server.triaged(job)
        same = [
            now["labels"] == first["labels"]
            for now, first in zip(server.results(job), first_results, strict=True)
            if now["state"] != "reviewed"
        ]
        assert same == [True] * 38

    with in_thread(asking_run, store) as server:
        assert labels_of(server, text) == old
        server.call("PUT", "models/current", json={"version": 1})

    # The versions belong to the run that they were made from.
    with in_thread(tmp_path / "store.models" / "1", store) as server:
        assert server.call("GET", "models") == {"in_use": 0, "models": [{"version": 0}]}

    shutil.rmtree(tmp_path / "store.models")
    with in_thread(asking_run, store) as server:
        assert "Version 1 cannot be opened" in server.call("GET", "status")["failure"]
        assert labels_of(server, text) == old
    assert files == {file: digest(file) for file in asking_run.iterdir() if file.is_file()}


def test_a_failed_update_says_why_and_changes_nothing(asking_run, tmp_path, monkeypatch):
    may_fail = threading.Event()

    def fail(task):
        may_fail.wait()
        raise InputError("no room")

    monkeypatch.setattr(updating, "update_in_subprocess", fail)
    with in_thread(asking_run, tmp_path / "store") as server:
        Reviewer(server, server.bring(sheet(20)[0])["id"]).act("confirm", labels=["a1"])
        server.call("POST", "models")
        assert server.put("/v1/models/current", json={"version": 0}).status_code == 409
        may_fail.set()
        assert wait_for(lambda: server.call("GET", "status")["failure"]).endswith("no room")
        assert server.call("GET", "models") == {"in_use": 0, "models": [{"version": 0}]}


@pytest.mark.slow
def test_a_version_that_is_clearly_worse_never_takes_over(tmp_path):
    HTCClassifier(taxonomy=GARDEN).fit(*garden_texts(80)).save(tmp_path / "run")
    texts, labels = garden_texts(200, 2)
    shifted = dict(zip(texts, labels[1:] + labels[:1], strict=True))
    with in_thread(tmp_path / "run", tmp_path / "store") as server:
        reviewer = Reviewer(server, server.bring("\n".join(texts).encode(), "a.txt", precision=0.999)["id"])
        for _ in texts:
            reviewer.act("confirm", labels=shifted[reviewer.document["text"]])
        server.call("POST", "models")
        assert "clearly worse" in wait_for(lambda: server.call("GET", "status")["failure"])
        assert server.call("GET", "models") == {"in_use": 0, "models": [{"version": 0}]}
        assert labels_of(server, "nozzle reel hoses") == ["T", "t2"]
