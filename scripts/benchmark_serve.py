"""How fast `htc-gym serve` answers: when it is fresh, with 16 clients, beside costly requests, and at a key press.

python scripts/benchmark_serve.py RUN FILE

FILE holds texts, in any format that `predict` reads. It needs the `dev` extra, and Chromium on PATH.
docs/results.md gives the results.
"""

import argparse
import json
import random
import select
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measuring import HTC_GYM, print_cells, print_head
from playwright.sync_api import sync_playwright
from serving import Client, serving

from htc_gym.corpus import Documents
from htc_gym.io.documents.stream import read_rows
from htc_gym.model.model import Model
from htc_gym.runs.folder import digest
from htc_gym.server import access
from htc_gym.server.served import ServedModel
from htc_gym.server.store import Store

MOST_TEXTS = 2000
# No run can promise this, so every document waits.
OUT_OF_REACH = 0.999999
# Times each key press inside the browser, until the frame that shows the next question has been drawn.
STOPWATCH = """
const workspace = document.querySelector(".workspace");
addEventListener("keydown", (event) => {
  window.took = new Promise((resolve) => new MutationObserver((_, observer) => {
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - event.timeStamp)));
  }).observe(workspace, { attributeFilter: ["data-shown"] }));
}, true);
"""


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


def timed_prediction(client: Client, text: str) -> float:
    sent = time.perf_counter()
    client.call("predict", json.dumps({"texts": [text]}).encode())
    return 1000 * (time.perf_counter() - sent)


def first_predictions(address: str, texts: list[str], count: int) -> None:
    client = Client(address)
    client.request("GET", "/health")  # The address is printed a moment before the server answers.
    client.getresponse().read()
    times = [timed_prediction(client, text) for text in repeated(texts, count)]
    print_head("First predictions", "Median", "Slowest", "Ratio")
    print_cells(count, f"{np.median(times):.1f} ms", f"{max(times):.1f} ms", f"{max(times) / np.median(times):.1f}")


def beside_costly_requests(address: str, texts: list[str], seconds: float) -> None:
    """Time one-word predictions while another client's request runs. That one is then abandoned."""
    words = " ".join(texts).split()
    rng = random.Random(0)

    def long_texts(count: int, length: int) -> list[str]:
        return [" ".join(rng.choices(words, k=length // 2))[:length] for _ in range(count)]

    costly = {
        "1,000 texts of 8,000 characters, `why`": {"texts": long_texts(1000, 8000), "why": True},
        "80 of 100,000, `why`": {"texts": long_texts(80, access.MAX_CHARACTERS_EXPLAINED), "why": True},
        "4 of 2,000,000": {"texts": long_texts(4, 2_000_000), "top_k": 10**6},
        "1,000 short ones, `why` for every label": {"texts": repeated(texts, 1000), "why": True, "top_k": 10**6},
    }
    print_head("Beside", "Median", "Slowest")
    for name, body in costly.items():
        other = Client(address)
        other.request("POST", "/v1/predict", json.dumps(body).encode(), {"Content-Type": "application/json"})
        client = Client(address)
        end = time.perf_counter() + seconds
        times = [timed_prediction(client, words[0])]
        while time.perf_counter() < end and not select.select([other.sock], [], [], 0.02)[0]:
            times.append(timed_prediction(client, words[0]))
        other.close()
        print_cells(name, *percentile_cells(times, [50, 100]))


def repeated(items: list, count: int) -> list:
    return list(islice(cycle(items), count))


def fill_store(path: Path, run: Path, texts: list[str], waiting: int) -> None:
    """Make the job that the server would make of the texts, repeated. Predicting each repeat would take minutes."""
    served = ServedModel(Model.load(run), digest(run / "run.json"), 0)
    # Each gets a number, since one review would settle all the copies of a text.
    distinct = [f"{text} {row}" for row, text in enumerate(repeated(texts, waiting))]
    documents = Documents([str(row) for row in range(waiting)], distinct)
    first_copies = documents.take(np.arange(min(len(texts), waiting)))
    predictions, refusal = served.triage(1, first_copies, OUT_OF_REACH)
    with Store(path, served.model.taxonomy) as store:
        job_id = store.jobs.add("a.jsonl", json_lines(documents.texts), {}, [], OUT_OF_REACH, documents)
        store.jobs.clear_triage(store.jobs.get(job_id), served.key)
        job = store.jobs.get(job_id)
        store.jobs.record_triage(job, 0, repeated(predictions, waiting), refusal)
        store.jobs.finish_triage(job)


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
            page.wait_for_selector(".workspace:not([aria-busy])")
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
    parser.add_argument("--first", type=int, default=1000, help="how many of a fresh server's predictions to time")
    parser.add_argument("--presses", type=int, default=100)
    arguments = parser.parse_args()
    texts = read_rows(arguments.file, labelled=False).documents.full_texts()[:MOST_TEXTS]
    printed = subprocess.check_output([*HTC_GYM, "predict", arguments.run], input=json_lines(texts))
    expected = [json.loads(line)["labels"] for line in printed.splitlines()]
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "store")
        fill_store(store, arguments.run, texts, arguments.waiting)
        with serving(arguments.run, store) as address:
            first_predictions(address, texts, arguments.first)
            throughput(address, texts, expected, arguments.clients, arguments.seconds)
            beside_costly_requests(address, texts, arguments.seconds)
            key_presses(address, arguments.presses)


if __name__ == "__main__":
    main()
