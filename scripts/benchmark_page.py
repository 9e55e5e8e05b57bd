"""The keys that it takes to review a file on the page, in Chromium, for a script that knows the gold labels.

python scripts/benchmark_page.py RUN FILE [--types code] [--follow]

FILE is JSON Lines with an `id`, a `text` and one label in `labels`. The server gets only the ids and the texts.
With --follow the script takes each next step that the page offers, and so updates the model and may stop early.
It needs the `dev` extra, and Chromium on PATH. docs/results-review.md gives the results.
"""

import argparse
import csv
import io
import json
import shutil
import tempfile
import time
from pathlib import Path

from measuring import print_cells, print_head
from playwright.sync_api import Page, sync_playwright
from serving import Client, serving

from htc_gym.io.documents.stream import read_rows
from htc_gym.model.model import Model
from htc_gym.taxonomy import Taxonomy

# Someone who sees the label this near the top of the matches stops typing, and moves down to it.
NEAR_THE_TOP = 3
PATIENCE_MILLISECONDS = 600_000


class Reviewer:
    """Settles documents by the number keys, and searches for a label that is not on one."""

    def __init__(self, page: Page, taxonomy: Taxonomy, types: str) -> None:
        self.page = page
        self.taxonomy = taxonomy
        self.types = types
        self.keys = 0
        self.searches = 0

    def press(self, key: str) -> None:
        self.keys += 1
        self.page.keyboard.press(key)

    def act(self, key: str) -> dict:
        with self.page.expect_response(lambda reply: reply.url.endswith(("/confirm", "/edit"))) as reply:
            self.press(key)
        self.page.wait_for_selector(".workspace:not([aria-busy])", state="attached")
        return reply.value.json()

    def settle(self, turn: dict, gold: str) -> dict:
        offered = [label["id"] for label in turn["choices"]]
        if gold in offered:
            return self.act(str(offered.index(gold) + 1))
        self.searches += 1
        self.press("/")
        position = self.taxonomy.index[gold]
        matches = []
        for letter in self.taxonomy.codes[position] if self.types == "code" else self.taxonomy.names[position]:
            self.keys += 1
            with self.page.expect_response(lambda reply: "/labels?" in reply.url and reply.url[-1] != "=") as reply:
                self.page.keyboard.type(letter)
            matches = [label["id"] for label in reply.value.json()["labels"]]
            if gold in matches[:NEAR_THE_TOP]:
                break
        for _ in range(matches.index(gold)):
            self.press("ArrowDown")
        self.act("Enter")
        return self.act("a")


def review(page: Page, client: Client, reviewer: Reviewer, gold: dict[str, str], follows: bool, most: int) -> int:
    """Review until nothing waits, or the page says that the file is finished. Return the number of updates."""
    page.wait_for_selector(".workspace[data-turn*='/']")
    with page.expect_response("**/next") as reply:
        page.reload()
    turn = reply.value.json()
    page.wait_for_selector(".workspace[data-turn*='/']")
    updates = 0
    for _ in range(most):
        if turn["document"] is None or (follows and page.locator(".next [data-id=export]").count()):
            break
        if follows and client.call("jobs/1/progress")["next_step"] == "update":
            page.locator(".next [data-id=update]").click()
            page.wait_for_selector("#banners .notice")
            wait_until_ready(client)
            updates += 1
        turn = reviewer.settle(turn, gold[turn["document"]["id"]])
    return updates


def wait_until_ready(client: Client) -> None:
    while True:
        status = client.call("status")
        is_estimated = client.call("jobs/1/progress")["is_current"]
        if not status["updating"] and status["questions"] != "preparing" and is_estimated:
            return
        time.sleep(0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("file", type=Path)
    parser.add_argument("--types", choices=["name", "code"], default="name", help="what it searches for a label by")
    parser.add_argument("--follow", action="store_true")
    parser.add_argument("--precision", default="95", help="in percent")
    parser.add_argument("--most", type=int, default=10**6, help="stop after this many documents")
    arguments = parser.parse_args()
    taxonomy = Model.load(arguments.run).taxonomy
    rows = read_rows(arguments.file)
    gold = {name: str(labels[-1]) for name, labels in zip(rows.documents.ids, rows.labels, strict=True)}
    lines = [json.dumps({"id": name, "text": text}) for name, text in zip(gold, rows.documents.texts, strict=True)]
    file = {"name": "file.jsonl", "mimeType": "text/plain", "buffer": "\n".join(lines).encode()}

    with (
        tempfile.TemporaryDirectory() as folder,
        serving(arguments.run, Path(folder, "store")) as address,
        sync_playwright() as playwright,
    ):
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(PATIENCE_MILLISECONDS)
        page.goto(f"http://{address}/")
        page.set_input_files("input[type=file]", file)
        page.get_by_label("Precision to promise").fill(arguments.precision)
        page.get_by_role("button", name="Take this file").click()
        page.wait_for_selector(".review")
        client = Client(address)
        wait_until_ready(client)
        reviewer = Reviewer(page, taxonomy, arguments.types)
        updates = review(page, client, reviewer, gold, arguments.follow, arguments.most)
        wait_until_ready(client)
        estimate = client.call("jobs/1/progress")["estimate"]
        with page.expect_download() as download:
            page.get_by_role("button", name="Export", exact=True).click()
        sheet = list(csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig"))))

    reviewed = [row for row in sheet if row["predicted_source"] == "person"]

    def right(exported: list[dict[str, str]]) -> int:
        return sum(row["predicted_ids"] == gold[row["id"]] for row in exported)

    print_head("Reviewed", "Keys a document", "Searched for", "Right", "Updates", "Whole file right", "Estimate")
    print_cells(
        f"{len(reviewed):,} of {len(sheet):,}",
        f"{reviewer.keys / len(reviewed):.2f}",
        f"{reviewer.searches / len(reviewed):.0%}",
        f"{right(reviewed):,}",
        updates,
        f"{right(sheet) / len(sheet):.1%}",
        f"{estimate['low']:.1%} to {estimate['high']:.1%}",
    )


if __name__ == "__main__":
    main()
