"""Correcting how often each label is predicted, in a file whose labels are about equally common.

With few labelled documents, a label that happens to have more of them, or a vaguer name, draws its neighbours' texts.
If the predicted counts differ little more than such mistakes explain, they are shrunk towards their mean (empirical
Bayes). Most files have labels of very different sizes, and are left alone.

Shapes use N for documents, L for labels and K for those on a shortlist.
"""

import numpy as np
from scipy import sparse

from htc_gym.evidence.shortlist import Evidence
from htc_gym.sparse.rows import values_at
from htc_gym.taxonomy import Taxonomy, leaves

# With fewer texts than this for each leaf, the counts are mostly chance.
_FEWEST_TEXTS_A_LEAF = 8
# The correction fades out between these variances of the log counts.
_VARIANCES = (0.25, 0.5)
# The variance that mistakes add to the log counts, for each unit of the share of texts that are in doubt.
_NOISE = 0.5
# The penalty on an offset, which keeps it finite for a label that no text is likely to have.
_PENALTY = 0.05
_STEPS = 12


def may_be_even(taxonomy: Taxonomy, gold: sparse.csr_array, unlabelled: int) -> bool:
    """Whether `fit_offsets` can apply: there are texts enough, and those with `gold` are filed under one leaf each."""
    is_leaf = leaves(taxonomy)
    has_one_leaf = np.isclose(gold @ is_leaf.astype(np.float32), 1)
    return taxonomy.is_tree and unlabelled >= _FEWEST_TEXTS_A_LEAF * is_leaf.sum() and bool(has_one_leaf.all())


def fit_offsets(taxonomy: Taxonomy, gold: sparse.csr_array, unlabelled: Evidence) -> np.ndarray | None:
    """Return `(L,)` offsets of the leaves' log probabilities, or None if the labels differ in size.

    Args:
        gold: That of the labelled documents, which count with the others.
        unlabelled: The evidence for the texts that have no labels.
    """
    is_leaf = leaves(taxonomy)
    probabilities = sparse.csr_array(unlabelled.to_sparse(len(taxonomy))[:, is_leaf], dtype=np.float64)
    labelled_counts = gold.sum(axis=0)[is_leaf]

    def expected_counts(offsets: np.ndarray) -> np.ndarray:
        weights = np.exp(offsets)
        totals = (probabilities @ weights).clip(min=1e-30)
        return labelled_counts + weights * (probabilities.T @ (1 / totals))

    # Doubt makes the expected counts look even in any file, so the likeliest labels decide whether this one is.
    best_counts = labelled_counts + np.bincount(probabilities.argmax(axis=1), minlength=len(labelled_counts))
    strength = np.interp(np.log1p(best_counts).var(), _VARIANCES, (1, 0))
    if not strength:
        return None

    offsets = np.zeros(len(labelled_counts))
    counts = expected_counts(offsets)
    log_counts = np.log1p(counts)
    doubts = 1 - probabilities.max(axis=1).toarray() / probabilities.sum(axis=1).clip(min=1e-30)
    noise = _NOISE * doubts.sum() / counts.sum()
    shrinkage = strength * min(noise / max(log_counts.var(), 1e-9), 1)
    targets = np.exp((1 - shrinkage) * log_counts + shrinkage * log_counts.mean())
    targets *= (counts + 1).sum() / targets.sum()
    for _ in range(_STEPS):
        offsets += np.log(targets / (expected_counts(offsets) + 1)) - _PENALTY * offsets

    of_all_labels = np.zeros(len(taxonomy), np.float32)
    of_all_labels[is_leaf] = offsets.round(2)
    return of_all_labels


def with_offsets(evidence: Evidence, offsets: np.ndarray, taxonomy: Taxonomy) -> Evidence:
    """Move probability among each document's leaves as the offsets say. The ancestors follow."""
    labels, probabilities = evidence
    of_leaves = probabilities * leaves(taxonomy)[labels]
    weighted = of_leaves * np.exp(offsets[labels])
    moved = weighted * of_leaves.sum(1, keepdims=True) / weighted.sum(1, keepdims=True).clip(min=1e-30)
    changes = Evidence(labels, moved - of_leaves).to_sparse(len(taxonomy)) @ taxonomy.lineage
    return Evidence(labels, (probabilities + values_at(changes, labels)).clip(0, 1))
