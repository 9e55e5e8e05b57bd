"""Several small multilayer perceptrons of one shape, which are trained side by side as one stack of weights."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from htc_gym.utils.adamw import AdamW
from htc_gym.utils.progress import track

_HIDDEN, _LAYERS = 256, 3
_DROPOUT, _INPUT_NOISE, _WEIGHT_DECAY, _WARM_UP = 0.4, 0.4, 0.05, 0.1
# Drawing random numbers for every step would take as long as the step, so steps draw rows from a pool of them.
_POOL = 4096

Examples = Callable[[np.ndarray], tuple[Tensor, Tensor]]
"""From `(networks, B)` rows to their `(networks, B, features)` inputs and `(networks, B, outputs)` targets."""


def new_weights(inputs: int, biases: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """Return each layer's weights and then its biases, given the last layer's `(networks, outputs)` biases."""
    weights: list[np.ndarray] = []
    for before, after in pairwise([inputs, *[_HIDDEN] * _LAYERS, biases.shape[1]]):
        weights += [random.uniform(-1, 1, (len(biases), rows, after)) / math.sqrt(before) for rows in (before, 1)]
    return [part.astype(np.float32) for part in (*weights[:-1], biases[:, None])]


def forward(weights: Sequence[Tensor], inputs: Tensor, drop: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """Return `(networks, B, outputs)` logits for `(networks, B, features)` inputs."""
    for matrix, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        inputs = torch.baddbmm(bias, inputs, matrix).relu_()
        inputs = drop(inputs) if drop else inputs
    return torch.baddbmm(weights[-1], inputs, weights[-2])


@torch.enable_grad()
def trained(
    start: Sequence[Tensor], examples: Examples, batches: np.ndarray, rate: float, random: np.random.Generator
) -> list[Tensor]:
    """Return the weights after a step of logistic loss on each of the `(steps, networks, B)` batches of rows."""
    weights, device = [part.clone().requires_grad_() for part in start], start[0].device
    masks = (random.random((_POOL, start[0].shape[2]), np.float32) >= _DROPOUT) / np.float32(1 - _DROPOUT)
    noise = _INPUT_NOISE * random.standard_normal((_POOL, start[0].shape[1]), np.float32)
    mask_pool, noise_pool = torch.as_tensor(masks, device=device), torch.as_tensor(noise, device=device)

    def draw(pool: Tensor) -> Tensor:
        rows = torch.as_tensor(random.integers(_POOL, size=batches.shape[1:]), device=device)
        return torch.nn.functional.embedding(rows, pool)

    optimizer = AdamW(weights, _WEIGHT_DECAY)
    for step in track(range(len(batches)), "training networks"):
        inputs, targets = examples(batches[step])
        logits = forward(weights, inputs + draw(noise_pool), lambda hidden: hidden * draw(mask_pool))
        optimizer.zero_grad()
        logits.backward(logits.detach().sigmoid().sub_(targets))
        done = (step + 0.5) / len(batches)
        optimizer.step(rate * min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2))
    return [part.detach() for part in weights]
