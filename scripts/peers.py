"""Runs one peer for a benchmark. It imports nothing of htc-gym, so that it can live in an environment of its own.

Usage: peers.py METHOD FOLDER. It reads the splits from FOLDER and writes the dev and test scores back there. The method
`napkinxc-ranking` writes each test document's best labels instead, for corpora with too many labels to score them all.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import Normalizer

SPLITS = ("train", "dev", "test")
RANKED = 5  # All that nDCG@5 reads. A longer list would only slow the search.


def load_matrix(path: Path) -> sparse.csr_matrix:
    matrix = sparse.csr_matrix(sparse.load_npz(path), dtype=np.float64)
    return sparse.csr_matrix((matrix.data, matrix.indices, matrix.indptr), matrix.shape)  # liblinear wants int32.


def features(folder: Path, characters: bool, splits: tuple[str, ...] = SPLITS) -> list[sparse.csr_matrix]:
    if (folder / "train.npz").exists():
        return [load_matrix(folder / f"{name}.npz") for name in splits]
    texts = [json.loads((folder / f"{name}.json").read_text()) for name in splits]
    vectoriser = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    if characters:
        character_grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(4, 4), min_df=2, sublinear_tf=True)
        vectoriser = make_pipeline(make_union(vectoriser, character_grams), Normalizer())
    return [vectoriser.fit_transform(texts[0]), *map(vectoriser.transform, texts[1:])]


def linear_svc(train, gold):
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.svm import LinearSVC

    used = gold.getnnz(axis=0) > 0
    model = OneVsRestClassifier(LinearSVC(C=0.5, random_state=0), n_jobs=-1).fit(train, gold[:, used].toarray())

    def score(vectors):
        margins = np.full((vectors.shape[0], len(used)), -9.0)
        margins[:, used] = model.decision_function(vectors)
        return margins

    return score


def libmultilabel(train, gold, options):
    from libmultilabel import linear

    np.random.seed(0)
    return linear.train_thresholding(gold, train, options=options, verbose=False).predict_values


def napkinxc(train, gold, folder):
    from napkinxc.models import PLT

    model = PLT(str(folder / "plt"), seed=0)
    model.fit(train.astype(np.float32), [row.indices.tolist() for row in gold])

    def score(vectors):
        probabilities = np.zeros((vectors.shape[0], gold.shape[1]))
        for row, pairs in zip(probabilities, model.predict_proba(vectors.astype(np.float32), top_k=50), strict=True):
            for label, probability in pairs:
                row[label] = probability
        return probabilities

    return score


def rank_with_napkinxc(folder: Path, trees: int) -> None:
    """Parabel's setting, which is napkinXC's default: trees from 2-means with 100 labels a leaf, and LIBLINEAR."""
    from napkinxc.models import PLT

    train, test = features(folder, characters=True, splits=("train", "test"))
    train = train.astype(np.float32)
    test = test.astype(np.float32)
    model = PLT(str(folder / "plt"), ensemble=trees, seed=0)
    model.fit(train, [row.indices.tolist() for row in load_matrix(folder / "gold.npz")])
    labels = np.zeros((test.shape[0], RANKED), int)
    probabilities = np.zeros((test.shape[0], RANKED))
    for row, pairs in enumerate(model.predict_proba(test, top_k=RANKED)):
        for place, (label, probability) in enumerate(pairs):
            labels[row, place] = label
            probabilities[row, place] = probability
    np.savez(folder / "ranking.npz", labels=labels, probabilities=probabilities)


def main() -> None:
    method = sys.argv[1]
    folder = Path(sys.argv[2])
    if method == "napkinxc-ranking":
        rank_with_napkinxc(folder, int(sys.argv[3]))
        return
    methods = {
        "svc": linear_svc,
        "svc-characters": linear_svc,
        "libmultilabel": partial(libmultilabel, options=""),
        "libmultilabel-intercept": partial(libmultilabel, options="-B 1"),
        "napkinxc": partial(napkinxc, folder=folder),
    }
    started = time.perf_counter()
    train, dev, test = features(folder, characters=method == "svc-characters")
    score = methods[method](train, load_matrix(folder / "gold.npz"))
    seconds = time.perf_counter() - started
    np.savez(folder / "scores.npz", dev=np.asarray(score(dev)), test=np.asarray(score(test)), seconds=seconds)


if __name__ == "__main__":
    main()
