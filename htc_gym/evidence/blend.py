"""The scores of all signals side by side, and the logistic regression that blends them."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor

from htc_gym.corpus import ENOUGH_WITH_PEERS, share_with_peers
from htc_gym.evidence.candidates import choose_candidates
from htc_gym.evidence.signals.base import Batch, Signal
from htc_gym.utils.arrays import as_numpy

_PRIOR_BIAS, _PRIOR_STRENGTH, _STRENGTH_AT_THE_START = -1.5, 2.0, 30.0
_MOST_STEPS, _SWEEPS, _LEAST_GAIN = 40, 200, 1e-2


class SignalScores(NamedTuple):
    """They are on the CPU, where the shortlists are made."""

    labels: Tensor | None  # (N, C): each document's candidates, ascending and closed over ancestors. None is all L
    values: Tensor  # (N, C, S)
    columns: list[tuple[Signal, str]]  # For each of the S scores, its signal and the name that it has there


def narrow(signals: list[Signal], batch: Batch) -> Batch:
    """If there are too many labels to score them all, have the signals nominate the batch's candidates."""
    train = signals[0].train
    if train.candidates and batch.candidates is None:
        for signal in signals:
            signal.nominate(batch)
        if train.index.is_inverted:
            rankings = batch.nominations.values()
            batch.candidates = choose_candidates(rankings, train.taxonomy, train.commonest, len(batch.rows))
    return batch


def score_batch(signals: list[Signal], batch: Batch, held_out: bool) -> SignalScores:
    narrow(signals, batch)
    scored = [(signal, signal.score_held_out(batch) if held_out else signal.score(batch)) for signal in signals]
    labels, columns = batch.candidates, [(signal, name) for signal, named in scored for name in named]
    values = [as_numpy(part) for _, named in scored for part in named.values()]
    if labels is not None:
        # A signal may score all labels even though the batch has candidates.
        values = [part if part.shape == labels.shape else np.take_along_axis(part, labels, 1) for part in values]
    stacked = np.concatenate(values, 1, dtype=np.float32).reshape(len(batch.rows), len(values), -1)
    return SignalScores(None if labels is None else torch.from_numpy(labels), torch.from_numpy(stacked.mT), columns)


def fit_blend(scores: SignalScores, gold: np.ndarray) -> np.ndarray:
    """Fit one regression for all labels to `(N, C)` gold. Return its S weights, and then its bias."""
    train = scores.columns[0][0].train
    coverage = train.coverage
    # A few documents of a large taxonomy must not undo what the taxonomy alone gets right.
    bias, strength = _PRIOR_BIAS * coverage, _PRIOR_STRENGTH + _STRENGTH_AT_THE_START * (1 - coverage) ** 4
    prior = np.array([*(signal.prior_weights().get(name, 0.0) for signal, name in scores.columns), bias])
    if not len(gold):
        return prior
    inputs = np.ones((len(prior), gold.size))
    inputs[:-1] = scores.values.flatten(0, 1).T.cpu().numpy()
    # Holding out a label's only document makes every signal look useless. Where most are such, the priors stand.
    learned = np.interp(share_with_peers(train.taxonomy, train.gold > 0), (0, ENOUGH_WITH_PEERS), (0, 1))
    return learned * _regress(inputs, gold.ravel(), prior, strength) + (1 - learned) * prior


def _regress(inputs: np.ndarray, targets: np.ndarray, prior: np.ndarray, strength: float) -> np.ndarray:
    """Fit a logistic regression to `(weights, pairs)` inputs by projected Newton steps, with a pull towards `prior`."""
    # Leaving a document out lowers its own labels' scores a little. A negative weight could learn to read that.
    lowest = np.r_[np.zeros(len(prior) - 1), -np.inf]

    def loss_of(weights: np.ndarray) -> float:
        logits = weights @ inputs
        softplus = np.maximum(logits, 0).sum() + np.log1p(np.exp(-abs(logits))).sum()
        return softplus - logits @ targets + strength * np.square(weights - prior).sum() / 2

    weights, loss = prior, loss_of(prior)
    for _ in range(_MOST_STEPS):
        probabilities = special.expit(weights @ inputs)
        gradient = inputs @ (probabilities - targets) + strength * (weights - prior)
        hessian = (inputs * (probabilities * (1 - probabilities))) @ inputs.T + strength * np.eye(len(prior))
        target = _bounded_minimum(hessian, gradient, weights, lowest)
        for share in 0.5 ** np.arange(20):
            if (new_loss := loss_of(trial := weights + share * (target - weights))) <= loss:
                break
        weights, gain, loss = trial, loss - new_loss, new_loss
        if gain < _LEAST_GAIN:
            break
    return weights


def _bounded_minimum(hessian: np.ndarray, gradient: np.ndarray, start: np.ndarray, lowest: np.ndarray) -> np.ndarray:
    """Minimise the quadratic model at `start` by coordinate descent, which is quick for so few weights."""
    point, gradient = start.copy(), gradient.copy()
    for _ in range(_SWEEPS):
        for i, row in enumerate(hessian):
            move = max(-gradient[i] / row[i], lowest[i] - point[i])
            point[i] += move
            gradient += move * row
    return point
