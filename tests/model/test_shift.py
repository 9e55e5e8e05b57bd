import json

import pytest

import htc_gym
from htc_gym import HTCClassifier
from htc_gym.review import PromiseWithdrawn
from tests.helpers import cli, succeed
from tests.job import JOB, job_file

TEXTS, GOLD = job_file(1000, clarity=0.6)
ALIKE = job_file(400, seed=1, clarity=0.6)[0]
UNLIKE = {
    "short": [" ".join(text.split()[:3]) for text in ALIKE],
    "vaguer": job_file(400, seed=2, clarity=0.3)[0],
    "foreign": [f"zq{number} xv{number}" for number in range(300)] + ALIKE[:100],
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shift") / "run"
    HTCClassifier(taxonomy=JOB).fit(TEXTS, GOLD).save(folder)
    return folder


def predicted(run, texts):
    result = cli("predict", run, "--precision", 0.9, stdin="\n".join(texts))
    return result, [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize(
    ("kind", "reason"), [("short", "a length below"), ("vaguer", "score"), ("foreign", "unfamiliar")]
)
def test_a_file_that_is_clearly_unlike_the_held_out_documents_has_no_row_filed(run, kind, reason):
    result, rows = predicted(run, UNLIKE[kind])
    assert result.exit_code == 3
    assert "the promise is withdrawn" in result.stderr
    assert reason in result.stderr
    assert len(rows) == 400
    assert all(row["review"] for row in rows)
    assert "shifted" in {row["review_reason"] for row in rows}


@pytest.mark.parametrize(
    "texts",
    [ALIKE, job_file(400, seed=3, clarity=0.9)[0], ALIKE + [""] * 600, ALIKE + UNLIKE["short"][:1] * 600],
    ids=["alike", "easier", "many blanks", "copies of one short text"],
)
def test_any_other_file_keeps_the_promise(run, texts):
    result, rows = predicted(run, texts)
    assert result.exit_code == 0
    assert sum(not row["review"] for row in rows) > 200


def test_python_flags_every_row_or_else_raises(run, tmp_path):
    model = htc_gym.load(run).update(UNLIKE["short"][:1], ["a0"])
    rows = model.predict_details(UNLIKE["short"], precision=0.9)
    assert {row["source"] for row in rows if not row["review"]} == {"person"}
    with pytest.raises(PromiseWithdrawn):
        model.predict(UNLIKE["short"], precision=0.9)
    (tmp_path / "short.txt").write_text("\n".join(UNLIKE["short"]))
    with pytest.raises(PromiseWithdrawn):
        model.predict_file(tmp_path / "short.txt", tmp_path / "out.jsonl", precision=0.9)
    assert [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()] == rows


def test_a_run_to_share_notices_it_too(run, tmp_path):
    succeed("strip", run, "--out", tmp_path / "shared")
    assert [predicted(tmp_path / "shared", texts)[0].exit_code for texts in (ALIKE, UNLIKE["short"])] == [0, 3]
