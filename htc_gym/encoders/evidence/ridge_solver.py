"""Kernel ridge regression, whose leave-one-out predictions come exactly from one fit."""

import numpy as np
import scipy
import torch
from torch import Tensor

_LARGE = 1024


def fit_kernel_ridge(kernel: Tensor, targets: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """Return leave-one-out predictions and dual coefficients, `(N, L)` each. The `(N, N)` kernel is overwritten."""
    kernel.diagonal().add_(ridge)
    if kernel.is_cpu and len(kernel) > _LARGE:
        coefficients, diagonal = map(torch.as_tensor, _solve_in_place(kernel.numpy(), targets.numpy()))
    else:
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
        coefficients, diagonal = inverse @ targets, inverse.diagonal()
    return targets - coefficients / diagonal[:, None], coefficients.contiguous()


def _solve_in_place(kernel: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the solution and the inverse's diagonal. LAPACK inverts a triangular factor in half of torch's time."""
    # The transposed view has the column order that LAPACK wants, so nothing is copied.
    factor = scipy.linalg.cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    inverse, _ = scipy.linalg.get_lapack_funcs("trtri", [factor])(factor, lower=True, overwrite_c=True)
    times = scipy.linalg.get_blas_funcs("trmm", [inverse])
    solution = times(1, inverse, times(1, inverse, targets, lower=True), lower=True, trans_a=True)
    return solution, np.einsum("ij,ij->j", inverse, inverse)
