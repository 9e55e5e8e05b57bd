"""Documents, their gold labels, and the splits that they fall into."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from scipy import sparse

from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError, unknown
from htc_gym.utils.progress import log

SPLITS = ("train", "dev", "test")
_HELD_OUT_SHARES = {"test": 0.2, "dev": 0.1}
_ENOUGH_TO_HOLD_OUT = 10


@dataclass(frozen=True, eq=False)
class Documents:
    """N documents: texts, text pairs, or a sparse float32 `(N, features)` matrix.

    They carry no labels, so no encoder can see any.
    """

    ids: list[str]
    texts: list[str] | None = None
    text_pairs: list[str] | None = None
    vectors: sparse.csr_array | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def kind(self) -> str:
        return "texts" if self.vectors is None else "vectors"

    def take(self, rows: Sequence[int] | np.ndarray) -> "Documents":
        def pick(items: list[str] | None) -> list[str] | None:
            return None if items is None else [items[row] for row in rows]

        vectors = None if self.vectors is None else self.vectors[np.asarray(rows, np.int64)]
        return Documents([self.ids[row] for row in rows], pick(self.texts), pick(self.text_pairs), vectors)

    def full_texts(self) -> list[str]:
        """Each text, followed by the other half of its pair if it has one."""
        if self.texts is None:
            raise InputError("this needs texts, but the documents are vectors")
        if self.text_pairs is None:
            return self.texts
        return [f"{text}\n{pair}" if pair else text for text, pair in zip(self.texts, self.text_pairs, strict=True)]

    def vectors_of_width(self, width: int) -> sparse.csr_array:
        """The vectors, padded or cut to `width` features: a file is only as wide as its largest index."""
        if self.vectors is None:
            raise InputError("this needs vectors, but the documents are texts")
        if self.vectors.shape[1] > width:
            return self.vectors[:, :width]
        return sparse.csr_array((self.vectors.data, self.vectors.indices, self.vectors.indptr), (len(self), width))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, for caches."""
        content = json.dumps([self.texts, self.text_pairs]).encode()
        return hashlib.sha256(content + matrix_digest(self.vectors)).hexdigest()


@dataclass(frozen=True, eq=False)
class Split:
    """Documents with their gold labels as listed: sparse bool `(N, L)`, with no ancestors added."""

    documents: Documents
    gold: sparse.csr_array

    def __len__(self) -> int:
        return len(self.documents)

    def take(self, rows: np.ndarray) -> "Split":
        return Split(self.documents.take(rows), self.gold[rows])

    @staticmethod
    def join(splits: Sequence["Split"]) -> "Split":
        parts = [split.documents for split in splits]
        ids = [name for part in parts for name in part.ids]
        gold = sparse.vstack([split.gold for split in splits], format="csr")
        if parts[0].vectors is not None:
            width = max(part.vectors.shape[1] for part in parts if part.vectors is not None)
            vectors = sparse.vstack([part.vectors_of_width(width) for part in parts], format="csr")
            return Split(Documents(ids, vectors=vectors), gold)
        texts = list(chain.from_iterable(part.texts or [] for part in parts))
        pairs = list(chain.from_iterable(part.text_pairs or [""] * len(part) for part in parts))
        return Split(Documents(ids, texts, pairs if any(pairs) else None), gold)


@dataclass(frozen=True, eq=False)
class Corpus:
    """A taxonomy with labelled documents in three splits. Only `train` is sure to hold any."""

    taxonomy: Taxonomy
    train: Split
    dev: Split
    test: Split
    text_columns: Sequence[str] = ()  # Where a table held the texts, so that `predict` looks there too.

    @classmethod
    def from_splits(
        cls, taxonomy: Taxonomy, train: Split, dev: Split | None = None, test: Split | None = None, split_seed: int = 0
    ) -> "Corpus":
        """A corpus whose missing splits are cut from `train` by a hash of each id: 10% for dev, 20% for test."""
        if not len(train):
            raise InputError("the corpus is empty: it has no training documents")
        splits = {name: split for name, split in (("dev", dev), ("test", test)) if split is not None}
        if any(split.documents.kind != train.documents.kind for split in splits.values()):
            raise InputError("the splits mix texts with vectors: all must hold the same kind of document")
        if missing := [name for name in _HELD_OUT_SHARES if name not in splits]:
            assigned = _assign_splits(train.documents.ids, missing, split_seed)
            splits |= {name: train.take(np.flatnonzero(assigned == name)) for name in missing}
            train = train.take(np.flatnonzero(assigned == "train"))
        corpus = cls(taxonomy, train, splits["dev"], splits["test"])
        if shared := corpus.shared_texts():
            log.warning("%d text(s) appear in more than one split, which can flatter held-out scores", shared)
        return corpus

    def __len__(self) -> int:
        return sum(len(self.split(name)) for name in SPLITS)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that training depends on."""
        splits = [(part.documents.fingerprint, matrix_digest(part.gold).hex()) for part in map(self.split, SPLITS)]
        return hashlib.sha256(json.dumps([self.taxonomy.edges, self.taxonomy.names, splits]).encode()).hexdigest()

    def split(self, name: str) -> Split:
        if name not in SPLITS:
            raise unknown("split", name, SPLITS)
        return getattr(self, name)

    def require(self, name: str) -> Split:
        """The named split, or an error if it is empty."""
        if not len(split := self.split(name)):
            raise InputError(f"the {name} split is empty: the corpus is too small to hold any documents out")
        return split

    def shared_texts(self) -> int:
        """How many texts are in more than one split."""
        if self.train.documents.kind != "texts":
            return 0
        seen = Counter(text for name in SPLITS for text in set(self.split(name).documents.full_texts()) if text)
        return sum(count > 1 for count in seen.values())


def matrix_digest(matrix: sparse.csr_array | None) -> bytes:
    digest = hashlib.sha256()
    if matrix is not None:
        for part in (np.array(matrix.shape), matrix.indptr, matrix.indices, matrix.data):
            digest.update(np.ascontiguousarray(part).data)
    return digest.digest()


def _assign_splits(ids: list[str], held_out: list[str], seed: int) -> np.ndarray:
    """Each document's split name, `(N,)`. It depends on the id alone, so adding or reordering rows moves no other."""
    repeats: Counter[str] = Counter()
    draws = np.empty(len(ids))
    for row, name in enumerate(ids):
        digest = hashlib.sha256(f"{seed}:{repeats[name]}:{name}".encode(errors="replace")).digest()
        draws[row] = int.from_bytes(digest[:6]) / 2**48
        repeats[name] += 1

    assigned = np.full(len(ids), "train")
    if len(ids) < _ENOUGH_TO_HOLD_OUT:
        return assigned
    start = 0.0
    for name in held_out:
        assigned[(start <= draws) & (draws < start + _HELD_OUT_SHARES[name])] = name
        start += _HELD_OUT_SHARES[name]
    # In a small corpus the hash may miss a split, which then takes a document from the largest.
    for name in ("train", *held_out):
        if name not in assigned:
            rows = np.flatnonzero(assigned == Counter(assigned).most_common(1)[0][0])
            assigned[rows[draws[rows].argmin()]] = name
    return assigned
