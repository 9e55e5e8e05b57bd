"""Linear SVMs with the squared hinge loss, for all labels at once.

liblinear reads the data again for each label and fold. Solving the same dual problem a block of documents at a time
reads it once for all labels. Tests compare the result with scikit-learn's LinearSVC.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.encoders.evidence.products import Products, SparseRows
from htc_gym.encoders.evidence.threads import map_in_threads, workers
from htc_gym.utils.arrays import chunks
from htc_gym.utils.progress import track

C = 0.5
# The square of a constant feature that stands in for the intercept.
INTERCEPT = 0.1
_BLOCK = 256
_INNER_STEPS = 8
# Small corpora are cheap, and get more passes.
_FEWEST_BLOCK_UPDATES = 40


class _Block(NamedTuple):
    rows: Tensor
    vectors: SparseRows
    features: Tensor  # the features that the block uses
    transposed: SparseRows  # over those features only
    gram: Tensor


def fit_svms(vectors: sparse.csr_array, gold: Tensor, passes: int = 3, folds: int = 5) -> tuple[Tensor, Tensor]:
    """Out-of-fold margins, and the dual coefficients of a fit on all rows, both `(N, L)`.

    Rows must come in random order. A new vector's margin is `(its similarities + INTERCEPT) @ coefficients`.
    """
    signs = 2 * gold.float() - 1
    parts = folds * max(1, round(len(gold) / _BLOCK / folds))
    blocks = [_block(vectors, rows, gold.device) for rows in np.array_split(np.arange(len(gold)), parts) if len(rows)]
    margins, mean_coefficients = torch.zeros_like(signs), torch.zeros_like(signs)

    def fit_fold(fold: int) -> Tensor:
        coefficients = torch.zeros_like(signs)
        seen = [block for i, block in enumerate(blocks) if i % folds != fold]
        weights, intercept = _solve(seen, signs, coefficients, vectors.shape[1], passes)
        for block in blocks[fold::folds]:
            margins[block.rows] = block.vectors @ weights + intercept
        return coefficients

    step = workers(gold.device)
    for first in track(range(0, folds, step), "linear SVMs"):
        for coefficients in map_in_threads(fit_fold, range(first, min(first + step, folds)), gold.device):
            mean_coefficients += coefficients / folds
    # The folds' mean is already close to the answer.
    _solve(blocks, signs, mean_coefficients, vectors.shape[1], passes - 1)
    return margins, mean_coefficients


def refit_rows(
    vectors: sparse.csr_array, gold: Tensor, coefficients: Tensor, weights: Tensor, intercept: Tensor
) -> None:
    """Improve the `coefficients` of some documents in place, with the `weights` and `intercept` that include them."""
    blocks = [_block(vectors, rows, gold.device) for rows in chunks(np.arange(len(gold)), _BLOCK)]
    _improve(blocks, 2 * gold.float() - 1, coefficients, weights, intercept, 3)


def _block(vectors: sparse.csr_array, rows: np.ndarray, device: torch.device) -> _Block:
    part = vectors[rows]
    features, columns = np.unique(part.indices, return_inverse=True)
    narrow = sparse.csr_array((part.data, columns, part.indptr), (len(rows), max(len(features), 1)))
    return _Block(
        torch.tensor(rows, device=device),
        SparseRows(part, device),
        torch.tensor(features, dtype=torch.int64, device=device),
        SparseRows(narrow.T.tocsr()[: len(features)], device),
        Products(narrow, device)(narrow) + INTERCEPT,
    )


def _solve(blocks: list[_Block], signs: Tensor, coefficients: Tensor, width: int, passes: int) -> tuple[Tensor, Tensor]:
    """Improve the signed dual `coefficients` in place, and return the weights and intercepts that they give."""
    weights, intercept = signs.new_zeros(width, signs.shape[1]), signs.new_zeros(signs.shape[1])
    if coefficients.any():
        for block in blocks:
            _add(block, coefficients[block.rows], weights, intercept)
    if blocks:
        _improve(blocks, signs, coefficients, weights, intercept, max(passes, _FEWEST_BLOCK_UPDATES // len(blocks)))
    return weights, intercept


def _improve(
    blocks: list[_Block], signs: Tensor, coefficients: Tensor, weights: Tensor, intercept: Tensor, passes: int
) -> None:
    rng = np.random.default_rng(0)
    for _ in range(passes):
        for block in (blocks[i] for i in rng.permutation(len(blocks))):
            old, sign = coefficients[block.rows], signs[block.rows]
            # What the block must explain, given every other block.
            wanted = sign - (block.vectors @ weights + intercept - block.gram @ old)
            new = _solve_block(block.gram, wanted, sign, old)
            coefficients[block.rows] = new
            _add(block, new - old, weights, intercept)


def _add(block: _Block, change: Tensor, weights: Tensor, intercept: Tensor) -> None:
    weights.index_add_(0, block.features, block.transposed @ change)
    intercept.add_(INTERCEPT * change.sum(0))


def _solve_block(gram: Tensor, wanted: Tensor, sign: Tensor, start: Tensor) -> Tensor:
    """Accelerated projected gradient on `a (gram + I / 2C) a / 2 - wanted a`, where each `a` keeps its label's sign."""
    identity = torch.eye(len(gram), device=gram.device)
    curvature = gram + identity / (2 * C)
    step = 1 / curvature.abs().sum(1, keepdim=True)
    keep, pull = identity - step * curvature, step * wanted
    lowest, highest = sign.clamp(max=0) * 1e9, sign.clamp(min=0) * 1e9
    current = ahead = start
    for t in range(_INNER_STEPS):
        previous, current = current, torch.addmm(pull, keep, ahead).clamp_(lowest, highest)
        ahead = torch.lerp(previous, current, 1 + t / (t + 3))
    return current
