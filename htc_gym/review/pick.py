"""Picking the documents that are most worth labelling next."""

from numbers import Integral
from typing import NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.corpus import SPLITS, Documents
from htc_gym.encoders.base import in_parts
from htc_gym.encoders.evidence.products import largest
from htc_gym.pipeline.model import Model
from htc_gym.review.likeness import copy_keys, nearest, unit_vectors
from htc_gym.review.selection import Balance, Coverage, NewLabels, Worth, choose
from htc_gym.review.suggestions import end_chances, expected_f1, ranked
from htc_gym.runs.folder import TRAINED_ON
from htc_gym.utils.arrays import chunks
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

# What each kind of worth counts for, beside `Balance`.
_COVERAGE, _NEW_LABELS, _UNCERTAINTY, _LENGTH = 4.0, 0.5, 0.5, 0.5
# Comparing every document with every other takes quadratic time, so a large file is dealt into random parts.
_PART = 16_000
_SHORTLIST, _SCORED_AT_ONCE = 32, 512
_SUGGESTIONS, _LEAST_SUGGESTED = 3, 0.02
_SAME = 0.9999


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
    candidates = documents.take(rows)
    chances = _chances(model, candidates)
    chosen = _choose_in_parts(model, candidates, chances, min(count, len(rows)))
    suggested = [
        [
            model.taxonomy.labels[label]
            for label in labels[values >= min(_LEAST_SUGGESTED, *values[:1], 1)][:_SUGGESTIONS]
        ]
        for labels, values in ranked(end_chances(chances[chosen], model.taxonomy))
    ]
    return Picks(rows[chosen].tolist(), suggested)


def is_labelled(model: Model, documents: Documents) -> np.ndarray:
    """Return bool `(N,)`: whether the model was given labels for each document, in any split or as a correction."""
    given = [np.frombuffer(model.results.get(TRAINED_ON, b""), "<u8"), model.corrections.keys]
    found = np.isin(documents.hashes(), np.concatenate(given))
    if model.documents is not None:
        kept = [copy_keys(model.documents.corpus.split(name).documents) for name in SPLITS]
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
    elif TRAINED_ON not in model.results:
        log.warning("This run has no record of its documents, so it may pick some that have labels already")
    return np.flatnonzero(is_open & ~is_known)


def _chances(model: Model, documents: Documents) -> sparse.csr_array:
    """The `(N, L)` chances of each document's likeliest labels."""
    encoder = model.agent.encoder
    if encoder.gives_shortlists:
        return sparse.csr_array(in_parts(encoder.transform, documents, "weighing evidence"))
    parts = (model.all_scores(documents.take(rows)) for rows in chunks(np.arange(len(documents)), _SCORED_AT_ONCE))
    return sparse.vstack(
        [largest(sparse.csr_array(part, dtype=np.float32), _SHORTLIST) for part in parts], format="csr"
    )


def _choose_in_parts(model: Model, candidates: Documents, chances: sparse.csr_array, count: int) -> np.ndarray:
    """Return `count` rows of `candidates`. Each part of them gives its share, knowing what the earlier ones gave."""
    rng, total = np.random.default_rng(0), len(candidates)
    learned = model.documents.corpus.train.documents if model.documents else candidates.take([])
    sample = learned.take(rng.permutation(len(learned))[:_PART])
    vectors = unit_vectors(Documents.join([candidates, sample]))
    vectors, labelled = vectors[:total], vectors[total:]
    covered = _closeness_to_training_set(model, candidates) if model.documents is None else np.zeros(total, np.float32)

    uncertainty = np.array([1 - expected_f1(values).max(initial=0) for _, values in ranked(chances)])
    # A longer text teaches more words. A document that is as good as one trained on comes last.
    fixed = _UNCERTAINTY * uncertainty + _LENGTH * np.log1p(np.diff(vectors.indptr)) - 1e6 * (covered > _SAME)
    ends, missing = end_chances(chances, model.taxonomy), _labels_without_documents(model)

    parts = np.array_split(rng.permutation(total), min(-(-total // _PART), count))
    chosen, ranks = [], []
    for rows, share in zip(parts, map(len, np.array_split(np.arange(count), len(parts))), strict=True):
        part, known = vectors[rows], labelled.shape[0]
        if known:
            covered[rows] = np.maximum(covered[rows], nearest(part, labelled, 1)[0][:, 0])
        # A small batch cannot make up for all that a large training set lacks.
        lacking = (known * part.mean(axis=0) - labelled.sum(axis=0)) * min(1, count / max(known, 1))
        worths: list[tuple[float, Worth]] = [
            (1.0, Balance(part, lacking)),
            # The gains of coverage are sums over a document's neighbours, so they grow with the documents to each pick.
            (_COVERAGE * min(1, (known + share) / len(rows)), Coverage(part, covered[rows])),
            (_NEW_LABELS, NewLabels(ends[rows], missing)),
        ]
        chosen.append(rows[choose(fixed[rows], worths, share)])
        ranks.append(np.arange(share))
        labelled = sparse.vstack([labelled, vectors[chosen[-1]]], format="csr")
    return np.concatenate(chosen)[np.argsort(np.concatenate(ranks), kind="stable")]


def _closeness_to_training_set(model: Model, documents: Documents) -> np.ndarray:
    """Each document's cosine with the nearest one trained on, for a run that keeps only their vectors, or else 0."""
    train = getattr(model.agent.encoder, "training_set", None)
    if train is None or not train.gold.shape[0]:
        return np.zeros(len(documents), np.float32)
    vectors = sparse.csr_array(
        in_parts(lambda part: train.featurizer.transform(part, None).vectors, documents, "reading")
    )
    return nearest(vectors, train.index.points.vectors, 1)[0][:, 0]


def _labels_without_documents(model: Model) -> np.ndarray:
    """Float `(L,)`: 1 for each label that the model is known to have learned from no document, and else 0."""
    if (train := getattr(model.agent.encoder, "training_set", None)) is not None:
        return (train.gold.sum(axis=0) == 0).astype(np.float64)
    if model.documents is None:
        return np.zeros(len(model.taxonomy))
    return (model.taxonomy.close(model.documents.corpus.train.gold).sum(axis=0) == 0).astype(np.float64)
