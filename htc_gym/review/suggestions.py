"""Labels to suggest to a person, from each document's chances."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy import sparse

from htc_gym.model.backoff import assignable_labels
from htc_gym.taxonomy import Taxonomy, indicator


def ranked(probabilities: sparse.csr_array) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each row's labels and their chances, the likeliest first."""
    for start, end in pairwise(probabilities.indptr):
        order = start + np.argsort(-probabilities.data[start:end], kind="stable")
        yield probabilities.indices[order], probabilities.data[order]


def end_probabilities(probabilities: sparse.csr_array, may_end: np.ndarray, taxonomy: Taxonomy) -> sparse.csr_array:
    """Return the `(N, L)` chance that a path ends at each label that `may_end`: what its children leave of its own."""
    ends = ((probabilities - probabilities @ taxonomy.parents).maximum(0) * may_end).tocsr()
    ends.eliminate_zeros()
    return ends


def expected_f1(probabilities: np.ndarray) -> np.ndarray:
    """Return roughly the F1 to expect from each prefix of one document's chances, which descend."""
    return 2 * probabilities.cumsum() / (np.arange(1, len(probabilities) + 1) + probabilities.sum())


def suggest_labels(probabilities: sparse.csr_array, gold: sparse.csr_array, taxonomy: Taxonomy) -> sparse.csr_array:
    """Return a bool `(N, L)` set of labels for each row of `chances`, closed over ancestors.

    The sets follow the habits of the closed `gold`. A path ends only at a leaf or where some document's does. A set
    has several paths, or none, only if some document has.
    """
    ends, may_end = taxonomy.deepest(gold), assignable_labels(taxonomy, [gold])
    chosen = [labels[:1].tolist() for labels, _ in ranked(end_probabilities(probabilities, may_end, taxonomy))]
    if ends.sum(axis=1).max() > 1:
        for row, (labels, values) in enumerate(ranked(probabilities)):
            best = labels[: expected_f1(values).argmax() + 1]
            chosen[row] = best[may_end[best]].tolist() or chosen[row]
    if ends.sum(axis=1).min() == 0:
        best_probabilities = probabilities.max(axis=1).toarray().ravel()
        chosen = [labels if best >= 0.5 else [] for labels, best in zip(chosen, best_probabilities, strict=True)]
    return taxonomy.close(indicator(chosen, len(taxonomy)))
