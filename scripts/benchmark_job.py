"""Simulates delivering a file from a taxonomy alone, beside a baseline of ten lines.

python scripts/benchmark_job.py clinc150 naics --seeds 3

Each DATA is a corpus folder with one label a document. docs/results-review.md gives the protocol.
"""

import argparse
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from measuring import print_cells, print_head
from simulated_llm import Endpoint, answering, parents_of, simulated
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_union
from sklearn.svm import LinearSVC

from htc_gym import HTCClassifier
from htc_gym.corpus import Split
from htc_gym.io.documents.corpus_files import read_corpus
from htc_gym.levels import corpus_at_level
from htc_gym.llm import LanguageModel
from htc_gym.taxonomy import Taxonomy, leaves

TARGET = 0.95
WIDTH_AFTER = 750


class File(NamedTuple):
    texts: list[str]
    gold: np.ndarray  # (N,): each text's label
    taxonomy: Taxonomy


class Round(NamedTuple):
    labelled: int
    accuracy: float  # Of the whole file
    estimate: dict[str, Any] | None = None
    seconds: float = 0.0
    calls: int = 0  # To the language model, so far


def drawn_file(split: Split, taxonomy: Taxonomy, size: int, seed: int) -> File:
    file = split.take(np.random.default_rng(seed).permutation(len(split))[:size])
    return File(file.documents.full_texts(), taxonomy.deepest(file.gold).argmax(axis=1), taxonomy)


def baseline_rounds(file: File, step: int, seed: int) -> Iterator[Round]:
    """LinearSVC with each label's name as an example. After a random round it picks by the smallest margin."""
    classes = np.flatnonzero(leaves(file.taxonomy))
    names = [file.taxonomy.names[label].replace("_", " ") for label in classes]
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(4, 4), sublinear_tf=True)
    vectors = make_union(words, characters).fit_transform([*file.texts, *names])
    labels = np.concatenate([file.gold, classes])
    size = len(file.texts)
    is_labelled = np.arange(len(labels)) >= size
    while True:
        svm = LinearSVC(random_state=seed).fit(vectors[is_labelled], labels[is_labelled])
        scores = svm.decision_function(vectors[:size])
        is_right = is_labelled[:size] | (svm.classes_[scores.argmax(axis=1)] == file.gold)
        labelled = int(is_labelled[:size].sum())
        yield Round(labelled, is_right.mean())
        second, first = np.sort(scores)[:, -2:].T
        margins = first - second if labelled else np.random.default_rng(seed).random(size)
        is_labelled[np.argsort(np.where(is_labelled[:size], np.inf, margins))[:step]] = True


@contextmanager
def simulated_llm(file: File, accuracy: float | None, seed: int) -> Iterator[LanguageModel | None]:
    if accuracy is None:
        yield None
        return
    gold = {text: [file.taxonomy.labels[label]] for text, label in zip(file.texts, file.gold, strict=True)}
    with Endpoint(answering(simulated(gold, accuracy, parents_of(file.taxonomy), seed))) as endpoint:
        yield LanguageModel("simulated", endpoint.url)


def our_rounds(file: File, step: int, seed: int, encoder: str | None, llm: LanguageModel | None) -> Iterator[Round]:
    """A row is right if `predict` gives exactly its label, with the ancestors."""
    taxonomy = file.taxonomy
    gold = [{taxonomy.labels[label] for label in taxonomy.lineage[[own]].indices} for own in file.gold]
    model = HTCClassifier(taxonomy=taxonomy, encoder=encoder, seed=seed).fit(file.texts)
    if llm is not None:
        model = model.consult(file.texts, llm)
    labelled = 0
    estimate = None
    seconds = 0.0
    while True:
        is_right = [set(labels) == own for labels, own in zip(model.predict(file.texts), gold, strict=True)]
        yield Round(labelled, float(np.mean(is_right)), estimate, seconds, llm.calls if llm else 0)
        started = time.perf_counter()
        rows = model.pick(file.texts, step)
        if not rows:
            return
        model = model.update([file.texts[row] for row in rows], [taxonomy.labels[file.gold[row]] for row in rows])
        if llm is not None:
            model = model.consult(file.texts, llm)
        estimate = model.estimate(file.texts, TARGET)
        seconds = time.perf_counter() - started
        labelled += len(rows)


def until_target(rounds: Iterator[Round], at_least: int = 0) -> list[Round]:
    seen = []
    for latest in rounds:
        seen.append(latest)
        if latest.labelled >= at_least and any(earlier.accuracy >= TARGET for earlier in seen):
            break
    return seen


def labels_at_target(rounds: list[Round]) -> float:
    """Interpolate between the last round below the target and the first to reach it. NaN if none does."""
    for before, after in zip([rounds[0], *rounds], rounds, strict=False):
        if after.accuracy >= TARGET:
            return float(np.interp(TARGET, [before.accuracy, after.accuracy], [before.labelled, after.labelled]))
    return np.nan


def estimate_cells(jobs: list[list[Round]]) -> list[str]:
    """Return how the estimates turned out, over all rounds and seeds."""
    held = []
    errors = []
    widths = []
    counts_held = []
    for rounds in jobs:
        for own in rounds:
            estimate = own.estimate
            if estimate is None or estimate["accuracy"] is None:
                continue
            held.append(estimate["low"] <= own.accuracy <= estimate["high"])
            errors.append(estimate["accuracy"] - own.accuracy)
            if own.labelled == WIDTH_AFTER:
                widths.append(estimate["high"] - estimate["low"])
            if own.labelled < labels_at_target(rounds):
                fewest, most = estimate["more_labels"]
                counts_held.append(fewest <= labels_at_target(rounds) - own.labelled <= most)
    bias = f"{100 * np.mean(errors):+.1f}" if errors else "-"
    width = f"{100 * np.mean(widths):.1f}" if widths else "-"
    return [f"{sum(held)} of {len(held)}", bias, width, f"{sum(counts_held)} of {len(counts_held)}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", choices=["train", "dev", "test"], default="test", help="What the file is drawn from")
    parser.add_argument("--rows", type=int, default=3000, help="The size of the file")
    parser.add_argument("--step", type=int, default=150, help="How many rows are labelled a round")
    parser.add_argument("--level", type=int, help="The level to code at")
    parser.add_argument("--encoder", help="Such as evidence:MODEL. The baseline stays as it is")
    parser.add_argument("--llm", type=float, metavar="A", help="Ask first a simulated language model this often right")
    parser.add_argument("--rounds", action="store_true", help="Also print each round")
    arguments = parser.parse_args()
    logging.getLogger("htc_gym").setLevel(logging.ERROR)

    titles = ["Corpus", "Baseline", "Ours", "Ratio", "Ours by seed", "Intervals that hold", "Bias", "Width"]
    print_head(*titles, "Counts that hold", "Seconds a round: median, most")
    for data in arguments.data:
        corpus = corpus_at_level(read_corpus(data), arguments.level)
        baseline = []
        ours = []
        jobs = []
        for seed in range(arguments.seeds):
            file = drawn_file(corpus.split(arguments.split), corpus.taxonomy, arguments.rows, seed)
            size = len(file.texts)
            baseline.append(labels_at_target(until_target(baseline_rounds(file, arguments.step, seed))) / size)
            with simulated_llm(file, arguments.llm, seed) as llm:
                jobs.append(until_target(our_rounds(file, arguments.step, seed, arguments.encoder, llm), WIDTH_AFTER))
            ours.append(labels_at_target(jobs[-1]) / size)
            for own in jobs[-1][1:] if arguments.rounds else []:
                shown = [own.estimate and own.estimate[key] for key in ("accuracy", "low", "high", "more_labels")]
                effort = f"{own.labelled} labels, {own.calls} calls, {own.seconds:.1f} s"
                print(f"{effort}, {own.accuracy:.3f} right:", *shown, flush=True)
        seconds = [own.seconds for rounds in jobs for own in rounds[1:]]
        shares = [f"{np.mean(baseline):.3f}", f"{np.mean(ours):.3f}", f"{np.mean(ours) / np.mean(baseline):.2f}"]
        by_seed = ", ".join(f"{share:.3f}" for share in ours)
        print_cells(data.name, *shares, by_seed, *estimate_cells(jobs), f"{np.median(seconds):.1f}, {max(seconds):.1f}")


if __name__ == "__main__":
    main()
