import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from htc_gym import InputError
from htc_gym.model.options import PredictOptions
from htc_gym.server import served
from htc_gym.server.errors import Busy
from htc_gym.server.served import Batcher
from tests.asking import vague_rows
from tests.helpers import succeed, texts
from tests.server.servers import PRECISION, command

TEXTS = ["", " cafe\u0301 w3 ", *(row["text"] for row in vague_rows(30, 5))]


def from_command(run, *flags):
    printed = succeed("predict", run, "--format", "lines", "--device", "cpu", *flags, stdin="\n".join(TEXTS)).stdout
    return [json.loads(line) for line in printed.splitlines()]


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({}, []),
        ({"top_k": 3, "precision": PRECISION}, ["--top-k", 3, "--precision", PRECISION]),
        ({"threshold": 0.4}, ["--threshold", 0.4]),
    ],
)
def test_it_gives_what_the_command_gives(server, asking_run, options, flags):
    reply = server.call("POST", "predict", json={"texts": TEXTS, **options})
    assert reply == {"predictions": from_command(asking_run, *flags)}


@pytest.mark.slow
def test_why_gives_training_texts_only_if_the_operator_allows_it(server, asking_run, tmp_path):
    body = {"texts": TEXTS, "threshold": 0.4, "why": True}
    expected = from_command(asking_run, "--threshold", 0.4, "--why")
    reasons = [reason for prediction in expected for reason in prediction["why"].values()]
    assert any(reason["nearest"] for reason in reasons)
    with command(asking_run, "--store", tmp_path / "store", "--show-training-texts") as allowing:
        assert allowing.call("POST", "predict", json=body) == {"predictions": expected}
    for reason in reasons:
        reason["nearest"] = []
    assert server.call("POST", "predict", json=body) == {"predictions": expected}
    assert server.post("/v1/predict", json=body | {"show_training_texts": True}).status_code == 422


def test_clients_at_once_each_get_their_own_labels(server, asking_run):
    def ask(at):
        options = {"top_k": 2} if at % 3 else {}
        return server.call("POST", "predict", json={"texts": [TEXTS[at]], "ids": [f"text {at}"], **options})

    with ThreadPoolExecutor(16) as pool:
        found = [reply["predictions"][0] for reply in pool.map(ask, range(len(TEXTS)))]
    assert [(each["id"], each["labels"], "top" in each) for each in found] == [
        (f"text {at}", each["labels"], at % 3 > 0) for at, each in enumerate(from_command(asking_run))
    ]


def gather(requests):
    """Send all at once to a batcher. Return each one's reply or error, and the texts of each batch."""
    batches = []

    def predict(documents, options):
        batches.append(documents.texts)
        if "bad" in documents.texts:
            raise InputError("bad")
        return [text.upper() for text in documents.texts]

    async def send():
        batcher = Batcher(predict)
        replies = (batcher.predict(texts(items), PredictOptions(**options)) for items, options in requests)
        return await asyncio.gather(*replies, return_exceptions=True)

    with ThreadPoolExecutor(1) as pool:  # Playwright may have a loop running in this thread.
        return pool.submit(asyncio.run, send()).result(), batches


def test_requests_that_arrive_together_share_a_batch_if_their_options_agree():
    replies, batches = gather([("a", {}), ("b", {"top_k": 1}), ("cd", {}), ("e", {})])
    assert (replies, batches) == ([["A"], ["B"], ["C", "D"], ["E"]], [["a", "c", "d", "e"], ["b"]])


def test_one_requests_fault_spares_its_batch():
    (first, second), _ = gather([(["bad"], {}), (["good"], {})])
    assert (type(first), second) == (InputError, ["GOOD"])


def test_batches_and_the_queue_are_limited(monkeypatch):
    monkeypatch.setattr(served, "MAX_TEXTS_IN_REQUEST", 2)
    monkeypatch.setattr(served, "MAX_TEXTS_IN_QUEUE", 3)
    replies, batches = gather([(text, {}) for text in "abcd"])
    assert (batches, type(replies[3])) == ([["a", "b"], ["c"]], Busy)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ('{"texts": [', 422, "not JSON"),
        ("[]", 422, "JSON object"),
        ("{}", 422, "texts"),
        ('{"texts": "one"}', 422, "texts: Input should be a valid"),
        ('{"texts": ["a", 7]}', 422, "texts.1"),
        ('{"texts": ["a"], "topk": 1}', 422, "unknown field 'topk'"),
        ('{"texts": ["a"], "top_k": 0}', 422, "top_k"),
        ('{"texts": ["a"], "precision": NaN}', 422, "precision"),
        ('{"texts": ["a"], "precision": 0.8, "threshold": 0.5}', 422, "threshold"),
        ('{"texts": ["a"], "precision": 0.9999}', 422, "0.9999"),
        ('{"texts": ["a"], "ids": []}', 422, "0 ids"),
        pytest.param(json.dumps({"texts": ["a"] * 1001}), 413, "1,000 texts", id="many"),
        pytest.param("[" * 100_000, 400, "body", id="deep"),
    ],
)
def test_bad_input_gets_its_cause(server, body, status, cause):
    reply = server.post("/v1/predict", content=body, headers={"Content-Type": "application/json"})
    assert reply.status_code == status
    assert cause in reply.json()["detail"]


def test_odd_but_sound_input_is_answered(server):
    assert server.call("POST", "predict", json={"texts": []}) == {"predictions": []}
    body = '{"texts": ["w1 \\u0000 \\ud83d"], "why": true}'
    assert (
        len(server.call("POST", "predict", content=body, headers={"Content-Type": "application/json"})["predictions"])
        == 1
    )
    assert server.get("/health").json()["status"] == "ok"
