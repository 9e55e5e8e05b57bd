"""Picking the documents that are most worth labelling next."""

from numbers import Integral
from typing import NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.corpus import SPLITS, Documents
from htc_gym.encoders.base import in_parts
from htc_gym.evidence import training_gold
from htc_gym.model.model import Model
from htc_gym.review.likeness import copy_keys, nearest, unit_vectors
from htc_gym.review.selection import Candidates, choose_batch
from htc_gym.review.suggestions import end_probabilities, expected_f1, ranked
from htc_gym.sparse.products import largest
from htc_gym.utils.arrays import chunks
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

_MOST_LABELLED = 16_000
_SHORTLIST, _SCORED_AT_ONCE = 32, 512
_SUGGESTIONS, _LEAST_SUGGESTED = 3, 0.02


class Picks(NamedTuple):
    """The picked documents' rows, best first, and the ids of the likeliest labels of each."""

    rows: list[int]
    suggested: list[list[str]]


def pick_documents(model: Model, documents: Documents, count: int) -> Picks:
    """Pick documents that stand for many others, that the model is unsure of, or that may have a new label.

    Documents that the model has been given labels for are passed over, as are copies and empty texts. The same
    arguments always give the same picks.

    Args:
        model: Any model that predicts. It need not have been trained on any document.
        documents: The documents to pick from.
        count: How many to pick. If fewer are left, all are picked.

    Raises:
        InputError: If `count` is not a positive whole number, or the model cannot read this kind of document.
    """
    if not isinstance(count, Integral) or count < 1:
        raise InputError(f"count must be a whole number from 1 up, not {count!r}")
    rows = _open_rows(model, documents)
    if len(rows) < count:
        log.warning("Only %d document(s) are left to pick from, and not %d", len(rows), count)
    if not len(rows):
        return Picks([], [])
    candidates, taxonomy = documents.take(rows), model.taxonomy
    probabilities = _probabilities(model, candidates)
    ends = end_probabilities(probabilities, model.assignable_labels(), taxonomy)
    uncertainty = np.array([1 - expected_f1(values).max(initial=0) for _, values in ranked(probabilities)])
    vectors, labelled, covered = _compare_with_labelled(model, candidates)
    pool = Candidates(vectors, covered, uncertainty, ends)
    chosen = choose_batch(pool, labelled, _labels_without_documents(model), min(count, len(rows)))
    suggested = [
        [taxonomy.labels[label] for label in labels[: np.clip((values >= _LEAST_SUGGESTED).sum(), 1, _SUGGESTIONS)]]
        for labels, values in ranked(ends[chosen])
    ]
    return Picks(rows[chosen].tolist(), suggested)


def is_labelled(model: Model, documents: Documents) -> np.ndarray:
    """Return bool `(N,)`: whether the model was given labels for each document, in any split or as a correction."""
    given = [model.corrections.keys]
    if model.trained_on is not None:
        given.append(model.trained_on)
    found = np.isin(documents.hashes(), np.concatenate(given))
    if (corpus := model.training_corpus) is not None:
        kept = [copy_keys(corpus.split(name).documents) for name in SPLITS]
        found |= np.isin(copy_keys(documents), np.concatenate(kept))
    return found


def _open_rows(model: Model, documents: Documents) -> np.ndarray:
    """The first row of each distinct document that has no labels yet and is not empty."""
    keys = copy_keys(documents)
    is_known = np.isin(keys, keys[is_labelled(model, documents)])
    is_open = np.zeros(len(documents), bool)
    is_open[np.unique(keys, return_index=True)[1]] = True
    if documents.texts is not None:
        is_open &= np.array([bool(text.strip()) for text in documents.full_texts()], bool)
    if repeats := int((~is_open & ~is_known).sum()):
        log.info("Passing over %d document(s) that are empty or copies of another", repeats)
    if is_known.any():
        log.info("Passing over %d document(s) that the model has labels for", is_known.sum())
    if model.training_corpus is None:
        log.warning("The run may pick documents that have labels already, because %s", model.why_no_corpus)
    return np.flatnonzero(is_open & ~is_known)


def _probabilities(model: Model, documents: Documents) -> sparse.csr_array:
    """The `(N, L)` chances of each document's likeliest labels."""
    encoder = model.agent.encoder
    if encoder.gives_shortlists:
        return sparse.csr_array(in_parts(encoder.transform, documents, "weighing evidence"))
    parts = (model.all_scores(documents.take(rows)) for rows in chunks(np.arange(len(documents)), _SCORED_AT_ONCE))
    return sparse.vstack(
        [largest(sparse.csr_array(part, dtype=np.float32), _SHORTLIST) for part in parts], format="csr"
    )


def _compare_with_labelled(model: Model, documents: Documents) -> tuple[sparse.csr_array, sparse.csr_array, np.ndarray]:
    """Return the vectors of `documents`, and those of the documents that the model learned from, if it keeps them.

    A run that keeps no documents may keep their vectors in its own vocabulary. The third value is each document's
    cosine with the nearest of those, or else 0.
    """
    corpus = model.training_corpus
    learned = corpus.train.documents if corpus is not None and len(corpus.train) else documents.take([])
    sample = learned.take(np.random.default_rng(0).permutation(len(learned))[:_MOST_LABELLED])
    vectors = unit_vectors(Documents.join([documents, sample]))
    covered, train = np.zeros(len(documents), np.float32), getattr(model.agent.encoder, "training_set", None)
    if corpus is None and train is not None and train.gold.shape[0]:
        as_run = in_parts(lambda part: train.featurizer.transform(part, None).vectors, documents, "reading")
        covered = nearest(sparse.csr_array(as_run), train.index.points.vectors, 1)[0][:, 0]
    return vectors[: len(documents)], vectors[len(documents) :], covered


def _labels_without_documents(model: Model) -> np.ndarray:
    """Float `(L,)`: 1 for each label that the model is known to have learned from no document, and else 0."""
    gold = training_gold(model.agent.encoder)
    if gold is None and (corpus := model.training_corpus) is not None:
        gold = model.taxonomy.close(corpus.train.gold)
    return np.zeros(len(model.taxonomy)) if gold is None else (gold.sum(axis=0) == 0).astype(np.float64)
