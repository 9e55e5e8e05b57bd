"""Test scores, training time and peak memory of htc-gym and its peers on the same splits, as Markdown tables.

    python -m venv .venv-peers && .venv-peers/bin/pip install -r scripts/peers-requirements.txt
    python scripts/benchmark.py HTC-HPO-v0 my-corpus --peer-python .venv-peers/bin/python
    python scripts/benchmark.py my-corpus --peers --model MODEL --ours fine-tuned  # One row of ours, and no peer

Each fit has a process to itself. Features are cached between the runs on one corpus, in a cache that starts empty, so
time and memory are reported for the first run with each encoder. docs/results.md gives the results.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from measuring import measure, print_cells, print_head, with_cache
from scipy import sparse

from htc_gym.config.layering import settings_for
from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import SPLITS, Corpus
from htc_gym.datasets.loading import load_corpus
from htc_gym.metrics import score_predictions


class Peer(NamedTuple):
    title: str
    thresholds: np.ndarray  # To choose from on dev


METRICS = ("micro_f1", "macro_f1", "samples_f1")
MARGINS = np.linspace(-0.8, 0.2, 21)
ZERO = np.zeros(1)  # LibMultiLabel has chosen its own thresholds, one for each label.
PEERS = {
    "svc": Peer("LinearSVC, tuned", MARGINS),
    "svc-characters": Peer("LinearSVC with character 4-grams too, tuned", MARGINS),
    "libmultilabel": Peer("LibMultiLabel thresholding", ZERO),
    "libmultilabel-intercept": Peer("LibMultiLabel thresholding with an intercept", ZERO),
    "napkinxc": Peer("napkinXC PLT, tuned", np.linspace(0.1, 0.6, 21)),
}
OURS = ("default", "macro", "frozen", "fine-tuned")
OURS_BY_DEFAULT = ("default", "macro", "frozen")
OURS_WITH_MODEL = {"frozen", "fine-tuned"}


def export(corpus: Corpus, folder: Path) -> None:
    """Write the splits and the training gold as peers.py reads them."""
    sparse.save_npz(folder / "gold.npz", corpus.taxonomy.close(corpus.train.gold))
    vectors = corpus.train.documents.vectors
    for name in SPLITS:
        documents = corpus.split(name).documents
        if vectors is None:
            (folder / f"{name}.json").write_text(json.dumps(documents.full_texts()))
        else:
            sparse.save_npz(folder / f"{name}.npz", documents.vectors_of_width(vectors.shape[1]))


def run_peer(method: str, python: str, corpus: Corpus, folder: Path) -> None:
    cost = measure([python, Path(__file__).with_name("peers.py"), method, folder])
    with np.load(folder / "scores.npz") as file:
        output = dict(file)

    def scores(split: str, threshold: float) -> list[float]:
        predicted = corpus.taxonomy.close(output[split] > threshold)
        result = score_predictions(predicted, corpus.taxonomy.close(corpus.split(split).gold))
        return [result[key] for key in METRICS]

    peer = PEERS[method]
    best = max(peer.thresholds, key=lambda threshold: sum(scores("dev", threshold)))
    print_row(peer.title, [scores("test", best)], f"{output['seconds']:.0f} s", f"{cost.gigabytes:.1f} GB")


def run_ours(settings: dict, seeds: int, folder: Path, timed: bool = True) -> None:
    runs = []
    result_path = folder / "result.json"
    for seed in range(seeds):
        command = [sys.executable, __file__, "--child", json.dumps(settings | {"seed": seed}), result_path]
        cost = measure(command, with_cache(folder))
        runs.append(json.loads(result_path.read_text()) | {"gigabytes": cost.gigabytes})

    scores = []
    for run in runs:
        scores.append([run["test"][key] for key in METRICS])
    if not timed:
        print_row(title_of(settings), scores, "", "")
        return
    first = runs[0]
    seconds = f"{first['seconds']:.0f} s"
    if first["embedding"]:
        seconds += f" + {first['embedding']:.0f} s embedding"
    print_row(title_of(settings), scores, seconds, f"{first['gigabytes']:.1f} GB")


def title_of(settings: dict) -> str:
    parts = [f"`{key}={settings[key]}`" for key in ("agent", "encoder", "reward") if key in settings]
    if settings.get("encoder_options", {}).get("fine_tune"):
        parts.append("fine-tuned")
    if not parts:
        return "htc-gym, default"
    return ", ".join(["htc-gym", *parts])


def train_once(settings: dict, result_path: Path) -> None:
    """In the child process. As for a peer, the time leaves out reading the data and scoring the test split."""
    from htc_gym.encoders.transformer.embedder import Embedder
    from htc_gym.training.train import resolve_config, train

    embed = Embedder.embed
    embedding_seconds = {}  # By the time at which each call began

    def timed_embed(*arguments):
        began = time.perf_counter()
        embeddings = embed(*arguments)
        embedding_seconds[began] = time.perf_counter() - began
        return embeddings

    config = resolve_config(settings)
    corpus = load_corpus(config)
    started = time.perf_counter()
    with patch.object(Embedder, "embed", timed_embed):
        results = train(config, corpus=corpus).results
    training_ended = started + results.training_seconds
    embedding = sum(seconds for began, seconds in embedding_seconds.items() if began < training_ended)
    result = {"test": results.test, "seconds": results.training_seconds - embedding, "embedding": embedding}
    result_path.write_text(json.dumps(result))


def print_row(title: str, scores_by_run: list[list[float]], seconds: str, memory: str) -> None:
    cells = []
    for column in 100 * np.array(scores_by_run).T:
        cell = f"{column.mean():.1f}"
        if len(column) > 1:
            cell += f" ± {column.std(ddof=1):.1f}"
        cells.append(cell)
    print_cells(title, *cells, seconds, memory)


def print_table(data: str, arguments: argparse.Namespace, folder: Path) -> None:
    settings = settings_for(data)
    corpus = load_corpus(TrainConfig(**settings))
    has_texts = corpus.train.documents.kind == "texts"
    print(f"\n### {Path(data).name}")
    print_head("Method", "Micro-F1", "Macro-F1", "Samples-F1", "Time", "Memory")
    export(corpus, folder)
    for method in arguments.peers:
        if has_texts or method != "svc-characters":
            run_peer(method, arguments.peer_python, corpus, folder)

    seeds = arguments.seeds
    if not seeds:
        return
    ours = OURS_BY_DEFAULT if arguments.ours is None else arguments.ours
    if "default" in ours:
        run_ours(settings, seeds, folder)
    if "macro" in ours:
        run_ours(settings | {"reward": "macro"}, seeds, folder, timed="default" not in ours)
    if has_texts and arguments.model:
        with_model = settings | {"encoder": f"evidence:{arguments.model}"}
        if "frozen" in ours:
            run_ours(with_model, seeds, folder)
        if "fine-tuned" in ours:
            shutil.rmtree(folder / "cache", ignore_errors=True)  # Its time must include the embeddings.
            run_ours(with_model | {"encoder_options": {"fine_tune": True}}, seeds, folder)
    for agent in arguments.agents:
        run_ours(settings | {"agent": agent}, seeds, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", help="env ids, corpus folders or files")
    parser.add_argument("--peer-python", default=sys.executable, help="the Python that has the peers installed")
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS, help="with no names, none runs")
    parser.add_argument("--ours", nargs="*", choices=OURS, help="our rows. The default is all but the slow fine-tuned")
    parser.add_argument("--agents", nargs="*", default=[], help="agents to run beside the default one")
    parser.add_argument("--model", help="the model of the frozen and fine-tuned rows, which need texts")
    parser.add_argument("--seeds", type=int, default=3, help="0 runs only the peers")
    arguments = parser.parse_args()
    if not arguments.model and OURS_WITH_MODEL.intersection(arguments.ours or ()):
        parser.error("the frozen and fine-tuned rows need --model")
    for data in arguments.data:
        with tempfile.TemporaryDirectory() as scratch:
            print_table(data, arguments, Path(scratch))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        train_once(json.loads(sys.argv[2]), Path(sys.argv[3]))
    else:
        main()
