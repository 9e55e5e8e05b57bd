"""Scores the default model as labelled documents are added, from none to all, beside two linear peers.

python scripts/benchmark_few_labels.py DATA --model sentence-transformers/all-MiniLM-L6-v2 --plot curve.png

DATA is a corpus folder. docs/results.md gives the method. If it has a candidates.txt, only those labels are ranked.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measuring import print_cells, print_head
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_union
from sklearn.svm import LinearSVC

from htc_gym.corpus import Corpus, Split
from htc_gym.evidence import EvidenceEncoder
from htc_gym.io.documents.corpus_files import read_corpus
from htc_gym.taxonomy import leaves
from htc_gym.training.train import resolve_config, train


class Scores(NamedTuple):
    top_1: float
    mean_reciprocal_rank: float
    recall_at_10: float
    samples_f1: float


def ranked_labels(data: Path, corpus: Corpus) -> np.ndarray:
    """Return the numbers of the labels that are ranked: those in candidates.txt, or else the leaves."""
    path = data / "candidates.txt"
    if path.exists():
        return np.array([corpus.taxonomy.index[label] for label in path.read_text().split()])
    return np.flatnonzero(leaves(corpus.taxonomy))


def gold_ranks(scores: np.ndarray, split: Split, candidates: np.ndarray) -> np.ndarray:
    """Return the rank of each document's best gold label among the candidates. A tie counts against it."""
    scores = scores[:, candidates]
    gold = split.gold[:, candidates].toarray()
    best_gold_scores = np.where(gold, scores, -np.inf).max(axis=1, keepdims=True)
    return (scores >= best_gold_scores).sum(axis=1)


def score_ours(
    corpus: Corpus, labelled: Split, scored: Split, encoder: str, with_unlabelled: bool, candidates: np.ndarray
) -> Scores:
    """No dev labels are given, so a model has only the documents that the table says."""
    unlabelled = None
    if with_unlabelled:
        pool = corpus.train if len(corpus.train) else corpus.dev
        if len(labelled) < len(pool):
            unlabelled = pool.documents
    empty = labelled.take(np.arange(0))
    training_corpus = Corpus(corpus.taxonomy, labelled, empty, empty, unlabelled_documents=unlabelled)
    model = train(resolve_config({"encoder": encoder}), corpus=training_corpus)
    ranks = gold_ranks(model.all_scores(scored.documents), scored, candidates)
    return Scores(np.mean(ranks == 1), np.mean(1 / ranks), np.mean(ranks <= 10), model.evaluate(scored)["samples_f1"])


def accuracy(model, inputs, split: Split) -> float:
    return split.gold[np.arange(len(split)), model.predict(inputs)].mean()


def tuned_accuracy(models: list, inputs: dict, splits: dict[str, Split]) -> float:
    """Return the top-1 accuracy of the model that is best on dev. Each learns every document's first label."""
    gold = splits["train"].gold
    first_labels = gold.indices[gold.indptr[:-1]]
    for model in models:
        model.fit(inputs["train"], first_labels)
    best = max(models, key=lambda model: accuracy(model, inputs["dev"], splits["dev"]))
    return accuracy(best, inputs["scored"], splits["scored"])


def score_peers(corpus: Corpus, rows: np.ndarray, scored: Split, embeddings: dict[str, np.ndarray]) -> dict[str, float]:
    splits = {"train": corpus.train.take(rows), "dev": corpus.dev, "scored": scored}
    vectoriser = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(4, 4), sublinear_tf=True),
    ).fit(splits["train"].documents.full_texts())
    vectors = {}
    for name, split in splits.items():
        vectors[name] = sparse.csr_matrix(vectoriser.transform(split.documents.full_texts()))
    accuracies = {"LinearSVC": tuned_accuracy([LinearSVC(C=1), LinearSVC(C=4)], vectors, splits)}
    if embeddings:
        models = [LogisticRegression(C=strength, max_iter=200) for strength in (30, 300)]
        inputs = embeddings | {"train": embeddings["train"][rows]}
        accuracies["Logistic regression"] = tuned_accuracy(models, inputs, splits)
    return accuracies


def embed_for_peer(model: str, corpus: Corpus, scored: Split) -> dict[str, np.ndarray]:
    """Return float32 embeddings of each split, since int8 would cost the peer accuracy."""
    encoder = EvidenceEncoder(corpus.taxonomy, {"model": model, "precision": "float32"}, "auto")
    encoder.pin_model()
    splits = {"train": corpus.train, "dev": corpus.dev, "scored": scored}
    return {name: encoder._embedder.embed_cached(split.documents) for name, split in splits.items()}


def plot(curves: dict[str, dict[int, float]], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        style = "o-" if "htc" in name else "s--"
        axes.plot(list(curve), list(curve.values()), style, label=name)
    counts = list(curves["htc-gym"])
    axes.set_xscale("symlog", linthresh=100, linscale=1)
    axes.set_xticks(counts, [f"{count:,}" for count in counts])
    axes.set(xlabel="Labelled documents", ylabel="Top-1 accuracy", title=title, ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", help="a sentence encoder, for a second curve and for logistic regression")
    parser.add_argument("--counts", type=int, nargs="+", default=[0, 100, 1000, 10**9])
    parser.add_argument("--split", default="test")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    corpus = read_corpus(arguments.data)
    scored = corpus.split(arguments.split)
    candidates = ranked_labels(arguments.data, corpus)
    encoders = {"htc-gym": "evidence"}
    embeddings = {}
    if arguments.model:
        encoders["htc-gym with the sentence encoder"] = f"evidence:{arguments.model}"
        if len(corpus.train):
            embeddings = embed_for_peer(arguments.model, corpus, scored)

    order = np.random.default_rng(0).permutation(len(corpus.train))
    curves = defaultdict(dict)
    print_head("Labelled", "Model", "Unlabelled texts", "Top-1", "MRR", "Recall@10", "Samples-F1")
    for count in sorted({min(count, len(order)) for count in arguments.counts}):
        rows = order[:count]
        # With no labels, the table has a row without the unlabelled texts too. The curve takes the last row.
        variants = [count < len(order)] if count else [False, True]
        for name, encoder in encoders.items():
            for with_unlabelled in variants:
                scores = score_ours(corpus, corpus.train.take(rows), scored, encoder, with_unlabelled, candidates)
                unlabelled = "yes" if with_unlabelled else "no"
                print_cells(f"{count:,}", name, unlabelled, *(f"{score:.3f}" for score in scores))
                curves[name][count] = scores.top_1
        if count:
            for name, top_1 in score_peers(corpus, rows, scored, embeddings).items():
                print_cells(f"{count:,}", name, "no", f"{top_1:.3f}", "", "", "")
                curves[name][count] = top_1
    if arguments.plot:
        plot(curves, f"{arguments.data.name}, {arguments.split}", arguments.plot)


if __name__ == "__main__":
    main()
