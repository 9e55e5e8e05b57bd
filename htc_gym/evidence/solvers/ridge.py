"""Kernel ridge regression, whose leave-one-out predictions come exactly from one fit."""

from typing import NamedTuple

import torch
from torch import Tensor

_BLOCK = 128


class DualFit(NamedTuple):
    """A model of L labels in its dual form, fitted to N documents."""

    held_out: Tensor  # Its scores for those documents, each from a model that was not trained on it
    coefficients: Tensor  # (N, L)


def kernel_of(lexical: Tensor, semantic: Tensor | None) -> Tensor:
    """Return a kernel that is quadratic in the sparse vectors' cosines, and Gaussian in any embeddings' cosines."""
    kernel = torch.addcmul(lexical, lexical, lexical).mul_(0.5)
    if semantic is None:
        return kernel
    return (kernel + torch.exp(2 * (semantic - 1)) * (1 + lexical)) / 3


def fit_kernel_ridge(kernel: Tensor, targets: Tensor, ridge: float, first: int = 0) -> DualFit:
    """Fit `(N, L)` targets, and leave out each of the rows from `first` on. The `(N, N)` kernel is overwritten."""
    kernel.diagonal().add_(ridge)
    if kernel.is_cpu and len(kernel) > 4 * _BLOCK:
        coefficients = _solve_in_blocks(kernel, targets)
        factor = kernel
    else:
        factor = torch.linalg.cholesky(kernel)
        coefficients = torch.cholesky_solve(targets, factor).contiguous()
    # The end of the inverse's diagonal depends only on the last corner of the factor, which is far quicker to invert.
    diagonal = _inverse(factor[first:, first:]).square_().sum(0)
    return DualFit(targets[first:] - coefficients[first:] / diagonal[:, None], coefficients)


def _solve_in_blocks(kernel: Tensor, targets: Tensor) -> Tensor:
    """Return the solution, and leave the Cholesky factor in the kernel's lower triangle.

    Nearly all of this is matrix products, which torch's CPU build runs twice as fast as it does LAPACK's routines.
    """
    present = targets.any(0).nonzero()[:, 0]  # A region's documents have only some of the labels.
    solution = targets[:, present]
    inverses = {}  # Of the factor's diagonal blocks, by their first rows

    # Factorise a block of columns at a time, and substitute forwards.
    for start in range(0, len(kernel), _BLOCK):
        own = slice(start, start + _BLOCK)
        after = slice(start + _BLOCK, None)
        kernel[start:, own].addmm_(kernel[start:, :start], kernel[own, :start].T, alpha=-1)
        kernel[own, own] = torch.linalg.cholesky(kernel[own, own])
        inverses[start] = _inverse(kernel[own, own])
        kernel[after, own] = kernel[after, own] @ inverses[start].T
        solution[own].addmm_(kernel[own, :start], solution[:start], alpha=-1)
        solution[own] = inverses[start] @ solution[own]

    # Substitute backwards.
    for start in reversed(inverses):
        own = slice(start, start + _BLOCK)
        after = slice(start + _BLOCK, None)
        solution[own].addmm_(kernel[after, own].T, solution[after], alpha=-1)
        solution[own] = inverses[start].T @ solution[own]
    return torch.zeros_like(targets).index_copy_(1, present, solution)


def _inverse(lower: Tensor) -> Tensor:
    """Invert the lower triangle, whatever lies above it."""
    identity = torch.eye(len(lower), dtype=lower.dtype, device=lower.device)
    return torch.linalg.solve_triangular(lower, identity, upper=False)
