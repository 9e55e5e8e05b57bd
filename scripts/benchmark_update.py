"""Times `update` beside training anew, and compares their scores.

python scripts/benchmark_update.py DATA

DATA is a corpus folder. A run is trained on ten elevenths of its training documents and updated with the rest. Each
command starts with an empty cache. docs/updating.md gives the results.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import measure, print_cells, print_head, seconds_of

import htc_gym
from htc_gym.corpus import Split
from htc_gym.io.documents.corpus_files import read_corpus, split_files, taxonomy_file


def labels_of(split: Split, taxonomy: htc_gym.Taxonomy) -> list[list[str]]:
    return [[taxonomy.labels[label] for label in row] for row in split.gold.tolil().rows]


def write(path: Path, split: Split, taxonomy: htc_gym.Taxonomy) -> Path:
    rows = zip(split.documents.ids, split.documents.full_texts(), labels_of(split, taxonomy), strict=True)
    path.write_text("".join(json.dumps(dict(zip(("id", "text", "labels"), row, strict=True))) + "\n" for row in rows))
    return path


def command(scratch: Path, out: str, *arguments: object) -> tuple[float, dict]:
    """Return a command's seconds, and the results of the run that it writes."""
    line = [sys.executable, "-m", "htc_gym", *arguments, "--out", scratch / out]
    seconds = measure(line, {"HTC_GYM_DATA": str(scratch / f"{out}-cache")}, subprocess.DEVNULL).seconds
    return seconds, json.loads((scratch / out / "run.json").read_text())["results"]


def compare(data: Path, scratch: Path) -> None:
    corpus = read_corpus(data)
    taxonomy, order = corpus.taxonomy, np.random.default_rng(0).permutation(len(corpus.train))
    late, early = (corpus.train.take(rows) for rows in np.split(order, [len(order) // 11]))
    (smaller := scratch / "data").mkdir()
    for file in (taxonomy_file(data), split_files(data)["dev"], split_files(data)["test"]):
        (smaller / file.name).symlink_to(file.resolve())
    write(smaller / "train.jsonl", early, taxonomy)
    timed = {
        "Before": command(scratch, "before", "train", smaller),
        "`update`": command(
            scratch, "updated", "update", scratch / "before", write(scratch / "new.jsonl", late, taxonomy)
        ),
        "Training anew": command(scratch, "anew", "train", data),
    }
    print_head(data.name, "Seconds", "Dev Samples-F1", "Test Samples-F1")
    for name, (seconds, results) in timed.items():
        scores = (results["stages"][-1]["dev"], results["test"])
        print_cells(name, f"{seconds:.1f}", *(f"{100 * part['samples_f1']:.2f}" for part in scores))

    model = htc_gym.load(scratch / "before")
    texts, labels = late.documents.full_texts(), labels_of(late, taxonomy)
    print(f"\nThe same update in a loaded model: {seconds_of(model.update, texts, labels):.1f} s")
    # Half of the corrections are to training documents, which are given the labels of others.
    known, times = early.documents.full_texts(), []
    for start in range(0, 100, 20):
        corrected = [*texts[start : start + 10], *known[start : start + 10]]
        times.append(seconds_of(htc_gym.load(scratch / "before").update, corrected, labels[start : start + 20]))
    print(f"20 corrections in a model just loaded: median {np.median(times):.2f} s, longest {max(times):.2f} s of 5")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--keep", type=Path, help="a new folder to keep the runs in")
    arguments = parser.parse_args()
    if arguments.keep:
        arguments.keep.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        compare(arguments.data, arguments.keep or Path(scratch))


if __name__ == "__main__":
    main()
