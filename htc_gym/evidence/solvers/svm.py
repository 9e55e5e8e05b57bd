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

from htc_gym.evidence.solvers.ridge import DualFit
from htc_gym.sparse.products import SparseRows
from htc_gym.sparse.rows import row_lengths
from htc_gym.utils.arrays import chunks
from htc_gym.utils.threads import map_in_threads

C = 0.5
# The square of a constant feature that stands in for the intercept.
INTERCEPT = 0.1
_BLOCK = 128
_INNER_STEPS = 8
_REFIT_PASSES = 3
# Full steps leave a model fitted best to the blocks that came last, so the last pass takes shorter ones.
_LAST_STEP = 0.6
# Small corpora are cheap, and get more passes.
_FEWEST_BLOCK_UPDATES = 80
# A compiled loop adds to rows twice as fast as torch does on a CPU, which repays loading numba from this many blocks.
_FEWEST_COMPILED_BLOCKS = 24
# On a CPU, the labels are solved in groups that threads share. A term's weights in a group fill whole cache lines.
_LABELS_A_LINE = 16
_LINES_A_GROUP = 6


class _Block(NamedTuple):
    """Some documents, with what stays the same each time that their coefficients are improved."""

    rows: slice
    vectors: SparseRows
    terms: Tensor  # The terms that the block uses
    transposed: SparseRows  # Over those terms only
    step: Tensor  # (rows, 1): a safe step down the gradient, for each document
    iteration: Tensor  # (rows, rows): the identity, less `step` times the curvature
    momentum: float


class _Model(NamedTuple):
    """The SVMs of G labels in both their dual and their primal form. It is changed in place."""

    coefficients: Tensor  # (N, G): the dual coefficients, each with the sign of its label
    weights: Tensor  # (terms, G)
    intercepts: Tensor  # (G,)

    @classmethod
    def zeros(cls, signs: Tensor, terms: int) -> "_Model":
        labels = signs.shape[1]
        return cls(torch.zeros_like(signs), signs.new_zeros(terms, labels), signs.new_zeros(labels))

    def margins(self, block: _Block) -> Tensor:
        return (block.vectors @ self.weights).add_(self.intercepts)


def fit_svms(vectors: sparse.csr_array, gold: Tensor, passes: int = 2, folds: int = 5, cost: float = C) -> DualFit:
    """Return the `(N, L)` out-of-fold margins, and the dual coefficients of a fit on all rows.

    Rows must come in random order. A new vector's margin is `(its similarities + INTERCEPT) @ coefficients`.
    """
    documents, labels = gold.shape
    blocks_a_fold = max(1, round(documents / _BLOCK / folds))
    parts = [rows for rows in np.array_split(np.arange(documents), folds * blocks_a_fold) if len(rows)]
    blocks = map_in_threads(partial(_block, vectors, cost, gold.device), parts, gold.device)

    def fit_group(group: Tensor) -> DualFit:
        signs = 2 * group.float() - 1
        margins = torch.empty_like(signs)
        model = _Model.zeros(signs, vectors.shape[1])
        mean = _Model.zeros(signs, vectors.shape[1])
        for fold in range(folds):
            seen = [block for number, block in enumerate(blocks) if number % folds != fold]
            _improve(model, seen, signs, cost, _enough_passes(passes, seen))
            for block in blocks[fold::folds]:
                margins[block.rows] = model.margins(block)
            for total, part in zip(mean, model, strict=True):
                total.add_(part, alpha=1 / folds)
                part.zero_()
        # The folds' mean is already close to the answer.
        _improve(mean, blocks, signs, cost, _enough_passes(passes - 1, blocks))
        return DualFit(margins, mean.coefficients)

    fits = map_in_threads(fit_group, _groups(gold), gold.device, "linear SVMs")
    margins = torch.cat([fit.held_out for fit in fits], 1)
    coefficients = torch.cat([fit.coefficients for fit in fits], 1)
    return DualFit(margins[:, :labels], coefficients[:, :labels])


def refit_rows(
    vectors: sparse.csr_array, gold: Tensor, coefficients: Tensor, weights: Tensor, intercepts: Tensor, cost: float
) -> None:
    """Improve the `coefficients` of some documents in place, with the `weights` and `intercepts` that include them."""
    blocks = [_block(vectors, cost, gold.device, rows) for rows in chunks(np.arange(len(gold)), _BLOCK)]
    _improve(_Model(coefficients, weights, intercepts), blocks, 2 * gold.float() - 1, cost, _REFIT_PASSES)


def _enough_passes(passes: int, blocks: list[_Block]) -> int:
    return max(passes, _FEWEST_BLOCK_UPDATES // max(len(blocks), 1))


def _groups(gold: Tensor) -> list[Tensor]:
    """Split the `(N, L)` gold into an even number of groups of labels, with blank ones added at the end."""
    if not gold.is_cpu or gold.shape[1] <= _LABELS_A_LINE:
        return [gold]
    padded = torch.nn.functional.pad(gold, (0, -gold.shape[1] % _LABELS_A_LINE))
    lines = padded.unflatten(1, (-1, _LABELS_A_LINE))
    count = 2 * math.ceil(lines.shape[1] / _LINES_A_GROUP / 2)
    return [group.flatten(1) for group in lines.tensor_split(count, 1)]


def _block(vectors: sparse.csr_array, cost: float, device: torch.device, rows: np.ndarray) -> _Block:
    """Prepare the block of these consecutive rows."""
    span = slice(rows[0], rows[-1] + 1)
    part = vectors[span]
    by_term = part.T.tocsr()
    terms = np.flatnonzero(row_lengths(by_term))
    transposed = by_term[terms]

    gram = SparseRows(transposed.T.tocsr(), device) @ torch.as_tensor(transposed.toarray(), device=device)
    identity = torch.eye(len(rows), device=device)
    curvature = gram + INTERCEPT + identity / (2 * cost)
    step = 1 / curvature.abs().sum(1, keepdim=True)
    # Nesterov's momentum for the condition number of a typical direction.
    root = float((step[:, 0] * curvature.diagonal()).mean().sqrt())
    return _Block(
        rows=span,
        vectors=SparseRows(part, device),
        terms=torch.as_tensor(terms, device=device),
        transposed=SparseRows(transposed, device),
        step=step,
        iteration=identity - step * curvature,
        momentum=(1 - root) / (1 + root),
    )


def _improve(model: _Model, blocks: list[_Block], signs: Tensor, cost: float, passes: int) -> None:
    """Solve for each block's coefficients in turn, while the other blocks' stay as they are."""
    rng = np.random.default_rng(0)
    for number in range(passes):
        for position in rng.permutation(len(blocks)):
            block = blocks[position]
            coefficients = model.coefficients[block.rows]
            block_signs = signs[block.rows]
            downhill = (block_signs - model.margins(block)).sub_(coefficients, alpha=1 / (2 * cost))
            change = _solve_block(block, downhill, block_signs, coefficients)
            if number == passes - 1:
                change.mul_(_LAST_STEP)
            coefficients += change
            _add_to_rows(model.weights, block.terms, block.transposed @ change, len(blocks))
            model.intercepts.add_(change.sum(0), alpha=INTERCEPT)


def _add_to_rows(table: Tensor, rows: Tensor, added: Tensor, blocks: int) -> None:
    """`table[rows] += added`, as one step of a pass over this many blocks."""
    if table.is_cpu and blocks >= _FEWEST_COMPILED_BLOCKS:
        from htc_gym.sparse import kernels

        kernels.add_to_rows(table.numpy(), rows.numpy(), added.numpy())
    else:
        table.index_add_(0, rows, added)


def _solve_block(block: _Block, downhill: Tensor, signs: Tensor, coefficients: Tensor) -> Tensor:
    """Return the best change of the coefficients that keeps their signs, by accelerated projected gradient.

    `downhill` is the negative gradient before any change. It is overwritten.
    """
    first_step = downhill.mul_(block.step)
    # A coefficient is bounded by 0 on one side, and on the other by nothing.
    unbounded = signs * 1e9
    lowest = unbounded.clamp(max=0).sub_(coefficients)
    highest = unbounded.clamp_(min=0).sub_(coefficients)
    previous = torch.zeros_like(first_step)
    current = first_step.clamp(lowest, highest)
    for _ in range(_INNER_STEPS - 1):
        ahead = previous.lerp_(current, 1 + block.momentum)
        previous = current
        current = torch.addmm(first_step, block.iteration, ahead).clamp_(lowest, highest)
    return current
