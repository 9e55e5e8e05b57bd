"""Sets training on picked rows beside training on random ones.

python scripts/benchmark_pick.py naics biotools --seeds 3

docs/results-review.md gives the protocol. The labeller is simulated from the gold labels of the training split.
"""

import argparse
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from measuring import print_cells, print_head

from htc_gym.config.layering import settings_for
from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import Corpus
from htc_gym.datasets.loading import load_corpus
from htc_gym.model.model import Model
from htc_gym.review.pick import pick_documents
from htc_gym.training.train import resolve_config, train


class Plan(NamedTuple):
    random_rows: int
    rounds: int  # Of picks


def parse_plan(text: str) -> Plan:
    random_rows, rounds = text.split(":")
    return Plan(int(random_rows), int(rounds))


def trained_on(rows: np.ndarray, corpus: Corpus, config: TrainConfig) -> Model:
    """A model that has seen no labels but those of `rows`. As in `HTCClassifier.fit`, a tenth of them is its dev."""
    if not len(rows):
        unlabelled = replace(Corpus.of_taxonomy(corpus.taxonomy), unlabelled_documents=corpus.train.documents)
        return train(config, corpus=unlabelled)
    labelled = corpus.train.take(rows)
    no_test = labelled.take(np.arange(0))
    return train(config, corpus=Corpus.from_splits(corpus.taxonomy, labelled, test=no_test))


def labelled_rows(plan: Plan, total: int, corpus: Corpus, config: TrainConfig) -> np.ndarray:
    """Begin with the plan's random rows, and pick the rest of the `total` in equal rounds."""
    order = np.random.default_rng(config.seed).permutation(len(corpus.train))
    rows = order[: plan.random_rows]
    pool = corpus.train.documents.take(order)
    for rounds_left in range(plan.rounds, 0, -1):
        count = (total - len(rows)) // rounds_left
        picks = pick_documents(trained_on(rows, corpus, config), pool, count)
        rows = np.concatenate([rows, order[picks.rows]])
    return rows


def samples_f1(data: str, plan: Plan, total: int, split: str, seed: int) -> float:
    config = resolve_config(settings_for(data) | {"seed": seed})
    corpus = load_corpus(config)
    model = trained_on(labelled_rows(plan, total, corpus, config), corpus, config)
    return 100 * model.evaluate(corpus.split(split))["samples_f1"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", help="Corpus folders or env ids")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", choices=["dev", "test"], default="test", help="The split to score on")
    parser.add_argument(
        "--plans",
        nargs="+",
        type=parse_plan,
        default=[Plan(1500, 0), Plan(2000, 0), Plan(500, 1), Plan(0, 2)],
        help="Each is START:ROUNDS. That many random rows are labelled, and rounds of picks bring them to --rows",
    )
    parser.add_argument("--rows", type=int, default=1500, help="How many rows are labelled after the last round")
    arguments = parser.parse_args()
    print_head("Corpus", "Random rows", "Rounds of picks", "Samples-F1", "By seed")
    for plan in arguments.plans:
        for data in arguments.data:
            scores = [samples_f1(data, plan, arguments.rows, arguments.split, seed) for seed in range(arguments.seeds)]
            by_seed = ", ".join(f"{score:.1f}" for score in scores)
            print_cells(data, plan.random_rows, plan.rounds, f"{np.mean(scores):.1f}", by_seed)


if __name__ == "__main__":
    main()
