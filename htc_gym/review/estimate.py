"""What a delivered file is worth: the share of its rows that are exactly right, with an interval.

A person's rows count as right. The model's are judged by its scores, which a random sample corrects, as in
prediction-powered inference (Angelopoulos et al. 2023). Shapes use N for documents and L for labels.
"""

import math
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from htc_gym.corpus import SPLITS, Corpus, Documents, Split
from htc_gym.metrics import are_right_at
from htc_gym.model.model import Model
from htc_gym.model.record import LLM, MODEL, PERSON, Origin, positions_of
from htc_gym.model.scope import are_blank
from htc_gym.model.shift import Profile
from htc_gym.model.validation import Validation, agree, confidences
from htc_gym.review.progress import Progress
from htc_gym.sparse.rows import stored
from htc_gym.training.retrain import require_corpus
from htc_gym.utils.errors import InputError

USUAL_TARGET = 0.95
_FEWEST_SAMPLED = 20
# A language model is asked only about the unsure ones among those.
_FEWEST_SAMPLED_WITH_LLM = 10
# A file's own sample of this size needs no help from other documents.
_ENOUGH_SAMPLED = 150
# Of fewer rows that the file came with, a comparison would not show that they are its easy ones.
_FEWEST_COMPARABLE = 100

# The posterior of the logistic curve from a score to being right is worked out on a grid.
_SCORE_LOGITS = np.linspace(-4, 6, 51)
_SHIFTS = np.linspace(-8, 8, 161)
_SLOPES = np.linspace(0, 2.5, 26)
_SHIFT_PRIOR = (0.0, 2.5)  # A mean and a standard deviation
_SLOPE_PRIOR = (1.0, 0.4)
_BANDWIDTH = 0.5  # Counts by score are smoothed over so many logits
_DRAWS = 4000


class _Answers(NamedTuple):
    """The model's own answers for the distinct texts of a file whose labels are not known."""

    documents: Documents
    scores: sparse.csr_array  # (N, L), with an entry for each label placed
    copies: np.ndarray  # (N,): the rows that each has
    is_skipped: np.ndarray  # Bool (N,): whether it was drawn at random, and left without labels


class _Evidence(NamedTuple):
    """Labelled documents with held-out answers."""

    sample: Validation  # A fair sample of the whole file, or of documents like it
    picked: Validation  # The file's other labelled documents


class _Judged(NamedTuple):
    """Labels whose truth is known."""

    scores: sparse.csr_array  # (N, L), with an entry for each label placed
    gold: sparse.csr_array

    @property
    def size(self) -> int:
        return self.gold.shape[0]


class _Group(NamedTuple):
    """The answers that come about in one way, by the model alone or with a language model, and the evidence on that."""

    answers: _Answers
    could_be: np.ndarray  # Bool (N,): the texts that the sample stands for
    is_member: np.ndarray  # Bool (N,): those of them that are answered in this way
    sample: _Judged
    picked: _Judged


class _RightRows(NamedTuple):
    """How many rows of some answers are right, with a 95% interval."""

    expected: float
    low: int
    high: int
    probabilities: np.ndarray  # (N,): that of each distinct text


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
    if isinstance(target, bool) or not isinstance(target, Real) or not 0 < target <= 1:
        raise InputError(f"the target is a share above 0 and up to 1, such as 0.95, and not {target!r}")
    corpus = require_corpus(model, "An estimate")
    if is_given is None:
        is_given = np.zeros(len(documents), bool)
    is_empty = are_blank(documents) & ~is_given
    if is_empty.all():
        raise InputError("there is nothing to estimate: no row has a text")
    size = int((~is_empty).sum())

    # 1. Set aside the rows that people have labelled, and those whose labels the training file has.
    rest = documents.take(np.flatnonzero(~is_empty & ~is_given))
    scores = model.scores(model.answers(rest, record=model.record))
    given = scores
    if model.llm is not None:
        given = model.llm.with_given(rest, scores)
        scores = model.llm.with_own(rest, scores)
    sources = model.sources_of(rest, given)
    by_model = np.flatnonzero(sources != PERSON)
    known_rows, known_gold = _known_gold(model, corpus, rest.take(by_model))
    known_labels = stored(given[by_model[known_rows]])

    # 2. Judge the others by the evidence, at each level. Without any, all that is known is that some may be right.
    progress = Progress(model, documents)
    answers = _distinct_answers(rest, scores, np.delete(by_model, known_rows), documents.take(progress.skipped_rows))
    groups = _groups(model, progress, documents, answers) if len(answers.copies) else None
    can_tell = groups is not None or not len(answers.copies)
    right = _RightRows(0, 0, answers.copies.sum(), np.zeros(0))
    levels: list[dict[str, Any]] = []
    for level in range(1, model.taxonomy.depth + 1):
        sure = size - len(by_model) + are_right_at(known_labels, known_gold, model.taxonomy, level).sum()
        if groups is not None:
            parts = [_right_rows(model, group, level) for group in groups]
            # The groups' errors come from the same sample, so their intervals add up.
            right = _RightRows(*map(sum, zip(*parts, strict=True)))
        accuracy, low, high = (float(sure + count) / size for count in right[:3])
        levels.append({"level": level, "accuracy": accuracy if can_tell else None, "low": low, "high": high})
    if can_tell:
        # A row that is right at one level is right at those above, which separate curves need not show.
        for deeper, higher in pairwise(reversed(levels)):
            higher |= {key: max(higher[key], deeper[key]) for key in ("accuracy", "low", "high")}

    # 3. Count the labels that are still needed.
    more_labels = None
    if can_tell:
        mistakes = (1 - right.probabilities) * answers.copies
        # Of the rows that the training file has, people mend the wrong ones at best, and any at worst.
        is_wrong = ~are_right_at(known_labels, known_gold, model.taxonomy, model.taxonomy.depth)
        at_best = np.append(mistakes, is_wrong)
        at_worst = np.append(mistakes, np.full(len(is_wrong), is_wrong.sum() / max(len(is_wrong), 1)))
        # The fewest are for a file at the top of its interval and a model that learns fast, the most for the reverse.
        more_labels = [
            _labels_to_mend(progress, at_best, (1 - target) / max(1 - high, 1e-9), len(corpus.train)),
            _labels_to_mend(progress, at_worst, (1 - target) / max(1 - low, 1e-9), None),
        ]
    return {
        "accuracy": levels[-1]["accuracy"],
        "low": low,
        "high": high,
        "documents": size,
        "by_person": size - len(by_model),
        "by_llm": int((sources == LLM).sum()),
        "by_model": int((sources == MODEL).sum()),
        "empty": int(is_empty.sum()),
        "levels": levels,
        "held_out": 0 if groups is None else groups[0].sample.size,
        "missing_labels": 0 if can_tell else _labels_until_sampled(progress),
        "target": float(target),
        "more_labels": more_labels,
    }


def _known_gold(model: Model, corpus: Corpus, documents: Documents) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the rows that the run's training file has, and their gold. Other gold may be partly a guess."""
    labelled = Split.join([corpus.split(name) for name in SPLITS])
    labelled = labelled.take(np.flatnonzero(model.record.origins_of(labelled.documents) == Origin.TRAINING_FILE))
    keys, first_rows = np.unique(labelled.documents.hashes(), return_index=True)
    rows = np.flatnonzero(np.isin(documents.hashes(), keys))
    return rows, labelled.gold[first_rows[keys.searchsorted(documents.hashes()[rows])]]


def _distinct_answers(documents: Documents, scores: sparse.csr_array, rows: np.ndarray, skipped: Documents) -> _Answers:
    keys, first, copies = np.unique(documents.hashes()[rows], return_index=True, return_counts=True)
    return _Answers(documents.take(rows[first]), scores[rows[first]], copies, np.isin(keys, skipped.hashes()))


def _groups(model: Model, progress: Progress, documents: Documents, answers: _Answers) -> list[_Group] | None:
    """Divide the answers by how they come about. Return None if there is too little evidence on some of them."""
    evidence = _evidence(model, progress, documents, answers)
    if evidence is None:
        return None
    everyone = np.ones(len(answers.copies), bool)
    alone = _Group(answers, everyone, everyone, *(_Judged(model.scores(e.logits), e.split.gold) for e in evidence))
    llm = model.llm
    if llm is None:
        return [alone]
    is_combined = np.isin(np.arange(len(everyone)), llm.find_used(answers.documents)[0])
    if not is_combined.any():
        return [alone]

    judged = []
    for labelled in evidence:
        rows, positions = positions_of(labelled.hashes, llm.answers.keys)
        judged.append(_Judged(llm.given[positions], labelled.split.gold[rows]))
    if not llm.verdict.is_trusted or judged[0].size < _FEWEST_SAMPLED_WITH_LLM:
        return None
    combined = answers._replace(scores=llm.with_given(answers.documents, answers.scores))
    return [alone._replace(is_member=~is_combined), _Group(combined, is_combined, is_combined, *judged)]


def _evidence(model: Model, progress: Progress, documents: Documents, answers: _Answers) -> _Evidence | None:
    """Return the labelled documents to judge the answers by, or None if too few are fit for that."""
    answered = model.answered
    sample = progress.sample or answered.take(np.arange(0))
    if sample.size < _ENOUGH_SAMPLED:
        sample = sample.plus(_alike_held_out(model, sample, documents, answers))
    _, distinct = np.unique(sample.hashes, return_index=True)
    if len(distinct) < _FEWEST_SAMPLED:
        return None
    is_picked = np.isin(answered.hashes, documents.hashes()) & ~np.isin(answered.hashes, sample.hashes)
    return _Evidence(sample.take(distinct), answered.take(np.flatnonzero(is_picked)))


def _alike_held_out(model: Model, own: Validation, documents: Documents, answers: _Answers) -> Validation:
    """Return the run's held-out documents beyond the file's `own` sample, or none if the file is unlike them."""
    others = model.validation
    is_in_file = np.isin(others.hashes, documents.hashes())
    # A batch from this very file may have been chosen by what the model got wrong, which no comparison would show.
    is_comparable = is_in_file & (model.record.origins_of(others.split.documents) == Origin.TRAINING_FILE)
    is_comparable &= is_comparable.sum() >= _FEWEST_COMPARABLE
    rows = np.flatnonzero((~is_in_file | is_comparable) & ~np.isin(others.hashes, own.hashes))
    others = others.take(rows)

    of_file = _profile(model, answers.documents, answers.scores)
    of_others = _profile(model, others.split.documents, model.scores(others.logits))
    are_alike = not of_file.how_unlike(of_others, either_way=bool(is_in_file[rows].any()))
    if own.size >= _FEWEST_SAMPLED:
        are_alike &= agree(own.are_right(model.taxonomy), others.are_right(model.taxonomy))
    return others if are_alike else others.take(np.arange(0))


def _profile(model: Model, documents: Documents, scores: sparse.csr_array) -> Profile:
    return Profile.of(documents, confidences(scores, model.taxonomy, model.assignable_labels))


def _right_rows(model: Model, group: _Group, level: int) -> _RightRows:
    """Estimate how many rows of the group are right down to a level. The other texts get a probability of 0."""

    def bins_of(scores: sparse.csr_array) -> np.ndarray:
        logits = special.logit(confidences(scores, model.taxonomy, model.assignable_labels, level))
        return np.abs(logits.clip(_SCORE_LOGITS[0], _SCORE_LOGITS[-1])[:, None] - _SCORE_LOGITS).argmin(axis=1)

    def outcomes(labelled: _Judged) -> np.ndarray:
        own_bins = bins_of(labelled.scores)
        is_right = are_right_at(stored(labelled.scores), labelled.gold, model.taxonomy, level)
        return np.stack([_by_bin(own_bins, is_right), _by_bin(own_bins, ~is_right)])

    answers = group.answers
    bins = bins_of(answers.scores)
    copies = answers.copies * group.is_member
    rng = np.random.default_rng(0)
    curves = _plausible_curves(outcomes(group.sample), outcomes(group.picked), _by_bin(bins[group.could_be]), rng)

    # Even with the curve known, each text is right or wrong by chance, and all its copies with it.
    expected = curves @ _by_bin(bins, copies)
    totals = rng.normal(expected, np.sqrt(curves * (1 - curves) @ _by_bin(bins, copies**2.0)))
    low, high = np.quantile(totals, [0.025, 0.975])
    probabilities = curves.mean(axis=0)[bins] * group.is_member
    # People skip the hardest rows. So the low end allows that the model is wrong on that whole share of the file.
    is_skipped = answers.is_skipped & group.could_be
    low -= copies.sum() * curves.mean(axis=0)[bins[is_skipped]].sum() / (group.sample.size + is_skipped.sum())
    return _RightRows(expected.mean(), max(math.floor(low), 0), min(math.ceil(high), copies.sum()), probabilities)


def _by_bin(bins: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    return np.bincount(bins, weights, len(_SCORE_LOGITS))


def _plausible_curves(
    sample: np.ndarray, picked: np.ndarray, open_texts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return `(draws, bins)` probabilities that an open text is right, by Bayesian logistic regression on its score.

    Picked rows are wrong more often than open ones, even at the same score, and the sample stands for both kinds. The
    share and the outcomes of the picked ones are known, so that part of the sample is accounted for.

    Args:
        sample: `(2, bins)`: how many of the random sample are right, and how many wrong, at each score.
        picked: The same of the other labelled rows.
        open_texts: `(bins,)`: how many of the texts without labels have each score.
    """
    shifts, slopes = (grid.ravel() for grid in np.meshgrid(_SHIFTS, _SLOPES))
    curves = special.expit(shifts[:, None] + slopes[:, None] * _SCORE_LOGITS)
    smoothing = np.exp(-np.square((_SCORE_LOGITS[:, None] - _SCORE_LOGITS) / _BANDWIDTH) / 2) + 1e-9
    right = curves * (smoothing @ open_texts) + smoothing @ picked[0]
    in_sample = (right / (smoothing @ (open_texts + picked.sum(axis=0)))).clip(1e-6, 1 - 1e-6)

    log_posterior = np.log(in_sample) @ sample[0] + np.log1p(-in_sample) @ sample[1]
    for values, (mean, deviation) in ((shifts, _SHIFT_PRIOR), (slopes, _SLOPE_PRIOR)):
        log_posterior -= np.square((values - mean) / deviation) / 2
    return curves[rng.choice(len(curves), _DRAWS, p=special.softmax(log_posterior))]


def _labels_until_sampled(progress: Progress) -> int:
    """Return how many rows from `pick` must be labelled before there is an estimate."""
    left = len(progress.open_rows)
    missing = _FEWEST_SAMPLED - progress.sample_size
    if missing <= 0:  # The sample has too few rows that the language model has answered.
        missing = _FEWEST_SAMPLED_WITH_LLM
    return next((count for count in range(1, left) if progress.random_quota(count) >= missing), left)


def _labels_to_mend(progress: Progress, mistakes: np.ndarray, share_allowed: float, learned: int | None) -> int:
    """Return about how many more labels bring the wrong rows down to a share of what they are.

    Args:
        mistakes: `(N,)`: the wrong rows to expect of each text without labels.
        learned: How many documents the model has learned from. None counts on no more learning.
    """
    if share_allowed >= 1:
        return 0
    counts = np.arange(len(mistakes) + 1)
    drawn = np.array([progress.random_quota(count) for count in counts.tolist()])
    # The picked rows are the likeliest mistakes, and the drawn ones take their share of the rest.
    picked = counts - drawn
    left = mistakes.sum() - np.append(0, np.sort(mistakes)[::-1].cumsum())[picked]
    left *= 1 - drawn / (len(mistakes) - picked).clip(min=1)
    if learned is not None:
        # At best, the mistakes also fall in inverse proportion to the number of labels.
        left *= (1 + learned) / (1 + learned + counts)
    return int(np.argmax(left <= share_allowed * mistakes.sum() + 1e-6))
