"""`serve --llm`, with a simulated language model on loopback."""

import threading

import numpy as np
import pytest
from playwright.sync_api import expect

from htc_gym import HTCClassifier
from htc_gym.llm import LanguageModel
from htc_gym.server import llm_worker
from scripts.simulated_llm import Endpoint, Response, answering, at_random, document_in, simulated
from tests.job import JOB, gold_of, job_file, started
from tests.server.pages import browser, ready, visit  # noqa: F401
from tests.server.servers import Reviewer, in_thread, wait_for

KNOWN = job_file(500, seed=1, clarity=0.32)
TEXTS, GOLD = job_file(400, seed=2, clarity=0.32)
GOOD = answering(simulated(gold_of(KNOWN, (TEXTS, GOLD)), 0.9))
SHEET = "\n".join(["text", *TEXTS]).encode()


@pytest.fixture(scope="module")
def run(tmp_path_factory, data_home):
    folder = tmp_path_factory.mktemp("first") / "run"
    HTCClassifier(taxonomy=JOB).fit(*KNOWN).save(folder)
    return folder


@pytest.fixture
def endpoint():
    with Endpoint(GOOD) as endpoint:
        yield endpoint


def serving(run, folder, endpoint=None):
    return in_thread(run, folder / "store", llm=endpoint and LanguageModel("mock", endpoint.url, retries=0))


def reviewed_first(client, job):
    """Wait until the language model has had its turn, and its answers are in use."""

    def is_done():
        llm = client.call("GET", f"jobs/{job}/progress")["llm"]
        return not llm["is_asking"] and llm["verdict"]

    client.triaged(job)
    wait_for(is_done)
    wait_for(lambda: client.call("GET", "status")["questions"] != "preparing")  # Its thread must not outlive the tests.
    return client.results(job, guesses=True)


def share_right(results, state=None):
    return np.mean([GOLD[int(row["id"])] in row["labels"] for row in results if state in (None, row["state"])])


def test_people_get_what_is_still_unsure_with_its_suggestion(run, tmp_path, endpoint):
    with serving(run, tmp_path) as client:
        alone = client.bring(SHEET, precision=0.95)
        filed_alone = {TEXTS[int(row["id"])] for row in client.results(1) if row["state"] == "filed"}
        assert client.call("GET", "jobs/1/progress")["llm"] is None
    with serving(run, tmp_path, endpoint) as client:
        results = reviewed_first(client, 1)
        job = client.call("GET", "jobs/1")
        assert 0 < job["waiting"] < alone["waiting"] - 100
        assert (job["reviewed"], job["answers"]) == (0, 0)
        assert not filed_alone & set(map(document_in, endpoint.requests))
        assert share_right(results, "filed") >= 0.95
        assert {(row["source"], row["confirmed"]) for row in results} == {("llm", False), ("model", False)}
        estimate = client.progress(1)["estimate"]
        assert estimate["low"] <= share_right(results) <= estimate["high"]
        assert estimate["by_llm"] == sum(row["source"] == "llm" for row in results)
        assert client.call("GET", "jobs/1/documents", params={"source": "llm"})["total"] > 100

        row = next(int(row["id"]) for row in results if row["state"] == "waiting" and row["source"] == "llm")
        person = Reviewer(client, 1)
        turn = person.act("next", row=row)
        assert (
            [label["id"] for label in turn["suggestion"]] == [turn["choices"][0]["id"]] == results[row]["labels"][-1:]
        )
        for other in (int(each["id"]) for each in results if each["state"] == "waiting"):
            turn = person.act("next", row=other)
            assert {label["id"] for label in turn["suggestion"]} <= {label["id"] for label in turn["choices"]}
        person.give(row, "c3")
        assert client.results(1)[row]["source"] == "person"
        person.act("undo")
        assert client.results(1)[row]["state"] == "waiting"
        results = client.results(1, guesses=True)
        calls = len(endpoint.requests)

    # The store has the answers, but cannot make a server ask.
    for own_endpoint in (None, endpoint):
        with serving(run, tmp_path, own_endpoint) as client:
            assert [row["labels"] for row in client.results(1, guesses=True)] == [row["labels"] for row in results]
            reviewed_first(client, 1)
    assert len(endpoint.requests) == calls
    assert endpoint.prefix.encode() not in (tmp_path / "store").read_bytes()


def test_a_useless_one_files_nothing_and_suggests_nothing(run, tmp_path, endpoint):
    endpoint.respond = answering(at_random())
    with serving(run, tmp_path, endpoint) as client:
        client.bring(SHEET, precision=0.95)
        assert {row["source"] for row in reviewed_first(client, 1)} == {"model"}
        assert Reviewer(client, 1).turn["suggestion"] is None
        assert "adds nothing" in client.progress(1)["llm"]["verdict"]
    assert len(endpoint.requests) == 60


def test_going_back_to_an_earlier_one_brings_back_its_answers_for_nothing(run, tmp_path, endpoint):
    with serving(run, tmp_path, endpoint) as client:
        client.bring(SHEET, precision=0.95)
        first = reviewed_first(client, 1)
    calls = len(endpoint.requests)
    with (
        Endpoint(answering(at_random())) as other,
        in_thread(run, tmp_path / "store", llm=LanguageModel("other", other.url)) as client,
    ):
        wait_for(lambda: "other was right" in (client.progress(1)["llm"]["verdict"] or ""))
        assert {row["source"] for row in reviewed_first(client, 1)} == {"model"}
        assert client.call("GET", "jobs/1")["filed"] == 0
    with serving(run, tmp_path, endpoint) as client:
        assert reviewed_first(client, 1) == first
    assert len(endpoint.requests) == calls


def test_no_caller_can_name_an_endpoint_or_spend_a_call_on_a_prediction(run, tmp_path, endpoint):
    with serving(run, tmp_path) as client:
        chosen = {"llm": "mock", "llm_url": endpoint.url}
        assert client.post("/v1/predict", json={"texts": TEXTS[:3], **chosen}).status_code == 422
        assert client.post("/v1/jobs", params={"name": "a.csv", **chosen}, content=SHEET).status_code == 422
    with serving(run, tmp_path, endpoint) as client:
        client.call("POST", "predict", json={"texts": TEXTS[:50], "precision": 0.9})
    assert not endpoint.requests


def test_a_failure_is_shown_and_people_go_on_until_it_is_asked_again(run, tmp_path, endpoint, monkeypatch):
    monkeypatch.setattr(llm_worker, "_FIRST_SECONDS_TO_RETRY", 1)
    endpoint.respond = lambda _: Response("over quota", 429)
    with serving(run, tmp_path, endpoint) as client:
        client.bring(SHEET, precision=0.95)
        assert "over quota" in wait_for(lambda: client.call("GET", "jobs/1/progress")["llm"]["problem"])
        assert Reviewer(client, 1).give(0, GOLD[0])["job"]["reviewed"] == 1
        endpoint.respond = GOOD
        wait_for(lambda: len(endpoint.requests) > 500)
        assert share_right(reviewed_first(client, 1)) > 0.88


def test_deleting_a_job_ends_the_asking_and_takes_its_answers(run, tmp_path, endpoint):
    is_deleted = threading.Event()

    def respond(request):
        if len(endpoint.requests) > 400:
            is_deleted.wait(60)
        return GOOD(request)

    endpoint.respond = respond
    with serving(run, tmp_path, endpoint) as client:
        client.bring(SHEET, precision=0.95)
        wait_for(lambda: len(endpoint.requests) > 400)
        job = client.service.store.jobs.get(1)
        client.call("DELETE", "jobs/1")
        is_deleted.set()
        wait_for(lambda: not client.service.llm_worker.is_asking(job))
        of_run = sum(document_in(request) in KNOWN[0] for request in endpoint.requests)
        assert len(client.service.store.llm_answers.by("mock")) == of_run
    assert len(endpoint.requests) < 420


@pytest.mark.slow
def test_a_whole_job_from_no_labels(tmp_path, endpoint):
    started(TEXTS).save(tmp_path / "run")
    with serving(tmp_path / "run", tmp_path, endpoint) as client:
        client.bring(SHEET, precision=0.9)
        reviewed_first(client, 1)
        progress = client.progress(1)
        assert "accuracy is unknown" in progress["llm"]["verdict"]
        assert (progress["estimate"]["accuracy"], client.call("GET", "jobs/1")["filed"]) == (None, 0)

        person = Reviewer(client, 1)
        for _ in range(110):
            person.act("confirm", labels=[GOLD[person.document["row"]]])
        client.update()
        results = reviewed_first(client, 1)
        assert client.call("GET", "models")["models"][0]["from_llm"] > 100
        assert sum(row["source"] == "person" for row in results) == 110
        estimate = client.progress(1)["estimate"]
        assert estimate["low"] <= share_right(results) <= estimate["high"]
        assert share_right(results) > 0.93

        client.call("DELETE", "jobs/1", params={"forget": True})
        assert not client.service.store.llm_answers.by("mock")
        assert not list(client.service.store.models_folder.iterdir())


@pytest.mark.slow
def test_the_page_shows_the_suggestion_and_what_it_is_worth(run, tmp_path, endpoint, visit):  # noqa: F811
    with serving(run, tmp_path, endpoint) as client:
        client.bring(SHEET, precision=0.95)
        results = reviewed_first(client, 1)
        row = next(row for row in results if row["state"] == "waiting" and row["source"] == "llm")
        page = visit(f"{client.url}#/jobs/1/rows/{row['id']}")
        ready(page)
        expect(page.locator(".suggestion")).to_contain_text(f"suggests {row['labels'][-1]}word0")
        expect(page.locator(".first-reviewer")).to_contain_text("mock was right on")
        page.goto(f"{client.url}#/jobs/1/documents?source=llm")
        expect(page.locator(".documents .source").first).to_have_text("by the language model")
