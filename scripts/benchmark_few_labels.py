"""Scores the default model as labelled documents are added, from none to all, beside two linear peers.

python scripts/benchmark_few_labels.py DATA --model sentence-transformers/all-MiniLM-L6-v2 --plot curve.png

DATA is a corpus folder. docs/no-labels.md gives the method. If it has a candidates.txt, only those labels are ranked.
"""

import argparse
from pathlib import Path

import numpy as np
from measuring import print_cells, print_head
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_union
from sklearn.svm import LinearSVC

from htc_gym.corpus import Corpus, Split
from htc_gym.evidence.encoder import EvidenceEncoder
from htc_gym.io.documents.corpus_files import read_corpus
from htc_gym.taxonomy import leaves
from htc_gym.training.train import resolve_config, train

PEER_GRIDS = {"LinearSVC": (1, 4), "Logistic regression": (30, 300)}


def ranks(scores: np.ndarray, split: Split, candidates: np.ndarray) -> np.ndarray:
    """The rank of each document's best gold label among the candidates. A tie counts against it."""
    scores, gold = scores[:, candidates], split.gold[:, candidates].toarray()
    return (scores >= np.where(gold, scores, -np.inf).max(1, keepdims=True)).sum(1)


def ours(corpus: Corpus, known: Split, scored: Split, encoder: str, unlabelled: bool, candidates: np.ndarray) -> list:
    """No dev labels are given, so a model has only the documents that the table says."""
    texts = (corpus.train if len(corpus.train) else corpus.dev).documents
    none = known.take(np.arange(0))
    given = Corpus(corpus.taxonomy, known, none, none, (), texts if unlabelled and len(known) < len(texts) else None)
    model = train(resolve_config({"encoder": encoder}), corpus=given)
    found = ranks(model.all_scores(scored.documents), scored, candidates)
    return [np.mean(found == 1), np.mean(1 / found), np.mean(found <= 10), model.evaluate(scored)["samples_f1"]]


def peer(name: str, inputs: list, splits: list[Split]) -> float:
    """Return top-1 accuracy, with C chosen on dev. It learns each document's first label."""
    targets, best = splits[0].gold.indices[splits[0].gold.indptr[:-1]], (-1.0, 0.0)
    for strength in PEER_GRIDS[name]:
        model = LinearSVC(C=strength) if name == "LinearSVC" else LogisticRegression(C=strength, max_iter=200)
        model.fit(inputs[0], targets)
        pairs = zip(inputs[1:], splits[1:], strict=True)
        best = max(best, tuple(split.gold[np.arange(len(split)), model.predict(x)].mean() for x, split in pairs))
    return best[1]


def peers(corpus: Corpus, rows: np.ndarray, scored: Split, embeddings: list | None) -> dict[str, float]:
    splits = [corpus.train.take(rows), corpus.dev, scored]
    terms = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(4, 4), sublinear_tf=True),
    ).fit(splits[0].documents.full_texts())
    vectors = [sparse.csr_matrix(terms.transform(split.documents.full_texts())) for split in splits]
    found = {"LinearSVC": peer("LinearSVC", vectors, splits)}
    if embeddings:
        found["Logistic regression"] = peer("Logistic regression", [embeddings[0][rows], *embeddings[1:]], splits)
    return found


def plot(curves: dict[str, dict[int, float]], title: str, path: Path) -> None:
    import matplotlib.pyplot as plt

    _, axes = plt.subplots(figsize=(6.4, 3.8), layout="constrained")
    for name, curve in curves.items():
        axes.plot(list(curve), list(curve.values()), "o-" if "htc" in name else "s--", label=name)
    counts = sorted({count for curve in curves.values() for count in curve})
    axes.set_xscale("symlog", linthresh=100, linscale=1)
    axes.set_xticks(counts, [f"{count:,}" for count in counts])
    axes.set(xlabel="Labelled documents", ylabel="Top-1 accuracy", title=title, ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    plt.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", help="a sentence encoder, for a second curve and for logistic regression")
    parser.add_argument("--counts", type=int, nargs="+", default=[0, 100, 1000, 10**9])
    parser.add_argument("--split", default="test")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    corpus, listed = read_corpus(arguments.data), arguments.data / "candidates.txt"
    taxonomy, scored = corpus.taxonomy, corpus.split(arguments.split)
    candidates = np.flatnonzero(leaves(taxonomy))
    if listed.exists():
        candidates = np.array([taxonomy.index[label] for label in listed.read_text().split()])
    encoders, embeddings = {"htc-gym": "evidence"}, None
    if arguments.model:
        encoders["htc-gym with the sentence encoder"] = f"evidence:{arguments.model}"
        # The peer gets float32 embeddings, since int8 would cost it accuracy.
        encoder = EvidenceEncoder(taxonomy, {"model": arguments.model, "precision": "float32"}, "auto")
        encoder.pin_model()
        splits = (corpus.train, corpus.dev, scored) if len(corpus.train) else ()
        embeddings = [encoder._embedder.embed_cached(split.documents) for split in splits]

    order, curves = np.random.default_rng(0).permutation(len(corpus.train)), {}
    print_head("Labelled", "Model", "Unlabelled texts", "Top-1", "MRR", "Recall@10", "Samples-F1")
    for count in sorted({min(count, len(order)) for count in arguments.counts}):
        for name, encoder in encoders.items():
            for unlabelled in (False, True) if not count else (count < len(order),):
                scores = ours(corpus, corpus.train.take(order[:count]), scored, encoder, unlabelled, candidates)
                print_cells(f"{count:,}", name, "yes" if unlabelled else "no", *(f"{score:.3f}" for score in scores))
            curves.setdefault(name, {})[count] = scores[0]
        for name, score in peers(corpus, order[:count], scored, embeddings).items() if count else ():
            print_cells(f"{count:,}", name, "no", f"{score:.3f}", "", "", "")
            curves.setdefault(name, {})[count] = score
    if arguments.plot:
        plot(curves, f"{arguments.data.name}, {arguments.split}", arguments.plot)


if __name__ == "__main__":
    main()
