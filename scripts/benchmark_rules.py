"""What each special form of the rules gains over the general one in envs/rules.py, on the whole job that it serves.

    python scripts/benchmark_rules.py my-corpus
    python scripts/benchmark_rules.py HTC-Synthetic-v0 --documents 100 --steps 5 --turns 1

The corpus must hold texts. Times are CPU times on one thread, the medians of runs in turns. Each training starts with
an empty cache of features. On a corpus of 15,000 texts a turn takes about three minutes.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from benchmark_envs import VECTOR_SIZE, record
from measuring import print_cells, print_head
from threadpoolctl import threadpool_limits

import htc_gym
from htc_gym.agents.policies.placement import PlacementPolicy
from htc_gym.agents.rollouts.episodes import ShortlistEpisodes
from htc_gym.config.layering import settings_for
from htc_gym.corpus import SPLITS, Corpus
from htc_gym.datasets.loading import load_corpus
from htc_gym.envs.env import HTCEnv
from htc_gym.envs.task import Task, task_settings
from htc_gym.envs.vector import HTCVectorEnv
from htc_gym.training.train import resolve_config, train

PARTS = ("envs", "default", "hilap")
# Fewer epochs than the default 12 and 5, in about the same proportion
SHORT_HILAP = {"agent": "hilap", "encoder": "sparse", "epochs": 2, "rl_epochs": 1}
WARM_UP_DOCUMENTS = 100

Job = Callable[[], object]


@contextmanager
def general_rollouts() -> Iterator[None]:
    """Make every rollout step through `Rules`, on torch."""
    with (
        patch.object(ShortlistEpisodes, "supports", return_value=False),
        patch.object(PlacementPolicy, "numpy_actor", return_value=None),
    ):
        yield


def within(context: Callable[[], AbstractContextManager], job: Job) -> Job:
    def run() -> None:
        with context():
            job()

    return run


def compare(form: str, work: str, special: Job, general: Job, turns: int) -> None:
    """Print a row of the table."""
    seconds = np.empty((turns, 2))
    for turn in range(turns):
        for column, job in enumerate((special, general)):
            started = time.process_time()
            job()
            seconds[turn, column] = time.process_time() - started
    with_form, without_form = np.median(seconds, axis=0)
    ratio = without_form / max(with_form, 1e-9)  # On Windows a tiny job can take no CPU time at all.
    print_cells(form, work, f"{with_form:.3g} s", f"{without_form:.3g} s", f"{ratio:.2f}")


def first_documents(corpus: Corpus, count: int | None) -> Corpus:
    """Return the corpus with at most `count` documents in each split."""
    splits = {}
    for name in SPLITS:
        split = corpus.split(name)
        splits[name] = split.take(np.arange(len(split))[:count])
    return replace(corpus, **splits)


def train_afresh(settings: dict, corpus: Corpus, out: Path | None = None) -> None:
    with tempfile.TemporaryDirectory() as home, patch.dict(os.environ, HTC_GYM_DATA=home):
        train(resolve_config(settings), out, corpus)


def time_envs(data: str, corpus: Corpus, steps: int, turns: int) -> None:
    task = Task(Task.of(task_settings(data, {})).config, corpus)
    single = record(HTCEnv(task=task), 10 * steps)
    batch_of_one = record(HTCVectorEnv(1, task=task, autoreset_mode="SameStep"), 10 * steps)
    compare("One episode", f"{10 * steps:,} steps of one env", single, batch_of_one, turns)

    compiled = record(HTCVectorEnv(VECTOR_SIZE, task=task), steps)
    with patch("htc_gym.envs.batch.FEWEST_COMPILED", VECTOR_SIZE + 1):
        plain = record(HTCVectorEnv(VECTOR_SIZE, task=task), steps)
    compare("Compiled batch", f"{steps:,} steps of {VECTOR_SIZE:,} envs", compiled, plain, turns)


def time_default_agent(settings: dict, corpus: Corpus, steps: int, turns: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch) / "run"
        train_afresh(settings, corpus, run)  # This also loads the libraries, which is not to be timed.
        classifier = htc_gym.load(run)
    texts = corpus.test.documents.full_texts()[:steps]

    def predict_singly() -> None:
        for text in texts:
            classifier.predict([text])

    work = f"Predicting {len(texts)} texts, one a call"
    compare("Shortlist tables", work, predict_singly, within(general_rollouts, predict_singly), turns)
    training = partial(train_afresh, settings, corpus)
    compare("Shortlist tables", "Training the default agent", training, within(general_rollouts, training), turns)


def time_hilap(settings: dict, corpus: Corpus, turns: int) -> None:
    settings = settings | SHORT_HILAP
    train_afresh(settings, first_documents(corpus, WARM_UP_DOCUMENTS))  # Loading numba is not to be timed.
    training = partial(train_afresh, settings, corpus)
    compare("Memoryless rollouts", "Training HiLAP", training, within(general_rollouts, training), turns)
    # Without this form, HiLAP would use the tables on all but a large taxonomy.
    on_tables = partial(patch, "htc_gym.agents.learning.self_critical.is_memoryless", return_value=False)
    compare("Memoryless rollouts", "The same, against the tables", training, within(on_tables, training), turns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="an env id, a corpus folder or a file")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--documents", type=int, help="the most to use of each split")
    parser.add_argument("--steps", type=int, default=300, help="of the vector envs, and the texts to predict")
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    settings = settings_for(arguments.data) | {"device": "cpu"}
    corpus = first_documents(load_corpus(resolve_config(settings)), arguments.documents)

    print_head("Form", "Work", "With it", "Without it", "Ratio")
    if "envs" in arguments.only:
        time_envs(arguments.data, corpus, arguments.steps, arguments.turns)
    if "default" in arguments.only:
        time_default_agent(settings, corpus, arguments.steps, arguments.turns)
    if "hilap" in arguments.only:
        time_hilap(settings, corpus, arguments.turns)


if __name__ == "__main__":
    main()
