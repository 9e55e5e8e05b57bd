"""Time and peak memory at large sizes, each beside a tenth of that size. All the data are generated.

    python scripts/benchmark_scale.py
    python scripts/benchmark_scale.py --only training --labels 3000

docs/results.md gives the results.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import torch
from measuring import HTC_GYM, Cost, measure, print_cells, print_head, seconds_of, with_cache
from scipy import sparse
from sklearn.utils import Bunch

from htc_gym.agents.registry import agent_class
from htc_gym.agents.rollouts.play import roll_out
from htc_gym.corpus import SPLITS, Split
from htc_gym.datasets import synthetic
from htc_gym.envs.task import Task
from htc_gym.taxonomy import Taxonomy, marked
from htc_gym.training.train import resolve_config

RCV1_TRAIN = 23_149
RCV1_TEST = 781_265
RCV1_LABELS = 103
RCV1_TERMS = 47_236
RCV1_TERMS_PER_DOCUMENT = 76
DEPTH = 8
DOCUMENTS_PER_3000_LABELS = 28_600  # About 20,000 of them are in train.
LABELS_PER_EPISODE = 12
SAMPLED_ROLLOUTS = 10


class Sizes(NamedTuple):
    labels: list[int]  # For training and rollouts
    report_labels: list[int]
    report_documents: int
    rcv1_train: int
    rcv1_test: int


def train_synthetic(run: Path, cache: Path, **shape: int) -> Cost:
    options = ", ".join(f"{key}={value}" for key, value in shape.items())
    command = [*HTC_GYM, "train", "HTC-Synthetic-v0", "--set", f"data_options={{{options}}}", "--out", run]
    return measure(command, with_cache(cache))


def training(sizes: Sizes, folder: Path) -> None:
    print_head("Training documents", "Labels", "Time", "Memory", "Test Samples-F1")
    for labels in sizes.labels:
        run = folder / str(labels)
        documents = labels * DOCUMENTS_PER_3000_LABELS // 3000
        cost = train_synthetic(run, folder, labels=labels, depth=DEPTH, documents=documents)
        results = json.loads((run / "run.json").read_text())["results"]
        print_cells(
            f"{results['documents']['train']:,}",
            f"{labels:,}",
            f"{cost.seconds:.0f} s",
            f"{cost.gigabytes:.2f} GB",
            f"{results['test']['samples_f1']:.3f}",
        )


def rollouts(sizes: Sizes, _: Path) -> None:
    """Time the steps of an untrained HiLAP, in episodes that place as many labels as they may."""
    print_head("Labels", "Open labels", "A step on the frontier", "A step over all labels")
    settings = {"agent": "hilap", "max_labels": LABELS_PER_EPISODE, "device": "cpu", "dataset": "synthetic"}
    for labels in sizes.labels:
        config = resolve_config(settings | {"data_options": {"labels": labels, "depth": DEPTH}})
        task = Task(config)
        features = task.features("train")[:64]
        agent = agent_class("hilap")(config, task.encoder)
        print_cells(f"{labels:,}", *step_costs(agent, features))


@torch.no_grad()
def step_costs(agent, features) -> list[str]:
    """Return three cells: the mean number of legal labels, and the time of a step with and without the frontier."""
    policy = agent.policy
    count = features.shape[0]
    read = policy.reader(agent.encoder, features, agent.rules.backend)
    actor = policy.as_actor(policy.encode(read(torch.arange(count))))

    def logits_without_stop(view):
        logits = actor.action_logits(view)
        logits[:, -1] = -1e4
        return logits

    on_frontier = actor._replace(action_logits=logits_without_stop, takes_frontier=True)
    on_all_labels = on_frontier._replace(takes_frontier=False)
    turns = []
    for _ in range(3):
        turns.append([seconds_of(roll_out, one, agent.rules, SAMPLED_ROLLOUTS) for one in (on_frontier, on_all_labels)])
    legal_counts = roll_out(on_frontier, agent.rules, SAMPLED_ROLLOUTS).choices.view.mask.sum(1)

    episodes = count * (SAMPLED_ROLLOUTS + 1)  # Each document also has a greedy one.
    steps = episodes * (LABELS_PER_EPISODE + 1)  # The last step is STOP.
    times = [f"{1e6 * seconds / steps:.1f} µs" for seconds in np.median(turns, axis=0)]
    return [f"{legal_counts.float().mean():.0f}", *times]


def write_rows(path: Path, split: Split, rows: range, taxonomy: Taxonomy) -> None:
    with path.open("w") as file:
        for row in rows:
            labels = [taxonomy.labels[label] for label in marked(split.gold, row)]
            print(json.dumps({"text": split.documents.texts[row], "labels": labels}), file=file)


def streaming(sizes: Sizes, folder: Path) -> None:
    """Predict and evaluate a file with as many documents as RCV1's test split."""
    shape = synthetic.Shape(labels=RCV1_LABELS, depth=4, documents=sizes.rcv1_train + sizes.rcv1_test)
    corpus = synthetic.load(shape, 0)
    whole = Split.join([corpus.split(name) for name in SPLITS])
    taxonomy_path = folder / "taxonomy.tsv"
    edges = "".join(f"{parent}\t{child}\n" for parent, child in corpus.taxonomy.edges)
    taxonomy_path.write_text("parent\tchild\n" + edges)
    train_path = folder / "labelled.jsonl"
    write_rows(train_path, whole, range(sizes.rcv1_train), corpus.taxonomy)
    run = folder / "run"
    measure([*HTC_GYM, "train", train_path, "--taxonomy", taxonomy_path, "--out", run], with_cache(folder))

    print_head("Command", "Documents", "Time", "Memory")
    for count in (sizes.rcv1_test // 10, sizes.rcv1_test):
        path = folder / f"{count}.jsonl"
        write_rows(path, whole, range(sizes.rcv1_train, sizes.rcv1_train + count), corpus.taxonomy)
        for command in ("predict", "evaluate"):
            cost = measure([*HTC_GYM, command, run, path], stdout=subprocess.DEVNULL)
            print_cells(f"`{command}`", f"{count:,}", f"{cost.seconds:.0f} s", f"{cost.gigabytes:.2f} GB")


def report(sizes: Sizes, folder: Path) -> None:
    """Write a run's report, and open it. This needs Chromium on PATH."""
    from playwright.sync_api import sync_playwright

    print_head("Labels", "`htc-gym report`", "Page", "Opening it in Chromium")
    page = folder / "report.html"
    for labels in sizes.report_labels:
        run = folder / str(labels)
        train_synthetic(run, folder, labels=labels, documents=sizes.report_documents)
        cost = measure([*HTC_GYM, "report", run, "--out", page])
        with sync_playwright() as playwright:
            tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            opening = seconds_of(tab.goto, page.as_uri())
        print_cells(f"{labels:,}", f"{cost.seconds:.0f} s", f"{page.stat().st_size / 1e6:.1f} MB", f"{opening:.2f} s")


def rcv1(sizes: Sizes, folder: Path) -> None:
    print_head("HTC-RCV1-v0's test split", "Time", "Memory", "The matrix, if dense")
    dense_gigabytes = 4 * sizes.rcv1_test * RCV1_TERMS / 1e9
    for encoder in ("lsa", "sparse"):
        command = [sys.executable, __file__, "--child", encoder, sizes.rcv1_train, sizes.rcv1_test]
        cost = measure(command, with_cache(folder))
        print_cells(f"`{encoder}`", f"{cost.seconds:.0f} s", f"{cost.gigabytes:.1f} GB", f"{dense_gigabytes:.0f} GB")


def random_rcv1(count: int) -> Bunch:
    """Return what `fetch_rcv1` would, but with random matrices of the real ones' width, type and density."""
    rng = np.random.default_rng(0)
    # One term from each stretch of the vocabulary, so that a row's terms are distinct and sorted.
    stretch = RCV1_TERMS // RCV1_TERMS_PER_DOCUMENT
    terms = rng.integers(stretch, size=(count, RCV1_TERMS_PER_DOCUMENT), dtype=np.int32)
    terms += stretch * np.arange(RCV1_TERMS_PER_DOCUMENT, dtype=np.int32)
    indptr = np.arange(count + 1) * RCV1_TERMS_PER_DOCUMENT
    data = sparse.csr_matrix((rng.random(terms.size), terms.ravel(), indptr), (count, RCV1_TERMS))
    target = sparse.csr_matrix(rng.integers(32, size=(count, RCV1_LABELS), dtype=np.uint8) == 0)
    names = ["CCAT", *(f"C{100 + number}" for number in range(RCV1_LABELS - 1))]
    return Bunch(data=data, target=target, sample_id=np.arange(count), target_names=names)


def open_rcv1(encoder: str, train_count: int, test_count: int) -> None:
    """In the child process: make the test env on random matrices, and take a step on its last document."""
    counts = {"train": train_count, "test": test_count}
    with patch("sklearn.datasets.fetch_rcv1", lambda subset, **_: random_rcv1(counts[subset])):
        env = gym.make("HTC-RCV1-v0", encoder=encoder, split="test")
        env.reset(options={"document": test_count - 1})
        env.step(0)


def main() -> None:
    parts = {part.__name__: part for part in (training, rollouts, streaming, rcv1, report)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--labels", nargs="+", type=int, default=[3000, 30_000], help="for training and rollouts")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes of the other parts by this")
    arguments = parser.parse_args()
    shrink = arguments.shrink
    sizes = Sizes(
        labels=arguments.labels,
        report_labels=[500 // shrink, 5000 // shrink],
        report_documents=5000 // shrink,
        rcv1_train=RCV1_TRAIN // shrink,
        rcv1_test=RCV1_TEST // shrink,
    )
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](sizes, Path(scratch))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        open_rcv1(sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
    else:
        main()
