"""How doubtful each row's labels are.

A large loss alone also marks every hard document. So mistakes are made on purpose, by lending rows the labels of other
rows, and a logistic regression learns to tell those from the rows' own labels. It is fitted anew to each corpus, and is
too small to remember any row. In array shapes, N is the number of rows and L the number of labels.
"""

from itertools import pairwise

import numpy as np
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from htc_gym.taxonomy import Taxonomy

# The share of mistakes to expect before the data is seen, and how many rows that guess counts for.
_USUAL_SHARE, _USUAL_ROWS = 0.05, 200
# A mistake within the right branch looks much like a hard document, so an estimate of their share comes out too high.
_NEAR_SHARE = 0.001
_MISTAKES_WANTED, _MOST_ROUNDS = 20_000, 20
_PASSES = 6
# A label off the shortlist is given this share of its frequency as its chance.
_UNLISTED = 0.02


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
        chances: `(N, L)` chances, each row made without its own labels or those of its copies.
        gold: Bool `(N, L)` labels, closed over ancestors.
        vectors: A unit vector for each distinct document.
        copy_of: `(N,)`: each row's place in `vectors`.
    """
    rng, rows = np.random.default_rng(seed), np.arange(gold.shape[0])
    fit = _Fit(probabilities, gold, vectors, copy_of, taxonomy)
    own = fit.features(rows, gold)
    tried = np.tile(rows, min(-(-_MISTAKES_WANTED // len(rows)), _MOST_ROUNDS))
    far = fit.mistakes(tried, rng.integers(len(rows), size=len(tried)))
    near = fit.mistakes(tried, _in_same_branch(gold, tried, rng))
    log_odds = np.full(len(rows), -np.inf)
    # The real mistakes blur what right labels look like, so each pass trusts a row only as far as the last one did.
    for _ in range(_PASSES):
        far_ratio, near_ratio = (_log_ratio(own, special.expit(-log_odds), mistakes) for mistakes in (far, near))
        far_odds = far_ratio + special.logit(_share_of_mistakes(far_ratio))
        log_odds = np.logaddexp(far_odds, near_ratio + special.logit(_NEAR_SHARE))
    return log_odds


def _log_ratio(own: np.ndarray, trust: np.ndarray, mistakes: np.ndarray) -> np.ndarray:
    """Return the log of how much likelier each row of `own` is among `mistakes` than among trusted rows."""
    if not len(mistakes):
        return np.full(len(own), -np.inf)
    features = StandardScaler().fit_transform(np.vstack([own, mistakes]))
    is_mistake = np.arange(len(features)) >= len(own)
    # Both sides weigh as much as the real rows do, so that a small corpus gets a cautious regression.
    weights = np.r_[trust, np.full(len(mistakes), trust.sum() / len(mistakes))]
    judge = LogisticRegression(C=0.1, max_iter=1000).fit(features, is_mistake, weights)
    return judge.decision_function(features[: len(own)])


def _share_of_mistakes(log_ratios: np.ndarray) -> float:
    """Estimate the share of rows that are mistakes, by expectation-maximisation."""
    share = _USUAL_SHARE
    for _ in range(20):
        expected = special.expit(log_ratios + special.logit(share)).sum()
        share = (expected + _USUAL_ROWS * _USUAL_SHARE) / (len(log_ratios) + _USUAL_ROWS)
    return share


def _in_same_branch(gold: sparse.csr_array, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each of `rows`, a random row that shares a random one of its labels. A row with no label gets itself."""

    def draw(matrix: sparse.csr_array, lines: np.ndarray) -> np.ndarray:
        return matrix.indices[rng.integers(matrix.indptr[lines], matrix.indptr[lines + 1])]

    labelled, lenders = np.diff(gold.indptr)[rows] > 0, rows.copy()
    lenders[labelled] = draw(gold.T.tocsr(), draw(gold, rows[labelled]))
    return lenders


class _Fit:
    """Measures how well any set of labels fits a row, with no help from that row's own labels."""

    def __init__(
        self,
        probabilities: sparse.csr_array,
        gold: sparse.csr_array,
        vectors: sparse.csr_array,
        copy_of: np.ndarray,
        taxonomy: Taxonomy,
    ) -> None:
        self._probabilities, self._vectors, self._copy_of, self._taxonomy = probabilities, vectors, copy_of, taxonomy
        self._labels = gold
        # Copies count as one document, with the mean of their labels.
        shares = sparse.csr_array((1 / np.bincount(copy_of)[copy_of], (copy_of, np.arange(len(copy_of)))))
        self._gold = (shares @ gold).astype(np.float32)
        self._sizes = self._gold.sum(axis=0)

    def mistakes(self, rows: np.ndarray, lenders: np.ndarray) -> np.ndarray:
        """Return the features of `rows` under the labels of `lenders`, wherever those differ from their own."""
        differs = (self._labels[lenders] != self._labels[rows]).sum(axis=1) > 0
        return self.features(rows[differs], self._labels[lenders[differs]]) if differs.any() else np.zeros(0)

    def features(self, rows: np.ndarray, labels: sparse.csr_array) -> np.ndarray:
        """Return `(len(rows), features)` for the closed `labels` of each of `rows`."""
        probabilities, sizes = self._probabilities[rows].astype(np.float64), labels.sum(axis=1)
        surprise = -(-probabilities.minimum(0.9999)).log1p()
        of_sets = [
            np.sqrt((surprise.sum(axis=1) - (surprise * labels).sum(axis=1)).clip(min=0)),  # The labels left out
            np.sqrt((probabilities * labels).sum(axis=1) / (probabilities.sum(axis=1) + sizes).clip(min=1e-9)),
            (probabilities * probabilities).sum(axis=1)
            / probabilities.sum(axis=1).clip(min=1e-9),  # How sure the evidence is
            np.log1p(sizes),
        ]
        at, label = labels.tocoo().coords
        documents = self._copy_of[rows[at]]
        own = _at(self._gold, documents, label)
        # The row counts here, or among few labels the exact count would betray which labels are its own.
        frequency = self._sizes[label] / self._gold.shape[0]
        lift = np.log(_at(probabilities, at, label) / frequency + _UNLISTED)
        of_labels = np.stack([lift, np.sqrt(self._cosines(documents, label, own).clip(min=0)), np.log(frequency)], 1)
        is_deepest = _at(self._taxonomy.deepest(labels), at, label)
        pooled = [_pool(at, of_labels, len(rows)), _pool(at[is_deepest], of_labels[is_deepest], len(rows))]
        return np.hstack([np.stack(of_sets, 1), *pooled])

    def _cosines(self, documents: np.ndarray, labels: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Each document's cosine with the mean of a label's other documents. `own` is its weight in that label.

        This tells apart the labels that are off a shortlist, all of which have the same chance.
        """
        sums, vectors = (self._gold.T @ self._vectors).tocsr(), self._vectors
        order, products = np.argsort(labels, kind="stable"), np.zeros(len(labels))
        for label, (start, end) in enumerate(pairwise(np.searchsorted(labels[order], np.arange(sums.shape[0] + 1)))):
            if start < end:
                products[order[start:end]] = vectors[documents[order[start:end]]] @ sums[[label]].toarray()[0]
        squares = (vectors * vectors).sum(axis=1)[documents]
        lengths = (sums * sums).sum(axis=1)[labels] - own * (2 * products - own * squares)
        return (products - own * squares) / np.sqrt(lengths.clip(min=1e-2))


def _at(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`matrix[rows, columns]`, which SciPy leaves sparse if there are none."""
    return matrix[rows, columns] if len(rows) else np.zeros(0, matrix.dtype)


def _pool(rows: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """The sum, the mean and the largest of each row's `values`, side by side. `rows` ascend."""
    filled, starts, sizes = np.unique(rows, return_index=True, return_counts=True)
    sums, pooled = np.add.reduceat(values, starts), np.zeros((count, 3 * values.shape[1]))
    pooled[filled] = np.hstack([sums, sums / sizes[:, None], np.maximum.reduceat(values, starts)])
    return pooled


def settle_copies(log_odds: np.ndarray, gold: sparse.csr_array, copy_of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn log odds into doubts, given that at most one of the label sets that a document's copies have is right.

    Returns:
        Each row's doubt, from 0 to 1. And for each row, a copy whose other labels are probably the right ones, or -1.
    """
    doubt, better = special.expit(log_odds), np.full(len(log_odds), -1)
    order = np.argsort(copy_of, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(copy_of[order])) + 1):
        sets = [gold.indices[gold.indptr[row] : gold.indptr[row + 1]].tobytes() for row in rows]
        if len(set(sets)) == 1:
            continue
        _, first, version, votes = np.unique(np.array(sets, object), True, True, True)
        # Each further copy is one more labelling that would have to be a mistake. The last entry is that all are.
        support = -log_odds[rows[first]].clip(-30, 30) - (votes - 1) * special.logit(_USUAL_SHARE)
        right = special.softmax(np.r_[support, 0])
        # Even the likeliest version is worth a look, the more so as more copies contradict it.
        doubt[rows] = np.maximum(1 - right[version], (1 - votes[version] / len(rows)) / 2)
        if (best := right.argmax()) < len(first):
            better[rows[version != best]] = rows[first[best]]
    return doubt, better
