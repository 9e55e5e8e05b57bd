"""Writes a small review store for later versions to be held to. Run it once, when a schema is released.

python -m tests.server.write_stored tests/server/store-2
"""

import json
import os
import shutil
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from unittest import mock

from htc_gym.llm import LanguageModel
from htc_gym.server.export import results
from htc_gym.server.store import Store
from htc_gym.server.store.database import SCHEMA_VERSION
from scripts.simulated_llm import Endpoint, answering, simulated
from tests.asking import vague_rows
from tests.server.servers import TAXONOMY, Reviewer, in_thread, sheet, wait_for

RUN = Path(__file__).parents[1] / "runs" / "format-3" / "default"
README = f"""\
A review store of schema version {SCHEMA_VERSION}, for `tests/runs/{RUN.parent.name}/{RUN.name}`. A server wrote it
while a simulated language model and a script reviewed generated texts, updated the model and deleted a job.
`expected.json` is what it then held. `../write_stored.py` made both.

Every later version must open it whole. Never write it again: a new schema gets a folder of its own.
"""


def contents(path):
    """All that a store holds, as JSON values."""
    with Store(path, TAXONOMY) as store:
        (job,) = store.jobs.all()
        name = store.llm_answers.latest_name()
        held = {
            "jobs": [asdict(each) for each in (job, *store.jobs.deleted())],
            "file": store.jobs.file(job.id).decode(),
            "results": list(results(store, job)),
            "queue": [document.row for document in store.documents.next_waiting(job.id, [], 99)],
            "answered": [[document.content, document.scores] for document in store.documents.answered()],
            "reports": store.models.reports_since(),
            "llm": [name, sorted(store.llm_answers.by(name))],
        }
    return json.loads(json.dumps(held))


def work(server):
    for seed, count in ((8, 3), (7, 16)):
        content, gold = sheet(count, seed)
        job = server.bring(content, precision=0.95)["id"]
        wait_for(lambda job=job: not server.progress(job)["llm"]["is_asking"])
        reviewer = Reviewer(server, job, "first")
        reviewer.give(0, *gold[f"{seed}-0"])
    reviewer.act("next", row=1)
    reviewer.act("edit", label="a1", applies=True)
    reviewer.act("edit", label="a1", applies=False)
    reviewer.act("skip")
    server.update()
    server.call("DELETE", "jobs/1")
    server.triaged(job)
    wait_for(lambda: not server.progress(job)["llm"]["is_asking"])
    server.results(job)


def write(folder):
    folder.mkdir()
    rows = [row for seed, count in ((0, 210), (1, 40), (7, 16), (8, 3)) for row in vague_rows(count, seed)]
    respond = answering(simulated({row["text"]: row["labels"] for row in rows}, 0.9))
    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, HTC_GYM_DATA=home):
        with (
            Endpoint(respond) as endpoint,
            in_thread(RUN, Path(home, "store"), llm=LanguageModel("simulated", endpoint.url)) as server,
        ):
            work(server)
        shutil.copy(Path(home, "store"), folder / "review.sqlite")
        (folder / "expected.json").write_text(json.dumps(contents(Path(home, "store"))) + "\n")
    (folder / "README.md").write_text(README)


if __name__ == "__main__":
    write(Path(sys.argv[1]).resolve())
