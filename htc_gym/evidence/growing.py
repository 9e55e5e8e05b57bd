"""The rows of the training set: one for each distinct document, to which more can be added."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents, Split
from htc_gym.evidence.change import Change
from htc_gym.evidence.featurizer import Featurizer
from htc_gym.evidence.index.comparison import TrainingIndex
from htc_gym.evidence.signals.base import TrainingSet
from htc_gym.sparse.products import dense_product
from htc_gym.utils.arrays import chunks

_SAME = 1 - 1e-5


class Distinct(NamedTuple):
    """The D distinct documents among N, in a fixed random order."""

    rows: np.ndarray  # (D,): the row of each one's first copy
    copy_of: np.ndarray  # (N,): for each document, which of the D it is a copy of
    keys: np.ndarray  # uint64 (D,): their hashes


def distinct(documents: Documents) -> Distinct:
    """Group the documents that are copies of each other. Texts that differ only in case are copies."""
    if documents.vectors is None:
        documents = Documents(documents.ids, [text.casefold() for text in documents.full_texts()])
    keys, first, inverse = np.unique(documents.hashes(), return_index=True, return_inverse=True)
    order = np.argsort(first)[np.random.default_rng(0).permutation(len(first))]
    return Distinct(first[order], np.argsort(order)[inverse], keys[order])


def merge_copies(
    documents: Documents, gold: sparse.csr_array
) -> tuple[np.ndarray, np.ndarray, np.ndarray, sparse.csr_array]:
    """Return what `distinct` does, and for each distinct document the mean of its copies' gold."""
    kept, copy_of, keys = distinct(documents)
    entries = (1 / np.bincount(copy_of)[copy_of], (copy_of, np.arange(len(documents))))
    return kept, copy_of, keys, (sparse.csr_array(entries, (len(kept), len(documents))) @ gold).astype(np.float32)


def grow(
    train: TrainingSet, keys: np.ndarray, changed: Split
) -> tuple[TrainingIndex, Featurizer, sparse.csr_array, np.ndarray, Change]:
    """Add documents to a training set, or replace the labels of those that it has. `train` stays as it is.

    Args:
        keys: Those of its rows. They are 0 in a run of format 1, whose documents are known only by their vectors.

    Returns:
        The new index, featurizer, gold and keys, and what has changed.
    """
    kept, _, new_keys, gold = merge_copies(changed.documents, train.taxonomy.close(changed.gold))
    documents, count = changed.documents.take(kept), len(keys)
    rows = _find(train, keys, documents, new_keys)
    is_new = rows < 0
    rows[is_new] = count + np.arange(is_new.sum())
    added, old = documents.take(np.flatnonzero(is_new)), train.featurizer

    featurizer = old._replace(vectorisers=[part.extended(added, count + len(added)) for part in old.vectorisers])
    starts = np.cumsum([0, *(part.width for part in featurizer.vectorisers)])
    terms = [start + np.arange(part.width) for start, part in zip(starts, old.vectorisers, strict=False)]
    before = sparse.vstack([train.gold, sparse.csr_array((len(added), gold.shape[1]), dtype=np.float32)], format="csr")
    touched = np.unique(rows)
    change = Change(touched, before[touched], np.concatenate([*terms, starts[-1:]]).astype(np.int32), added)

    index = train.index
    if len(added):
        embeddings = old.embedder.embed(added) if old.embedder else None
        index = index.extended(featurizer.transform(added, embeddings), change)
    sources, keys = np.arange(before.shape[0]), np.r_[keys, new_keys[is_new]]
    sources[rows], keys[rows] = before.shape[0] + np.arange(len(rows)), new_keys
    return index, featurizer, sparse.vstack([before, gold], format="csr")[sources], keys, change


def _find(train: TrainingSet, keys: np.ndarray, documents: Documents, their_keys: np.ndarray) -> np.ndarray:
    """Return the training row of each document, or -1."""
    known = dict(zip(keys.tolist(), range(len(keys)), strict=True))
    rows, unkeyed = np.array([known.get(key, -1) for key in their_keys.tolist()], np.int64), np.flatnonzero(keys == 0)
    if len(unkeyed):
        by_term = train.index.points.vectors[unkeyed].T.tocsr()
        for part in chunks(np.flatnonzero(rows < 0), 64):
            cosines = dense_product(train.featurizer.transform(documents.take(part), None).vectors, by_term)
            rows[part] = np.where(cosines.max(1) > _SAME, unkeyed[cosines.argmax(1)], -1)
    return rows
