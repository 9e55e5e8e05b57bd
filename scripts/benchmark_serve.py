"""How fast `htc-gym serve` answers 16 clients, and a key press in Chromium while 100,000 documents wait.

python scripts/benchmark_serve.py RUN FILE

FILE holds texts, in any format that `predict` reads. It needs the `dev` extra, and Chromium on PATH.
docs/results.md gives the results.
"""

import argparse
import json
import random
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from itertools import chain, cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measuring import HTC_GYM, print_cells, print_head
from playwright.sync_api import sync_playwright

from htc_gym.corpus import Documents
from htc_gym.io.documents.stream import read_rows
from htc_gym.model.model import Model
from htc_gym.runs.folder import digest
from htc_gym.server.served import ServedModel
from htc_gym.server.store import Store
from htc_gym.server.triage_worker import triage

MOST_TEXTS = 2000
SECONDS_BEFORE_A_KEY = 0.1
# No run can promise this, so every document waits.
OUT_OF_REACH = 0.999999
# Times each key press inside the browser, until the frame that shows the next question has been drawn.
STOPWATCH = """
const workspace = document.querySelector(".workspace");
addEventListener("keydown", (event) => {
  window.took = new Promise((resolve) => new MutationObserver((_, observer) => {
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - event.timeStamp)));
  }).observe(workspace, { attributeFilter: ["data-turn"] }));
}, true);
"""


class Client(HTTPConnection):
    def call(self, path: str, body: bytes | None = None) -> dict:
        method = "GET" if body is None else "POST"
        self.request(method, f"/v1/{path}", body, {"Content-Type": "application/json"})
        reply = self.getresponse()
        if reply.status >= 300:
            raise SystemExit(f"{path}: {reply.read().decode()}")
        return json.load(reply)


def read_address(process: subprocess.Popen) -> str:
    """Wait until the server says where it listens, and return that host and port."""
    output = ""
    for line in process.stderr:
        output += line
        address = re.search(r"http://([^/]+)/", line)
        if address:
            return address[1]
    raise SystemExit(output)


@contextmanager
def serving(run: Path, store: Path) -> Iterator[str]:
    command = [*HTC_GYM, "serve", str(run), "--port", "0", "--store", str(store)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield read_address(process)
        finally:
            process.terminate()


def json_lines(texts: list[str]) -> bytes:
    return "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()


def percentile_cells(milliseconds: list[float], percentiles: list[int]) -> list[str]:
    return [f"{value:.0f} ms" for value in np.percentile(milliseconds, percentiles)]


class Reply(NamedTuple):
    milliseconds: float
    is_as_expected: bool


def throughput(address: str, texts: list[str], expected: list[list[str]], clients: int, seconds: float) -> None:
    bodies = [json.dumps({"texts": [text]}).encode() for text in texts]
    Client(address).call("predict", bodies[0])
    began = time.perf_counter()

    def send_until_the_end(client_number: int) -> list[Reply]:
        client = Client(address)
        replies = []
        row = client_number % len(texts)
        while time.perf_counter() < began + seconds:
            sent = time.perf_counter()
            labels = client.call("predict", bodies[row])["predictions"][0]["labels"]
            replies.append(Reply(1000 * (time.perf_counter() - sent), labels == expected[row]))
            row = (row + clients) % len(texts)
        return replies

    with ThreadPoolExecutor(clients) as pool:
        replies = list(chain.from_iterable(pool.map(send_until_the_end, range(clients))))
    rate = len(replies) / (time.perf_counter() - began)
    waits = percentile_cells([reply.milliseconds for reply in replies], [50, 95])
    same = sum(reply.is_as_expected for reply in replies)
    print_head("Clients", "Requests a second", "Median", "95th percentile", "Same labels as the command")
    print_cells(clients, f"{rate:.0f}", *waits, f"{same:,} of {len(replies):,}")
    if same < len(replies):
        raise SystemExit("some labels differ from the command's")


def repeated(items: list, count: int) -> list:
    return list(islice(cycle(items), count))


def fill_store(path: Path, run: Path, texts: list[str], waiting: int) -> None:
    """Make the job that the server would make of the texts, repeated. Predicting each repeat would take minutes."""
    served = ServedModel(Model.load(run), digest(run / "run.json"), 0)
    documents = Documents([str(row) for row in range(waiting)], repeated(texts, waiting))
    first_copies = documents.take(np.arange(min(len(texts), waiting)))
    predictions, refusal = triage(served, first_copies, OUT_OF_REACH)
    with Store(path, served.model.taxonomy) as store:
        job_id = store.jobs.add("a.jsonl", json_lines(documents.texts), {}, [], OUT_OF_REACH, documents)
        store.jobs.record_triage(store.jobs.get(job_id), served.key, 0, repeated(predictions, waiting), refusal)


def key_presses(address: str, presses: int) -> None:
    client = Client(address)
    while client.call("status")["questions"] == "preparing":
        time.sleep(0.5)
    job = client.call("jobs/1")
    rng = random.Random(0)
    times = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://{address}/#/jobs/{job['id']}")
        page.wait_for_selector(".answers")
        page.evaluate(f"() => {{ {STOPWATCH} }}")
        for _ in range(presses):
            time.sleep(SECONDS_BEFORE_A_KEY)
            shows_a_question = page.locator(".answers [data-id=d]").count()
            key = rng.choice("yn") if shows_a_question else "a"
            page.keyboard.press(key)
            times.append(page.evaluate("window.took"))
    reviewed = Client(address).call(f"jobs/{job['id']}")["reviewed"]
    print_head("Waiting", "Key presses", "Documents", "Median", "95th percentile", "Slowest")
    print_cells(f"{job['waiting']:,}", presses, reviewed, *percentile_cells(times, [50, 95, 100]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("file", type=Path)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=8, help="for which the clients send")
    parser.add_argument("--waiting", type=int, default=100_000, help="the texts are repeated to make this many")
    parser.add_argument("--presses", type=int, default=100)
    arguments = parser.parse_args()
    texts = read_rows(arguments.file, labelled=False).documents.full_texts()[:MOST_TEXTS]
    printed = subprocess.check_output([*HTC_GYM, "predict", arguments.run], input=json_lines(texts))
    expected = [json.loads(line)["labels"] for line in printed.splitlines()]
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "store")
        fill_store(store, arguments.run, texts, arguments.waiting)
        with serving(arguments.run, store) as address:
            throughput(address, texts, expected, arguments.clients, arguments.seconds)
            key_presses(address, arguments.presses)


if __name__ == "__main__":
    main()
