"""Test scores on public splits beside the published ones, with wall time and peak memory, as a Markdown table.

    python -m venv .venv-peers && .venv-peers/bin/pip install -r scripts/peers-requirements.txt
    python scripts/benchmark_published.py DATA --peer-python .venv-peers/bin/python

DATA holds a corpus folder for each name in RECORDS that is no env id. Each run is `htc-gym train` in a process of its
own with an empty cache, so its time and memory include reading the data and scoring the test split. The peer's include
making its features and ranking the test split. There is one run of each, with seed 0. The evidence, which gives the
ranking, does not depend on the seed. docs/results.md gives the results.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from benchmark import export
from measuring import HTC_GYM, Cost, measure, print_cells, print_head, with_cache
from scipy import sparse

from htc_gym.datasets.home import data_home
from htc_gym.datasets.loading import CorpusConfig, load_corpus
from htc_gym.encoders.cache import cache_folder
from htc_gym.metrics import score_predictions
from htc_gym.model.backoff import assignable_labels
from htc_gym.model.model import Model
from htc_gym.model.ranking import Ranking
from htc_gym.model.scoring import RankingTally
from htc_gym.taxonomy import leaves

TITLES = {
    "micro_average_precision": "Micro average precision",
    "ndcg_at_5": "nDCG@5",
    "precision_at_1": "Accuracy",
    "micro_f1": "Micro-F1 on leaves",
    "macro_f1": "Macro-F1 on leaves",
}


class Record(NamedTuple):
    measure: str
    published: str
    refits: bool  # Whether we train on train and dev together, as the published method did
    leave_out: tuple[str, ...] = ()


RECORDS = {
    "HTC-Reuters-v0": Record("micro_f1", "0.9074, Huang et al. 2021", False),
    "HTC-CLINC150-v0": Record("precision_at_1", "0.969, BERT; 0.910, SVM", False),
    "HTC-GoEmotions-v0": Record("macro_f1", "0.46, Demszky et al. 2020", False),
    "clus-enron": Record("micro_average_precision", "0.756, C-HMCNN", True),
    "clus-cellcycle-fun": Record("micro_average_precision", "0.255, C-HMCNN", True),
    "clus-eisen-go": Record("micro_average_precision", "0.455, C-HMCNN", True, ("GO0003674", "GO0005575", "GO0008150")),
    "tib-gnd": Record("ndcg_at_5", "0.602, 0.492 and 0.364, the three systems of TIB-SID's paper", False),
}


def scores_on_leaves(run: Path) -> dict[str, float]:
    """The published methods are flat, so the groups that we put above their labels must not count."""
    model = Model.load(run)
    outcome = model.predict_with_gold(load_corpus(model.config).test)
    columns = np.flatnonzero(leaves(model.taxonomy))
    return score_predictions(outcome.predicted[:, columns], outcome.gold[:, columns])


def run_ours(data: Path | str, record: Record, flags: list[str]) -> tuple[float, Cost]:
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        for entry in data_home().glob("*"):  # The cache starts empty, but the data sets need not be fetched again.
            if entry != cache_folder():
                Path(scratch, entry.name).symlink_to(entry.resolve())
        refit = ["--refit-dev"] if record.refits else []
        cost = measure([*HTC_GYM, "train", data, "--out", run, *refit, *flags], with_cache(Path(scratch)))
        if record.measure.endswith("_f1"):
            scores = scores_on_leaves(run)
        elif record.leave_out:
            left_out = [f"--leave-out={label}" for label in record.leave_out]
            scores = json.loads(subprocess.check_output([*HTC_GYM, "evaluate", run, "--json", *left_out]))
        else:
            scores = json.loads((run / "run.json").read_text())["results"]["test"]
    return scores[record.measure], cost


def run_napkinxc(data: Path, record: Record, python: str, trees: int) -> tuple[float, Cost]:
    """It learns only the labels that are ranked, and is scored by the code that scores ours."""
    corpus = load_corpus(CorpusConfig(data=data))
    taxonomy = corpus.taxonomy
    ranked = assignable_labels(taxonomy, [corpus.train.gold, corpus.dev.gold])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        export(corpus, folder)
        gold = sparse.csr_array(taxonomy.close(corpus.train.gold) * ranked)
        gold.eliminate_zeros()
        sparse.save_npz(folder / "gold.npz", gold)
        cost = measure([python, Path(__file__).with_name("peers.py"), "napkinxc-ranking", folder, trees])
        with np.load(folder / "ranking.npz") as file:
            ranking = Ranking(**file)
    tally = RankingTally(ranked, ranked, [5])
    tally.add(ranking, taxonomy.close(corpus.test.gold))
    return tally.scores()[record.measure], cost


def is_env_id(name: str) -> bool:
    return name.startswith("HTC-")


def print_row(name: str, method: str, score: float, cost: Cost) -> None:
    record = RECORDS[name]
    seconds = f"{cost.seconds:.0f} s"
    memory = f"{cost.gigabytes:.1f} GB"
    print_cells(name, TITLES[record.measure], method, f"{score:.4f}", record.published, seconds, memory)


def print_rows(name: str, arguments: argparse.Namespace) -> None:
    data = name if is_env_id(name) else arguments.data / name
    record = RECORDS[name]
    if not arguments.skip_default:
        title = "htc-gym, `--refit-dev`" if record.refits else "htc-gym"
        print_row(name, title, *run_ours(data, record, []))
    if arguments.model and not name.startswith("clus-"):  # Those hold vectors.
        encoder = f"evidence:{arguments.model}"
        flags = ["--encoder", encoder]
        title = f"htc-gym, `{encoder}`"
        for assignment in arguments.set:
            flags.append(f"--set={assignment}")
            title += f", `{assignment}`"
        print_row(name, title, *run_ours(data, record, flags))
    if arguments.peer_python and name == "tib-gnd":  # The others have few labels.
        title = f"napkinXC, {arguments.peer_trees} PLT(s) on words and character 4-grams"
        print_row(name, title, *run_napkinxc(data, record, arguments.peer_python, arguments.peer_trees))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", default=Path(), help="the folder that holds the corpora")
    parser.add_argument("--corpora", nargs="+", default=list(RECORDS), choices=RECORDS)
    parser.add_argument("--model", help="also run evidence:MODEL on the texts")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of the --model run")
    parser.add_argument("--skip-default", action="store_true", help="run only the model and the peer")
    parser.add_argument("--peer-python", help="a Python that has napkinXC, to run that on tib-gnd too")
    parser.add_argument("--peer-trees", type=int, default=3, help="the size of napkinXC's ensemble")
    arguments = parser.parse_args()
    for name in arguments.corpora:
        if not is_env_id(name) and not (arguments.data / name).is_dir():
            parser.error(f"{arguments.data} has no folder {name}")
    print_head("Corpus", "Measure", "Method", "Test", "Published", "Time", "Memory")
    for name in arguments.corpora:
        print_rows(name, arguments)


if __name__ == "__main__":
    main()
