"""A small generated corpus on which the text leaves real doubt, so that questions pay."""

import random

from tests.helpers import write_corpus

# A DAG: "a0" has two parents.
EDGES = [("", top) for top in "abcd"] + [(top, f"{top}{i}") for top in "abcd" for i in range(3)] + [("b", "a0")]
LEAVES = [f"{top}{i}" for top in "abcd" for i in range(3)]
FILLER = [f"f{i}" for i in range(30)]


def vague_rows(count, seed):
    rng, rows = random.Random(seed), []
    for i in range(count):
        labels = rng.sample(LEAVES, rng.choice([1, 1, 2]))
        words = [f"w{LEAVES.index(label if rng.random() < 0.45 else rng.choice(LEAVES))}" for label in labels * 2]
        rows.append({"id": f"{seed}-{i}", "text": " ".join([*words, *rng.sample(FILLER, 2)]), "labels": labels})
    return rows


def write_vague(folder):
    return write_corpus(folder, EDGES, train=vague_rows(500, 0), dev=vague_rows(150, 1), test=vague_rows(300, 2))
