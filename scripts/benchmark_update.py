"""Times `update` beside training anew, and compares their scores.

python scripts/benchmark_update.py DATA

DATA is a corpus folder. A run is trained on ten elevenths of its training documents and updated with the rest. Each
command starts with an empty cache. docs/results.md gives the times, and docs/results-review.md the scores.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from measuring import HTC_GYM, measure, print_cells, print_head, seconds_of, with_cache

import htc_gym
from htc_gym import Taxonomy
from htc_gym.corpus import Split
from htc_gym.io.documents.corpus_files import read_corpus, split_files, taxonomy_file
from htc_gym.taxonomy import marked

CORRECTIONS = 20
CORRECTION_TRIALS = 5


def labels_of(split: Split, taxonomy: Taxonomy) -> list[list[str]]:
    labels = []
    for row in range(len(split)):
        labels.append([taxonomy.labels[label] for label in sorted(marked(split.gold, row))])
    return labels


def write_split(path: Path, split: Split, taxonomy: Taxonomy) -> None:
    rows = zip(split.documents.ids, split.documents.full_texts(), labels_of(split, taxonomy), strict=True)
    with path.open("w") as file:
        for document_id, text, labels in rows:
            print(json.dumps({"id": document_id, "text": text, "labels": labels}), file=file)


def write_smaller_corpus(folder: Path, data: Path, train: Split, taxonomy: Taxonomy) -> None:
    """Write a corpus folder that is `data` with other training documents."""
    folder.mkdir()
    files = split_files(data)
    for file in (taxonomy_file(data), files["dev"], files["test"]):
        (folder / file.name).symlink_to(file.resolve())
    write_split(folder / "train.jsonl", train, taxonomy)


def time_command(out: Path, *arguments: object) -> float:
    """Return the seconds of a command that writes the run `out`."""
    empty_cache = with_cache(out.with_name(f"{out.name}-cache"))
    return measure([*HTC_GYM, *arguments, "--out", out], empty_cache, subprocess.DEVNULL).seconds


def print_run(title: str, seconds: float, anew_seconds: float, run: Path) -> None:
    results = json.loads((run / "run.json").read_text())["results"]
    dev = 100 * results["stages"][-1]["dev"]["samples_f1"]
    test = 100 * results["test"]["samples_f1"]
    print_cells(title, f"{seconds:.1f}", f"{seconds / anew_seconds:.2f}", f"{dev:.2f}", f"{test:.2f}")


def time_in_python(run: Path, old: Split, new: Split, taxonomy: Taxonomy) -> None:
    new_texts = new.documents.full_texts()
    new_labels = labels_of(new, taxonomy)
    seconds = seconds_of(htc_gym.load(run).update, new_texts, new_labels)
    print(f"\nThe same update in a loaded model: {seconds:.1f} s")

    # Half of the corrections are to training documents, which are given the labels of others.
    old_texts = old.documents.full_texts()
    half = CORRECTIONS // 2
    trials = []
    for trial in range(min(CORRECTION_TRIALS, len(new) // CORRECTIONS)):
        start = trial * CORRECTIONS
        texts = new_texts[start : start + half] + old_texts[start : start + half]
        trials.append(seconds_of(htc_gym.load(run).update, texts, new_labels[start : start + CORRECTIONS]))
    if trials:
        spread = f"median {np.median(trials):.2f} s, longest {max(trials):.2f} s of {len(trials)}"
        print(f"{CORRECTIONS} corrections in a model just loaded: {spread}")


def compare(data: Path, scratch: Path, turns: int) -> None:
    corpus = read_corpus(data)
    order = np.random.default_rng(0).permutation(len(corpus.train))
    new_count = len(order) // 11
    new = corpus.train.take(order[:new_count])
    old = corpus.train.take(order[new_count:])
    write_smaller_corpus(scratch / "data", data, old, corpus.taxonomy)
    write_split(scratch / "new.jsonl", new, corpus.taxonomy)

    before = scratch / "before"
    before_seconds = time_command(before, "train", scratch / "data")
    update_turns = []
    anew_turns = []
    for turn in range(turns):
        update_turns.append(time_command(scratch / f"updated-{turn}", "update", before, scratch / "new.jsonl"))
        anew_turns.append(time_command(scratch / f"anew-{turn}", "train", data))

    anew_seconds = np.median(anew_turns)
    print_head(data.name, "Seconds", "Share of training anew", "Dev Samples-F1", "Test Samples-F1")
    print_run("Before", before_seconds, anew_seconds, before)
    print_run("`update`", np.median(update_turns), anew_seconds, scratch / "updated-0")
    print_run("Training anew", anew_seconds, anew_seconds, scratch / "anew-0")
    time_in_python(before, old, new, corpus.taxonomy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--keep", type=Path, help="a new folder to keep the runs in")
    parser.add_argument("--turns", type=int, default=1, help="of updating and training anew, for their medians")
    arguments = parser.parse_args()
    if arguments.keep:
        arguments.keep.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        compare(arguments.data, arguments.keep or Path(scratch), arguments.turns)


if __name__ == "__main__":
    main()
