import csv
import errno
import gzip
import io
import json
import random
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.asking import vague_rows
from tests.helpers import succeed
from tests.server.servers import PRECISION, Reviewer, in_thread, sheet

ROWS = [{"ref": "=1+1", "text": "w1 w1 f2"}, {"ref": "007", "text": "w5 w6 f3"}]


def table_of(reply):
    return list(csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig"))))


def listed(server, job, **query):
    return [each["id"] for each in server.call("GET", f"jobs/{job}/documents", params=query)["documents"]]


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
    queue = listed(server, job["id"], state="waiting", count=80)
    assert sorted(queue) == sorted(each["id"] for each in expected if each["review"])
    assert listed(server, job["id"], state="waiting", start=1, count=3) == queue[1:4]


def test_a_file_unlike_the_held_out_documents_has_nothing_filed(server):
    content = "\n".join(" ".join([row["text"]] * 6) for row in vague_rows(120, 3))
    job = server.bring(content.encode(), "long.txt")
    assert (job["filed"], "the promise is withdrawn" in job["refusal"]) == (0, True)
    assert "shifted" in {each["review_reason"] for each in server.results(job["id"])}


def test_documents_are_found_by_word_id_label_and_source(server):
    job = server.bring("id,text\nA-1,w1 Crème f1\nA-2,w5 creme f2\nB-1,w9 f3\n".encode())["id"]
    reviewer = Reviewer(server, job)
    reviewer.give(1, "d2")
    reviewer.give(2, "c0")
    assert listed(server, job, query="CREME") == ["A-1", "A-2"]
    assert listed(server, job, query="creme", start=1) == ["A-2"]
    assert listed(server, job, query="b-1") == ["B-1"]
    assert listed(server, job, source="person") == ["A-2", "B-1"]
    assert listed(server, job, source="person", label="d") == ["A-2"]
    assert listed(server, job, query="creme", state="reviewed") == ["A-2"]
    assert "unknown label" in server.get(f"/v1/jobs/{job}/documents?label=z9").text


def test_rows_that_wait_get_the_best_guess_on_request(server):
    content, _ = sheet(30)
    job = server.bring(content)["id"]
    texts = [row["text"] for row in csv.DictReader(io.StringIO(content.decode()))]
    guesses = [each["labels"] for each in server.call("POST", "predict", json={"texts": texts})["predictions"]]
    with_guesses = server.results(job, guesses=True)
    assert [each["labels"] for each in with_guesses] == guesses != [each["labels"] for each in server.results(job)]
    assert [each["review"] for each in with_guesses] == [each["review"] for each in server.results(job)]


def preview(server, content, name="a.csv", **query):
    return server.call("POST", "previews", params={"name": name, **query}, content=content)


def test_a_preview_shows_the_columns_and_keeps_nothing(server):
    shown = preview(server, sheet(20)[0])
    roles = {column["title"]: column["role"] for column in shown["columns"]}
    assert (shown["documents"], shown["problem"], roles) == (20, None, {"id": "id", "owner": None, "text": "text"})
    assert shown["columns"][1]["cells"] == ["desk 0", "desk 1", "desk 2", "desk 0", "desk 1"]
    assert [column["role"] for column in preview(server, sheet(20)[0], text_column="owner")["columns"]][1] == "text"
    assert server.call("GET", "jobs")["jobs"] == []


def test_a_preview_of_an_ambiguous_file_offers_its_readings(server):
    content = b"a,b\nw1 f1 and some more,w2 f2 and some more\nw3 f1 and the rest,w4 f2 and the rest\n"
    shown = preview(server, content)
    assert ("--" in shown["problem"], "htc-gym-" in shown["problem"], len(shown["columns"])) == (False, False, 2)
    chosen = dict(shown["readings"][1]["options"])
    assert [column["role"] for column in preview(server, content, **chosen)["columns"]] == [None, "text"]


def test_a_sheets_own_labels_stand_unless_they_are_set_aside(server):
    content = b"text,labels\nw1 f1,d2\nw2 f2,\nw3 f3,c0\n"
    shown = preview(server, content)
    assert (shown["labelled"], shown["columns"][1]["role"]) == (2, "labels")
    job = server.bring(content)
    first, second, _ = server.results(job["id"])
    assert (first["labels"], first["source"], second["source"], job["answers"]) == (["d", "d2"], "person", "model", 2)
    assert server.bring(content, label_column="none")["answers"] == 0


def test_a_full_disk_is_named(server, monkeypatch):
    job = server.bring(sheet(20)[0])["id"]

    def no_room(path, content):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    monkeypatch.setattr(Path, "write_bytes", no_room)
    for reply in (server.post("/v1/jobs?name=a.txt", content=b"w1"), server.get(f"/v1/jobs/{job}/export")):
        assert reply.status_code == 507
        assert reply.json() == {"detail": "the server cannot use its disk: No space left on device"}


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
        ({"name": "a.txt", "precision": 0.0095}, b"w1", "For 95%, give 0.95"),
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
