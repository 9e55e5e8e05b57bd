"""Documents, their gold labels, and the splits that they fall into."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from htc_gym.taxonomy import Taxonomy, leaves, marked
from htc_gym.utils import limits
from htc_gym.utils.arrays import weighed_chunks
from htc_gym.utils.errors import InputError, unknown
from htc_gym.utils.progress import log

SPLITS = ("train", "dev", "test")
_HELD_OUT_SHARES = {"test": 0.2, "dev": 0.1}
_ENOUGH_TO_HOLD_OUT = 10
_CHARACTERS_IN_BATCH = 2**22
# Below this `share_with_peers`, most held-out documents have a label that no training document has.
ENOUGH_WITH_PEERS = 0.5


class RowNumber(str):
    """The id of a document that came with none. It changes when a row is added above, so it should decide no split."""

    __slots__ = ()


@dataclass(frozen=True, eq=False)
class Documents:
    """N documents: texts, text pairs, or a sparse float32 `(N, features)` matrix.

    They carry no labels, so no encoder can see any. A missing number is 0 in `vectors`. If the file's format can tell
    it from a real 0, the sparse bool `(N, features)` `gaps` marks it.
    """

    ids: list[str]
    texts: list[str] | None = None
    text_pairs: list[str] | None = None
    vectors: sparse.csr_array | None = None
    gaps: sparse.csr_array | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def kind(self) -> str:
        return "texts" if self.vectors is None else "vectors"

    def take(self, rows: Sequence[int] | np.ndarray) -> "Documents":
        """The documents at these rows, in that order."""

        def take_texts(texts: list[str] | None) -> list[str] | None:
            if texts is None:
                return None
            return [texts[row] for row in rows]

        def take_rows(matrix: sparse.csr_array | None) -> sparse.csr_array | None:
            if matrix is None:
                return None
            return matrix[np.asarray(rows, np.int64)]

        return Documents(
            ids=[self.ids[row] for row in rows],
            texts=take_texts(self.texts),
            text_pairs=take_texts(self.text_pairs),
            vectors=take_rows(self.vectors),
            gaps=take_rows(self.gaps),
        )

    def lengths(self) -> np.ndarray:
        """Int `(N,)`: the characters in each text with its pair, or the entries in each vector."""
        if self.vectors is not None:
            return np.diff(self.vectors.indptr)
        lengths = np.zeros(len(self), np.int64)
        for texts in (self.texts, self.text_pairs):
            if texts:
                lengths += np.fromiter(map(len, texts), np.int64, len(texts))
        return lengths

    def batch_rows(self, size: int) -> list[np.ndarray]:
        """The rows in batches of at most `size`. Memory goes by characters, so long documents get smaller batches."""
        return weighed_chunks(self.lengths(), size, _CHARACTERS_IN_BATCH)

    def check_lengths(self, source: object) -> None:
        """Refuse a text that passes the limit. It is for new input: what a run or a store holds stays usable."""
        lengths = self.lengths()
        if self.texts and lengths.max() > limits.TEXT_CHARACTERS:
            row = np.argmax(lengths > limits.TEXT_CHARACTERS)
            raise InputError(
                f"{source}: document {self.ids[row][:60]!r}, which starts {self.texts[row][:40]!r}, has "
                f"{lengths[row]:,} characters, and {limits.TEXT_CHARACTERS:,} is the limit. Split it or shorten it"
            )

    def full_texts(self) -> list[str]:
        """Each text, followed by the other half of its pair if it has one."""
        if self.texts is None:
            raise InputError("this needs texts, but the documents are vectors")
        if self.text_pairs is None:
            return self.texts
        full_texts = []
        for text, pair in zip(self.texts, self.text_pairs, strict=True):
            full_texts.append(f"{text}\n{pair}" if pair else text)
        return full_texts

    def vectors_of_width(self, width: int) -> sparse.csr_array:
        """The vectors, padded or cut to `width` features: a file is only as wide as its largest index."""
        if self.vectors is None:
            raise InputError("this needs vectors, but the documents are texts")
        if self.vectors.shape[1] > width:
            return self.vectors[:, :width]
        return sparse.csr_array((self.vectors.data, self.vectors.indices, self.vectors.indptr), (len(self), width))

    def gaps_of_width(self, width: int) -> sparse.csr_array:
        """The gaps, padded or cut to `width` features. Documents that cannot have any get an empty matrix."""
        if self.gaps is None:
            return sparse.csr_array((len(self), width), dtype=bool)
        gaps = self.gaps.copy()
        gaps.resize(len(self), width)
        return gaps

    def hashes(self) -> np.ndarray:
        """Uint64 `(N,)`: a hash of each document's text or vector, which is the same for its copies."""
        return self._hashes

    @cached_property
    def _hashes(self) -> np.ndarray:
        digests = (hashlib.sha256(content).digest()[:8] for content in self._hashed_contents())
        return np.frombuffer(b"".join(digests), "<u8")

    def _hashed_contents(self) -> Iterator[bytes]:
        """The bytes that identify each document. Runs store their hashes, so these cannot change."""
        if self.vectors is None:
            for text in self.full_texts():
                yield _with_plain_spaces(text).encode(errors="replace")
            return
        indices = self.vectors.indices.astype("<i8")
        values = self.vectors.data.astype("<f4")
        for row, (start, end) in enumerate(pairwise(self.vectors.indptr)):
            content = indices[start:end].tobytes() + values[start:end].tobytes()
            if self.gaps is not None:
                content += np.array(marked(self.gaps, row), "<i8").tobytes()
            yield content

    @staticmethod
    def join(parts: Sequence["Documents"]) -> "Documents":
        """The documents of all the parts in turn. Vectors are padded to the widest."""
        ids = [name for part in parts for name in part.ids]
        if parts[0].vectors is not None:
            width = max(part.vectors.shape[1] for part in parts if part.vectors is not None)
            vectors = sparse.vstack([part.vectors_of_width(width) for part in parts], format="csr")
            if all(part.gaps is None for part in parts):
                return Documents(ids, vectors=vectors)
            gaps = sparse.vstack([part.gaps_of_width(width) for part in parts], format="csr")
            return Documents(ids, vectors=vectors, gaps=gaps)
        texts: list[str] = []
        pairs: list[str] = []
        for part in parts:
            texts += part.texts or []
            pairs += part.text_pairs or [""] * len(part)
        return Documents.of_texts(ids, texts, pairs)

    @staticmethod
    def of_texts(ids: list[str], texts: list[str], pairs: list[str]) -> "Documents":
        """Text documents, which count as pairs only if some second text is not empty."""
        if any(pairs):
            return Documents(ids, texts, pairs)
        return Documents(ids, texts)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the texts or the vectors, for caches. It leaves out `gaps`, since runs store it."""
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
        gold = sparse.vstack([split.gold for split in splits], format="csr")
        return Split(Documents.join([split.documents for split in splits]), gold)


@dataclass(frozen=True, eq=False)
class Corpus:
    """A taxonomy with labelled documents in three splits. Any of them may be empty.

    Documents that are not labelled yet are in no split, and `len` does not count them. They are kept in
    `unlabelled_documents`, which is None if there are none.
    """

    taxonomy: Taxonomy
    train: Split
    dev: Split
    test: Split
    text_columns: Sequence[str] = ()  # Where a table held the texts, so that `predict` looks there too.
    unlabelled_documents: Documents | None = None

    @classmethod
    def from_splits(
        cls,
        taxonomy: Taxonomy,
        train: Split,
        dev: Split | None = None,
        test: Split | None = None,
        split_seed: int = 0,
        by_text: bool = False,
    ) -> "Corpus":
        """A corpus whose missing splits are cut from `train` by a hash of each id: 10% for dev, 20% for test.

        With `by_text`, a text whose id is only its row's number is placed by a hash of the text itself.
        """
        if not len(train):
            raise InputError("the corpus is empty: it has no training documents")
        held_out = {"dev": dev, "test": test}
        splits = {name: split for name, split in held_out.items() if split is not None}
        if any(split.documents.kind != train.documents.kind for split in splits.values()):
            raise InputError("the splits mix texts with vectors: all must hold the same kind of document")
        missing = [name for name in _HELD_OUT_SHARES if name not in splits]
        if missing:
            assigned = _assign_splits(_split_keys(train.documents, by_text), missing, split_seed)
            for name in missing:
                splits[name] = train.take(np.flatnonzero(assigned == name))
            train = train.take(np.flatnonzero(assigned == "train"))
        corpus = cls(taxonomy, train, splits["dev"], splits["test"])
        shared = corpus.shared_texts()
        if shared:
            log.warning("%d text(s) appear in more than one split, which can flatter held-out scores", shared)
        return corpus

    @classmethod
    def of_taxonomy(cls, taxonomy: Taxonomy) -> "Corpus":
        """A corpus for texts, in which every split is empty."""
        empty = Split(Documents([], []), sparse.csr_array((0, len(taxonomy)), dtype=bool))
        return cls(taxonomy, empty, empty, empty)

    def __len__(self) -> int:
        return sum(len(self.split(name)) for name in SPLITS)

    @property
    def unlabelled(self) -> int:
        """How many documents are not labelled yet."""
        if self.unlabelled_documents is None:
            return 0
        return len(self.unlabelled_documents)

    def trained_on(self, splits: Sequence[str]) -> bytes:
        """The sorted hashes of the documents that a run learns from, eight bytes each. They reveal no text."""
        hashes = np.concatenate([self.split(name).documents.hashes() for name in splits])
        return np.unique(hashes).tobytes()

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the documents, their gold, and the labels' edges and names. Runs store it, so it cannot change."""
        splits = [(part.documents.fingerprint, matrix_digest(part.gold).hex()) for part in map(self.split, SPLITS)]
        if self.unlabelled_documents:
            splits.append((self.unlabelled_documents.fingerprint, "unlabelled"))
        content = json.dumps([self.taxonomy.edges, self.taxonomy.names, splits])
        return hashlib.sha256(content.encode()).hexdigest()

    def split(self, name: str) -> Split:
        if name not in SPLITS:
            raise unknown("split", name, SPLITS)
        return getattr(self, name)

    def require(self, name: str) -> Split:
        """The named split, or an error if it is empty."""
        split = self.split(name)
        if len(split):
            return split
        if len(self.train):
            raise InputError(f"the {name} split is empty: the corpus is too small to hold any documents out")
        raise InputError(f"the {name} split is empty: no document in it has a label")

    def shared_texts(self) -> int:
        """How many texts are in more than one split."""
        if self.train.documents.kind != "texts":
            return 0
        split_counts: Counter[str] = Counter()
        for name in SPLITS:
            split_counts.update(set(self.split(name).documents.full_texts()) - {""})
        return sum(count > 1 for count in split_counts.values())


def coverage(taxonomy: Taxonomy, gold: sparse.csr_array) -> float:
    """Estimate, from 0 to 1, how often a new document's labels are among those that the bool `(N, L)` gold uses."""
    counts = taxonomy.deepest(gold).sum(axis=0)
    share_of_leaves_used = (counts[leaves(taxonomy)] > 0).mean()
    # A cautious Good-Turing estimate, which allows that some labels may hardly ever be used
    good_turing = counts[counts > 1].sum() / (counts.sum() + 10)
    return float(max(share_of_leaves_used, good_turing))


def share_with_peers(taxonomy: Taxonomy, gold: sparse.csr_array) -> float:
    """Return the share of the deepest labels in the bool `(N, L)` gold that another document has too."""
    counts = taxonomy.deepest(gold).sum(axis=0)
    return float(counts[counts > 1].sum() / max(counts.sum(), 1))


def matrix_digest(matrix: sparse.csr_array | None) -> bytes:
    """A SHA-256 digest of a matrix's shape and its CSR arrays as they are stored."""
    digest = hashlib.sha256()
    if matrix is not None:
        for part in (np.array(matrix.shape), matrix.indptr, matrix.indices, matrix.data):
            digest.update(np.ascontiguousarray(part).data)
    return digest.digest()


def _with_plain_spaces(text: str) -> str:
    """Copies of a text often differ in their line breaks and no-break spaces."""
    return " ".join(text.split())


def _split_keys(documents: Documents, by_text: bool) -> list[str]:
    """The key that decides each document's split. Documents with the same key stay together."""
    if by_text and documents.texts is not None:
        keys = _keys_by_text(documents)
        # Holding out one of a handful of texts with all its copies would leave too little to learn from.
        if len(set(keys)) >= _ENOUGH_TO_HOLD_OUT:
            return keys
    return _keys_by_id(documents)


def _keys_by_text(documents: Documents) -> list[str]:
    """The text of a document that has no id of its own. Otherwise its id, numbered by the texts that share the id."""
    texts_by_id: dict[str, dict[str, int]] = defaultdict(dict)
    keys = []
    for name, full_text in zip(documents.ids, documents.full_texts(), strict=True):
        text = _with_plain_spaces(full_text)
        if isinstance(name, RowNumber):
            keys.append(f"text:{text}")
            continue
        name = name.removesuffix(".0")  # pandas may save the id 7 as 7.0.
        numbers = texts_by_id[name]
        number = numbers.setdefault(text, len(numbers))
        keys.append(f"{number}:{name}")
    return keys


def _keys_by_id(documents: Documents) -> list[str]:
    """Each id, with the number of earlier documents that have it."""
    repeats: dict[str, int] = defaultdict(int)
    keys = []
    for name in documents.ids:
        keys.append(f"{repeats[name]}:{name}")
        repeats[name] += 1
    return keys


def _assign_splits(keys: list[str], held_out: list[str], seed: int) -> np.ndarray:
    """Each document's split name, `(N,)`. It depends on the key alone, so adding or reordering rows moves no other."""
    assigned = np.full(len(keys), "train")
    if len(keys) < _ENOUGH_TO_HOLD_OUT:
        return assigned
    draws = np.array([_uniform_hash(f"{seed}:{key}") for key in keys])
    start = 0.0
    for name in held_out:
        end = start + _HELD_OUT_SHARES[name]
        assigned[(start <= draws) & (draws < end)] = name
        start = end
    # In a small corpus the hash may miss a split, which then takes one key from the split that has the most.
    for name in ("train", *held_out):
        if name not in assigned:
            _, first_rows = np.unique(draws, return_index=True)
            key_counts = Counter(assigned[np.sort(first_rows)])
            largest, _ = key_counts.most_common(1)[0]
            lowest_draw = draws[assigned == largest].min()
            assigned[draws == lowest_draw] = name
    return assigned


def _uniform_hash(key: str) -> float:
    """A hash of a key as a number in [0, 1)."""
    digest = hashlib.sha256(key.encode(errors="replace")).digest()
    return int.from_bytes(digest[:6]) / 2**48
