"""The store is private, and nothing of a deleted job stays in it."""

import os
import shutil
import sqlite3
import stat
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from htc_gym import InputError, Taxonomy
from htc_gym.server import updating
from htc_gym.server.service import erase_job
from htc_gym.server.store import Store
from tests.helpers import SHOP, run, texts
from tests.server.servers import Reviewer, in_thread, sheet, wait_for

RELEASED = Path(__file__).parent / "store-1" / "review.sqlite"
posix = pytest.mark.skipif(sys.platform == "win32", reason="POSIX modes")


def holding(folder, word):
    return [path.name for path in folder.rglob("*") if path.is_file() and word.encode() in path.read_bytes()]


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def marked_sheet(word, seed):
    header, *lines = sheet(30, seed)[0].decode().splitlines()
    return "\n".join([header, *(f"{line} {word}" for line in lines)]).encode()


def versions_of(server):
    found = server.call("GET", "models")
    return found["in_use"], [each["version"] for each in found["models"]]


@pytest.fixture
def open_umask():
    umask = os.umask(0)
    yield
    os.umask(umask)


@pytest.mark.slow
@posix
def test_versions_are_private_and_go_with_the_job_that_they_learned_from(asking_run, tmp_path, open_umask):
    with in_thread(asking_run, tmp_path / "store") as server:
        taught = server.bring(marked_sheet("zebrafinch", 7))["id"]
        untouched = server.bring(marked_sheet("yellowhammer", 8))["id"]
        Reviewer(server, taught).act("confirm", labels=["a1"])
        server.update()
        with server.service.store.writing() as sql:
            sql.execute("UPDATE jobs SET notes = '[\"changed\"]'")
            assert (tmp_path / "store-journal").exists()
            assert {(path.is_dir(), mode(path)) for path in tmp_path.rglob("*")} == {(True, 0o700), (False, 0o600)}

        server.call("DELETE", f"jobs/{untouched}")
        assert (holding(tmp_path, "yellowhammer"), versions_of(server)) == ([], (1, [1, 0]))
        assert {"store", "documents.safetensors"} <= set(holding(tmp_path, "zebrafinch"))
        server.call("DELETE", f"jobs/{taught}")
        assert (versions_of(server), server.service.store.path.read_bytes().count(b"zebrafinch")) == ((1, [1, 0]), 1)
        server.call("DELETE", f"jobs/{taught}?forget=true")
        assert (holding(tmp_path, "zebrafinch"), versions_of(server)) == ([], (0, [0]))
        assert server.service.store.models.last_version() == 1


def test_a_job_is_not_deleted_under_an_update(asking_run, tmp_path, monkeypatch):
    may_end = threading.Event()

    def fail(task):
        may_end.wait()
        raise InputError("no room")

    monkeypatch.setattr(updating, "update_in_subprocess", fail)
    with in_thread(asking_run, tmp_path / "store") as server:
        job = server.bring(sheet(20)[0])["id"]
        Reviewer(server, job).act("confirm", labels=["a1"])
        server.call("POST", "models")
        status = server.delete(f"/v1/jobs/{job}").status_code
        may_end.set()
        wait_for(lambda: not server.call("GET", "status")["updating"])
        assert (status, server.delete(f"/v1/jobs/{job}").status_code) == (409, 204)


def add_job(store, word):
    return store.jobs.get(store.jobs.add("a.txt", word.encode() * 900, {}, [], 0.9, texts([word] * 200)))


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_stale_copies_go_too(tmp_path, journal):
    path = shutil.copyfile(RELEASED, tmp_path / "store")
    with closing(sqlite3.connect(path)) as other:
        # Free pages that hold the text, as a build of SQLite that does not overwrite them leaves.
        other.executescript(
            f"""PRAGMA journal_mode = {journal}; PRAGMA secure_delete = OFF;
            CREATE TABLE gone AS SELECT '{"zebrafinch" * 50_000}'; DROP TABLE gone"""
        )
    with Store(path, Taxonomy(SHOP)) as store:
        erase_job(store, add_job(store, "zebrafinch"))
        assert holding(tmp_path, "zebrafinch") == []
        assert (len(store.jobs.all()), len(store.models.reports_since())) == (1, 1)


def test_reports_lose_the_jobs_examples_and_folders_keep_a_users_files(tmp_path):
    with Store(tmp_path / "store", Taxonomy(SHOP)) as store:
        job = add_job(store, "zebrafinch")
        other = {"id": "other", "text": "mud"}
        examples = [{"id": "3", "text": "zebrafinch"}, other]
        store.models.add("run", 1, {"jobs": [9], "changes": {"examples": examples, "labels": [{"examples": examples}]}})
        store.models.add("another run", 2, {"jobs": [job.id]})
        # The third is what a killed update leaves.
        for name in ("1/agent.json", "2/agent.json", "2/notes.txt", "3/.htc-gym.saving/documents.json"):
            (store.models_folder / name).parent.mkdir(parents=True, exist_ok=True)
            (store.models_folder / name).touch()
        erase_job(store, job)
        changes = {"examples": [other], "labels": [{"examples": [other]}]}
        assert store.models.reports_since() == {1: {"jobs": [9], "changes": changes}}
        assert sorted(path.name for path in store.models_folder.rglob("*")) == ["1", "2", "agent.json", "notes.txt"]


def test_a_released_stores_version_goes_with_its_job(tmp_path):
    with Store(shutil.copyfile(RELEASED, tmp_path / "store"), Taxonomy(SHOP)) as store:
        erase_job(store, store.jobs.get(1))
        assert (store.models.reports_since(), holding(tmp_path, "caf")) == ({}, [])


@posix
@pytest.mark.parametrize(("before", "after"), [(0o644, 0o600), (0o640, 0o640)])
def test_a_store_that_everyone_may_read_is_made_private(tmp_path, before, after):
    path = shutil.copyfile(RELEASED, tmp_path / "store")
    path.chmod(before)
    with Store(path, Taxonomy(SHOP)):
        assert mode(path) == after


@pytest.mark.slow
def test_nothing_stays_of_an_answer_that_was_learned_and_then_undone(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("HTC_GYM_DATA", str(tmp_path))
    # A run of this encoder is always trained again, which could fill the cache.
    run(tmp_path / "run", data=shop, agent="flat", encoder="lsa", epochs=1)
    with in_thread(tmp_path / "run", tmp_path / "store") as server:
        job = server.bring(b"zebrafinch mud\nzebrafinch peg\n", "a.txt", precision=0.999)["id"]
        reviewer = Reviewer(server, job)
        reviewer.act("confirm", labels=["boots"])
        server.update()
        reviewer.act("undo")
        assert "encoder.json" in holding(tmp_path, "zebrafinch")
        server.call("DELETE", f"jobs/{job}")
        assert holding(tmp_path, "zebrafinch") == []
