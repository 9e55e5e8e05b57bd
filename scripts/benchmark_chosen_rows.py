"""Scores a model that starts from a taxonomy and is updated in rounds, with rows that are not a random sample.

python scripts/benchmark_chosen_rows.py DATA

DATA is a corpus folder. docs/results-review.md gives the method.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
from measuring import print_cells, print_head

from htc_gym import HTCClassifier
from htc_gym.corpus import Split
from htc_gym.io.documents.corpus_files import read_corpus
from htc_gym.taxonomy import Taxonomy, leaves, marked

WAYS = ("random", "doubted", "wrong", "sorted")


def best_leaves(model: HTCClassifier, split: Split, taxonomy: Taxonomy) -> tuple[np.ndarray, np.ndarray]:
    """Return the score of each document's likeliest leaf, and whether that leaf is right."""
    scores = model.predict_proba(split.documents.texts) * leaves(taxonomy)
    return scores.max(1), split.gold[np.arange(len(split)), scores.argmax(1)]


def labelling_order(way: str, model: HTCClassifier, file: Split, taxonomy: Taxonomy) -> np.ndarray:
    """Return the file's rows in the order in which a person would label them now."""
    if way == "random":
        return np.arange(len(file))
    if way == "sorted":
        return np.argsort(file.gold.argmax(axis=1), kind="stable")
    scores, is_right = best_leaves(model, file, taxonomy)
    if way == "doubted":
        return np.argsort(scores, kind="stable")
    return np.argsort(is_right, kind="stable")


def gold_labels(split: Split, row: int, taxonomy: Taxonomy) -> list[str]:
    return [taxonomy.labels[label] for label in marked(split.gold, row)]


def scores_of(model: HTCClassifier, split: Split, taxonomy: Taxonomy) -> str:
    """Return a cell: how often the likeliest leaf is right, and how often the predicted labels are exactly right."""
    _, is_right = best_leaves(model, split, taxonomy)
    gold = taxonomy.close(split.gold)
    is_exact = []
    for row, labels in enumerate(model.predict(split.documents.texts)):
        predicted = {taxonomy.find(label) for label in labels}
        is_exact.append(predicted == set(marked(gold, row)))
    return f"{is_right.mean():.3f} / {np.mean(is_exact):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[150, 220, 320, 460, 1000])
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--rows", type=int, default=3000, help="the size of the file, which is drawn from train")
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    logging.getLogger("htc_gym").setLevel(logging.ERROR)
    corpus = read_corpus(arguments.data)
    taxonomy = corpus.taxonomy
    scored = corpus.split(arguments.split)
    shuffled = np.random.default_rng(0).permutation(len(corpus.train))
    file = corpus.train.take(shuffled[: arguments.rows])
    start = HTCClassifier(taxonomy=taxonomy).fit(file.documents.texts)

    print_head("Rows", "0", *(f"{count:,}" for count in arguments.counts))
    for way in arguments.ways:
        model = start
        is_labelled = np.zeros(len(file), bool)
        cells = [scores_of(model, scored, taxonomy)]
        for count in arguments.counts:
            order = labelling_order(way, model, file, taxonomy)
            unlabelled = order[~is_labelled[order]]
            rows = unlabelled[: count - is_labelled.sum()]
            is_labelled[rows] = True
            labels = [gold_labels(file, row, taxonomy) for row in rows]
            model = model.update(file.documents.take(rows).texts, labels)
            cells.append(scores_of(model, scored, taxonomy))
        print_cells(way, *cells)


if __name__ == "__main__":
    main()
