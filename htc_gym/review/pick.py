"""Picking the documents that are most worth labelling next.

A batch is chosen greedily, by a weighted sum of criteria. Each `Criterion` holds what every candidate would gain now,
and lowers that as others are chosen. The weights were chosen on the dev splits of two unlike corpora.

Shapes use N for candidates and L for labels.
"""

import math
from numbers import Integral
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from htc_gym.corpus import SPLITS, Documents
from htc_gym.encoders.base import in_parts
from htc_gym.evidence import TermSpace, training_gold
from htc_gym.model.model import Model
from htc_gym.review.shared import copy_keys, end_probabilities, expected_f1, nearest, ranked, unit_vectors
from htc_gym.sparse.rows import fixed_length_rows, largest, row_lengths
from htc_gym.utils.arrays import chunks
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

# The weights of the criteria. That of `Balance` is 1.
_COVERAGE_WEIGHT = 30.0
_NEW_LABELS_WEIGHT = 2.0
_UNCERTAINTY_WEIGHT = 2.0
_LENGTH_WEIGHT = 3.0
# Where even the best guess would lose more F1 than this, the labels are often just noisy, so more doubt adds nothing.
_FULL_UNCERTAINTY = 0.35
_NEIGHBOURS = 30
# A document with a higher cosine than this to a labelled one is as good as labelled, and comes last.
_COPY_COSINE = 0.9999
_COPY_PENALTY = 1e6

# Comparing every document with every other takes quadratic time. So a large file is dealt into random parts, and many
# training documents are sampled.
_PART_SIZE = 16_000
_MAX_LABELLED = 16_000
# For an encoder that gives no shortlists
_SHORTLIST_SIZE = 32
_BATCH_SIZE = 512

_MAX_SUGGESTIONS = 3
_MIN_SUGGESTED_PROBABILITY = 0.02


class Picks(NamedTuple):
    """The picked documents' rows, best first, and the ids of the likeliest labels of each."""

    rows: list[int]
    suggested: list[list[str]]


class Candidates(NamedTuple):
    """What is known of the N documents to choose from."""

    vectors: sparse.csr_array  # (N, terms), of unit length
    covered: np.ndarray  # (N,): the cosine with the nearest labelled document whose vector is not given
    uncertainty: np.ndarray  # (N,), from 0 to 1
    probabilities: sparse.csr_array  # (N, L), of being filed under each label

    def take(self, rows: np.ndarray) -> "Candidates":
        return Candidates(self.vectors[rows], self.covered[rows], self.uncertainty[rows], self.probabilities[rows])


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
    rows = _candidate_rows(model, documents)
    if len(rows) < count:
        log.warning("Only %d document(s) are left to pick from, and not %d", len(rows), count)
    if not len(rows):
        return Picks([], [])

    pool = documents.take(rows)
    probabilities = _probabilities(model, pool)
    ends = end_probabilities(probabilities, model.assignable_labels, model.taxonomy)
    uncertainty = np.array([1 - expected_f1(values).max(initial=0) for _, values in ranked(probabilities)])
    vectors, labelled_vectors = _vectors_with_labelled(model, pool)
    candidates = Candidates(vectors, _nearest_kept_cosines(model, pool), uncertainty, ends)
    chosen = choose_batch(candidates, labelled_vectors, _labels_without_documents(model), min(count, len(rows)))

    suggested = []
    for labels, values in ranked(ends[chosen]):
        likely_count = (values >= _MIN_SUGGESTED_PROBABILITY).sum()
        shown = labels[: np.clip(likely_count, 1, _MAX_SUGGESTIONS)]
        suggested.append([model.taxonomy.labels[label] for label in shown])
    return Picks(rows[chosen].tolist(), suggested)


# What the model knows of the documents


def is_labelled(model: Model, documents: Documents) -> np.ndarray:
    """Return bool `(N,)`: whether the model was given labels for each document, in any split or as a correction."""
    known_hashes = [model.corrections.keys]
    if model.trained_on is not None:
        known_hashes.append(model.trained_on)
    is_known = np.isin(documents.hashes(), np.concatenate(known_hashes))
    corpus = model.training_corpus
    if corpus is not None:
        corpus_keys = [copy_keys(corpus.split(name).documents) for name in SPLITS]
        is_known |= np.isin(copy_keys(documents), np.concatenate(corpus_keys))
    return is_known


def _candidate_rows(model: Model, documents: Documents) -> np.ndarray:
    """Return the first row of each distinct document that has no labels yet and is not empty."""
    keys = copy_keys(documents)
    is_known = np.isin(keys, keys[is_labelled(model, documents)])
    _, first_rows = np.unique(keys, return_index=True)
    is_usable = np.zeros(len(documents), bool)
    is_usable[first_rows] = True
    if documents.texts is not None:
        is_usable &= np.array([bool(text.strip()) for text in documents.full_texts()], bool)

    unusable_count = int((~is_usable & ~is_known).sum())
    if unusable_count:
        log.info("Passing over %d document(s) that are empty or copies of another", unusable_count)
    if is_known.any():
        log.info("Passing over %d document(s) that the model has labels for", is_known.sum())
    if model.training_corpus is None:
        log.warning("The run may pick documents that have labels already, because %s", model.why_no_corpus)
    return np.flatnonzero(is_usable & ~is_known)


def _probabilities(model: Model, documents: Documents) -> sparse.csr_array:
    """Return the `(N, L)` probabilities of each document's likeliest labels."""
    encoder = model.agent.encoder
    if encoder.gives_shortlists:
        return sparse.csr_array(in_parts(encoder.transform, documents, "weighing evidence"))
    shortlists = []
    for rows in chunks(np.arange(len(documents)), _BATCH_SIZE):
        scores = sparse.csr_array(model.all_scores(documents.take(rows)), dtype=np.float32)
        shortlists.append(largest(scores, _SHORTLIST_SIZE))
    return sparse.vstack(shortlists, format="csr")


def _vectors_with_labelled(model: Model, documents: Documents) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return the vectors of `documents`, and those of the model's training documents if it has them at hand."""
    labelled = documents.take([])
    corpus = model.training_corpus
    if corpus is not None and len(corpus.train):
        sample = np.random.default_rng(0).permutation(len(corpus.train))[:_MAX_LABELLED]
        labelled = corpus.train.documents.take(sample)
    vectors = unit_vectors(Documents.join([documents, labelled]))
    return vectors[: len(documents)], vectors[len(documents) :]


def _nearest_kept_cosines(model: Model, documents: Documents) -> np.ndarray:
    """Return each document's cosine with the nearest training document, in a run that keeps only their vectors.

    Those vectors are in the run's own vocabulary. For any other run the `(N,)` cosines are 0.
    """
    space = TermSpace.of(model.agent.encoder)
    if model.training_corpus is not None or space is None or space.training is None:
        return np.zeros(len(documents), np.float32)
    vectors = sparse.csr_array(in_parts(space.vectors, documents, "reading"))
    # `space.compare` may miss the nearest in a large training set.
    return nearest(vectors, space.training.points.vectors, 1).cosines[:, 0]


def _labels_without_documents(model: Model) -> np.ndarray:
    """Return float `(L,)`: 1 for each label that the model is known to have learned from no document, and else 0."""
    gold = training_gold(model.agent.encoder)
    if gold is None and model.training_corpus is not None:
        gold = model.taxonomy.close(model.training_corpus.train.gold)
    if gold is None:
        return np.zeros(len(model.taxonomy))
    return (gold.sum(axis=0) == 0).astype(np.float64)


# Greedy selection


class Criterion(Protocol):
    """One reason to label a document."""

    gains: np.ndarray  # (N,)

    def update(self, row: int) -> None:
        """Bring `gains` up to date after this candidate has been chosen."""


def choose_batch(candidates: Candidates, labelled: sparse.csr_array, missing: np.ndarray, count: int) -> np.ndarray:
    """Return the rows of `count` candidates, best first.

    Args:
        labelled: The vectors of the documents that have labels.
        missing: Float `(L,)`: 1 for each label that has no document, and else 0.
    """
    missing = missing.copy()
    total = len(candidates.covered)
    shuffled = np.random.default_rng(0).permutation(total)
    parts = np.array_split(shuffled, math.ceil(total / _PART_SIZE))
    quotas = [len(places) for places in np.array_split(np.arange(count), len(parts))]

    chosen = []
    ranks = []
    # Each part gives its quota, knowing what the earlier ones gave.
    for rows, quota in zip(parts, quotas, strict=True):
        if not quota:
            break
        chosen_rows = rows[_choose_from_part(candidates.take(rows), labelled, missing, quota)]
        chosen.append(chosen_rows)
        ranks.append(np.arange(quota))
        labelled = sparse.vstack([labelled, candidates.vectors[chosen_rows]], format="csr")
    order = np.argsort(np.concatenate(ranks), kind="stable")
    return np.concatenate(chosen)[order]


def _choose_from_part(part: Candidates, labelled: sparse.csr_array, missing: np.ndarray, count: int) -> list[int]:
    vectors = part.vectors
    labelled_count = labelled.shape[0]
    covered = part.covered
    if labelled_count:
        covered = np.maximum(covered, nearest(vectors, labelled, 1).cosines[:, 0])

    uncertainty = (part.uncertainty / _FULL_UNCERTAINTY).clip(0.05, 1)
    log_length = np.log1p(row_lengths(vectors))  # A longer text teaches more words.
    is_copy = covered > _COPY_COSINE
    fixed_gains = _UNCERTAINTY_WEIGHT * uncertainty + _LENGTH_WEIGHT * log_length - _COPY_PENALTY * is_copy

    shortfall = labelled_count * vectors.mean(axis=0) - labelled.sum(axis=0)
    # A small batch cannot make up for all that a large training set lacks.
    balance = Balance(vectors, shortfall * min(1, count / max(labelled_count, 1)))

    # A document that the model already gets right has little to gain from a labelled neighbour.
    coverage = Coverage(vectors, covered, weights=uncertainty / uncertainty.mean())
    # Its gains are sums over neighbours, and so are larger where few of the documents will have labels.
    labelled_share = np.clip((labelled_count + count) / len(covered), 0.1, 1)

    criteria: list[tuple[float, Criterion]] = [
        (1.0, balance),
        (_COVERAGE_WEIGHT * labelled_share, coverage),
        (_NEW_LABELS_WEIGHT, NewLabels(part.probabilities, missing)),
    ]
    return choose_greedily(fixed_gains, criteria, count)


def choose_greedily(fixed_gains: np.ndarray, criteria: list[tuple[float, Criterion]], count: int) -> list[int]:
    """Return `count` candidates, best first, by their `(N,)` gains that never change and by the weighted criteria."""
    fixed_gains = fixed_gains.astype(np.float64)
    chosen = []
    for _ in range(count):
        gains = fixed_gains + sum(weight * criterion.gains for weight, criterion in criteria)
        row = int(np.argmax(gains))
        chosen.append(row)
        fixed_gains[row] = -np.inf
        for _, criterion in criteria:
            criterion.update(row)
    return chosen


class Coverage:
    """How much nearer a candidate would bring its neighbours to a labelled document (facility location).

    Args:
        vectors: The candidates' unit vectors.
        covered: `(N,)`: each one's cosine with the nearest document that has labels.
        weights: `(N,)`: how much it matters to cover each.
    """

    def __init__(self, vectors: sparse.csr_array, covered: np.ndarray, weights: np.ndarray) -> None:
        count = vectors.shape[0]
        self._weights = weights
        self._covered = covered.clip(min=0)
        self._cosines, self._neighbours = nearest(vectors, vectors, _NEIGHBOURS)
        # Row i has the cosines of the candidates that have i among their neighbours.
        self._reverse_neighbours = fixed_length_rows(self._cosines, self._neighbours, count).T.tocsr()
        self.gains = np.zeros(count)
        self._add_gains(np.arange(count), sign=1)

    def update(self, row: int) -> None:
        rows, cosines = _row_entries(self._reverse_neighbours, row)
        self._add_gains(rows, sign=-1)
        self._covered[rows] = np.maximum(self._covered[rows], cosines)
        self._add_gains(rows, sign=1)

    def _add_gains(self, rows: np.ndarray, sign: int) -> None:
        """Add or take away what these documents would gain from each of their neighbours."""
        gains = (self._cosines[rows] - self._covered[rows, None]).clip(min=0) * self._weights[rows, None]
        np.add.at(self.gains, self._neighbours[rows].ravel(), sign * gains.ravel().astype(np.float64))


class Balance:
    """How far a candidate is of a kind that the labelled documents have too few of (kernel herding).

    A model learns how common each label is, and so is misled by a batch that is unlike the documents as a whole.

    Args:
        vectors: The candidates' unit vectors.
        shortfall: `(terms,)`: what must be added to the labelled documents' sum to give them the candidates' mean.
    """

    def __init__(self, vectors: sparse.csr_array, shortfall: np.ndarray) -> None:
        self._vectors = vectors
        self._by_term = vectors.T.tocsr()
        self._mean_cosines = vectors @ vectors.mean(axis=0)
        self.gains = vectors @ shortfall + self._mean_cosines

    def update(self, row: int) -> None:
        terms, values = _row_entries(self._vectors, row)
        self.gains += self._mean_cosines - values @ self._by_term[terms]


class NewLabels:
    """The probability that a candidate has a label that no document has yet.

    Args:
        probabilities: `(N, L)`: each candidate's probability of being filed under each label.
        missing: `(L,)`: the probability that each label has no document. It is updated in place.
    """

    def __init__(self, probabilities: sparse.csr_array, missing: np.ndarray) -> None:
        self._probabilities = probabilities
        self._by_label = probabilities.T.tocsr()
        self._missing = missing
        self.gains = probabilities @ missing

    def update(self, row: int) -> None:
        labels, probabilities = _row_entries(self._probabilities, row)
        decrease = self._missing[labels] * probabilities
        self._missing[labels] -= decrease
        self.gains -= decrease @ self._by_label[labels]


def _row_entries(matrix: sparse.csr_array, row: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and the values of one row's stored entries."""
    entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
    return matrix.indices[entries], matrix.data[entries]
