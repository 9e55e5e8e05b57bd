"""Linear SVMs with the squared hinge loss, for many labels at once.

liblinear reads the data again for each label and fold. Solving the same dual problem a block of documents at a time
reads it once for many labels. Tests compare the result with scikit-learn's LinearSVC.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.sparse.products import SparseRows
from htc_gym.utils.arrays import chunks
from htc_gym.utils.threads import map_in_threads

C = 0.5
# The square of a constant feature that stands in for the intercept.
INTERCEPT = 0.1
_BLOCK = 128
_INNER_STEPS = 8
# Full steps leave a model fitted best to the blocks that came last, so the last pass takes shorter ones.
_LAST_STEP = 0.6
# Small corpora are cheap, and get more passes.
_FEWEST_BLOCK_UPDATES = 80
# A compiled loop adds to rows twice as fast as torch does on a CPU, which repays loading numba from this many blocks.
_FEWEST_COMPILED_BLOCKS = 24
# On a CPU, the labels are solved in groups that threads share. A term's weights in a group fill whole cache lines.
_LINE, _LINES_A_GROUP = 16, 6


class _Block(NamedTuple):
    """Some documents, with what stays the same each time that their coefficients are improved."""

    rows: slice
    vectors: SparseRows
    features: Tensor  # The features that the block uses
    transposed: SparseRows  # Over those features only
    step: Tensor  # (rows, 1): a safe step down the gradient, for each document
    keep: Tensor  # (rows, rows): the identity, less `step` times the curvature
    momentum: float


class _Model(NamedTuple):
    """The SVMs of G labels in both forms. It is changed in place."""

    coefficients: Tensor  # (N, G): the dual coefficients, each with the sign of its label
    weights: Tensor  # (terms, G)
    intercepts: Tensor  # (G,)

    def margins(self, block: _Block) -> Tensor:
        return (block.vectors @ self.weights).add_(self.intercepts)


def fit_svms(
    vectors: sparse.csr_array, gold: Tensor, passes: int = 2, folds: int = 5, cost: float = C
) -> tuple[Tensor, Tensor]:
    """Return out-of-fold margins, and the dual coefficients of a fit on all rows, both `(N, L)`.

    Rows must come in random order. A new vector's margin is `(its similarities + INTERCEPT) @ coefficients`.
    """
    parts = np.array_split(np.arange(len(gold)), folds * max(1, round(len(gold) / _BLOCK / folds)))
    blocks = map_in_threads(partial(_block, vectors, cost, gold.device), [*filter(len, parts)], gold.device)

    def fit_group(labels: Tensor) -> tuple[Tensor, Tensor]:
        signs = 2 * labels.float() - 1
        margins, shapes = torch.empty_like(signs), [signs.shape, (vectors.shape[1], signs.shape[1]), signs.shape[1:]]
        model, mean = (_Model(*map(signs.new_zeros, shapes)) for _ in range(2))
        for fold in range(folds):
            seen = [block for i, block in enumerate(blocks) if i % folds != fold]
            _improve(model, seen, signs, cost, max(passes, _FEWEST_BLOCK_UPDATES // max(len(seen), 1)))
            for block in blocks[fold::folds]:
                margins[block.rows] = model.margins(block)
            for total, part in zip(mean, model, strict=True):
                total.add_(part, alpha=1 / folds)
                part.zero_()
        # The folds' mean is already close to the answer.
        _improve(mean, blocks, signs, cost, max(passes - 1, _FEWEST_BLOCK_UPDATES // len(blocks)))
        return margins, mean.coefficients

    fitted = map_in_threads(fit_group, _groups(gold), gold.device, "linear SVMs")
    margins, coefficients = (torch.cat(part, 1)[:, : gold.shape[1]] for part in zip(*fitted, strict=True))
    return margins, coefficients


def refit_rows(
    vectors: sparse.csr_array, gold: Tensor, coefficients: Tensor, weights: Tensor, intercepts: Tensor, cost: float
) -> None:
    """Improve the `coefficients` of some documents in place, with the `weights` and `intercepts` that include them."""
    blocks = [_block(vectors, cost, gold.device, rows) for rows in chunks(np.arange(len(gold)), _BLOCK)]
    _improve(_Model(coefficients, weights, intercepts), blocks, 2 * gold.float() - 1, cost, 3)


def _groups(gold: Tensor) -> list[Tensor]:
    """Split the `(N, L)` gold into an even number of groups of labels, with blank ones added at the end."""
    if not gold.is_cpu or gold.shape[1] <= _LINE:
        return [gold]
    lines = torch.nn.functional.pad(gold, (0, -gold.shape[1] % _LINE)).unflatten(1, (-1, _LINE))
    return [group.flatten(1) for group in lines.tensor_split(2 * math.ceil(lines.shape[1] / _LINES_A_GROUP / 2), 1)]


def _block(vectors: sparse.csr_array, cost: float, device: torch.device, rows: np.ndarray) -> _Block:
    """`rows` must be consecutive."""
    span = slice(rows[0], rows[-1] + 1)
    part = vectors[span]
    by_term = part.tocsc()
    used = np.diff(by_term.indptr) > 0
    transposed = sparse.csr_array(
        (by_term.data, by_term.indices, np.r_[by_term.indptr[:-1][used], by_term.nnz]), (used.sum(), len(rows))
    )
    narrow = SparseRows(transposed.T.tocsr(), device)
    identity = torch.eye(len(rows), device=device)
    curvature = narrow @ torch.as_tensor(transposed.toarray(), device=device) + INTERCEPT + identity / (2 * cost)
    step = 1 / curvature.abs().sum(1, keepdim=True)
    # Nesterov's momentum for the condition number of a typical direction.
    root = float((step[:, 0] * curvature.diagonal()).mean().sqrt())
    features, momentum = torch.as_tensor(np.flatnonzero(used), device=device), (1 - root) / (1 + root)
    keep = identity - step * curvature
    return _Block(span, SparseRows(part, device), features, SparseRows(transposed, device), step, keep, momentum)


def _improve(model: _Model, blocks: list[_Block], signs: Tensor, cost: float, passes: int) -> None:
    rng = np.random.default_rng(0)
    for left in range(passes, 0, -1):
        for block in (blocks[i] for i in rng.permutation(len(blocks))):
            old, sign = model.coefficients[block.rows], signs[block.rows]
            change = _solve_block(block, (sign - model.margins(block)).sub_(old, alpha=1 / (2 * cost)), sign, old)
            old += change.mul_(_LAST_STEP) if left == 1 else change
            _add_to_rows(model.weights, block.features, block.transposed @ change, len(blocks))
            model.intercepts.add_(change.sum(0), alpha=INTERCEPT)


def _add_to_rows(table: Tensor, rows: Tensor, added: Tensor, blocks: int) -> None:
    """`table[rows] += added`, as one step of a pass over this many blocks."""
    if table.is_cpu and blocks >= _FEWEST_COMPILED_BLOCKS:
        from htc_gym.sparse import kernels

        kernels.add_to_rows(table.numpy(), rows.numpy(), added.numpy())
    else:
        table.index_add_(0, rows, added)


def _solve_block(block: _Block, downhill: Tensor, sign: Tensor, old: Tensor) -> Tensor:
    """Return the best change of the `old` coefficients that keeps their signs, by accelerated projected gradient."""
    pull, far = downhill.mul_(block.step), sign * 1e9
    lowest, highest = far.clamp(max=0).sub_(old), far.clamp_(min=0).sub_(old)
    previous, current = torch.zeros_like(pull), pull.clamp(lowest, highest)
    for _ in range(_INNER_STEPS - 1):
        ahead = previous.lerp_(current, 1 + block.momentum)
        previous, current = current, torch.addmm(pull, block.keep, ahead).clamp_(lowest, highest)
    return current
