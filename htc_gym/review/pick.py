"""Choosing the documents that are most worth labelling next.

A label is worth the doubt that it removes: that about its own row, and that about the rows which resemble it. So early
picks teach the model, and late ones catch its remaining mistakes. Some rows are drawn at random, to measure it by.
Shapes use N for candidates and L for labels.
"""

import math
from numbers import Integral
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.corpus import Documents
from htc_gym.encoders.base import in_parts
from htc_gym.evidence import TermSpace
from htc_gym.model.backoff import end_probabilities
from htc_gym.model.model import Model
from htc_gym.review.progress import Progress
from htc_gym.review.shared import expected_f1, nearest, ranked, unit_vectors
from htc_gym.sparse.products import dense_product
from htc_gym.sparse.rows import row_lengths
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

# Where even the best guess would lose more F1 than this, the labels are often just noisy, so more doubt adds nothing.
_FULL_DOUBT = 0.35
# Where a text may have several labels, a longer one teaches more of them.
_POWER_OF_LENGTH = 0.7
# Where a label has many texts, a close second shows a boundary that one more label would settle for them all. So the
# margin's share of the doubt grows with the texts a label.
_TEXTS_A_LABEL = (3, 12)
_SHARE_OF_MARGIN = (0.0, 0.5)
# The variance of a label's noise, where that of a text that is like no labelled one is 1.
_NOISE = 0.3
_TINY = 1e-6

# The work is quadratic in the candidates. So they come in parts of this size, each of which gives so many picks.
_PART_SIZE = 4000
_PICKS_A_PART = 1000
# Each part is compared with this many labelled documents, the nearest of so many.
_MOST_COMPARED = 3000
_MOST_LABELLED = 16_000

_MAX_SUGGESTIONS = 3
_MIN_SUGGESTED_PROBABILITY = 0.02


class Picks(NamedTuple):
    """The picked documents' rows, in the order in which to label them, and the ids of the likeliest labels of each."""

    rows: list[int]
    suggested: list[list[str]]


def pick_documents(model: Model, documents: Documents, count: int, among: np.ndarray | None = None) -> Picks:
    """Pick the documents whose labels would remove the most doubt, with random ones spread evenly among them.

    Documents that the model has been given labels for are passed over, as are copies and empty texts. The same
    arguments always give the same picks.

    Args:
        model: Any model that predicts. It need not have been trained on any document.
        documents: The documents to pick from.
        count: How many to pick. If fewer are left, all are picked.
        among: Bool `(N,)`: the rows that need labels. A part of a file gives no sample of it, so random rows are drawn
            from all. If that would add rows for a run that has a dev split in their place, none is drawn.

    Raises:
        InputError: If `count` is not a positive whole number, or the model cannot read this kind of document.
    """
    if not isinstance(count, Integral) or count < 1:
        raise InputError(f"count must be a whole number from 1 up, not {count!r}")
    model.agent.encoder.transform(documents.take(range(min(len(documents), 1))))  # It refuses the wrong kind by name.
    progress = Progress(model, documents)
    _report_passed_over(model, progress, len(documents), count)
    rows = progress.open_rows
    is_needed = np.ones(len(rows), bool) if among is None else among[rows]
    if not is_needed.any():
        return Picks([], [])

    # The open rows are in the order of their draws.
    quota = 0
    if is_needed.all() or model.needs_random_rows:
        quota = min(progress.random_quota(count), len(rows))
    is_offered = is_needed | (np.arange(len(rows)) < quota)
    rows = rows[is_offered]

    pool = documents.take(rows)
    probabilities = model.shortlists(pool)
    if model.llm is not None:
        probabilities = model.llm.with_shortlists(pool, probabilities)
    ends = end_probabilities(probabilities, model.assignable_labels, model.taxonomy)
    doubts = _doubts(model, probabilities, ends, len(progress.rows)) * progress.copies[~progress.has_labels][is_offered]
    doubts *= _share_unlike_kept(model, pool)
    vectors, labelled = _vectors_with_labelled(model, pool)
    if model.config.paths != "one":
        doubts *= (1 + row_lengths(vectors)) ** _POWER_OF_LENGTH

    drawn = np.arange(quota)
    others = np.arange(len(drawn), len(rows))
    labelled = sparse.vstack([labelled, vectors[drawn]], format="csr")
    best = others[choose_batch(vectors[others], doubts[others], labelled, min(count, len(rows)) - len(drawn))]
    chosen = _spread_among(drawn, best)

    suggested = []
    for labels, values in ranked(ends[chosen]):
        likely_count = (values >= _MIN_SUGGESTED_PROBABILITY).sum()
        shown = labels[: np.clip(likely_count, 1, _MAX_SUGGESTIONS)]
        suggested.append([model.taxonomy.labels[label] for label in shown])
    return Picks(rows[chosen].tolist(), suggested)


def _report_passed_over(model: Model, progress: Progress, size: int, count: int) -> None:
    labelled = int(progress.copies[progress.has_labels].sum())
    left = len(progress.open_rows)
    if size > labelled + left:
        log.info("Passing over %d document(s) that are empty or copies of another", size - labelled - left)
    if labelled:
        log.info("Passing over %d document(s) that the model has labels for", labelled)
    if model.training_corpus is None:
        log.warning("The run may pick documents that have labels already, because %s", model.why_no_corpus)
    if left < count:
        log.warning("Only %d document(s) are left to pick from, and not %d", left, count)


def _spread_among(drawn: np.ndarray, best: np.ndarray) -> np.ndarray:
    """Merge the two in their own orders, so that someone who stops halfway has labelled half of each."""
    places = [np.arange(1, len(drawn) + 1) / max(len(drawn), 1), (np.arange(len(best)) + 0.5) / max(len(best), 1)]
    return np.concatenate([drawn, best])[np.argsort(np.concatenate(places), kind="stable")]


# What the model knows of the documents


def _doubts(model: Model, probabilities: sparse.csr_array, ends: sparse.csr_array, file_size: int) -> np.ndarray:
    """Return `(N,)` numbers above 0 and up to 1, given each label's probability, and that of a path ending there."""
    if model.config.paths != "one":
        losses = np.array([1 - expected_f1(values).max(initial=0) for _, values in ranked(probabilities)])
        return (losses / _FULL_DOUBT).clip(_TINY, 1)
    first, second = np.array([np.append(values, [0, 0])[:2] for _, values in ranked(ends)]).clip(min=_TINY).T
    closeness = (1 + np.log(first / second) / 2) ** -2
    share = np.interp(file_size / model.assignable_labels.sum(), _TEXTS_A_LABEL, _SHARE_OF_MARGIN)
    return (1 - first).clip(min=_TINY) ** (1 - share) * closeness**share


def _vectors_with_labelled(model: Model, documents: Documents) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return the vectors of `documents`, and those of the model's training documents if it has them at hand."""
    labelled = documents.take([])
    corpus = model.training_corpus
    if corpus is not None and len(corpus.train):
        sample = np.random.default_rng(0).permutation(len(corpus.train))[:_MOST_LABELLED]
        labelled = corpus.train.documents.take(sample)
    vectors = unit_vectors(Documents.join([documents, labelled]))
    return vectors[: len(documents)], vectors[len(documents) :]


def _share_unlike_kept(model: Model, documents: Documents) -> np.ndarray | float:
    """Return how much of each document its nearest training document leaves open, in a run with only their vectors.

    Those vectors are in the run's own vocabulary. For any other run it is 1.
    """
    space = TermSpace.of(model.agent.encoder)
    if model.training_corpus is not None or space is None or space.training is None:
        return 1.0
    vectors = sparse.csr_array(in_parts(space.vectors, documents, "reading"))
    # `space.compare` may miss the nearest in a large training set.
    return (1 - nearest(vectors, space.training.points.vectors, 1).cosines[:, 0] ** 2).clip(min=_TINY**2)


# Greedy selection


def choose_batch(vectors: sparse.csr_array, doubts: np.ndarray, labelled: sparse.csr_array, count: int) -> np.ndarray:
    """Return the rows of `count` candidates, best first.

    Args:
        vectors: The candidates' unit vectors.
        doubts: `(N,)`, above 0.
        labelled: The unit vectors of the documents that have labels.
    """
    if not count:
        return np.zeros(0, np.int64)
    part_count = 1 if len(doubts) <= _PART_SIZE else math.ceil(count / _PICKS_A_PART)
    # Of too many candidates, a sample is taken in proportion to their doubts (the Gumbel trick).
    merits = np.log(doubts) + np.random.default_rng(0).gumbel(size=len(doubts))
    sample = np.argsort(-merits, kind="stable")[: part_count * _PART_SIZE]

    chosen = np.empty(count, np.int64)
    # The parts take turns in the result. Each gives its share, knowing what the earlier ones gave.
    for part in range(part_count):
        rows = sample[part::part_count]
        share = len(chosen[part::part_count])
        covariance = _covariance_given(vectors[rows], labelled)
        own_doubts = torch.as_tensor(doubts[rows]).float()
        stands_for = float(doubts.sum() / doubts[rows].sum())
        chosen[part::part_count] = rows[_choose_greedily(covariance, own_doubts, share, stands_for)]
        labelled = sparse.vstack([labelled, vectors[chosen[part::part_count]]], format="csr")
    return chosen


def _covariance_given(vectors: sparse.csr_array, labelled: sparse.csr_array) -> Tensor:
    """Return the `(N, N)` covariance of a Gaussian process over the candidates, once it has seen the labelled ones."""
    covariance = _kernel(vectors, vectors)
    covariance.diagonal().fill_(1)  # Also for a text that shares no term with any other
    if labelled.shape[0] > _MOST_COMPARED:
        cosines = nearest(labelled, vectors, 1).cosines[:, 0]
        labelled = labelled[np.argsort(-cosines, kind="stable")[:_MOST_COMPARED]]
    if not labelled.shape[0]:
        return covariance
    among_labelled = _kernel(labelled, labelled)
    among_labelled.diagonal().add_(_NOISE)
    explained = torch.linalg.solve_triangular(
        torch.linalg.cholesky(among_labelled), _kernel(labelled, vectors), upper=False
    )
    return covariance.addmm_(explained.T, explained, alpha=-1)


def _kernel(vectors: sparse.csr_array, others: sparse.csr_array) -> Tensor:
    cosines = torch.as_tensor(dense_product(vectors, others.T.tocsr()))
    return cosines.addcmul_(cosines, cosines).mul_(0.5)


def _choose_greedily(covariance: Tensor, doubts: Tensor, count: int, stands_for: float = 1.0) -> list[int]:
    """Return `count` candidates, each the one that removes the most doubt after those before it.

    A candidate's doubt is taken to fall with its variance. A label removes all of its own row's, and the share of each
    other row's that it explains (as in A-optimal design). In a sample, each other row `stands_for` so many.
    """
    variances = covariance.diagonal().clone()
    weights = doubts / variances.clamp(min=1e-3)
    spill = covariance.square() @ weights
    steps = torch.zeros(count, len(doubts))  # The covariance is now the first one less `steps.T @ steps`
    chosen: list[int] = []
    for number in range(count):
        own = weights * variances
        gains = own + stands_for * (spill - own * variances) / (variances + _NOISE)
        gains[chosen] = -torch.inf
        row = int(gains.argmax())
        chosen.append(row)

        earlier = steps[:number]
        step = (covariance[row] - earlier[:, row] @ earlier) / (variances[row] + _NOISE).sqrt()
        weighted = step * weights
        spill += step * (step * (step @ weighted) - 2 * (covariance @ weighted - (earlier @ weighted) @ earlier))
        variances -= step.square()
        steps[number] = step
    return chosen
