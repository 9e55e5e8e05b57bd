"""Labels to suggest to a person, from each document's chances."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy import sparse

from htc_gym.pipeline.filing import filing_labels
from htc_gym.taxonomy import Taxonomy, indicator


def ranked(chances: sparse.csr_array) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each row's labels and their chances, the likeliest first."""
    for start, end in pairwise(chances.indptr):
        order = start + np.argsort(-chances.data[start:end], kind="stable")
        yield chances.indices[order], chances.data[order]


def end_chances(chances: sparse.csr_array, may_end: np.ndarray, taxonomy: Taxonomy) -> sparse.csr_array:
    """Return the `(N, L)` chance that a path ends at each label that `may_end`: what its children leave of its own."""
    ends = ((chances - chances @ taxonomy.parents).maximum(0) * may_end).tocsr()
    ends.eliminate_zeros()
    return ends


def expected_f1(chances: np.ndarray) -> np.ndarray:
    """Return roughly the F1 to expect from each prefix of one document's chances, which descend."""
    return 2 * chances.cumsum() / (np.arange(1, len(chances) + 1) + chances.sum())


def suggest_labels(chances: sparse.csr_array, gold: sparse.csr_array, taxonomy: Taxonomy) -> sparse.csr_array:
    """Return a bool `(N, L)` set of labels for each row of `chances`, closed over ancestors.

    The sets follow the habits of the closed `gold`. A path ends only at a leaf or where some document's does. A set
    has several paths, or none, only if some document has.
    """
    ends, may_end = taxonomy.deepest(gold), filing_labels(taxonomy, [gold])
    chosen = [labels[:1].tolist() for labels, _ in ranked(end_chances(chances, may_end, taxonomy))]
    if ends.sum(axis=1).max() > 1:
        for row, (labels, values) in enumerate(ranked(chances)):
            best = labels[: expected_f1(values).argmax() + 1]
            chosen[row] = best[may_end[best]].tolist() or chosen[row]
    if ends.sum(axis=1).min() == 0:
        best_chances = chances.max(axis=1).toarray().ravel()
        chosen = [labels if best >= 0.5 else [] for labels, best in zip(chosen, best_chances, strict=True)]
    return taxonomy.close(indicator(chosen, len(taxonomy)))
