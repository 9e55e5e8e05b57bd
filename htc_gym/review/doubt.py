"""The probability that each row's labels are wrong.

A large loss alone also marks every hard document. So mistakes are simulated, by giving rows the labels of other rows,
and a logistic regression learns to tell those from the rows' own labels. It is fitted anew to each corpus, and is too
small to remember any row. A far mistake takes the labels of any row, and a near one those of a row in the same branch.

Shapes use N for rows and L for labels.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from htc_gym.sparse.rows import row_lengths
from htc_gym.taxonomy import Taxonomy

# The share of mistakes to expect before the data is seen, and how many rows that prior counts for.
_PRIOR_SHARE = 0.05
_PRIOR_ROWS = 200
# A mistake within the right branch looks much like a hard document, so an estimate of their share comes out too high.
_NEAR_SHARE = 0.001
# How many mistakes of each kind to simulate, in all and at most for one row.
_MISTAKES_WANTED = 20_000
_MAX_MISTAKES_PER_ROW = 20
_PASSES = 6
_EM_ITERATIONS = 20
# A label off the shortlist is given this share of its frequency as its probability.
_UNLISTED = 0.02


class Doubts(NamedTuple):
    """What an audit concludes about N rows. Both arrays are `(N,)`."""

    doubt: np.ndarray  # From 0 to 1
    better_copy: np.ndarray  # The row of a copy whose other labels are probably the right ones, or -1


def doubt_log_odds(
    probabilities: sparse.csr_array,
    gold: sparse.csr_array,
    vectors: sparse.csr_array,
    copy_of: np.ndarray,
    taxonomy: Taxonomy,
    seed: int = 0,
) -> np.ndarray:
    """Return the `(N,)` log odds that each row's labels are wrong.

    Args:
        probabilities: `(N, L)`, each row made without its own labels or those of its copies.
        gold: Bool `(N, L)` labels, closed over ancestors.
        vectors: A unit vector for each distinct document.
        copy_of: `(N,)`: each row's position in `vectors`.
    """
    rng = np.random.default_rng(seed)
    count = gold.shape[0]
    featurizer = _LabelSetFeaturizer(probabilities, gold, vectors, copy_of, taxonomy)
    real = featurizer.features(np.arange(count), gold)

    mistakes_per_row = min(math.ceil(_MISTAKES_WANTED / count), _MAX_MISTAKES_PER_ROW)
    rows = np.tile(np.arange(count), mistakes_per_row)
    far_mistakes = featurizer.mistakes(rows, rng.integers(count, size=len(rows)))
    near_mistakes = featurizer.mistakes(rows, _in_same_branch(gold, rows, rng))

    log_odds = np.full(count, -np.inf)
    # The real mistakes blur what right labels look like, so each pass trusts a row only as far as the last one did.
    for _ in range(_PASSES):
        trust = special.expit(-log_odds)
        far_ratio = _log_likelihood_ratio(real, trust, far_mistakes)
        near_ratio = _log_likelihood_ratio(real, trust, near_mistakes)
        far_log_odds = far_ratio + special.logit(_share_of_mistakes(far_ratio))
        near_log_odds = near_ratio + special.logit(_NEAR_SHARE)
        log_odds = np.logaddexp(far_log_odds, near_log_odds)
    return log_odds


def _log_likelihood_ratio(real: np.ndarray, trust: np.ndarray, mistakes: np.ndarray) -> np.ndarray:
    """Return the log of how much likelier the features of each real row are among mistakes than among trusted rows."""
    if not len(mistakes):
        return np.full(len(real), -np.inf)
    features = StandardScaler().fit_transform(np.vstack([real, mistakes]))
    is_mistake = np.arange(len(features)) >= len(real)
    # Both classes weigh as much as the real rows do, so that a small corpus gets a cautious regression.
    mistake_weights = np.full(len(mistakes), trust.sum() / len(mistakes))
    weights = np.concatenate([trust, mistake_weights])
    regression = LogisticRegression(C=0.1, max_iter=1000).fit(features, is_mistake, weights)
    return regression.decision_function(features[: len(real)])


def _share_of_mistakes(log_ratios: np.ndarray) -> float:
    """Estimate the share of rows that are mistakes, by expectation-maximisation."""
    share = _PRIOR_SHARE
    for _ in range(_EM_ITERATIONS):
        expected = special.expit(log_ratios + special.logit(share)).sum()
        share = (expected + _PRIOR_ROWS * _PRIOR_SHARE) / (len(log_ratios) + _PRIOR_ROWS)
    return share


def _in_same_branch(gold: sparse.csr_array, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each of `rows`, draw one of its labels and then a row with that label. A row with no label gets itself."""
    has_label = row_lengths(gold)[rows] > 0
    labels = _draw_columns(gold, rows[has_label], rng)
    donors = rows.copy()
    donors[has_label] = _draw_columns(gold.T.tocsr(), labels, rng)
    return donors


def _draw_columns(matrix: sparse.csr_array, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the column of a random stored entry in each of `rows`."""
    return matrix.indices[rng.integers(matrix.indptr[rows], matrix.indptr[rows + 1])]


class _LabelSetFeaturizer:
    """Measures how well any set of labels fits a row, with no help from that row's own labels."""

    def __init__(
        self,
        probabilities: sparse.csr_array,
        gold: sparse.csr_array,
        vectors: sparse.csr_array,
        copy_of: np.ndarray,
        taxonomy: Taxonomy,
    ) -> None:
        self._probabilities = probabilities
        self._gold = gold
        self._vectors = vectors
        self._copy_of = copy_of
        self._taxonomy = taxonomy
        # Copies count as one document, with the mean of their labels.
        row_weights = 1 / np.bincount(copy_of)[copy_of]
        averaging = sparse.csr_array((row_weights, (copy_of, np.arange(len(copy_of)))))
        self._document_gold = (averaging @ gold).astype(np.float32)
        self._label_sizes = self._document_gold.sum(axis=0)

    def mistakes(self, rows: np.ndarray, donors: np.ndarray) -> np.ndarray:
        """Return the features of `rows` under the labels of `donors`, wherever those differ from their own."""
        differs = (self._gold[donors] != self._gold[rows]).sum(axis=1) > 0
        if not differs.any():
            return np.zeros(0)
        return self.features(rows[differs], self._gold[donors[differs]])

    def features(self, rows: np.ndarray, label_sets: sparse.csr_array) -> np.ndarray:
        """Return `(len(rows), features)` for a set of labels for each of `rows`, closed over ancestors."""
        probabilities = self._probabilities[rows].astype(np.float64)
        # There is one entry for each label of each set.
        sets, labels = label_sets.tocoo().coords
        by_entry = self._label_features(self._copy_of[rows[sets]], labels, _values_at(probabilities, sets, labels))
        is_deepest = _values_at(self._taxonomy.deepest(label_sets), sets, labels)
        return np.hstack(
            [
                _set_features(probabilities, label_sets),
                _pool(sets, by_entry, len(rows)),
                _pool(sets[is_deepest], by_entry[is_deepest], len(rows)),
            ]
        )

    def _label_features(self, documents: np.ndarray, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Return `(pairs, 3)` features of pairs of a distinct document and a label, given each pair's probability."""
        # The row counts here, or among few labels the exact count would betray which labels are its own.
        frequency = self._label_sizes[labels] / self._document_gold.shape[0]
        log_lift = np.log(probabilities / frequency + _UNLISTED)
        similarity = np.sqrt(self._centroid_cosines(documents, labels).clip(min=0))
        return np.stack([log_lift, similarity, np.log(frequency)], axis=1)

    def _centroid_cosines(self, documents: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return each document's cosine with the mean of a label's other documents.

        This tells apart the labels that are off a shortlist, all of which have the same probability.
        """
        vectors = self._vectors
        label_sums = (self._document_gold.T @ vectors).tocsr()
        order = np.argsort(labels, kind="stable")
        label_starts = np.searchsorted(labels[order], np.arange(label_sums.shape[0] + 1))
        products = np.zeros(len(labels))
        for label, (start, end) in enumerate(pairwise(label_starts)):
            if start < end:
                pairs = order[start:end]
                products[pairs] = vectors[documents[pairs]] @ label_sums[[label]].toarray()[0]

        # The document's own part is taken out of the label's sum, in the product and in the norm.
        own_weights = _values_at(self._document_gold, documents, labels)
        own_products = own_weights * (vectors * vectors).sum(axis=1)[documents]
        squared_norms = (label_sums * label_sums).sum(axis=1)[labels] - own_weights * (2 * products - own_products)
        return (products - own_products) / np.sqrt(squared_norms.clip(min=1e-2))


def _set_features(probabilities: sparse.csr_array, label_sets: sparse.csr_array) -> np.ndarray:
    """Return `(N, 4)` features of each set of labels as a whole."""
    sizes = label_sets.sum(axis=1)
    totals = probabilities.sum(axis=1)
    loss_if_absent = -(-probabilities.minimum(0.9999)).log1p()
    loss_of_left_out = (loss_if_absent.sum(axis=1) - (loss_if_absent * label_sets).sum(axis=1)).clip(min=0)
    overlap = (probabilities * label_sets).sum(axis=1) / (totals + sizes).clip(min=1e-9)
    confidence = (probabilities * probabilities).sum(axis=1) / totals.clip(min=1e-9)
    return np.stack([np.sqrt(loss_of_left_out), np.sqrt(overlap), confidence, np.log1p(sizes)], axis=1)


def _values_at(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return `matrix[rows, columns]`, which SciPy leaves sparse if there are none."""
    if not len(rows):
        return np.zeros(0, matrix.dtype)
    return matrix[rows, columns]


def _pool(rows: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Return the sum, the mean and the maximum of the `values` of each of `count` rows, side by side. `rows` ascend."""
    filled, starts, sizes = np.unique(rows, return_index=True, return_counts=True)
    sums = np.add.reduceat(values, starts)
    maxima = np.maximum.reduceat(values, starts)
    pooled = np.zeros((count, 3 * values.shape[1]))
    pooled[filled] = np.hstack([sums, sums / sizes[:, None], maxima])
    return pooled


def settle_copies(log_odds: np.ndarray, gold: sparse.csr_array, copy_of: np.ndarray) -> Doubts:
    """Turn log odds into doubts, given that at most one of the label sets that a document's copies have is right."""
    doubt = special.expit(log_odds)
    better_copy = np.full(len(log_odds), -1)
    order = np.argsort(copy_of, kind="stable")
    document_starts = np.flatnonzero(np.diff(copy_of[order])) + 1
    for rows in np.split(order, document_starts):
        label_sets = [gold.indices[gold.indptr[row] : gold.indptr[row + 1]].tobytes() for row in rows]
        if len(set(label_sets)) == 1:
            continue
        # Each distinct set of labels is one version.
        _, first_copies, versions, votes = np.unique(
            np.array(label_sets, object), return_index=True, return_inverse=True, return_counts=True
        )
        version_rows = rows[first_copies]
        # Each further copy is one more labelling that would have to be a mistake.
        support = -log_odds[version_rows].clip(-30, 30) - (votes - 1) * special.logit(_PRIOR_SHARE)
        # The probability that each version is right, and last the probability that none is.
        posterior = special.softmax(np.append(support, 0))
        # Even the likeliest version is worth a look, the more so as more copies contradict it.
        contradicting_share = 1 - votes[versions] / len(rows)
        doubt[rows] = np.maximum(1 - posterior[versions], contradicting_share / 2)
        best = posterior.argmax()
        if best < len(version_rows):
            better_copy[rows[versions != best]] = version_rows[best]
    return Doubts(doubt, better_copy)
