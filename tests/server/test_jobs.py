import csv
import gzip
import io
import json
import random

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers import succeed
from tests.server.servers import PRECISION, Reviewer, in_thread, sheet

ROWS = [{"ref": "=1+1", "text": "w1 w1 f2"}, {"ref": "007", "text": "w5 w6 f3"}]


def table_of(reply):
    return list(csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig"))))


def workbook():
    book = openpyxl.Workbook()
    file = io.BytesIO()
    for row in [["ref", "text"], *(["x", row["text"]] for row in ROWS)]:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


def parquet():
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(ROWS), file)
    return file.getvalue()


def test_a_job_is_triaged_as_the_command_triages_it(server, asking_run, tmp_path):
    file = tmp_path / "sheet.csv"
    file.write_bytes(sheet(80)[0])
    printed = succeed("predict", asking_run, file, "--precision", PRECISION, "--device", "cpu").stdout
    expected = [json.loads(line) for line in printed.splitlines()]
    job = server.bring(file.read_bytes())
    waiting = sum(each["review"] for each in expected)
    assert 0 < waiting < 80
    assert (job["filed"], job["waiting"], job["refusal"]) == (80 - waiting, waiting, None)
    assert [[each[key] for key in ("id", "labels", "review")] for each in server.results(job["id"])] == [
        [each[key] for key in ("id", "labels", "review")] for each in expected
    ]
    listed = server.call("GET", f"jobs/{job['id']}/documents", params={"state": "waiting", "start": 1, "count": 3})
    assert [each["id"] for each in listed["documents"]] == [each["id"] for each in expected if each["review"]][1:4]


def test_everything_waits_where_no_promise_can_be_made(server):
    job = server.bring(sheet(20)[0], precision=0.9999)
    assert (job["filed"], job["waiting"], "0.9999" in job["refusal"]) == (0, 20, True)
    server.call("PATCH", f"jobs/{job['id']}", json={"precision": PRECISION})
    job = server.triaged(job["id"])
    assert (job["filed"] > 0, job["refusal"]) == (True, None)


def test_asking_again_for_a_precision_that_was_refused_keeps_the_refusal(server):
    job = server.bring(sheet(20)[0], precision=0.9999)
    server.call("PATCH", f"jobs/{job['id']}", json={"precision": 0.9999})
    assert server.triaged(job["id"])["refusal"] == job["refusal"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xlsx", workbook()),
        ("a.parquet", parquet()),
        ("a.b.jsonl.gz", gzip.compress("".join(json.dumps(row) + "\n" for row in ROWS).encode())),
        ("größe", "\n".join(row["text"] for row in ROWS).encode("utf-16")),
    ],
    ids=["xlsx", "parquet", "packed", "bare"],
)
def test_any_file_that_predict_reads_comes_back(server, name, content):
    job = server.bring(content, name)["id"]
    rows = table_of(server.get(f"/v1/jobs/{job}/export?format=csv"))
    assert [row["text"] for row in rows] == [row["text"] for row in ROWS]
    assert server.get(f"/v1/jobs/{job}/export").content.startswith(b"PK") == name.endswith("xlsx")


def test_the_export_keeps_the_users_sheet_and_has_the_answers_so_far(server):
    content, gold = sheet(30)
    job = server.bring(content.replace(b"desk 0", b"=1+1"))
    reviewer = Reviewer(server, job["id"])
    name = reviewer.document["id"]
    reviewer.act("confirm", labels=["d2"])
    reply = server.get(f"/v1/jobs/{job['id']}/export")
    rows = table_of(reply)
    assert "sheet-labelled.csv" in reply.headers["content-disposition"]
    assert ([*rows[0]][:3], [row["id"] for row in rows], rows[0]["owner"]) == (
        ["id", "owner", "text"],
        [*gold],
        "'=1+1",
    )
    assert {row["id"]: row["predicted_ids"] for row in rows}[name] == "d2"
    assert sum(row["needs_review"] == "yes" for row in rows) == job["waiting"] - 1


def test_reading_options_and_remarks_pass_through(server):
    content = "a;b\nfirst words here;w1 café crème\nmore words there;w2 déjà vu\n".encode("cp1252")
    job = server.bring(content, "mine.csv", text_column="b")
    assert server.call("GET", f"jobs/{job['id']}/documents")["documents"][0]["text"] == "w1 café crème"
    assert any(note.startswith("mine.csv is not UTF-8") for note in job["notes"])


@pytest.mark.parametrize(
    ("query", "content", "cause"),
    [
        ({"name": "a.csv"}, b"", "a.csv holds no documents"),
        ({"name": "a.xlsx"}, b"no workbook", "a.xlsx"),
        ({"name": "a.pdf"}, b"%PDF", "a.pdf: unknown format"),
        ({"name": "a.jsonl"}, b'{"text": "a"}\n{', "a.jsonl, line 2"),
        ({"name": "a.svm"}, b"0 1:0.5\n", "vectors"),
        ({"name": "a.csv", "text_column": "body"}, b"id,text\n1,w1\n", "body"),
        ({"name": "a.txt", "encoding": "klingon"}, b"w1", "unknown encoding"),
        ({"name": "a.txt", "precision": 95}, b"w1", "precision"),
        ({}, b"w1", "name"),
    ],
)
def test_a_bad_file_is_refused_by_its_own_name_and_leaves_no_job(server, query, content, cause):
    reply = server.post("/v1/jobs", params=query, content=content)
    assert (reply.status_code, server.call("GET", "jobs")["jobs"]) == (422, [])
    assert cause in reply.json()["detail"]
    assert "htc-gym-" not in reply.text


def test_a_file_of_too_many_documents_is_refused(server, monkeypatch):
    monkeypatch.setattr("htc_gym.server.uploads.MAX_DOCUMENTS_IN_FILE", 2)
    reply = server.post("/v1/jobs?name=a.txt", content=b"w1\nw2\nw3")
    assert (reply.status_code, "more than 2 documents" in reply.text) == (413, True)


def test_a_deleted_job_is_gone(server):
    job = server.bring(sheet(20)[0])["id"]
    reviewer = Reviewer(server, job)
    server.call("DELETE", f"jobs/{job}")
    replies = [reviewer.attempt("skip"), reviewer.attempt("next"), server.get(f"/v1/jobs/{job}/export")]
    assert [reply.status_code for reply in replies] == [404] * 3


def test_vectors_can_be_reviewed_with_a_model_that_cannot_ask(tmp_path):
    rng = random.Random(0)
    content = "".join(f"{at % 3} {at % 3 + 1}:1 5:{rng.random():.2f}\n" for at in range(30))
    file = tmp_path / "a.svm"
    file.write_text(content)
    succeed("train", file, "--out", tmp_path / "run", "--agent", "svm", "--device", "cpu")
    with in_thread(tmp_path / "run", tmp_path / "store") as server:
        reviewer = Reviewer(server, server.bring(content.encode(), "a.svm", precision=0.99)["id"])
        assert "evidence" in server.call("GET", "status")["why_no_questions"]
        assert (reviewer.turn["question"], reviewer.turn["labels"], reviewer.document["text"]) == (None, ["0"], None)
        reviewer.act("edit", label="0", applies=False)
        assert reviewer.act("edit", label="2", applies=True)["labels"] == ["2"]
        assert "vectors" in server.post("/v1/predict", json={"texts": ["words"]}).json()["detail"]
