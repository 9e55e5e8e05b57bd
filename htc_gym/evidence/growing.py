"""Adding documents to a training set, and replacing the labels of those that it has."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents, Split
from htc_gym.evidence.change import Change
from htc_gym.evidence.copies import distinct, mean_gold
from htc_gym.evidence.featurizer import Featurizer
from htc_gym.evidence.index.comparison import TrainingIndex
from htc_gym.evidence.signals.base import TrainingSet
from htc_gym.sparse.products import dense_product
from htc_gym.sparse.rows import with_rows
from htc_gym.utils.arrays import chunks

_SAME_COSINE = 1 - 1e-5
_UNKNOWN_KEY = 0


@dataclass(frozen=True)
class Grown:
    """The parts of the new training set, and how it differs from the old one."""

    index: TrainingIndex
    featurizer: Featurizer
    gold: sparse.csr_array
    keys: np.ndarray
    change: Change


def grow(train: TrainingSet, keys: np.ndarray, changed: Split) -> Grown:
    """Return a training set with these new or relabelled documents. `train` stays as it is.

    Args:
        keys: The hashes of its rows, as `distinct` gives them. A row whose key is 0 is known only by its vector.
    """
    groups = distinct(changed.documents)
    documents = changed.documents.take(groups.rows)
    changed_gold = mean_gold(groups, train.taxonomy.close(changed.gold))

    rows = _find_rows(train, keys, documents, groups.keys)
    is_new = rows < 0
    added = documents.take(np.flatnonzero(is_new))
    total = len(keys) + len(added)
    rows[is_new] = np.arange(len(keys), total)
    new_keys = np.pad(keys, (0, len(added)))
    new_keys[rows] = groups.keys

    no_labels = sparse.csr_array((len(added), len(train.taxonomy)), dtype=np.float32)
    old_gold = sparse.vstack([train.gold, no_labels], format="csr")
    new_gold = with_rows(old_gold, rows, changed_gold)

    embedder = train.featurizer.embedder
    vectorisers = [vectoriser.extended(added, total) for vectoriser in train.featurizer.vectorisers]
    featurizer = train.featurizer._replace(vectorisers=vectorisers)
    changed_rows = np.unique(rows)
    change = Change(changed_rows, old_gold[changed_rows], _new_columns(train.featurizer, featurizer), added)

    index = train.index
    if len(added):
        embeddings = embedder.embed(added) if embedder else None
        index = index.extended(featurizer.transform(added, embeddings), change)
    return Grown(index, featurizer, new_gold, new_keys, change)


def _find_rows(train: TrainingSet, train_keys: np.ndarray, documents: Documents, keys: np.ndarray) -> np.ndarray:
    """Return the training row of each document, or -1."""
    row_of_key = {key: row for row, key in enumerate(train_keys.tolist())}
    rows = np.array([row_of_key.get(key, -1) for key in keys.tolist()], np.int64)
    unkeyed = np.flatnonzero(train_keys == _UNKNOWN_KEY)
    if len(unkeyed):
        by_term = train.index.points.vectors[unkeyed].T.tocsr()
        for part in chunks(np.flatnonzero(rows < 0), 64):
            vectors = train.featurizer.transform(documents.take(part), None).vectors
            cosines = dense_product(vectors, by_term)
            rows[part] = np.where(cosines.max(1) > _SAME_COSINE, unkeyed[cosines.argmax(1)], -1)
    return rows


def _new_columns(old: Featurizer, new: Featurizer) -> np.ndarray:
    """Return `Change.terms`. Each vectoriser's new terms follow its old ones, and so move those of the next."""
    columns = []
    start = 0
    for before, after in zip(old.vectorisers, new.vectorisers, strict=True):
        columns.append(start + np.arange(before.width))
        start += after.width
    return np.concatenate([*columns, [start]]).astype(np.int32)
