"""Triage: deciding which documents can go out unchecked, and which a person should see."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.evidence import TermSpace
from htc_gym.model.backoff import BackoffOrder, with_implied
from htc_gym.model.llm_answers import WeighedAnswers
from htc_gym.model.options import Prediction
from htc_gym.model.record import PERSON, LabelRecord
from htc_gym.model.scope import Similarity, are_empty, are_vague
from htc_gym.model.shift import ShiftWatch
from htc_gym.model.thresholds import NONE_FILED, PrecisionThresholds, lowest_passing
from htc_gym.model.validation import confidences
from htc_gym.sparse.rows import kept, row_lengths, row_numbers, stored, values_on, with_rows
from htc_gym.taxonomy import Taxonomy, marked

# Why a document needs review.
EMPTY = "empty"
UNFAMILIAR = "unfamiliar"
UNSURE = "unsure"
UNPROMISED = "unpromised"
SHIFTED = "shifted"


class TriageContext(NamedTuple):
    """What triage needs to know of a model."""

    taxonomy: Taxonomy
    assignable: np.ndarray  # Bool (L,), from `assignable_labels`
    implying: np.ndarray  # (L,), from `implying_labels`
    space: TermSpace | None  # None if the run knows neither its training documents nor their vocabulary
    min_familiarity: float


class TriageResult(NamedTuple):
    """The labels of N documents, and why each document needs review."""

    scores: sparse.csr_array  # (N, L), with an entry for each label given, even if that is 0
    reasons: np.ndarray  # (N,) objects: "" for a document that needs none

    @property
    def labels(self) -> sparse.csr_array:
        return stored(self.scores)


class Triage:
    """A batch of documents with their scores, which can be triaged for any number of precisions.

    Attributes:
        out_of_scope: `(N,)` objects: `EMPTY`, `UNFAMILIAR`, or "" for a document that is in scope.
    """

    def __init__(
        self, context: TriageContext, documents: Documents, scores: sparse.csr_array, record: LabelRecord
    ) -> None:
        self._context = context
        self._documents = documents
        self._scores = scores

        self.out_of_scope = np.full(len(documents), "", object)
        self._similarity = None
        if context.space is not None:
            self._similarity = Similarity.of(context.space, documents)
            self.out_of_scope[self._similarity.familiarity < context.min_familiarity] = UNFAMILIAR
        self.out_of_scope[are_empty(documents)] = EMPTY

        rows, positions = record.find(documents)
        self._is_settled = record.are_settled(documents)
        self._confirmed_labels = {}
        for row, position in zip(rows.tolist(), positions, strict=True):
            self._confirmed_labels[row] = marked(record.yes, position)

    def show_to(self, watch: ShiftWatch) -> None:
        """Add the documents that no person has settled."""
        context = self._context
        rows = np.flatnonzero(~self._is_settled & (self.out_of_scope == ""))
        unfamiliar = int((~self._is_settled & (self.out_of_scope == UNFAMILIAR)).sum())
        of_rows = confidences(self._scores[rows], context.taxonomy, context.assignable)
        watch.add(self._documents.take(rows), of_rows, unfamiliar)

    def without_promise(self, drop_empty: bool = False) -> TriageResult:
        """Keep the labels. With no promise behind them, every document needs review unless a person has settled it."""
        rows = row_numbers(self._scores)
        labels = self._scores.indices
        if drop_empty:
            keep = (self.out_of_scope != EMPTY)[rows] | self._are_confirmed(rows, labels)
            rows = rows[keep]
            labels = labels[keep]
        result = self._result(rows, labels, is_sure=np.ones(len(self._documents), bool))
        result.reasons[(result.reasons == "") & ~self._is_settled] = UNPROMISED
        return result

    def with_promise(self, thresholds: PrecisionThresholds) -> TriageResult:
        """Back off as the thresholds say, and flag each document that loses a label, is too unsure or is vague."""
        count = len(self._documents)
        order = _backoff_order(self._context, self._scores)
        rows = order.rows
        (steps_kept,) = order.kept([thresholds.backoff])
        steps_kept[self.out_of_scope != ""] = 0
        is_confirmed = self._are_confirmed(rows, order.labels)
        keep = (order.ranks < steps_kept[rows]) | is_confirmed

        is_doubtful = ~keep | (~is_confirmed & (order.probabilities < thresholds.min_filed))
        is_sure = np.bincount(rows[is_doubtful], minlength=count) == 0
        result = self._result(rows[keep], order.labels[keep], is_sure)

        # A document whose labels a person has all confirmed does not rest on its words.
        rests_on_words = np.bincount(rows[~is_confirmed], minlength=count) > 0
        filed = np.flatnonzero((result.reasons == "") & rests_on_words & ~self._is_settled)
        if len(filed):
            result.reasons[filed[self._are_vague(filed, result)]] = UNSURE
        return result

    def after_llm(
        self, result: TriageResult, llm: WeighedAnswers, thresholds: PrecisionThresholds, precision: float
    ) -> TriageResult:
        """Let a language model be the first reviewer of the model's `result`.

        It sends a filed document that it disputes to review. Of those and the others that would wait, it files the
        ones above a threshold of its own. So each of the two groups that are filed reaches the precision by itself.
        """
        context = self._context
        rows, positions = llm.find_used(self._documents)
        if not len(rows):
            return result
        given = llm.given[positions]
        is_filed = (result.reasons[rows] == "") & _are_undisputed(context, llm, positions, thresholds)
        confidence = confidences(given, context.taxonomy, context.assignable)
        is_filed |= (confidence >= llm_threshold(context, llm, thresholds, precision)) & (self.out_of_scope[rows] == "")

        # A document that waits keeps only the labels that both stand by.
        is_kept = is_filed[row_numbers(given)] | values_on(given, result.labels[rows])
        reasons = result.reasons.copy()
        reasons[rows] = np.where(is_filed, "", np.where(reasons[rows] == "", UNSURE, reasons[rows]))
        return TriageResult(with_rows(result.scores, rows, kept(given, is_kept)), reasons)

    def _are_vague(self, rows: np.ndarray, result: TriageResult) -> np.ndarray:
        deepest_scores = result.scores[rows] * self._context.taxonomy.deepest(result.labels[rows])
        similarity = None if self._similarity is None else self._similarity.take(rows)
        return are_vague(self._context.space, self._documents.take(rows), similarity, deepest_scores)

    def _are_confirmed(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return whether a person has said that each label applies to its row. `rows` ascend."""
        is_confirmed = np.zeros(len(rows), bool)
        for row, confirmed in self._confirmed_labels.items():
            start, end = np.searchsorted(rows, [row, row + 1])
            is_confirmed[start:end] = np.isin(labels[start:end], confirmed)
        return is_confirmed

    def _result(self, rows: np.ndarray, labels: np.ndarray, is_sure: np.ndarray) -> TriageResult:
        """Give each row these labels. It needs review unless it is in scope, sure, and ends at assignable labels."""
        order = np.lexsort((labels, rows))
        starts = np.searchsorted(rows, np.arange(len(is_sure) + 1))
        values = self._scores[rows, labels] if len(rows) else np.zeros(0)
        scores = sparse.csr_array((values[order], labels[order], starts), self._scores.shape)
        result = TriageResult(scores, self.out_of_scope.copy())

        stops_short = self._context.taxonomy.deepest(result.labels) @ ~self._context.assignable
        has_no_label = np.diff(starts) == 0
        result.reasons[(result.reasons == "") & (~is_sure | stops_short | has_no_label)] = UNSURE
        result.reasons[self._is_settled] = ""
        return result


def pass_thresholds(context: TriageContext, scores: sparse.csr_array, thresholds: PrecisionThresholds) -> np.ndarray:
    """Return bool `(N,)`: whether these scores are high enough to have each document filed."""
    order = _backoff_order(context, scores)
    (steps_kept,) = order.kept([thresholds.backoff])
    return (steps_kept == order.sizes) & (order.at_last(order.probabilities, steps_kept) >= thresholds.min_filed)


def _backoff_order(context: TriageContext, scores: sparse.csr_array) -> BackoffOrder:
    return BackoffOrder.of(with_implied(scores, context.implying), context.taxonomy)


def _are_undisputed(
    context: TriageContext, llm: WeighedAnswers, positions: np.ndarray, thresholds: PrecisionThresholds
) -> np.ndarray:
    """Return whether the model's labels stay, and the language model either chose them or left them sure enough."""
    given = llm.given[positions]
    are_same = row_lengths(stored(given) != stored(llm.own[positions])) == 0
    are_sure = confidences(given, context.taxonomy, context.assignable) >= thresholds.min_filed
    return are_same & (llm.is_theirs[positions] | are_sure)


def llm_threshold(
    context: TriageContext, llm: WeighedAnswers, thresholds: PrecisionThresholds, precision: float
) -> float:
    """Return the language model's threshold, from the held-out documents that the model's promise does not file."""
    if not llm.verdict.is_trusted:
        return NONE_FILED
    positions = np.flatnonzero(llm.is_held_out)
    is_filed = pass_thresholds(context, llm.own[positions], thresholds)
    positions = positions[~(is_filed & _are_undisputed(context, llm, positions, thresholds))]

    given = llm.given[positions]
    deepest = context.taxonomy.deepest(stored(given))
    return lowest_passing(
        confidences(given, context.taxonomy, context.assignable),
        right=(deepest * llm.gold[positions]).sum(axis=1),
        counts=deepest.sum(axis=1),
        precision=precision,
    )


def withdraw(predictions: list[Prediction]) -> None:
    """Send the documents that a promise would have filed to review, in place. A person's labels need no promise."""
    for prediction in predictions:
        if not prediction["review"] and prediction["source"] != PERSON:
            prediction |= {"review": True, "review_reason": SHIFTED}
