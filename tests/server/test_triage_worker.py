from htc_gym.server import triage_worker
from htc_gym.utils import limits
from tests.server.servers import in_thread, sheet


def test_a_text_past_the_limit_is_refused_by_its_id(server):
    body = {"texts": ["w1", "w" * (limits.TEXT_CHARACTERS + 1)], "ids": ["short", "long"]}
    reply = server.post("/v1/predict", json=body)
    assert reply.status_code == 422
    assert "document 'long'" in reply.json()["detail"]


def test_a_job_is_triaged_alike_in_batches_of_few_characters(server, monkeypatch):
    content = sheet(20)[0]
    expected = server.results(server.bring(content)["id"])
    sizes = []
    triage = triage_worker.triage

    def counted(served, documents, precision):
        sizes.append(len(documents))
        return triage(served, documents, precision)

    monkeypatch.setattr(triage_worker, "triage", counted)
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
