"""The scores of all signals side by side, and the logistic regression that blends them."""

from typing import NamedTuple

import numpy as np
import scipy
import torch
from scipy import special
from torch import Tensor

from htc_gym.encoders.evidence.signals.base import Batch, Signal

_PRIOR_BIAS, _PRIOR_STRENGTH, _STRENGTH_AT_THE_START = -1.5, 2.0, 30.0


class SignalScores(NamedTuple):
    labels: Tensor | None  # (N, C): each document's candidates, ascending and closed over ancestors. None is all L
    values: Tensor  # (N, C, S)
    columns: list[tuple[Signal, str]]  # For each of the S scores, its signal and the name that it has there


def score_batch(signals: list[Signal], batch: Batch, held_out: bool) -> SignalScores:
    for signal in signals if signals[0].train.candidates else []:
        signal.nominate(batch)
    scored = [(signal, signal.score_held_out(batch) if held_out else signal.score(batch)) for signal in signals]
    device, columns = signals[0].device, [(signal, name) for signal, named in scored for name in named]
    values = [torch.as_tensor(part).float().to(device) for _, named in scored for part in named.values()]
    labels = None if batch.candidates is None else torch.as_tensor(batch.candidates, device=device)
    # A signal may score all labels even though the batch has candidates.
    values = [part if labels is None or part.shape == labels.shape else part.gather(1, labels) for part in values]
    return SignalScores(labels, torch.stack(values, 1).mT, columns)


def fit_blend(scores: SignalScores, gold: np.ndarray) -> np.ndarray:
    """Fit one regression for all labels to `(N, C)` gold. Return its S weights, and then its bias."""
    coverage = scores.columns[0][0].train.coverage
    # A few documents of a large taxonomy must not undo what the taxonomy alone gets right.
    bias, strength = _PRIOR_BIAS * coverage, _PRIOR_STRENGTH + _STRENGTH_AT_THE_START * (1 - coverage) ** 4
    prior = np.array([*(signal.prior_weights().get(name, 0.0) for signal, name in scores.columns), bias])
    if not len(gold):
        return prior
    inputs, targets = np.c_[scores.values.flatten(0, 1).cpu().numpy(), np.ones(gold.size)], gold.ravel()

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, away = inputs @ weights, weights - prior
        value = np.logaddexp(0, logits).sum() - logits @ targets + strength * away @ away / 2
        return value / len(gold), ((special.expit(logits) - targets) @ inputs + strength * away) / len(gold)

    # Leaving a document out lowers its own labels' scores a little. A negative weight could learn to read that.
    bounds = [(0, None)] * (len(prior) - 1) + [(None, None)]
    return scipy.optimize.minimize(loss, prior, jac=True, bounds=bounds, options={"maxiter": 60}).x
