"""Kernel ridge regression, whose leave-one-out predictions come exactly from one fit."""

import torch
from torch import Tensor


def fit_kernel_ridge(kernel: Tensor, targets: Tensor, ridge: float, first: int = 0) -> tuple[Tensor, Tensor]:
    """Return the leave-one-out predictions of the rows from `first` on, and the `(N, L)` dual coefficients.

    The `(N, N)` kernel is overwritten.
    """
    kernel.diagonal().add_(ridge)
    factor = torch.linalg.cholesky(kernel)
    coefficients = torch.cholesky_solve(targets, factor).contiguous()
    # The end of the inverse's diagonal depends only on the last corner of the factor, which is far quicker to invert.
    corner = factor[first:, first:]
    identity = torch.eye(len(corner), dtype=corner.dtype, device=corner.device)
    diagonal = torch.linalg.solve_triangular(corner, identity, upper=False).square_().sum(0)
    return targets[first:] - coefficients[first:] / diagonal[:, None], coefficients
