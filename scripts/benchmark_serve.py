"""How fast `htc-gym serve` answers 16 clients, and a key press in Chromium while 100,000 documents wait.

python scripts/benchmark_serve.py RUN FILE

FILE holds texts, in any format that `predict` reads. It needs the `dev` extra, and Chromium on PATH.
"""

import argparse
import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from measuring import print_cells, print_head
from playwright.sync_api import sync_playwright

from htc_gym.corpus import Documents
from htc_gym.io.documents.stream import read_rows
from htc_gym.model.model import Model
from htc_gym.runs.folder import digest
from htc_gym.server.served import ServedModel
from htc_gym.server.store import Store
from htc_gym.server.triage_worker import sort

COMMAND = [sys.executable, "-m", "htc_gym"]
MOST_TEXTS, PAUSE = 2000, 0.1
# No run can promise this, so every document waits.
OUT_OF_REACH = 0.999999
# Times each key press inside the browser, until the frame that shows the next question has been drawn.
STOPWATCH = """
const desk = document.querySelector(".desk");
addEventListener("keydown", (event) => {
  window.took = new Promise((resolve) => new MutationObserver((_, observer) => {
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - event.timeStamp)));
  }).observe(desk, { attributeFilter: ["data-turn"] }));
}, true);
"""


class Client(HTTPConnection):
    def call(self, path: str, body: bytes | None = None) -> dict:
        self.request("GET" if body is None else "POST", f"/v1/{path}", body, {"Content-Type": "application/json"})
        if (reply := self.getresponse()).status >= 300:
            raise SystemExit(f"{path}: {reply.read().decode()}")
        return json.load(reply)


@contextmanager
def serving(run: Path, store: Path) -> Iterator[str]:
    words = [*COMMAND, "serve", str(run), "--port", "0", "--store", str(store)]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while not (address := re.search(r"http://([^/]+)/", said)):
                said += process.stderr.readline() or sys.exit(said)
            yield address[1]
        finally:
            process.terminate()


def json_lines(texts: list[str]) -> bytes:
    return "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()


def throughput(address: str, texts: list[str], expected: list[list[str]], clients: int, seconds: float) -> None:
    bodies = [json.dumps({"texts": [text]}).encode() for text in texts]
    Client(address).call("predict", bodies[0])

    def send(first: int) -> list[tuple[float, bool]]:
        client, replies, row = Client(address), [], first
        while (sent := time.perf_counter()) < began + seconds:
            labels = client.call("predict", bodies[row])["predictions"][0]["labels"]
            replies.append((time.perf_counter() - sent, labels == expected[row]))
            row = (row + clients) % len(texts)
        return replies

    began = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        waits, same = np.concatenate(list(pool.map(send, np.arange(clients) % len(texts)))).T
    rate, spread = len(waits) / (time.perf_counter() - began), np.percentile(1000 * waits, [50, 95])
    print_head("Clients", "Requests a second", "Median", "95th percentile", "Same labels as the command")
    print_cells(clients, f"{rate:.0f}", *(f"{each:.0f} ms" for each in spread), f"{same.sum():,.0f} of {len(same):,}")
    if not same.all():
        raise SystemExit("some labels differ from the command's")


def fill_store(path: Path, run: Path, texts: list[str], waiting: int) -> None:
    """Make the job that the server would make of the texts, repeated. Sorting each repeat would take minutes."""
    served, ids = ServedModel(Model.load(run), digest(run / "run.json"), 0), [*map(str, range(waiting))]
    predictions, refusal = sort(served, Documents(ids[: len(texts)], texts[:waiting]), OUT_OF_REACH)
    documents = Documents(ids, [*islice(cycle(texts), waiting)])
    with Store(path, served.model.taxonomy) as store:
        job = store.jobs.get(store.jobs.add("a.jsonl", json_lines(documents.texts), {}, [], OUT_OF_REACH, documents))
        store.jobs.record_sorting(job, served.key, 0, [*islice(cycle(predictions), waiting)], refusal)


def key_presses(address: str, presses: int) -> None:
    client = Client(address)
    while client.call("status")["questions"] == "preparing":
        time.sleep(0.5)
    job = client.call("jobs/1")
    rng, times = random.Random(0), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://{address}/#/jobs/{job['id']}")
        page.wait_for_selector(".answers")
        page.evaluate(f"() => {{ {STOPWATCH} }}")
        for _ in range(presses):
            time.sleep(PAUSE)
            page.keyboard.press(rng.choice("yn") if page.locator(".answers [data-id=d]").count() else "a")
            times.append(page.evaluate("window.took"))
    reviewed = Client(address).call(f"jobs/{job['id']}")["reviewed"]
    print_head("Waiting", "Key presses", "Documents", "Median", "95th percentile", "Slowest")
    spread = (f"{each:.0f} ms" for each in np.percentile(times, [50, 95, 100]))
    print_cells(f"{job['waiting']:,}", presses, reviewed, *spread)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("file", type=Path)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=8, help="for which the clients send")
    parser.add_argument("--waiting", type=int, default=100_000, help="the texts are repeated to make this many")
    parser.add_argument("--presses", type=int, default=100)
    given = parser.parse_args()
    texts = read_rows(given.file, labelled=False).documents.full_texts()[:MOST_TEXTS]
    printed = subprocess.check_output([*COMMAND, "predict", given.run], input=json_lines(texts))
    expected = [json.loads(line)["labels"] for line in printed.splitlines()]
    with tempfile.TemporaryDirectory() as folder:
        fill_store(store := Path(folder, "store"), given.run, texts, given.waiting)
        with serving(given.run, store) as address:
            throughput(address, texts, expected, given.clients, given.seconds)
            key_presses(address, given.presses)


if __name__ == "__main__":
    main()
