"""Small generated corpora, random taxonomies, and the rules of labelling written the slow and obvious way."""

import json
import random

import networkx as nx
import numpy as np
from click.testing import CliRunner
from hypothesis import strategies as st

from htc_gym.cli import main
from htc_gym.config.settings import Limits
from htc_gym.corpus import Corpus, Documents, Split
from htc_gym.taxonomy import Taxonomy, indicator
from htc_gym.training.train import resolve_config, train

# "boots" has two parents.
SHOP = [
    ("", "shoes"),
    ("", "outdoor"),
    ("shoes", "sandals"),
    ("shoes", "boots"),
    ("outdoor", "boots"),
    ("outdoor", "tents"),
]
SHOP_WORDS = {"sandals": "strap beach toe summer", "boots": "lace mud ankle hike", "tents": "pole canvas peg camp"}


def shop_rows(count, seed=0):
    rng = random.Random(seed)
    rows = []
    for i in range(count):
        labels = rng.sample(sorted(SHOP_WORDS), 1 + (i % 4 == 3))
        words = [word for label in labels for word in rng.sample(SHOP_WORDS[label].split(), 3)]
        rows.append({"id": f"{seed}-{i}", "text": " ".join([*words, f"item{seed}x{i}"]), "labels": labels})
    return rows


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def write_corpus(folder, edges, **splits):
    folder.mkdir(exist_ok=True)
    (folder / "taxonomy.tsv").write_text("parent\tchild\n" + "".join(f"{a}\t{b}\n" for a, b in edges), encoding="utf-8")
    for name, rows in splits.items():
        write_jsonl(folder / f"{name}.jsonl", rows)
    return folder


def write_shop(folder):
    return write_corpus(folder, SHOP, train=shop_rows(60), dev=shop_rows(20, 1), test=shop_rows(20, 2))


def corpus_of(taxonomy, gold):
    """One text for each list of label numbers, the same in every split."""
    documents = Documents([str(i) for i in range(len(gold))], [f"word{i} common" for i in range(len(gold))])
    split = Split(documents, indicator(gold, len(taxonomy)))
    return Corpus(taxonomy, split, split, split)


def cli(*arguments, stdin=None):
    return CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def succeed(*arguments, stdin=None):
    result = cli(*arguments, stdin=stdin)
    assert result.exit_code == 0, result.stderr
    return result


def refuse(message, *arguments):
    result = cli(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    return result


def run(out=None, corpus=None, **settings):
    """Train a small network on the CPU."""
    small = {"document_size": 64, "hidden_size": 64, "label_size": 16, "device": "cpu"}
    return train(resolve_config(small | settings), out, corpus)


def texts(items, pairs=None):
    return Documents([str(i) for i in range(len(items))], list(items), pairs)


def label_scores(model, documents):
    """For each document, the scores of the labels that a `Model` gives it."""
    return [prediction["scores"] for prediction in model.predict(documents)]


def write_model(folder, kind="Bert"):
    """A tiny transformer with random weights, which knows the shop's words and w0 to w49."""
    import torch
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *" ".join(SHOP_WORDS.values()).split()]
    words += [f"w{number}" for number in range(50)]
    transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 32, "embedding_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = getattr(transformers, f"{kind}Config")(vocab_size=len(words), num_hidden_layers=1, **sizes)
    torch.manual_seed(0)
    getattr(transformers, f"{kind}Model")(config).save_pretrained(folder)
    return folder


def damaged(data, content):
    """`content` with a few stretches replaced, by Hypothesis's `data`."""
    content = bytearray(content)
    marks = st.sampled_from([bytes([mark]) for mark in b'"\n\t:,[]{}-<>&*| '])
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(content)))
        content[at : at + data.draw(st.integers(0, 5))] = data.draw(st.binary(max_size=2) | marks)
    return bytes(content)


@st.composite
def taxonomies(draw, tree=None):
    most_parents = 1 if (draw(st.booleans()) if tree is None else tree) else 3
    edges = []
    for child in range(draw(st.integers(1, 10))):
        parents = draw(st.sets(st.integers(-1, child - 1), min_size=1, max_size=most_parents))
        edges += [("" if parent < 0 else f"n{parent}", f"n{child}") for parent in sorted(parents)]
    # In any order, so that no code can count on parents coming first.
    return Taxonomy(draw(st.permutations(edges)))


@st.composite
def limits(draw):
    most = draw(st.none() | st.integers(1, 6))
    return Limits(
        ancestors=draw(st.sampled_from(["all", "any"])),
        paths=draw(st.sampled_from(["many", "many", "one"])),
        min_labels=draw(st.integers(0, most or 4)),
        max_labels=most,
    )


def label_sets(taxonomy, count):
    return st.lists(st.sets(st.integers(0, len(taxonomy) - 1), max_size=4), min_size=count, max_size=count)


def with_ancestors(taxonomy, labels):
    graph = nx.DiGraph(taxonomy.edges)
    return set(labels).union(*(nx.ancestors(graph, label) for label in labels)) - {""}


class SlowEpisode:
    def __init__(self, taxonomy, limits):
        self.taxonomy, self.limits, self.placed, self.last = taxonomy, limits, set(), ""

    def after(self, label):
        return self.placed | (with_ancestors(self.taxonomy, [label]) if self.limits.ancestors == "all" else {label})

    def place(self, action):
        self.last = self.taxonomy.labels[action]
        self.placed = self.after(self.last)

    def mask(self):
        parents = {self.last} if self.limits.paths == "one" else self.placed | {""}
        frontier = {child for parent, child in self.taxonomy.edges if parent in parents} - self.placed
        legal = {label for label in frontier if len(self.after(label)) <= (self.limits.max_labels or np.inf)}
        return [label in legal for label in self.taxonomy.labels] + [
            len(self.placed) >= self.limits.min_labels or not legal
        ]
