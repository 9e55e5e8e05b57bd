"""The scores of all signals side by side, and the logistic regression that blends them.

Shapes use N for documents, L for labels, C for a document's candidate labels and S for the signals' scores.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from scipy import special
from torch import Tensor

from htc_gym.corpus import ENOUGH_WITH_PEERS, share_with_peers
from htc_gym.evidence.candidates import choose_candidates
from htc_gym.evidence.signals.base import Batch, Signal, TrainingSet
from htc_gym.sparse.rows import fixed_length_rows
from htc_gym.utils.arrays import as_numpy, chunks
from htc_gym.utils.progress import track
from htc_gym.utils.threads import map_in_threads, workers

_PRIOR_BIAS = -1.5
# The strength of the L2 penalty towards the prior weights, and how much is added while no label has documents.
_PENALTY = 2.0
_PENALTY_WITHOUT_COVERAGE = 30.0
# The documents that a thread scores at once. Kernel ridge and the models among siblings are cheaper in large batches.
# With an inverted index, large batches save little time and take much memory.
_PART_SIZE = 2048
_PART_SIZE_AMONG_SIBLINGS = 4096
_PART_SIZE_IF_INVERTED = 512
_FEWEST_FOR_A_THREAD = 128
_FEWEST_FOR_PROGRESS_BAR = 8192

T = TypeVar("T")


class SignalScores(NamedTuple):
    """They are on the CPU, where the shortlists are made."""

    labels: Tensor | None  # (N, C): each document's candidates, ascending and closed over ancestors. None is all L
    values: Tensor  # (N, C, S)
    columns: list[tuple[Signal, str]]  # For each of the S scores, its signal and the name that it has there


def prune(signals: list[Signal], batch: Batch) -> Batch:
    """If there are too many labels to score them all, have the signals nominate the batch's candidates."""
    train = signals[0].train
    if train.candidates and batch.candidates is None:
        for signal in signals:
            signal.nominate(batch)
        if train.index.is_inverted:
            rankings = batch.nominations.values()
            batch.candidates = choose_candidates(rankings, train.taxonomy, train.commonest, len(batch.rows))
    return batch


def prune_training_batch(signals: list[Signal], batch: Batch) -> None:
    """`prune` the batch of all training documents, a part at a time."""
    train = signals[0].train

    def prune_part(rows: np.ndarray) -> Batch:
        part = prune(signals, batch.take(rows))
        assert part.candidates is not None
        # Only the candidates' nominations are read from here on, and the others take most of the memory.
        is_candidate = fixed_length_rows(np.ones(part.candidates.shape, bool), part.candidates, len(train.taxonomy))
        part.nominations = {name: scores * is_candidate for name, scores in part.nominations.items()}
        return part

    batch.adopt(list(map_in_parts(prune_part, batch.rows, train)))


def score_batch(signals: list[Signal], batch: Batch, held_out: bool) -> SignalScores:
    """Return every signal's scores. With `held_out`, these are training documents, scored without their own labels."""
    prune(signals, batch)
    columns = []
    values = []
    for signal in signals:
        scores = signal.score_held_out(batch) if held_out else signal.score(batch)
        for name, column in scores.items():
            columns.append((signal, name))
            values.append(as_numpy(column))

    labels = None
    if batch.candidates is not None:
        labels = torch.from_numpy(batch.candidates)
        values = [_at_candidates(column, batch.candidates) for column in values]
    stacked = np.concatenate(values, 1, dtype=np.float32).reshape(len(batch.rows), len(values), -1)
    return SignalScores(labels, torch.from_numpy(stacked.mT), columns)


def _at_candidates(column: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """A signal may score all labels even though the batch has candidates."""
    if column.shape == candidates.shape:
        return column
    return np.take_along_axis(column, candidates, 1)


def map_in_parts(work: Callable[[np.ndarray], T], rows: np.ndarray, train: TrainingSet) -> Iterator[T]:
    """Yield the result of `work` on consecutive parts of the rows, which threads share."""
    threads = workers()
    rounds: Iterable[np.ndarray] = chunks(rows, threads * _part_size(train))
    if len(rows) > _FEWEST_FOR_PROGRESS_BAR:
        rounds = track(rounds, "weighing evidence")
    for round_rows in rounds:
        if len(round_rows) <= _FEWEST_FOR_A_THREAD:
            yield work(round_rows)
        else:
            count = min(threads, math.ceil(len(round_rows) / _FEWEST_FOR_A_THREAD))
            yield from map_in_threads(work, np.array_split(round_rows, count), train.index.device)


def _part_size(train: TrainingSet) -> int:
    if train.index.is_inverted:
        return _PART_SIZE_IF_INVERTED
    return _PART_SIZE_AMONG_SIBLINGS if train.candidates else _PART_SIZE


def prior_blend(scores: SignalScores) -> np.ndarray:
    """Return the blend before any data: the signals' S prior weights, and then the bias."""
    train = scores.columns[0][0].train
    weights = [signal.prior_weights().get(name, 0.0) for signal, name in scores.columns]
    return np.array([*weights, _PRIOR_BIAS * train.coverage])


def fit_blend(scores: SignalScores, gold: np.ndarray) -> np.ndarray:
    """Fit one regression for all labels to `(N, C)` gold. Return its S weights, and then its bias."""
    train = scores.columns[0][0].train
    prior = prior_blend(scores)
    # A few documents of a large taxonomy must not undo what the taxonomy alone gets right.
    penalty = _PENALTY + _PENALTY_WITHOUT_COVERAGE * (1 - train.coverage) ** 4
    inputs = np.ones((len(prior), gold.size))
    inputs[:-1] = scores.values.flatten(0, 1).T.numpy()
    fitted = _logistic_regression(inputs, gold.ravel(), prior, penalty)
    # Holding out a label's only document makes every signal look useless. Where most are such, the priors stand.
    trust = np.interp(share_with_peers(train.taxonomy, train.gold > 0), (0, ENOUGH_WITH_PEERS), (0, 1))
    return trust * fitted + (1 - trust) * prior


def _logistic_regression(inputs: np.ndarray, targets: np.ndarray, prior: np.ndarray, penalty: float) -> np.ndarray:
    """Fit weights to `(weights, pairs)` inputs, with an L2 penalty towards `prior`. The last weight is the bias."""
    from scipy.optimize import minimize

    # The solver works on the weights of standardised inputs. On the raw ones it takes twice as long, and may stall.
    scales = inputs[:-1].std(axis=1) + 0.01
    to_weights = np.diag(np.append(1 / scales, 1))
    to_weights[-1, :-1] = -inputs[:-1].mean(axis=1) / scales

    def loss_and_gradient(standardised: np.ndarray) -> tuple[float, np.ndarray]:
        weights = to_weights @ standardised
        logits = weights @ inputs
        softplus = np.maximum(logits, 0).sum() + np.log1p(np.exp(-abs(logits))).sum()
        loss = softplus - logits @ targets + penalty * np.square(weights - prior).sum() / 2
        gradient = inputs @ (special.expit(logits) - targets) + penalty * (weights - prior)
        return loss, gradient @ to_weights

    # Leaving a document out lowers its own labels' scores a little. A negative weight could learn to read that.
    bounds = [(0, None)] * len(scales) + [(None, None)]
    start = np.linalg.solve(to_weights, prior)
    solution = minimize(loss_and_gradient, start, method="L-BFGS-B", jac=True, bounds=bounds, options={"ftol": 1e-12})
    return to_weights @ solution.x
