"""Servers for the tests, each on a free loopback port, and a reviewer who uses one."""

import json
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx2
import uvicorn

from htc_gym.server.access import Access
from htc_gym.server.app import make_app
from htc_gym.server.listening import address_of, listen
from htc_gym.server.service import Service
from htc_gym.server.updating import Source
from htc_gym.taxonomy import Taxonomy
from tests.asking import EDGES, vague_rows
from tests.helpers import with_ancestors

PATIENCE = 180
PRECISION = 0.45  # The generated corpus is so vague that no document is filed at much more.
TAXONOMY = Taxonomy(EDGES)


def wait_for(check):
    """Call `check` until its result is true, and return that."""
    deadline = time.monotonic() + PATIENCE
    while True:
        result = check()
        if result:
            return result
        assert time.monotonic() < deadline
        time.sleep(0.05)


def sheet(count, seed=7):
    """A CSV file of generated documents, and each one's true labels by its id."""
    rows = vague_rows(count, seed)
    content = "id,owner,text\n" + "".join(f"{row['id']},desk {at % 3},{row['text']}\n" for at, row in enumerate(rows))
    return content.encode(), {row["id"]: with_ancestors(TAXONOMY, row["labels"]) for row in rows}


class Client(httpx2.Client):
    def __init__(self, url, **options):
        super().__init__(base_url=url, timeout=PATIENCE, trust_env=False, **options)
        self.url = url

    def call(self, method, path, **options):
        reply = self.request(method, f"/v1/{path}", **options)
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def bring(self, content, name="sheet.csv", **query):
        job = self.call("POST", "jobs", params={"name": name, **query}, content=content)
        wait_for(lambda: self.call("GET", "status")["questions"] != "preparing")
        return self.triaged(job["id"])

    def triaged(self, job):
        """Wait until the model has read the whole job, and return the job."""

        def finished_job():
            progress = self.call("GET", f"jobs/{job}")
            return progress if progress["sorted"] == progress["documents"] else None

        return wait_for(finished_job)

    def results(self, job, **query):
        lines = self.get(f"/v1/jobs/{job}/export", params={"format": "jsonl", **query}).text.splitlines()
        return [json.loads(line) for line in lines]

    def progress(self, job):
        """Wait until the estimate counts every answer, and return the job's progress."""

        def current_progress():
            progress = self.call("GET", f"jobs/{job}/progress")
            return progress if progress["is_current"] else None

        return wait_for(current_progress)

    def update(self):
        self.call("POST", "models")
        wait_for(lambda: not self.call("GET", "status")["updating"])
        assert self.call("GET", "status")["failure"] is None

    def labels_of(self, text):
        return self.call("POST", "predict", json={"texts": [text]})["predictions"][0]["labels"]


class Reviewer:
    def __init__(self, client, job, name="one"):
        self.client = client
        self.job = job
        self.name = name
        self.act("next")

    @property
    def document(self):
        return self.turn["document"]

    def body(self, action, **details):
        body = {"reviewer": self.name}
        if action not in ("next", "undo"):
            body["row"] = self.document["row"]
            body["revision"] = self.document["revision"]
        return body | details

    def act(self, action, **details):
        self.turn = self.client.call("POST", f"jobs/{self.job}/{action}", json=self.body(action, **details))
        return self.turn

    def attempt(self, action, **details):
        return self.client.post(f"/v1/jobs/{self.job}/{action}", json=self.body(action, **details))

    def give(self, row, *labels):
        self.act("next", row=row)
        return self.act("confirm", labels=labels)

    def finish(self, gold):
        """Settle the open document truthfully, and return its id."""
        name = self.document["id"]
        while self.document and self.document["id"] == name:
            question = self.turn["question"]
            if question:
                self.act("answer", label=question["id"], reply=question["id"] in gold[name])
            else:
                self.act("confirm", labels=sorted(gold[name]))
        return name


@contextmanager
def in_thread(run, store, access=None, port=0, **options):
    """A server in this process, which starts far sooner than the command. Its client also has its `service`."""
    with listen("127.0.0.1", port) as listener, Service(Source(run, "cpu"), store, PRECISION, **options) as service:
        app = make_app(service, access or Access())
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=5))
        with Client(address_of(listener)) as client:
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            client.service = service
            try:
                yield client
            finally:
                server.should_exit = True
                thread.join()


@contextmanager
def command(run, *arguments, port=0):
    """The real command. Its client also has its `process`, which gets SIGKILL at the end."""
    words = [sys.executable, "-m", "htc_gym", "serve", run, "--port", port, "--precision", PRECISION, *arguments]
    with subprocess.Popen([*map(str, words), "--device", "cpu"], stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if "http://" in line)
            page = re.search(r"http://\S+", line)[0]
            with Client(page.partition("#")[0]) as client:
                client.process = process
                client.page = page
                yield client
        finally:
            process.kill()
