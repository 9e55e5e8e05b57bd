import itertools
import json
import shutil
import signal
import sqlite3
import threading
from contextlib import closing, suppress
from pathlib import Path

import httpx2
import pytest

from htc_gym import InputError, Taxonomy
from htc_gym.server.export import results
from htc_gym.server.store import Document, Store
from tests.helpers import SHOP, refuse
from tests.server import write_stored
from tests.server.servers import Reviewer, command, in_thread, sheet, wait_for

RELEASED = Path(__file__).with_name("store-1")
SHOP_RUN = Path(__file__).parents[1] / "runs" / "format-1" / "default"


@pytest.fixture
def store(tmp_path):
    return Path(shutil.copy(RELEASED / "review.sqlite", tmp_path))


def test_the_released_store_opens_whole(store):
    expected = json.loads((RELEASED / "expected.json").read_text(encoding="utf-8"))
    with Store(store, Taxonomy(SHOP)) as opened:
        (job,) = opened.jobs.all()
        assert {key: getattr(job, key) for key in expected["job"]} == expected["job"]
        assert opened.jobs.file(job.id).decode() == expected["file"]
        sources = ["person" if result["confirmed"] else "model" for result in expected["results"]]
        found = list(results(opened, job))
        assert [result.pop("source") for result in found] == sources
        assert found == expected["results"]
        assert opened.models.made_from(expected["run"]) == expected["models"]
        assert opened.models.chosen(expected["run"]) == 1
        assert [each.row for each in opened.documents.next_waiting(job.id, [], 9)] == expected["queue"]


def test_the_released_store_is_migrated_to_what_a_new_one_would_hold(store, tmp_path):
    with Store(store, Taxonomy(SHOP)) as opened, Store(tmp_path / "new", Taxonomy(SHOP)) as new:
        documents = opened.documents.rows(1, 0, 6)
        new.jobs.add("shop.csv", b"", {}, [], 0.7, Document.join(documents))
        for query in ("SELECT hash FROM documents ORDER BY row", "SELECT sql FROM sqlite_master ORDER BY name"):
            assert list(map(tuple, opened.read(query))) == list(map(tuple, new.read(query)))
        answered = [document.row for document in documents if document.work.is_answered]
        assert sorted(document.row for document in opened.documents.answered()) == answered != []
    with Store(store, Taxonomy(SHOP)) as again:
        assert (again.read_value("PRAGMA user_version"), again.documents.rows(1, 0, 6)) == (2, documents)


def test_work_goes_on_in_the_released_store(store):
    with in_thread(SHOP_RUN, store) as server:
        server.triaged(1)
        assert "café" in server.get("/v1/jobs/1/export").content.decode()
        reviewer = Reviewer(server, 1, "first")
        while reviewer.turn["can_undo"]:
            reviewer.act("undo")
        assert [(each["answers"], each["confirmed"]) for each in server.results(1)] == [({}, False)] * 6


def test_the_store_of_schema_2_opens_whole_and_work_goes_on_in_it(tmp_path):
    folder = Path(__file__).with_name("store-2")
    store = Path(shutil.copy(folder / "review.sqlite", tmp_path))
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    assert write_stored.contents(store) == expected
    with in_thread(write_stored.RUN, store) as server:
        server.triaged(2)
        wait_for(lambda: server.call("GET", "status")["questions"] != "preparing")
        assert "llm" in {result["source"] for result in server.results(2, guesses=True)}
        reviewer = Reviewer(server, 2, "first")
        while reviewer.turn["can_undo"]:
            reviewer.act("undo")
        assert [(each["answers"], each["confirmed"]) for each in server.results(2)] == [({}, False)] * 16


def run_sql(script):
    def spoil(path):
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(script)

    return spoil


def overwrite(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (run_sql("PRAGMA user_version = 99"), "has schema version 99, newer than"),
        (run_sql("UPDATE taxonomy SET digest = 'other'"), "is for another taxonomy"),
        (run_sql("PRAGMA application_id = 0; PRAGMA user_version = 0"), "is damaged, or is not a review store"),
        (run_sql("DROP TABLE history"), "is damaged"),
        (run_sql("DELETE FROM documents WHERE row = 2"), "is damaged"),
        (overwrite(lambda content: content[: len(content) // 2]), "is damaged"),
        (overwrite(lambda content: content[:-3000] + bytes(3000)), "is damaged"),
        (overwrite(lambda content: content.replace(b'{"text"', b'?"text"')), "is damaged"),
        (overwrite(lambda content: b"text,labels\n" * 50), "is damaged, or is not a review store"),
    ],
)
def test_a_store_that_cannot_be_trusted_is_refused_by_name_and_left_alone(store, spoil, cause):
    spoil(store)
    before = store.read_bytes()
    refuse(f"{store} {cause}", "serve", SHOP_RUN, "--store", store, "--port", 0)
    assert store.read_bytes() == before


def test_the_order_of_a_taxonomy_does_not_matter_but_its_edges_do(store):
    with Store(store, Taxonomy(SHOP[::-1])) as opened:
        assert len(opened.jobs.all()) == 1
    with pytest.raises(InputError, match="another taxonomy, of 5 labels"):
        Store(store, Taxonomy([*SHOP, ("", "hats")]))


def test_a_store_has_one_server_and_a_sound_place(store, tmp_path):
    with Store(store, Taxonomy(SHOP)), pytest.raises(InputError, match="in use by another server"):
        Store(store, Taxonomy(SHOP))
    refuse("is a folder", "serve", SHOP_RUN, "--store", tmp_path, "--port", 0)
    refuse("cannot be opened", "serve", SHOP_RUN, "--store", store / "below", "--port", 0)
    run = shutil.copytree(SHOP_RUN, tmp_path / "run")
    refuse("part of the run", "serve", run, "--store", run / "run.json", "--port", 0)


@pytest.mark.slow
def test_every_acknowledged_answer_survives_sigkill(asking_run, tmp_path):
    file = tmp_path / "sheet.csv"
    file.write_bytes(sheet(400)[0])
    arguments = (asking_run, file, "--store", tmp_path / "store")
    acknowledged = {}

    def work(reviewer):
        with suppress(httpx2.TransportError):
            for label in itertools.cycle(["c0", "c1", "d2"]):
                row = reviewer.document["row"]
                reviewer.act("confirm", labels=[label])
                acknowledged[row] = [label[0], label]

    with command(*arguments) as server:
        server.triaged(1)
        threads = [threading.Thread(target=work, args=(Reviewer(server, 1, name),)) for name in ("one", "two")]
        for thread in threads:
            thread.start()
        wait_for(lambda: len(acknowledged) >= 12)
        server.process.kill()
        for thread in threads:
            thread.join()

    with command(*arguments) as server:
        found = server.results(1)
        assert {row: found[row]["labels"] for row in acknowledged} == acknowledged
        assert len(server.call("GET", "jobs")["jobs"]) == 1
        server.process.send_signal(signal.SIGINT)
        assert (server.process.wait(), "Traceback" in server.process.stderr.read()) == (0, False)
