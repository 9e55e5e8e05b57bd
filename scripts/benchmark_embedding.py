"""Times embedding on the CPU as it is by default, side by side with float32 in torch.

    python scripts/benchmark_embedding.py DATA [--model MODEL] [--documents N]

The two take turns at parts of the corpus, so that a change in the machine's speed affects both. Nothing is cached.
docs/results.md gives the results.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from measuring import print_cells, print_head

from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import SPLITS, Split
from htc_gym.datasets.loading import load_corpus
from htc_gym.encoders.registry import make_encoder
from htc_gym.encoders.transformer.int8 import rounding_error

DOCUMENTS_PER_TURN = 2000
SETTINGS = {"float32": {"precision": "float32"}, "default": {}}


def clocks() -> np.ndarray:
    """Return the wall time and the CPU time."""
    return np.array([time.perf_counter(), time.process_time()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--documents", type=int, help="embed only a random sample of this size")
    arguments = parser.parse_args()
    config = TrainConfig(data=arguments.data, encoder=f"evidence:{arguments.model}", device="cpu")
    corpus = load_corpus(config)
    documents = Split.join([corpus.split(name) for name in SPLITS]).documents
    rows = np.random.default_rng(0).permutation(len(documents))[: arguments.documents]

    embedders = {}
    for title, options in SETTINGS.items():
        encoder = make_encoder(config.model_copy(update={"encoder_options": options}), corpus.taxonomy)
        encoder.pin_model()
        embedders[title] = encoder._embedder
        embedders[title].embed(documents.take(rows[:1]))  # Loading the model is not to be timed.

    seconds = {title: np.zeros(2) for title in embedders}
    parts = {title: [] for title in embedders}
    for turn in np.array_split(rows, 1 + len(rows) // DOCUMENTS_PER_TURN):
        for title, embedder in embedders.items():
            started = clocks()
            parts[title].append(embedder.embed(documents.take(turn)))
            seconds[title] += clocks() - started

    print(f"{len(rows):,} documents, {arguments.model}, {torch.get_num_threads()} threads")
    print_head("Setting", "Precision", "Seconds", "CPU-seconds", "Times as fast", "Mean cosine", "Least", "Error")
    exact = np.vstack(parts["float32"])
    exact_wall, _ = seconds["float32"]
    for title, (wall, cpu) in seconds.items():
        embeddings = np.vstack(parts[title])
        cosines = (exact * embeddings).sum(axis=1)
        print_cells(
            title,
            embedders[title].precision,
            f"{wall:.1f}",
            f"{cpu:.1f}",
            f"{exact_wall / wall:.2f}",
            f"{cosines.mean():.4f}",
            f"{cosines.min():.4f}",
            f"{rounding_error(exact, embeddings):.4f}",
        )


if __name__ == "__main__":
    main()
