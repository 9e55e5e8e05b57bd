"""Sets training on picked rows beside training on random ones.

python scripts/benchmark_pick.py naics biotools --seeds 3

docs/labelling.md gives the protocol. The labeller is simulated from the gold labels of the training split.
"""

import argparse
from dataclasses import replace
from itertools import product

import numpy as np
from measuring import print_cells, print_head

from htc_gym.config.definitions import settings_for
from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import Corpus
from htc_gym.datasets.loading import load_corpus
from htc_gym.model.model import Model
from htc_gym.review.pick import pick_documents
from htc_gym.training.train import resolve_config, train

PICKED = 1500


def trained_on(rows: np.ndarray, corpus: Corpus, config: TrainConfig) -> Model:
    """A model that has seen no labels but those of `rows`. As in `HTCClassifier.fit`, a tenth of them is its dev."""
    if not len(rows):
        return train(
            config, corpus=replace(Corpus.of_taxonomy(corpus.taxonomy), unlabelled_documents=corpus.train.documents)
        )
    labelled = corpus.train.take(rows)
    return train(config, corpus=Corpus.from_splits(corpus.taxonomy, labelled, test=labelled.take(np.arange(0))))


def picked_rows(order: np.ndarray, start: int, rounds: int, corpus: Corpus, config: TrainConfig) -> np.ndarray:
    """Begin with the first `start` rows of a random `order`, and pick the rest in equal rounds."""
    rows, pool = order[:start], corpus.train.documents.take(order)
    for left in range(rounds, 0, -1):
        picks = pick_documents(trained_on(rows, corpus, config), pool, (PICKED - len(rows)) // left)
        rows = np.r_[rows, order[picks.rows]]
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", help="Corpus folders or env ids")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", choices=["dev", "test"], default="test", help="The split to score on")
    parser.add_argument(
        "--plans",
        nargs="+",
        default=["1500:0", "2000:0", "500:1", "0:2"],
        help=f"Each is START:ROUNDS. That many random rows are labelled, and rounds of picks bring them to {PICKED}",
    )
    arguments = parser.parse_args()
    print_head("Corpus", "Random rows", "Rounds of picks", "Samples-F1", "By seed")
    for (start, rounds), data in product(([*map(int, plan.split(":"))] for plan in arguments.plans), arguments.data):
        scores = []
        for seed in range(arguments.seeds):
            config = resolve_config(settings_for(data) | {"seed": seed})
            corpus = load_corpus(config)
            order = np.random.default_rng(seed).permutation(len(corpus.train))
            model = trained_on(picked_rows(order, start, rounds, corpus, config), corpus, config)
            scores.append(100 * model.evaluate(corpus.split(arguments.split))["samples_f1"])
        print_cells(data, start, rounds, f"{np.mean(scores):.1f}", ", ".join(f"{score:.1f}" for score in scores))


if __name__ == "__main__":
    main()
