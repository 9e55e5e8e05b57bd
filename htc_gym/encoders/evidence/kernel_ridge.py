"""Kernel ridge regression, whose leave-one-out predictions come exactly from one fit."""

import torch
from torch import Tensor

_COLUMNS_AT_ONCE = 1024


def fit_kernel_ridge(kernel: Tensor, targets: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """Leave-one-out predictions and dual coefficients, both shaped like `targets`. `kernel` is overwritten."""
    kernel.diagonal().add_(ridge)
    # The transposed view has the column order that LAPACK wants, so the factor needs no second copy.
    factor = torch.linalg.cholesky(kernel.mT, out=kernel.mT)
    halfway = torch.linalg.solve_triangular(factor, targets, upper=False)
    coefficients = torch.linalg.solve_triangular(factor.mT, halfway, upper=True)

    # Only the inverse's diagonal is needed, and each column of the factor's inverse is 0 above its own row.
    diagonal = []
    for start in range(0, len(factor), _COLUMNS_AT_ONCE):
        rest = factor[start:, start:]
        units = torch.eye(len(rest), min(_COLUMNS_AT_ONCE, len(rest)), dtype=rest.dtype, device=rest.device)
        diagonal.append(torch.linalg.solve_triangular(rest, units, upper=False).square().sum(0))
    return targets - coefficients / torch.cat(diagonal)[:, None], coefficients.contiguous()
