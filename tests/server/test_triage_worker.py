import pytest

from htc_gym.server import triage_worker
from htc_gym.server.served import ServedModel
from htc_gym.server.worker import Worker
from htc_gym.utils import limits
from tests.server.servers import PRECISION, Reviewer, in_thread, sheet, wait_for


def test_a_text_past_the_limit_is_refused_by_its_id(server):
    body = {"texts": ["w1", "w" * (limits.TEXT_CHARACTERS + 1)], "ids": ["short", "long"]}
    reply = server.post("/v1/predict", json=body)
    assert reply.status_code == 422
    assert "document 'long'" in reply.json()["detail"]


def test_a_job_is_triaged_alike_in_batches_of_few_characters(server, monkeypatch):
    content = sheet(20)[0]
    expected = server.results(server.bring(content)["id"])
    sizes = []
    triage = ServedModel.triage

    def counted(served, job, documents, *rest):
        sizes.append(len(documents))
        return triage(served, job, documents, *rest)

    monkeypatch.setattr(ServedModel, "triage", counted)
    monkeypatch.setattr(triage_worker, "_MAX_BATCH_CHARACTERS", 1)
    assert server.results(server.bring(content)["id"]) == expected
    assert sizes == [1] * 20


def test_triage_goes_on_after_a_restart(asking_run, tmp_path):
    with in_thread(asking_run, tmp_path / "store") as server:
        server.service.triage_worker.stop()
        job = server.call("POST", "jobs?name=a.csv", content=sheet(50)[0])
        assert [(each["labels"], each["review"]) for each in server.results(job["id"])] == [([], True)] * 50
    with in_thread(asking_run, tmp_path / "store") as server:
        assert (job["new"], server.triaged(job["id"])["new"]) == (50, 0)


@pytest.mark.parametrize("change", ["precision", "model"])
def test_nothing_stays_filed_once_its_terms_change(asking_run, tmp_path, quick_updates, change):
    with in_thread(asking_run, tmp_path / "store") as server:
        job = server.bring(sheet(50)[0])["id"]
        reviewer = Reviewer(server, job)
        filed = [row for row, each in enumerate(server.results(job)) if each["state"] == "filed"]
        assert reviewer.give(filed[0], "c0")["job"]["filed"] > 0
        server.service.triage_worker.stop()  # So the export comes before any row is read again.
        if change == "precision":
            server.call("PATCH", f"jobs/{job}", json={"precision": 0.9})
        else:
            server.update()
        assert reviewer.act("undo")["job"]["filed"] == 0
        assert [each["review"] for each in server.results(job)] == [True] * 50


def test_a_refusal_outlasts_a_precision_that_is_set_again_as_triage_ends(server, monkeypatch):
    def set_again(store, job, served):
        monkeypatch.undo()
        server.service.set_precision(job.id, job.precision)

    monkeypatch.setattr(triage_worker, "order_queue", set_again)
    assert "0.9999" in server.bring(sheet(20)[0], precision=0.9999)["refusal"]


def test_a_file_that_runs_out_of_memory_fails_alone_and_can_be_tried_again(asking_run, tmp_path, monkeypatch):
    triage = ServedModel.triage
    attempts = []

    def in_little_memory(served, job, documents, *rest):
        if len(documents) > 4 or "huge" in documents.texts:
            attempts.append(len(documents))
            raise MemoryError
        return triage(served, job, documents, *rest)

    monkeypatch.setattr(ServedModel, "triage", in_little_memory)
    with in_thread(asking_run, tmp_path / "store") as server:
        job = server.call("POST", "jobs?name=a.txt", content=b"w1\nw2\nhuge\nw3")["id"]
        assert server.bring(sheet(30)[0])["failure"] is None
        (failed,) = wait_for(lambda: server.call("GET", "status")["failed_jobs"])
        assert (failed["id"], failed["failure"]) == (job, "at document '2', the server ran out of memory")
        assert all(each["review"] for each in server.results(job))
    attempts.clear()
    with in_thread(asking_run, tmp_path / "store") as server:
        server.bring(b"w1\nw2", "b.txt")
        assert (attempts, server.call("GET", f"jobs/{job}/progress")["next_step"]) == ([], "retry")
        monkeypatch.undo()
        server.call("PATCH", f"jobs/{job}", json={"precision": PRECISION})
        assert server.triaged(job)["failure"] is None


def test_a_file_under_which_the_server_keeps_dying_is_given_up(asking_run, tmp_path, monkeypatch):
    monkeypatch.setattr(triage_worker.TriageWorker, "_triage_batch", lambda worker, *_: worker._stopped.wait())
    monkeypatch.setattr(triage_worker.TriageWorker, "stop", Worker.stop)  # A killed server records nothing.
    for start in (1, 2, 3):
        with in_thread(asking_run, tmp_path / "store") as server:
            if start == 1:
                server.call("POST", "jobs?name=a.txt", content=b"w1")
            wait_for(lambda jobs=server.service.store.jobs, start=start: jobs.get(1).starts == start)
    with in_thread(asking_run, tmp_path / "store") as server:
        assert "killed 3 times" in wait_for(lambda: server.call("GET", "jobs/1")["failure"])


def test_a_stop_that_comes_just_as_the_worker_wakes_is_not_lost(server):
    worker = triage_worker.TriageWorker(server.service.store, server.service.current)
    clear = worker._has_work.clear

    def clear_after_stop_is_asked():
        worker._stopped.set()
        worker.wake()
        clear()

    worker._has_work.clear = clear_after_stop_is_asked
    worker.start()
    worker._thread.join(10)
    assert not worker._thread.is_alive()
