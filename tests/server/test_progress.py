"""The page's loop is that of `pick`, `update` and `estimate`."""

import random

import numpy as np
import pytest

import htc_gym
from htc_gym.corpus import Documents
from htc_gym.model.random_rows import draws
from htc_gym.server import progress
from tests.helpers import succeed
from tests.server.servers import Reviewer, in_thread, sheet

LEAVES = [f"{top} > {top}{number}" for top in ("tool", "seed") for number in range(4)]


def generated(count):
    """Each text's label. Only one in four names it, and the others have words that must be learned."""
    rng = random.Random(0)
    gold = {}
    for number in range(count):
        position = rng.randrange(len(LEAVES))
        words = [f"{'abcdefgh'[position] * 3}{rng.randrange(12)}", f"filler{rng.randrange(40)}", f"n{number}"]
        if number % 4 == 0:
            words.append(LEAVES[position].split()[-1])
        gold[" ".join(words)] = LEAVES[position]
    return gold


GOLD = generated(500)
TEXTS = list(GOLD)
CONTENT = "\n".join(TEXTS).encode()


@pytest.fixture(scope="module")
def bare_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    (folder / "taxonomy.txt").write_text("\n".join(LEAVES))
    succeed("train", "--taxonomy", folder / "taxonomy.txt", "--out", folder / "run", "--device", "cpu")
    return folder / "run"


def review(reviewer, count):
    for _ in range(count):
        reviewer.act("confirm", labels=[GOLD[reviewer.document["text"]]])


def share_right(server, job):
    results = server.results(job, guesses=True)
    return sum(each["labels"][-1:] == [GOLD[text]] for each, text in zip(results, TEXTS, strict=True)) / len(TEXTS)


def test_the_queue_is_in_the_order_of_pick(bare_run, tmp_path):
    with in_thread(bare_run, tmp_path / "store") as server:
        job = server.bring(CONTENT, "a.txt")["id"]
        queue = server.call("GET", f"jobs/{job}/documents?state=waiting&count=150")["documents"]
        assert [each["row"] for each in queue] == list(htc_gym.load(bare_run).pick(TEXTS, 150))


@pytest.mark.slow
def test_a_job_with_no_labels_is_led_to_its_export(bare_run, tmp_path, quick_updates):
    with in_thread(bare_run, tmp_path / "store") as server:
        job = server.bring(CONTENT, "a.txt", precision=0.9)["id"]
        first = server.progress(job)
        assert (first["estimate"]["accuracy"], first["reviews_left"], first["next_step"]) == (None, None, "review")

        reviewer = Reviewer(server, job)
        review(reviewer, first["estimate"]["missing_labels"])
        before = server.progress(job)
        assert before["estimate"]["low"] <= share_right(server, job) <= before["estimate"]["high"] < 0.9
        assert (before["next_step"], before["unlearned"]) == ("update", 100)
        assert 0 < before["reviews_left"][0] <= before["reviews_left"][1] <= 400

        server.update()
        assert server.call("GET", "models")["models"][0]["against_run"]["verdict"] == "better"
        assert server.progress(job)["unlearned"] == 0
        while (step := server.progress(job)["next_step"]) != "export":
            if step == "update":
                server.update()
            else:
                review(reviewer, 25)
        assert share_right(server, job) >= 0.9
        assert server.call("GET", f"jobs/{job}")["reviewed"] < 300


@pytest.mark.slow
def test_the_random_sample_goes_on_through_documents_that_could_be_filed(bare_run, tmp_path, quick_updates):
    with in_thread(bare_run, tmp_path / "store") as server:
        job = server.bring(CONTENT, "a.txt", precision=0.7)["id"]
        reviewer = Reviewer(server, job)
        review(reviewer, 99)
        server.update()
        assert server.triaged(job)["filed"] > 0
        results = server.results(job)
        drawn = [row for row, each in enumerate(results) if each.get("review_reason") == "drawn"]
        in_order = np.argsort(draws(Documents(TEXTS, TEXTS))).tolist()
        assert drawn
        assert all(results[row]["state"] != "filed" for row in in_order[: max(map(in_order.index, drawn))])


def test_the_estimate_of_an_untouched_job_is_the_models_own(server, asking_run):
    content, _ = sheet(80)
    texts = [line.split(",")[2] for line in content.decode().splitlines()[1:]]
    job = server.bring(content)
    expected = htc_gym.load(asking_run).estimate(texts, target=job["precision"])
    assert server.progress(job["id"])["estimate"] == expected


def test_a_job_past_the_limit_says_why_it_has_no_estimate(server, monkeypatch):
    monkeypatch.setattr(progress, "MAX_DOCUMENTS_TRACKED", 10)
    job = server.bring(sheet(20)[0], precision=0.999)["id"]
    assert "`htc-gym estimate`" in server.progress(job)["why_no_estimate"]
    assert Reviewer(server, job).document["row"] == 0
