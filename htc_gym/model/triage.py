"""Predictions that say which documents can go out unchecked, and which a person should see."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field, field_validator, model_validator
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.io.export.predictions import plain_predictions
from htc_gym.model.assignable import with_implied
from htc_gym.model.backoff import BackoffOrder
from htc_gym.model.corrections import Corrections
from htc_gym.model.grounds import EMPTY, UNPROMISED, UNSURE, TriageContext
from htc_gym.model.model import Model
from htc_gym.model.ranking import DECIMALS, Ranker, rounded
from htc_gym.model.ranking_metrics import Ranking
from htc_gym.model.reasons import reasons_for
from htc_gym.model.scope import are_blank, are_vague
from htc_gym.model.thresholds import PrecisionThresholds
from htc_gym.taxonomy import indicator
from htc_gym.utils.arrays import chunks
from htc_gym.utils.validation import Settings

Prediction = dict[str, Any]
"""One line of `htc-gym predict`."""

_LARGEST_BATCH = 4096


class PredictOptions(Settings):
    """What a prediction is to hold besides the model's own choice of labels, or in place of it."""

    top_k: int | None = Field(default=None, ge=1, description="Add this many likeliest labels, as `top`.")
    threshold: float | None = Field(default=None, gt=0, le=1, description="Give every label with at least this score.")
    precision: float | None = Field(default=None, gt=0, lt=1, description="Keep the deepest labels this often right.")
    why: bool = Field(default=False, description="Add the weightiest words and the nearest labelled documents.")

    @field_validator("top_k", "threshold", "precision", mode="before")
    @classmethod
    def _is_a_number(cls, given: Any) -> Any:
        if isinstance(given, bool):
            raise ValueError(f"top_k, threshold and precision take a number, not {given}")
        return given

    @model_validator(mode="after")
    def _has_one_cut(self) -> Self:
        if self.threshold is not None and self.precision is not None:
            raise ValueError("give either threshold or precision: a promised precision sets its own threshold")
        return self


_PLAIN = PredictOptions()


class Verdicts(NamedTuple):
    """The labels of N documents, and why each needs review."""

    scores: sparse.csr_array  # (N, L), with an entry for each label given, even if that is 0
    reasons: np.ndarray  # (N,) objects: "" for a document that needs none

    @property
    def labels(self) -> sparse.csr_array:
        scores = self.scores
        return sparse.csr_array((np.ones(scores.nnz, bool), scores.indices, scores.indptr), scores.shape)


class Triage:
    """A batch of documents with their scores, which can be sorted by any number of promises."""

    def __init__(self, model: Model, documents: Documents, scores: sparse.csr_array, corrections: Corrections) -> None:
        self._scores, self._grounds, self._taxonomy = scores, TriageContext.of(model), model.taxonomy
        self._documents = documents
        self._likeness = self._grounds.likeness(documents)
        self.out_of_scope = self._grounds.out_of_scope(documents, self._likeness)
        rows, places = corrections.find(documents)
        self._settled = np.zeros(len(documents), bool)
        self._settled[rows] = corrections.complete[places]
        self._confirmed = {
            row: corrections.yes[[place]].indices for row, place in zip(rows.tolist(), places, strict=True)
        }

    def as_they_are(self, drop_empty: bool = False) -> Verdicts:
        """Keep the labels. With no promise behind them, every document needs review unless a person has settled it."""
        scores = self._scores
        rows = np.arange(scores.shape[0]).repeat(np.diff(scores.indptr))
        keep = (self.out_of_scope != EMPTY)[rows] | self._are_confirmed(rows, scores.indices) | (not drop_empty)
        found = self._verdicts(rows[keep], scores.indices[keep], np.ones(scores.shape[0], bool))
        found.reasons[(found.reasons == "") & ~self._settled] = UNPROMISED
        return found

    def promising(self, cuts: PrecisionThresholds) -> Verdicts:
        """Back off as far as `cuts` say, and flag every document that loses a label, is not sure enough or is vague."""
        ladders = BackoffOrder.of(with_implied(self._scores, self._grounds.implying), self._taxonomy)
        rows, (kept,) = ladders.rows, ladders.kept([cuts.caution])
        keep = np.arange(len(rows)) - ladders.starts[rows] < (kept * (self.out_of_scope == ""))[rows]
        keep |= (confirmed := self._are_confirmed(rows, ladders.labels))
        doubtful = ~keep | (~confirmed & (ladders.probabilities < cuts.least_filed))
        is_sure = np.bincount(rows[doubtful], minlength=len(kept)) == 0
        found = self._verdicts(rows[keep], ladders.labels[keep], is_sure)
        # A document whose labels a person has all confirmed does not rest on its words.
        is_guessed = np.bincount(rows[~confirmed], minlength=len(kept)) > 0
        filed = np.flatnonzero((found.reasons == "") & is_guessed & ~self._settled)
        if len(filed):
            found.reasons[filed[self._are_vague(filed, found)]] = UNSURE
        return found

    def _are_vague(self, rows: np.ndarray, verdicts: Verdicts) -> np.ndarray:
        deepest = verdicts.scores[rows] * self._taxonomy.deepest(verdicts.labels[rows])
        likeness = None if self._likeness is None else self._likeness.take(rows)
        return are_vague(self._grounds.space, self._documents.take(rows), likeness, deepest)

    def _are_confirmed(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return whether a person has said that each label applies to its row. `rows` ascend."""
        found = np.zeros(len(rows), bool)
        for row, confirmed in self._confirmed.items():
            part = slice(*np.searchsorted(rows, [row, row + 1]))
            found[part] = np.isin(labels[part], confirmed)
        return found

    def _verdicts(self, rows: np.ndarray, labels: np.ndarray, is_sure: np.ndarray) -> Verdicts:
        order, starts = np.lexsort((labels, rows)), np.searchsorted(rows, np.arange(len(is_sure) + 1))
        scores = self._scores[rows, labels] if len(rows) else np.zeros(0)
        given = sparse.csr_array((scores[order], labels[order], starts), self._scores.shape)
        found = Verdicts(given, self.out_of_scope.copy())
        stops_short = self._taxonomy.deepest(found.labels) @ ~self._grounds.filing
        found.reasons[(found.reasons == "") & (~is_sure | stops_short | (np.diff(starts) == 0))] = UNSURE
        found.reasons[self._settled] = ""
        return found


def check_options(model: Model, options: PredictOptions) -> None:
    """Raise `CannotPromise` if the options ask for a precision that this model cannot promise."""
    if options.precision is not None:
        TriageContext.of(model).cuts(options.precision)


def predictions(
    model: Model, documents: Documents, options: PredictOptions, always_flag: bool = False
) -> Iterator[Prediction]:
    """Return the objects that `htc-gym predict` prints, one for each document, in order.

    Args:
        always_flag: Whether to add `review` even with no precision or threshold. That changes no label.

    Raises:
        CannotPromise: At once, and not only when the first prediction is taken.
    """
    check_options(model, options)
    if options == _PLAIN and not always_flag:
        return plain_predictions(documents, model.predict(documents))
    ranker, size = _ranker(model, options), _LARGEST_BATCH
    if ranker and ranker.ranks_all:
        size = min(size, ranker.documents_per_batch)
    parts = (documents.take(rows) for rows in chunks(np.arange(len(documents)), size) if len(rows))
    return (prediction for part in parts for prediction in _predict_batch(model, part, options, always_flag, ranker))


def _ranker(model: Model, options: PredictOptions) -> Ranker | None:
    if options.threshold and options.threshold <= model.calibration.least:
        return model.ranker()  # Even the labels off a shortlist may pass.
    return (
        model.ranker(TriageContext.of(model).filing, options.top_k or 1) if options.top_k or options.threshold else None
    )


def _predict_batch(
    model: Model, documents: Documents, options: PredictOptions, flag: bool, ranker: Ranker | None
) -> Iterator[Prediction]:
    ranked: list[tuple[np.ndarray, np.ndarray]] = []  # Each document's labels, ascending, and their chances

    def keep(rows: np.ndarray, ranking: Ranking) -> None:
        ranked.extend(map(ranking.row, range(len(rows))))

    scores = model.placed_scores(documents, (ranker, keep) if ranker else None)
    if options.threshold:
        scores = _at_least(ranked, options.threshold, len(model.taxonomy))

    verdicts, grounds = Verdicts(scores, np.zeros(0)), TriageContext.of(model)
    if flag := flag or bool(options.precision or options.threshold):
        triage = Triage(model, documents, scores, model.corrections)
        if options.precision:
            verdicts = triage.promising(grounds.cuts(options.precision))
        else:
            verdicts = triage.as_they_are(drop_empty=bool(options.threshold))

    is_blank = are_blank(documents)
    names, scores = model.taxonomy.labels, verdicts.scores
    for row, (start, end) in enumerate(pairwise(scores.indptr.tolist())):
        labels, top = scores.indices[start:end].tolist(), list[int]()
        given = dict(zip([names[label] for label in labels], scores.data[start:end].tolist(), strict=True))
        found: Prediction = {"id": documents.ids[row], "labels": list(given), "scores": given}
        if flag:
            reason = verdicts.reasons[row]
            found |= {"review": True, "review_reason": reason} if reason else {"review": False}
        if options.top_k:
            top, probabilities = _likeliest(*ranked[row], grounds.filing, options.top_k)
            if is_blank[row] and not labels:
                top, probabilities = [], []
            found["top"] = [names[label] for label in top]
            found["top_scores"] = dict(zip(found["top"], probabilities, strict=True))
        if options.why:
            lowest = model.taxonomy.deepest(indicator([labels], len(names))).indices.tolist()
            found["why"] = reasons_for(model, documents.take([row]), list(dict.fromkeys([*sorted(lowest), *top])))
        yield found


def _at_least(ranked: list[tuple[np.ndarray, np.ndarray]], threshold: float, width: int) -> sparse.csr_array:
    """Return the `(N, L)` scores that reach the threshold."""
    passed = [
        (labels[kept], probabilities[kept])
        for labels, probabilities in ranked
        for kept in [rounded(probabilities) >= threshold]
    ]
    labels, probabilities = map(np.concatenate, zip(*passed, strict=True))
    starts = np.cumsum([0, *(len(row) for row, _ in passed)])
    return sparse.csr_array((probabilities.round(DECIMALS), labels, starts), (len(ranked), width))


def _likeliest(labels: np.ndarray, probabilities: np.ndarray, allowed: np.ndarray, count: int) -> tuple[list, list]:
    """Return the `count` likeliest of the allowed labels, and their scores. Equals keep the taxonomy's order."""
    places = np.flatnonzero(allowed[labels])
    if len(places) > count:
        places = places[probabilities[places] >= np.partition(probabilities[places], -count)[-count]]
    places = places[np.argsort(-probabilities[places], kind="stable")[:count]]
    return labels[places].tolist(), probabilities[places].round(DECIMALS).tolist()
