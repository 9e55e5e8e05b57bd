"""What a delivered file is worth: the share of its rows that are exactly right, with an interval.

A person's rows count as right. The model's are judged by its scores, which a random sample corrects, as in
prediction-powered inference (Angelopoulos et al. 2023). Shapes use N for documents and L for labels.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from htc_gym.corpus import SPLITS, Documents, Split
from htc_gym.metrics import are_right_at
from htc_gym.model.model import Model
from htc_gym.model.record import PERSON, Origin
from htc_gym.model.scope import are_blank
from htc_gym.model.shift import Profile
from htc_gym.model.validation import Validation, agree, confidences
from htc_gym.review.progress import Progress
from htc_gym.sparse.rows import with_values
from htc_gym.training.retrain import require_corpus
from htc_gym.utils.errors import InputError

USUAL_TARGET = 0.95
_FEWEST_SAMPLED = 20
# A file's own sample of this size needs no help from other documents.
_ENOUGH_SAMPLED = 150

# The posterior of the logistic curve from a score to being right is worked out on a grid.
_SCORE_LOGITS = np.linspace(-4, 6, 51)
_SHIFTS = np.linspace(-8, 8, 161)
_SLOPES = np.linspace(0, 2.5, 26)
_SHIFT_PRIOR = (0.0, 2.5)  # A mean and a standard deviation
_SLOPE_PRIOR = (0.9, 0.4)
_DRAWS = 4000
# Learning is taken to cut the model's mistakes by at most this power of the number of labels.
_FASTEST_LEARNING = 1.0


class _Answers(NamedTuple):
    """The model's own answers for the distinct texts of a file whose labels are not known."""

    documents: Documents
    scores: sparse.csr_array  # (N, L), with an entry for each label placed
    copies: np.ndarray  # (N,): the rows that each has
    is_skipped: np.ndarray  # Bool (N,): whether it was drawn at random, and left without labels


def estimate_file(
    model: Model, documents: Documents, target: float = USUAL_TARGET, is_given: np.ndarray | None = None
) -> dict[str, Any]:
    """Estimate the share of the rows that `predict` gets exactly right. docs/estimating.md lists the keys.

    Args:
        target: The accuracy for which to count the labels that are still needed.
        is_given: Bool `(N,)`: the rows whose labels the user's own sheet has.

    Raises:
        InputError: If the target is no share, no row has a text, or the run does not have its documents.
    """
    if isinstance(target, bool) or not isinstance(target, int | float) or not 0 < target <= 1:
        raise InputError(f"the target is a share above 0 and up to 1, such as 0.95, and not {target!r}")
    require_corpus(model, "An estimate")
    if is_given is None:
        is_given = np.zeros(len(documents), bool)
    is_empty = are_blank(documents) & ~is_given
    if is_empty.all():
        raise InputError("there is nothing to estimate: no row has a text")
    size = int((~is_empty).sum())

    rest = documents.take(np.flatnonzero(~is_empty & ~is_given))
    scores = model.scores(model.answers(rest, record=model.record))
    by_model = np.flatnonzero(model.record.sources_of(rest, scores) != PERSON)
    known_rows, known_gold = _known_gold(model, rest.take(by_model))
    known_labels = _labels(scores[by_model[known_rows]])
    progress = Progress(model, documents)
    answers = _distinct_answers(rest, scores, np.delete(by_model, known_rows), documents.take(progress.skipped_rows))
    evidence = _evidence(model, progress, documents, answers) if len(answers.copies) else None

    levels = []
    for level in range(1, model.taxonomy.depth + 1):
        sure = size - len(by_model) + are_right_at(known_labels, known_gold, model.taxonomy, level).sum()
        counts, probabilities = _right_counts(model, answers, evidence, level)
        accuracy, low, high = (None if count is None else float(sure + count) / size for count in counts)
        levels.append({"level": level, "accuracy": accuracy, "low": low, "high": high})

    whole = levels[-1]
    is_unknown = whole["accuracy"] is None
    needed = None
    if not is_unknown:
        shortfall = (target - whole["accuracy"]) * size
        needed = _labels_needed(progress, answers, probabilities, shortfall, model.data_info.documents["train"])
    return {
        "accuracy": whole["accuracy"],
        "low": whole["low"],
        "high": whole["high"],
        "documents": size,
        "by_person": size - len(by_model),
        "by_model": len(by_model),
        "empty": int(is_empty.sum()),
        "levels": levels,
        "held_out": 0 if evidence is None else evidence.size,
        "missing_labels": _labels_until_sampled(progress) if is_unknown else 0,
        "target": target,
        "more_labels": needed,
    }


def _labels(scores: sparse.csr_array) -> sparse.csr_array:
    return with_values(scores, np.ones(scores.nnz, bool))


def _known_gold(model: Model, documents: Documents) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the rows that the run's training file has, and their gold. Any guesses in other gold are left out."""
    corpus = require_corpus(model, "An estimate")
    labelled = Split.join([corpus.split(name) for name in SPLITS])
    labelled = labelled.take(np.flatnonzero(model.record.origins_of(labelled.documents) == Origin.TRAINING_FILE))
    keys, first_rows = np.unique(labelled.documents.hashes(), return_index=True)
    rows = np.flatnonzero(np.isin(documents.hashes(), keys))
    return rows, labelled.gold[first_rows[keys.searchsorted(documents.hashes()[rows])]]


def _distinct_answers(documents: Documents, scores: sparse.csr_array, rows: np.ndarray, skipped: Documents) -> _Answers:
    keys, first, copies = np.unique(documents.hashes()[rows], return_index=True, return_counts=True)
    return _Answers(documents.take(rows[first]), scores[rows[first]], copies, np.isin(keys, skipped.hashes()))


def _evidence(model: Model, progress: Progress, documents: Documents, answers: _Answers) -> Validation | None:
    """Return the labelled documents to judge the answers by, or None if too few are fit for that.

    The file's own random rows come first. The run's other held-out documents help if the file is like them.
    """
    own = progress.sample or Validation.of_none(model.validation.split)
    if own.size >= _ENOUGH_SAMPLED:
        return own
    others = model.validation
    hashes = others.split.documents.hashes()
    is_in_file = np.isin(hashes, documents.hashes())
    # A batch from this very file may have been chosen by what the model got wrong, which no comparison would show.
    is_from_training = model.record.origins_of(others.split.documents) == Origin.TRAINING_FILE
    rows = np.flatnonzero((~is_in_file | is_from_training) & ~np.isin(hashes, own.split.documents.hashes()))
    others = others.take(rows)

    of_file = _profile(model, answers.documents, answers.scores)
    of_others = _profile(model, others.split.documents, model.scores(others.logits))
    are_alike = not of_file.how_unlike(of_others, either_way=bool(is_in_file[rows].any()))
    if own.size >= _FEWEST_SAMPLED:
        are_alike &= agree(own.are_right(model.taxonomy), others.are_right(model.taxonomy))
    evidence = own.plus(others) if are_alike else own
    return evidence if evidence.size >= _FEWEST_SAMPLED else None


def _profile(model: Model, documents: Documents, scores: sparse.csr_array) -> Profile:
    return Profile.of(documents, confidences(scores, model.taxonomy, model.assignable_labels))


def _right_counts(
    model: Model, answers: _Answers, evidence: Validation | None, level: int
) -> tuple[tuple[float | None, float, float], np.ndarray]:
    """Return how many rows of the answers are right down to a level, with the bounds, and each text's probability."""
    copies = answers.copies
    if not len(copies):
        return (0, 0, 0), np.zeros(0)
    if evidence is None:
        return (None, 0, copies.sum()), np.zeros(len(copies))

    def bins_of(scores: sparse.csr_array) -> np.ndarray:
        logits = special.logit(confidences(scores, model.taxonomy, model.assignable_labels, level))
        return np.abs(logits.clip(-99, 99)[:, None] - _SCORE_LOGITS).argmin(axis=1)

    bins = bins_of(answers.scores)
    sample_bins = bins_of(model.scores(evidence.logits))
    is_right = are_right_at(evidence.predicted, evidence.split.gold, model.taxonomy, level)
    _, distinct = np.unique(evidence.split.documents.hashes(), return_index=True)
    rng = np.random.default_rng(0)
    curves = _plausible_curves(sample_bins[distinct], is_right[distinct], rng)

    def by_bin(weights: np.ndarray) -> np.ndarray:
        return np.bincount(bins, weights, len(_SCORE_LOGITS))

    # Even with the curve known, each text is right or wrong by chance, and all its copies with it.
    expected = curves @ by_bin(copies)
    totals = rng.normal(expected, np.sqrt(curves * (1 - curves) @ by_bin(copies**2.0)))
    low, high = np.quantile(totals, [0.025, 0.975])
    probabilities = curves.mean(axis=0)[bins]
    # People skip the hardest rows. So the low end allows that the model is wrong on that whole share of the file.
    skipped = probabilities[answers.is_skipped].sum()
    low -= copies.sum() * skipped / (len(distinct) + answers.is_skipped.sum())
    return (expected.mean(), max(math.floor(low), 0), min(math.ceil(high), copies.sum())), probabilities


def _plausible_curves(bins: np.ndarray, is_right: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `(draws, bins)` probabilities of being right, from a Bayesian logistic regression on the score's logit."""
    right = np.bincount(bins, is_right, len(_SCORE_LOGITS))
    wrong = np.bincount(bins, ~is_right, len(_SCORE_LOGITS))
    shifts, slopes = (grid.ravel() for grid in np.meshgrid(_SHIFTS, _SLOPES))
    logits = shifts[:, None] + slopes[:, None] * _SCORE_LOGITS
    log_posterior = special.log_expit(logits) @ right + special.log_expit(-logits) @ wrong
    for values, (mean, deviation) in ((shifts, _SHIFT_PRIOR), (slopes, _SLOPE_PRIOR)):
        log_posterior -= np.square((values - mean) / deviation) / 2
    return special.expit(logits[rng.choice(len(logits), _DRAWS, p=special.softmax(log_posterior))])


def _labels_until_sampled(progress: Progress) -> int:
    """Return how many rows from `pick` must be labelled before there is an estimate."""
    left = len(progress.open_rows)
    missing = _FEWEST_SAMPLED - progress.sample_size
    return next((count for count in range(1, left) if progress.random_quota(count) >= missing), left)


def _labels_needed(
    progress: Progress, answers: _Answers, probabilities: np.ndarray, shortfall: float, learned: int
) -> list[int]:
    """Return about how many more labels make up for so many wrong rows: if the model learns fast, and if not at all."""
    if shortfall <= 0:
        return [0, 0]
    mistakes = np.sort((1 - probabilities) * answers.copies)[::-1]
    counts = np.arange(len(mistakes) + 1)
    drawn = np.minimum([progress.random_quota(count) for count in counts.tolist()], counts)
    # The picked rows are the likeliest mistakes, and the drawn ones take their share of the rest.
    picked = counts - drawn
    left = (mistakes.sum() - np.append(0, mistakes.cumsum())[picked]) * (
        1 - drawn / (len(mistakes) - picked).clip(min=1)
    )
    labelled = max(learned, 1)
    learning = (labelled / (labelled + counts)) ** _FASTEST_LEARNING
    allowed = max(mistakes.sum() - shortfall, 0) + 1e-9
    return [int(np.argmax(left * factor <= allowed)) for factor in (learning, 1)]
