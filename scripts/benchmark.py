"""Test scores, training time and peak memory of htc-gym and its peers on the same splits, as Markdown tables.

    python -m venv .venv-peers && .venv-peers/bin/pip install -r scripts/peers-requirements.txt
    python scripts/benchmark.py HTC-HPO-v0 my-corpus --peer-python .venv-peers/bin/python
    python scripts/benchmark.py my-corpus --peers --model MODEL --ours fine-tuned  # One row of ours, and no peer

Each fit has a process to itself. Features are cached between the runs on one corpus, in a cache that starts empty, so
time and memory are reported for the first run with each encoder.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import measure
from scipy import sparse

from htc_gym.config.definitions import settings_for
from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import SPLITS, Corpus
from htc_gym.datasets.loading import load_corpus
from htc_gym.metrics import score_predictions

METRICS = ("micro_f1", "macro_f1", "samples_f1")
# Each peer's title, and the thresholds to choose from on dev. LibMultiLabel has chosen its own, one for each label.
PEERS = {
    "svc": ("LinearSVC, tuned", np.linspace(-0.8, 0.2, 21)),
    "svc-characters": ("LinearSVC with character 4-grams too, tuned", np.linspace(-0.8, 0.2, 21)),
    "libmultilabel": ("LibMultiLabel thresholding", [0]),
    "libmultilabel-intercept": ("LibMultiLabel thresholding with an intercept", [0]),
    "napkinxc": ("napkinXC PLT, tuned", np.linspace(0.1, 0.6, 21)),
}
OURS = ("default", "macro", "frozen", "fine-tuned")
_WITH_MODEL = ("frozen", "fine-tuned")


def export(corpus: Corpus, folder: Path) -> None:
    sparse.save_npz(folder / "gold.npz", corpus.taxonomy.close(corpus.train.gold))
    vectors = corpus.train.documents.vectors
    for name in SPLITS:
        documents = corpus.split(name).documents
        if vectors is None:
            (folder / f"{name}.json").write_text(json.dumps(documents.full_texts()))
        else:
            sparse.save_npz(folder / f"{name}.npz", documents.vectors_of_width(vectors.shape[1]))


def run_peer(method: str, python: str, corpus: Corpus, folder: Path) -> None:
    memory = measure([python, Path(__file__).with_name("peers.py"), method, folder]).gigabytes
    found, close = dict(np.load(folder / "scores.npz")), corpus.taxonomy.close

    def scores(split: str, threshold: float) -> list[float]:
        result = score_predictions(close(found[split] > threshold), close(corpus.split(split).gold))
        return [result[key] for key in METRICS]

    title, thresholds = PEERS[method]
    best = max(thresholds, key=lambda threshold: sum(scores("dev", threshold)))
    print_row(title, [scores("test", best)], f"{found['seconds']:.0f} s | {memory:.1f} GB")


def run_ours(settings: dict, seeds: int, folder: Path, timed: bool) -> None:
    runs = []
    for seed in range(seeds):
        command = [sys.executable, __file__, "--child", json.dumps(settings | {"seed": seed}), folder / "result.json"]
        memory = measure(command, {"HTC_GYM_DATA": str(folder)}).gigabytes
        runs.append(json.loads((folder / "result.json").read_text()) | {"memory": memory})
    first = runs[0]
    cost = f"{first['seconds']:.0f} s" + (f" + {first['embedding']:.0f} s embedding" if first["embedding"] else "")
    title = ", ".join(f"`{key}={settings[key]}`" for key in ("agent", "encoder", "reward") if key in settings)
    title += ", fine-tuned" if settings.get("encoder_options", {}).get("fine_tune") else ""
    rows = [[run["test"][key] for key in METRICS] for run in runs]
    print_row(f"htc-gym, {title or 'default'}", rows, f"{cost} | {first['memory']:.1f} GB" if timed else " | ")


def train_once(settings: str, result: str) -> None:
    """In the child process. As for a peer, the time leaves out reading the data and scoring the test split."""
    from htc_gym.encoders.transformer.embedder import Embedder
    from htc_gym.training.train import resolve_config, train

    embedding, embed = [], Embedder.embed

    def timed_embed(*arguments):
        started = time.perf_counter()
        embeddings = embed(*arguments)
        embedding.append((started, time.perf_counter() - started))
        return embeddings

    Embedder.embed = timed_embed
    corpus = load_corpus(config := resolve_config(json.loads(settings)))
    started = time.perf_counter()
    results = train(config, corpus=corpus).results
    embedded = sum(seconds for at, seconds in embedding if at - started < results.training_seconds)
    seconds = results.training_seconds - embedded
    Path(result).write_text(json.dumps({"test": results.test, "seconds": seconds, "embedding": embedded}))


def print_row(title: str, runs: list[list[float]], cost: str) -> None:
    cells = [
        f"{column.mean():.1f}" + (f" ± {column.std(ddof=1):.1f}" if len(runs) > 1 else "")
        for column in 100 * np.array(runs).T
    ]
    print(f"| {title} | {' | '.join(cells)} | {cost} |", flush=True)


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
    if not arguments.model and set(arguments.ours or ()) & set(_WITH_MODEL):
        parser.error("the frozen and fine-tuned rows need --model")
    ours = OURS[:-1] if arguments.ours is None else arguments.ours
    for data in arguments.data:
        settings = settings_for(data)
        corpus = load_corpus(TrainConfig(**settings))
        texts = corpus.train.documents.kind == "texts"
        print(f"\n### {Path(data).name}\n")
        print("| Method | Micro-F1 | Macro-F1 | Samples-F1 | Time | Memory |\n" + "|---" * 6 + "|")
        with tempfile.TemporaryDirectory() as scratch:
            export(corpus, folder := Path(scratch))
            for method in arguments.peers:
                if texts or method != "svc-characters":
                    run_peer(method, arguments.peer_python, corpus, folder)
            if not arguments.seeds:
                continue
            if "default" in ours:
                run_ours(settings, arguments.seeds, folder, timed=True)
            if "macro" in ours:
                run_ours(settings | {"reward": "macro"}, arguments.seeds, folder, timed="default" not in ours)
            with_model = settings | {"encoder": f"evidence:{arguments.model}"}
            if texts and arguments.model and "frozen" in ours:
                run_ours(with_model, arguments.seeds, folder, timed=True)
            if texts and "fine-tuned" in ours:
                shutil.rmtree(folder / "cache", ignore_errors=True)  # Its time must include the embeddings.
                run_ours(with_model | {"encoder_options": {"fine_tune": True}}, arguments.seeds, folder, timed=True)
            for agent in arguments.agents:
                run_ours(settings | {"agent": agent}, arguments.seeds, folder, timed=True)


if __name__ == "__main__":
    train_once(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()
