"""No client can keep the model to itself, or keep the server from stopping."""

import asyncio
import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from htc_gym import InputError
from htc_gym.corpus import Documents
from htc_gym.model.model import Model
from htc_gym.model.options import PredictOptions
from htc_gym.server import predictor
from htc_gym.server.errors import Busy
from htc_gym.server.predictor import Predictor
from htc_gym.server.served import ServedModel
from tests.asking import vague_rows
from tests.helpers import run, texts
from tests.server.servers import PATIENCE, command, wait_for

COSTLY = json.dumps({"texts": ["w1 f2 w3 " * 880] * 1000, "why": True})


def gather(requests):
    """Send all at once. Return each one's reply or error, and the texts of each batch."""
    batches = []

    def predict(documents, options):
        batches.append(documents.texts)
        if "bad" in documents.texts:
            raise InputError("bad")
        return [text.upper() for text in documents.texts]

    async def send():
        shared = Predictor(predict, 10)

        async def reply(items, options):
            return [each async for part in shared.predict(texts(items), PredictOptions(**options)) for each in part]

        return await asyncio.gather(*(reply(*request) for request in requests), return_exceptions=True)

    with ThreadPoolExecutor(1) as pool:  # Playwright may have a loop running in this thread.
        return pool.submit(asyncio.run, send()).result(), batches


def test_requests_that_arrive_together_share_a_batch_if_their_options_agree():
    replies, batches = gather([("a", {}), ("b", {"top_k": 1}), ("cd", {}), ("e", {})])
    assert (replies, batches) == ([["A"], ["B"], ["C", "D"], ["E"]], [["a", "c", "d", "e"], ["b"]])


def test_one_requests_fault_spares_its_batch():
    (first, second), _ = gather([(["bad"], {}), (["good"], {})])
    assert (type(first), second) == (InputError, ["GOOD"])


def test_large_requests_take_turns_and_keep_their_order():
    first, second = ([letter * 10_000 for letter in letters] for letters in ("abc", "xyz"))
    replies, batches = gather([(first, {"why": True}), (second, {"why": True})])
    assert replies == [[text.upper() for text in request] for request in (first, second)]
    assert [[text[0] for text in batch] for batch in batches] == [["a"], ["x"], ["b"], ["y"], ["c"], ["z"]]


def test_the_queue_is_limited_and_large_requests_cannot_fill_that_of_small_ones(monkeypatch):
    monkeypatch.setattr(predictor, "MAX_TEXTS_IN_QUEUE", 3)
    large = (["a" * 10_000] * 3, {"why": True})
    replies, _ = gather([large, large, *((text, {}) for text in "bcde")])
    assert [type(reply) for reply in replies] == [list, Busy, list, list, list, Busy]


def send_costly(server):
    connection = HTTPConnection(server.base_url.host, server.base_url.port)
    connection.request("POST", "/v1/predict", COSTLY, {"Content-Type": "application/json"})
    return connection


def test_a_costly_request_holds_up_no_other_and_ends_with_its_connection(server, monkeypatch):
    predict = ServedModel.predict
    may_go_on = threading.Event()
    explained = []

    def slowly(served, documents, options):
        if options.why:
            explained.extend(documents.ids)
            may_go_on.wait(PATIENCE)
        return predict(served, documents, options)

    monkeypatch.setattr(ServedModel, "predict", slowly)
    connection = send_costly(server)
    wait_for(lambda: explained)
    connection.close()
    assert server.labels_of("w1")
    may_go_on.set()
    wait_for(lambda: 'status="499"' in server.get("/metrics").text)
    assert len(explained) < 5


def test_a_reply_past_the_limit_is_refused(server, monkeypatch):
    monkeypatch.setattr("htc_gym.server.routes.predictions.MAX_REPLY_BYTES", 1000)
    reply = server.post("/v1/predict", json={"texts": ["w1"] * 20, "top_k": 12})
    assert (reply.status_code, "1,000 bytes" in reply.text) == (413, True)


@pytest.mark.slow
def test_sigterm_ends_it_cleanly_amid_a_costly_request_an_abandoned_upload_and_preparing(vague, tmp_path, monkeypatch):
    run(tmp_path / "run", data=vague, rl_epochs=1)
    monkeypatch.setenv("HTC_GYM_DATA", str(tmp_path / "no cache"))
    with command(tmp_path / "run", "--store", tmp_path / "store") as server:
        with socket.create_connection((server.base_url.host, server.base_url.port)) as upload:
            upload.sendall(b"POST /v1/jobs?name=a.txt HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\nw1")
        wait_for(lambda: 'status="499"' in server.get("/metrics").text)
        connection = send_costly(server)
        wait_for(lambda: "htc_gym_predictions_total 0.0" not in server.get("/metrics").text)
        assert server.call("GET", "status")["questions"] == "preparing"
        server.process.send_signal(signal.SIGTERM)
        assert connection.getresponse().status == 503
        assert (server.process.wait(), "Traceback" in server.process.stderr.read()) == (0, False)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"agent": "hilap", "encoder": "sparse"}, {"agent": "flat", "encoder": "lsa"}])
def test_threads_that_share_a_model_get_what_one_would(vague, tmp_path, settings):
    run(tmp_path / "run", data=vague, epochs=1, rl_epochs=1, **settings)
    all_texts = [row["text"] for row in vague_rows(200, 4)]
    parts = [Documents([""] * size, all_texts[size : 2 * size]) for size in range(1, 40)]
    options = PredictOptions(top_k=3)
    alone = ServedModel(Model.load(tmp_path / "run", "cpu"), "run", 0)
    shared = ServedModel(Model.load(tmp_path / "run", "cpu"), "run", 0)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda part: shared.predict(part, options), parts))
    assert together == [alone.predict(part, options) for part in parts]
