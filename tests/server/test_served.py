import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.asking import vague_rows
from tests.garden import garden_texts
from tests.helpers import succeed
from tests.server.servers import PRECISION, command, in_thread, sheet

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


def test_records_are_read_by_the_columns_that_the_run_was_trained_on(tmp_path):
    texts, labels = garden_texts(60)
    records = [{"body": text, "shelf": "a", "title": text.split()[0], "id": at + 100} for at, text in enumerate(texts)]
    labelled = [record | {"labels": label} for record, label in zip(records, labels, strict=True)]
    (tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, labelled)))
    (tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, records)))
    columns = ("--text-column", "title", "--text-column", "body")
    succeed("train", tmp_path / "train.jsonl", *columns, "--agent", "svm", "--out", tmp_path / "run", "--device", "cpu")
    printed = succeed("predict", tmp_path / "run", tmp_path / "new.jsonl", "--device", "cpu").stdout
    with in_thread(tmp_path / "run", tmp_path / "store") as server:
        reply = server.call("POST", "predict", json={"records": records})
        assert reply["predictions"] == [json.loads(line) for line in printed.splitlines()]
        refused = server.post("/v1/predict", json={"records": [{"title": "hose", "summary": "a long green hose"}]})
        assert (refused.status_code, "'body'" in refused.text) == (422, True)


def test_the_metrics_count_requests_by_route_and_documents_by_state(asking_run, tmp_path):
    with in_thread(asking_run, tmp_path / "store") as server:
        job = server.bring(sheet(20)[0])
        server.call("POST", "predict", json={"texts": ["w1", "w2", "w3"]})
        for path in ("/v1/jobs/77", "/v1/jobs/78", "/secret"):
            server.get(path)
        text = server.get("/metrics").text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert values["htc_gym_predictions_total",] == 3
    assert values["htc_gym_requests_total", "GET", "/v1/jobs/{job}", "404"] == 2
    assert values["htc_gym_request_seconds_count", "POST", "/v1/predict"] == 1
    assert values["htc_gym_documents", "waiting"] == job["waiting"] > 0
    assert "secret" not in text


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ('{"texts": [', 422, "not JSON"),
        ("[]", 422, "JSON object"),
        ("{}", 422, "either texts or records"),
        ('{"texts": ["a"], "records": [{"text": "a"}]}', 422, "either texts or records"),
        ('{"records": ["a"]}', 422, "records.0"),
        pytest.param(json.dumps({"texts": ["a" * 100_001], "why": True}), 413, "100,000 characters", id="long"),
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
