import shutil
import threading

import pytest

from htc_gym import HTCClassifier, InputError
from htc_gym.runs.folder import digest
from htc_gym.server import updating
from tests.garden import GARDEN, garden_texts
from tests.server.servers import Reviewer, command, in_thread, sheet, wait_for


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
        old = server.labels_of(text)
        new = ["c", "c2"] if "c2" not in old else ["d", "d2"]
        reviewer.act("confirm", labels=new)
        server.call("POST", "models")
        assert (server.post("/v1/models").status_code, server.labels_of(text)) == (409, old)
        reviewer.act("confirm", labels=["a1"])
        wait_for(lambda: not server.call("GET", "status")["updating"])
        assert (server.call("GET", "status")["failure"], server.labels_of(text)) == (None, new)
        report, original = server.call("GET", "models")["models"]
        assert (report["version"], report["documents"], original) == (1, 1, {"version": 0})
        assert report["changes"]["documents"] == 39
        assert report["scores"]["after"].keys() == report["scores"]["before"].keys() != set()
        assert server.triaged(job)["reviewed"] == 2

    with in_thread(asking_run, store) as server:
        assert server.labels_of(text) == new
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
        assert server.labels_of(text) == old
        server.call("PUT", "models/current", json={"version": 1})

    # The versions belong to the run that they were made from.
    with in_thread(tmp_path / "store.models" / "1", store) as server:
        assert server.call("GET", "models") == {"in_use": 0, "models": [{"version": 0}]}

    shutil.rmtree(tmp_path / "store.models")
    with in_thread(asking_run, store) as server:
        assert "Version 1 cannot be opened" in server.call("GET", "status")["failure"]
        assert server.labels_of(text) == old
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
        assert server.labels_of("nozzle reel hoses") == ["T", "t2"]


@pytest.mark.slow
def test_learning_outlasts_its_file_and_the_latest_answer_wins(asking_run, tmp_path, quick_updates):
    with in_thread(asking_run, tmp_path / "store") as server:
        older, newer = (server.bring(b"w1 f1 f2\nw2 f3 f4", name)["id"] for name in ("older.txt", "newer.txt"))
        Reviewer(server, newer).give(0, "c1")
        Reviewer(server, older).give(0, "d2")
        server.call("DELETE", f"jobs/{older}")
        assert server.call("GET", "jobs/deleted")["jobs"] == [{"id": older, "name": "older.txt", "answers": 1}]
        assert server.post(f"/v1/jobs/{older}/next", json={"reviewer": "one", "row": 0}).status_code == 404
        server.update()
        assert server.labels_of("w1 f1 f2") == ["d", "d2"]
        assert server.results(newer)[0]["labels"] == ["c", "c1"]

        server.call("DELETE", f"jobs/{older}?forget=true")
        server.update()
        assert (server.labels_of("w1 f1 f2"), server.call("GET", "jobs/deleted")["jobs"]) == (["c", "c1"], [])


@pytest.mark.slow
def test_an_answer_that_was_learned_and_then_undone_settles_nothing(asking_run, tmp_path, quick_updates):
    with in_thread(asking_run, tmp_path / "store") as server:
        jobs = [server.bring(b"w1 f1 f2\nw2 f3 f4", name)["id"] for name in ("a.txt", "b.txt")]
        reviewer = Reviewer(server, jobs[0])
        reviewer.give(0, "d2")
        server.update()
        for job in jobs:
            server.triaged(job)
            assert [server.results(job)[0][key] for key in ("labels", "source")] == [["d", "d2"], "person"]
        assert len(reviewer.act("undo")["choices"]) == 9
        for job in jobs:
            assert [server.results(job)[0][key] for key in ("source", "review")] == ["model", True]
            assert server.progress(job)["estimate"]["by_person"] == 0


@pytest.mark.slow
def test_an_update_that_was_interrupted_is_reported_until_the_next(asking_run, tmp_path, quick_updates):
    with command(asking_run, "--store", tmp_path / "store") as server:
        Reviewer(server, server.bring(sheet(20)[0])["id"]).act("confirm", labels=["a1"])
        server.call("POST", "models")
    with in_thread(asking_run, tmp_path / "store") as server:
        assert "interrupted" in server.call("GET", "status")["failure"]
        server.update()
    with in_thread(asking_run, tmp_path / "store") as server:
        assert server.call("GET", "status")["failure"] is None
