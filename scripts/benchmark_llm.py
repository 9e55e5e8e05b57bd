"""Measures a language model as the first reviewer of a corpus's test split. The simulated ones know the gold.

python scripts/benchmark_llm.py clinc150-5shot --seeds 3
python scripts/benchmark_llm.py clinc150-5shot --llm MODEL --llm-url URL

docs/results-review.md gives the protocol.
"""

import argparse
import logging
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
from measuring import print_cells, print_head
from simulated_llm import Endpoint, answering, at_random, blind_to_a_third, parents_of, simulated

from htc_gym import HTCClassifier, load
from htc_gym.corpus import SPLITS, Corpus, Split
from htc_gym.io.documents.corpus_files import read_corpus
from htc_gym.llm import LanguageModel
from htc_gym.review import CannotPromise
from htc_gym.taxonomy import Taxonomy, marked, without_parents
from htc_gym.training.train import resolve_config, train

PRECISION = 0.95


def deepest_ids(split: Split, taxonomy: Taxonomy) -> list[set[str]]:
    deepest = taxonomy.deepest(split.gold)
    return [{taxonomy.labels[label] for label in marked(deepest, row)} for row in range(len(split))]


def simulated_models(corpus: Corpus, seed: int) -> Iterator[LanguageModel]:
    everything = Split.join([corpus.split(name) for name in SPLITS])
    gold = dict(zip(everything.documents.full_texts(), deepest_ids(everything, corpus.taxonomy), strict=True))
    parents = parents_of(corpus.taxonomy)
    choosers = {
        "Right 9 times in 10": simulated(gold, 0.9, parents, seed),
        "Right 6 times in 10": simulated(gold, 0.6, parents, seed),
        "Always wrong on a third of the labels": blind_to_a_third(gold, parents, seed),
        "At random": at_random(seed),
    }
    for name, choose in choosers.items():
        with Endpoint(answering(choose)) as endpoint:
            yield LanguageModel(name, endpoint.url)


def measures(model: HTCClassifier, texts: list[str], gold: list[set[str]], taxonomy: Taxonomy) -> list[float]:
    """Return the accuracy, the share of rows that are filed at the precision, and the precision of their labels."""

    def deepest(labels: list[str]) -> set[str]:
        return {taxonomy.labels[label] for label in without_parents(taxonomy, labels)}

    accuracy = np.mean([deepest(labels) == own for labels, own in zip(model.predict(texts), gold, strict=True)])
    try:
        details = model.predict_details(texts, precision=PRECISION)
    except CannotPromise:
        return [accuracy, 0, np.nan]
    filed = [(deepest(row["labels"]), own) for row, own in zip(details, gold, strict=True) if not row["review"]]
    right = sum(len(labels & own) for labels, own in filed) / max(sum(len(labels) for labels, _ in filed), 1)
    return [accuracy, len(filed) / len(texts), right]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--llm", metavar="MODEL", help="A real language model, in place of the simulated ones")
    parser.add_argument("--llm-url", metavar="URL")
    parser.add_argument("--llm-calls", type=int, metavar="N")
    arguments = parser.parse_args()
    logging.getLogger("htc_gym").setLevel(logging.ERROR)

    corpus = read_corpus(arguments.data)
    texts = corpus.test.documents.full_texts()
    gold = deepest_ids(corpus.test, corpus.taxonomy)
    # As a user's run has it: the file's labels are not known.
    without_test = replace(corpus, test=corpus.test.take(np.arange(0)))
    results = defaultdict(list)
    for seed in range(arguments.seeds):
        with tempfile.TemporaryDirectory() as run:
            train(resolve_config({"seed": seed}), corpus=without_test).save(Path(run))
            model = load(run)
        reviewers: Iterable[LanguageModel | None] = simulated_models(corpus, seed)
        if arguments.llm:
            reviewers = [LanguageModel(arguments.llm, arguments.llm_url, max_calls=arguments.llm_calls, parallel=2)]
        for llm in chain([None], reviewers):
            consulted = model if llm is None else model.consult(texts, llm)
            accuracy, filed, precision = measures(consulted, texts, gold, corpus.taxonomy)
            estimate = consulted.estimate(texts)
            holds = estimate["low"] <= accuracy <= estimate["high"]
            updated = accuracy if llm is None else measures(consulted.update(), texts, gold, corpus.taxonomy)[0]
            row = [accuracy, updated, filed, precision, estimate["accuracy"], holds, llm.calls if llm else 0]
            results[llm.name if llm else "None"].append(row)
            if arguments.llm and llm:
                print(llm.usage, consulted.llm_, sep="\n", file=sys.stderr)

    titles = ["Accuracy", "After `update`", f"Filed at {PRECISION}", "Their precision", "Estimate"]
    print_head("Language model", *titles, "Intervals that hold", "Calls")
    for name, rows in results.items():
        *shares, holds, calls = np.mean(rows, axis=0)
        cells = [f"{100 * share:.1f}" for share in shares]
        print_cells(name, *cells, f"{round(holds * len(rows))} of {len(rows)}", f"{calls:,.0f}")


if __name__ == "__main__":
    main()
