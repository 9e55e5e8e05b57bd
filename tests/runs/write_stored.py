"""Writes small runs and corpus folders for later versions to be held to. Run it once, when a format is released.

python -m tests.runs.write_stored tests/runs/format-3
"""

import json
import os
import random
import shutil
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from unittest import mock

import numpy as np

from htc_gym.datasets.home import data_home
from htc_gym.evidence.signals import low_dimensional
from htc_gym.evidence.solvers import perceptrons
from htc_gym.llm import LanguageModel
from htc_gym.model.random_rows import draws
from htc_gym.runs.folder import CURVES, LOCK
from htc_gym.runs.migrate import FORMAT_VERSION
from htc_gym.runs.tracking import Checkpoints
from scripts.simulated_llm import Endpoint, answering, simulated
from tests.asking import EDGES, LEAVES, vague_rows
from tests.helpers import cli, succeed, texts, write_jsonl
from tests.runs.stored import STORED_IDENTITY, corpus_summary, history, predictions

README = f"""\
Runs of format {FORMAT_VERSION}, and the generated corpus folders `texts` and `genes` that they were trained on.
`expected.json` is what each run predicted when it was written, and what each corpus held. `bert` is a tiny model with
random weights. `unfinished` was stopped after its first checkpoint. `consulted` has learned from `reviewed.jsonl`, the
choices of a simulated language model, which the `llm-answers` file keeps too. `../write_stored.py` made them all.

Every later version must open them and give the same. Never write them again: a new format gets a folder of its own.
"""
# Just enough documents for the parts that a smaller corpus goes without, such as the calibrator.
TRAIN, DEV, TEST = 210, 40, 20
RUNS = {
    "default": "texts",
    "siblings": "texts --set encoder_options.among_siblings=true --refit-dev",
    "hard-negatives": "texts --set encoder_options.hard_negatives=true",
    "fine-tuned": "texts --encoder evidence:bert --set encoder_options.fine_tune=true --set keep_documents=false",
    "sentences": "texts --encoder evidence:bert",
    "table": "genes",
    "ask": "texts --set ask=0.04",
    "ask-rule": "texts --set ask=0.04 --agent ask-voi",
    "no-labels": "new.txt --taxonomy texts/taxonomy.tsv",
}
SMALL = ["--set", "rl_epochs=1", "--set", "encoder_options.vocabulary=60", "--device", "cpu"]
NEW_TEXTS = ["w0 w0 f1 f2", "w3 w7 f4", "w11, W11 & w5!", "the kind b1", "unheard of words", "w2 f9 f9"]


def write_texts(folder):
    folder.mkdir()
    lines = [f"{parent}\t{child}\tkind {child}\tall about {child}\t{child}s|{child}ish\n" for parent, child in EDGES]
    (folder / "taxonomy.tsv").write_text("parent\tchild\tname\tdescription\tsynonyms\n" + "".join(lines))
    unlabelled = [row | {"labels": None} for row in vague_rows(5, 3)]
    write_jsonl(folder / "train.jsonl", vague_rows(TRAIN, 0) + unlabelled)
    write_jsonl(folder / "dev.jsonl", vague_rows(DEV, 1))
    write_jsonl(folder / "test.jsonl", vague_rows(TEST, 2))


def write_genes(path, count, seed):
    """Measurements in different units, some of them missing."""
    rng = random.Random(seed)
    lines = ["@relation genes", "@attribute weight numeric", "@attribute level numeric", "@attribute strand {w,c}"]
    lines += ["@attribute class hierarchical root/a,root/b,a/c,b/c,b/d", "@data"]
    for at in (rng.randrange(3) for _ in range(count)):
        weight = "?" if rng.random() < 0.1 else round(rng.gauss(5000 + 300 * at, 200))
        lines.append(f"{weight},{rng.gauss(at % 2, 0.6):.2f},{rng.choice('wc')},{'acd'[at]}")
    path.write_text("\n".join(lines) + "\n")


def write_data():
    write_texts(Path("texts"))
    Path("genes").mkdir()
    for seed, (split, count) in enumerate({"train": TRAIN, "valid": DEV, "test": TEST}.items()):
        write_genes(Path(f"genes/genes.{split}.arff"), count, seed)
    write_genes(Path("new.arff"), 6, 3)
    Path("new.txt").write_text("\n".join(NEW_TEXTS) + "\n")


def write_updated():
    """A run that holds a correction and an answer."""
    lessons = [{"text": NEW_TEXTS[0], "labels": [LEAVES[-1]]}], [{"text": NEW_TEXTS[1], "answers": {"b": False}}]
    with tempfile.TemporaryDirectory() as scratch:
        for old, new, rows in zip(("default", f"{scratch}/run"), (f"{scratch}/run", "updated"), lessons, strict=True):
            succeed("update", old, write_jsonl(Path(scratch, "new.jsonl"), rows), "--out", new, "--device", "cpu")


def write_consulted():
    """A run that holds random rows and a language model's answers, and the other two places that hold such answers."""
    rows = vague_rows(80, 5)
    gold = {row["text"]: row["labels"] for row in rows + vague_rows(TRAIN, 0) + vague_rows(DEV, 1)}
    gold |= {text: [LEAVES[number]] for number, text in enumerate(NEW_TEXTS)}
    with tempfile.TemporaryDirectory() as scratch, Endpoint(answering(simulated(gold, 0.9))) as endpoint:
        file = write_jsonl(Path(scratch, "file.jsonl"), [{"text": text} for text in [*list(gold)[:80], *NEW_TEXTS]])
        with mock.patch.object(LanguageModel, "identity", STORED_IDENTITY):
            printed = succeed("review", "default", file, "--llm", "simulated", "--llm-url", endpoint.url).stdout
        Path("reviewed.jsonl").write_text(printed)
        succeed("update", "default", "reviewed.jsonl", "--out", f"{scratch}/run", "--device", "cpu")
        drawn = np.argsort(draws(texts([row["text"] for row in rows])))[:12]
        labelled = write_jsonl(Path(scratch, "drawn.jsonl"), [rows[row] for row in drawn])
        succeed("update", f"{scratch}/run", labelled, "--by", "a script", "--out", "consulted", "--device", "cpu")
    shutil.copy(next(data_home().glob("llm-answers-*")), ".")


def write_unfinished():
    def save_and_stop(checkpoints, name, state, save=Checkpoints.save):
        save(checkpoints, name, state)
        if name.startswith("policy"):
            raise KeyboardInterrupt

    with mock.patch.object(Checkpoints, "save", save_and_stop), suppress(KeyboardInterrupt):
        cli("train", "texts", "--out", "unfinished", *SMALL, "--set", "rl_epochs=2")


def leave_out_this_machine(folder):
    for curves in folder.glob(f"*/{CURVES}"):
        shutil.rmtree(curves)
    for lock in folder.glob(f"*/{LOCK}"):
        lock.unlink()
    for settings in [*folder.glob("*/run.json"), *folder.glob("*/checkpoints/settings.json")]:
        settings.write_text(settings.read_text().replace(f"{folder}/", ""))
    assert not [file for file in folder.rglob("*.*") if bytes(folder) in file.read_bytes()]


def write(folder):
    folder.mkdir()
    shutil.copytree(Path(__file__).with_name("format-1-all") / "bert", folder / "bert")
    with chdir(folder), tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, HTC_GYM_DATA=home):
        write_data()
        # At their real sizes these would take megabytes. A run's arrays must say how large they are.
        with mock.patch.object(low_dimensional, "_TREES", 6), mock.patch.object(perceptrons, "_LAYERS", 1):
            for name, arguments in RUNS.items():
                succeed("train", *arguments.split(), "--out", name, *SMALL)
        write_updated()
        write_consulted()
        write_unfinished()
        leave_out_this_machine(folder)
        expected = {
            "corpora": {name: corpus_summary(Path(name)) for name in ("texts", "genes")},
            "runs": {name: predictions(Path(name)) for name in [*RUNS, "updated", "consulted"]},
            "history": history(Path("consulted")),
        }
        Path("expected.json").write_text(json.dumps(expected) + "\n")
        Path("README.md").write_text(README)


if __name__ == "__main__":
    write(Path(sys.argv[1]).resolve())
