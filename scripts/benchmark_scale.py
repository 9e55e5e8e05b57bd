"""Time and peak memory at large sizes, each beside a tenth of that size. All the data are generated.

python scripts/benchmark_scale.py [--only training]
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from measuring import measure, print_cells, print_head, seconds_of
from playwright.sync_api import sync_playwright
from scipy import sparse

from htc_gym.agents.registry import agent_class
from htc_gym.agents.rollouts.play import roll_out
from htc_gym.corpus import SPLITS, Split
from htc_gym.datasets import synthetic
from htc_gym.envs.task import Task
from htc_gym.training.train import resolve_config

COMMAND = [sys.executable, "-m", "htc_gym"]
RCV1_TRAIN, RCV1_TEST, RCV1_TERMS, RCV1_TERMS_A_DOCUMENT = 23_149, 781_265, 47_236, 76


def training(folder: Path) -> None:
    print_head("Training documents", "Labels", "Time", "Memory", "Test Samples-F1")
    for labels, documents in ((3000, 28_600), (30_000, 286_000)):
        shape, run = f"data_options={{labels={labels}, depth=8, documents={documents}}}", folder / str(labels)
        cost = measure([*COMMAND, "train", "HTC-Synthetic-v0", "--set", shape, "--out", run], home(folder))
        results = json.loads((run / "run.json").read_text())["results"]
        sizes = f"{results['documents']['train']:,}", f"{labels:,}"
        print_cells(*sizes, f"{cost.seconds:.0f} s", f"{cost.gigabytes:.1f} GB", f"{results['test']['samples_f1']:.3f}")


def rollouts(_: Path) -> None:
    """An untrained HiLAP, in episodes of 12 labels."""
    print_head("Labels", "Open labels", "A step on the frontier", "A step over all labels")
    for labels in (3000, 30_000):
        settings = {"agent": "hilap", "max_labels": 12, "device": "cpu"}
        shape = {"labels": labels, "depth": 8}
        task = Task(config := resolve_config(settings | {"dataset": "synthetic", "data_options": shape}))
        features = task.features("train")[:64]
        print_cells(f"{labels:,}", *step_costs(agent_class("hilap")(config, task.encoder), features))


@torch.no_grad()
def step_costs(agent, features) -> list[str]:
    documents = agent.policy.reader(agent.encoder, features, agent.rules.backend)(torch.arange(features.shape[0]))
    actor, episodes, opened = agent.policy.as_actor(agent.policy.encode(documents)), 11 * features.shape[0], []

    def never_stopping(view):
        logits = actor.action_logits(view)
        logits[:, -1] = -1e4
        return logits

    def seconds(frontier: bool) -> float:
        endless = actor._replace(action_logits=never_stopping, takes_frontier=frontier)
        return seconds_of(lambda: opened.append(roll_out(endless, agent.rules, 10).choices.view.mask.sum(1)))

    times = np.median([[seconds(True), seconds(False)] for _ in range(3)], 0)
    return [f"{opened[0].float().mean():.0f}", *(f"{1e6 * time / episodes / 13:.1f} µs" for time in times)]


def streaming(folder: Path) -> None:
    corpus = synthetic.load(synthetic.Shape(labels=103, depth=4, documents=RCV1_TRAIN + RCV1_TEST), 0)
    whole, taxonomy = Split.join([corpus.split(name) for name in SPLITS]), folder / "taxonomy.tsv"
    taxonomy.write_text("parent\tchild\n" + "".join(f"{up}\t{down}\n" for up, down in corpus.taxonomy.edges))

    def write(start: int, count: int) -> Path:
        with (path := folder / f"{count}.jsonl").open("w") as file:
            for row in range(start, start + count):
                gold = whole.gold.indices[whole.gold.indptr[row] : whole.gold.indptr[row + 1]]
                labels = [corpus.taxonomy.labels[label] for label in gold]
                print(json.dumps({"text": whole.documents.texts[row], "labels": labels}), file=file)
        return path

    measure([*COMMAND, "train", write(0, RCV1_TRAIN), "--taxonomy", taxonomy, "--out", folder / "run"], home(folder))
    print_head("Command", "Documents", "Time", "Memory")
    for count in (RCV1_TEST // 10, RCV1_TEST):
        file = write(RCV1_TRAIN, count)
        for command in ("predict", "evaluate"):
            cost = measure([*COMMAND, command, folder / "run", file], stdout=subprocess.DEVNULL)
            print_cells(f"`{command}`", f"{count:,}", f"{cost.seconds:.0f} s", f"{cost.gigabytes:.2f} GB")


def report(folder: Path) -> None:
    """It needs Chromium on PATH."""
    print_head("Labels", "`htc-gym report`", "Page", "Opening it in Chromium")
    for labels in (500, 5000):
        shape, run, page = f"data_options={{labels={labels}, documents=5000}}", folder / str(labels), folder / "a.html"
        measure([*COMMAND, "train", "HTC-Synthetic-v0", "--set", shape, "--out", run], home(folder))
        cost = measure([*COMMAND, "report", run, "--out", page])
        with sync_playwright() as playwright:
            tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            opening = seconds_of(tab.goto, page.as_uri())
        print_cells(f"{labels:,}", f"{cost.seconds:.0f} s", f"{page.stat().st_size / 1e6:.1f} MB", f"{opening:.2f} s")


def rcv1(folder: Path) -> None:
    print_head("HTC-RCV1-v0's test split", "Time", "Memory", "The matrix, if dense")
    for encoder in ("lsa", "sparse"):
        cost = measure([sys.executable, __file__, "--child", encoder], home(folder))
        dense = f"{4 * RCV1_TEST * RCV1_TERMS / 1e9:.0f} GB"
        print_cells(f"`{encoder}`", f"{cost.seconds:.0f} s", f"{cost.gigabytes:.1f} GB", dense)


def open_rcv1(encoder: str) -> None:
    """In the child process, with a random matrix of the real one's shape, type and density for `fetch_rcv1`."""
    import gymnasium as gym
    import sklearn.datasets
    from sklearn.utils import Bunch

    def fetch(subset: str, **_: object) -> Bunch:
        count, rng = RCV1_TRAIN if subset == "train" else RCV1_TEST, np.random.default_rng(0)
        step = RCV1_TERMS // RCV1_TERMS_A_DOCUMENT
        columns = rng.integers(step, size=(count, RCV1_TERMS_A_DOCUMENT), dtype=np.int32)
        columns += step * np.arange(RCV1_TERMS_A_DOCUMENT, dtype=np.int32)
        parts = rng.random(columns.size), columns.ravel(), np.arange(count + 1) * RCV1_TERMS_A_DOCUMENT
        target = sparse.csr_matrix(rng.integers(32, size=(count, 103), dtype=np.uint8) == 0)
        names = ["CCAT", *(f"C{number}" for number in range(100, 202))]
        data = sparse.csr_matrix(parts, (count, RCV1_TERMS))
        return Bunch(data=data, target=target, sample_id=np.arange(count), target_names=names)

    sklearn.datasets.fetch_rcv1 = fetch
    env = gym.make("HTC-RCV1-v0", encoder=encoder, split="test")
    env.reset(options={"document": RCV1_TEST - 1})
    env.step(0)


def home(folder: Path) -> dict[str, str]:
    """An empty cache."""
    return {"HTC_GYM_DATA": str(folder)}


def main() -> None:
    parts = {part.__name__: part for part in (training, rollouts, streaming, rcv1, report)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    open_rcv1(sys.argv[2]) if sys.argv[1:2] == ["--child"] else main()
