"""Several small multilayer perceptrons of one shape, which are trained side by side as one stack of weights."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from htc_gym.utils.adamw import AdamW
from htc_gym.utils.progress import track

_HIDDEN = 256
_LAYERS = 3
_DROPOUT = 0.4
_INPUT_NOISE = 0.4
_WEIGHT_DECAY = 0.05
_WARM_UP = 0.1  # The share of the steps in which the learning rate rises
# Drawing random numbers for every step would take as long as the step, so steps draw rows from a pool of them.
_POOL = 4096

Examples = Callable[[np.ndarray], tuple[Tensor, Tensor]]
"""From `(networks, B)` rows to their `(networks, B, features)` inputs and `(networks, B, outputs)` targets."""


def new_weights(inputs: int, biases: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """Return each layer's weights and then its biases, given the last layer's `(networks, outputs)` biases."""
    networks, outputs = biases.shape
    widths = [inputs] + [_HIDDEN] * _LAYERS + [outputs]
    weights = []
    for fan_in, fan_out in pairwise(widths):
        weights.append(random.uniform(-1, 1, (networks, fan_in, fan_out)) / math.sqrt(fan_in))
        weights.append(random.uniform(-1, 1, (networks, 1, fan_out)) / math.sqrt(fan_in))
    weights[-1] = biases[:, None]
    return [part.astype(np.float32) for part in weights]


def forward(weights: Sequence[Tensor], inputs: Tensor, dropout: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """Return `(networks, B, outputs)` logits for `(networks, B, features)` inputs."""
    matrices = weights[0::2]
    biases = weights[1::2]
    hidden = inputs
    for matrix, bias in zip(matrices[:-1], biases[:-1], strict=True):
        hidden = torch.baddbmm(bias, hidden, matrix).relu_()
        if dropout is not None:
            hidden = dropout(hidden)
    return torch.baddbmm(biases[-1], hidden, matrices[-1])


@torch.enable_grad()
def trained(
    start: Sequence[Tensor], examples: Examples, batches: np.ndarray, rate: float, random: np.random.Generator
) -> list[Tensor]:
    """Return the weights after a step of logistic loss on each of the `(steps, networks, B)` batches of rows."""
    weights = [part.clone().requires_grad_() for part in start]
    device = start[0].device
    _, features, hidden_size = start[0].shape
    masks = (random.random((_POOL, hidden_size), np.float32) >= _DROPOUT) / np.float32(1 - _DROPOUT)
    noise = _INPUT_NOISE * random.standard_normal((_POOL, features), np.float32)
    mask_pool = torch.as_tensor(masks, device=device)
    noise_pool = torch.as_tensor(noise, device=device)

    def draw(pool: Tensor) -> Tensor:
        rows = torch.as_tensor(random.integers(_POOL, size=batches.shape[1:]), device=device)
        return torch.nn.functional.embedding(rows, pool)

    optimizer = AdamW(weights, _WEIGHT_DECAY)
    for step in track(range(len(batches)), "training networks"):
        inputs, targets = examples(batches[step])
        logits = forward(weights, inputs + draw(noise_pool), lambda hidden: hidden * draw(mask_pool))
        optimizer.zero_grad()
        # This is the gradient of the logistic loss, whose value is never needed.
        logits.backward(logits.detach().sigmoid().sub_(targets))
        optimizer.step(rate * _schedule((step + 0.5) / len(batches)))
    return [part.detach() for part in weights]


def _schedule(progress: float) -> float:
    """Return the factor on the learning rate: a linear warm-up, and then a cosine decay."""
    return min(progress / _WARM_UP, (1 + math.cos(math.pi * progress)) / 2)
