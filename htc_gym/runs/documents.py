"""The documents that a run keeps, so that it can be updated without its data."""

from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import sparse

from htc_gym.corpus import SPLITS, Corpus, Documents, RowNumber, Split
from htc_gym.runs.store import State
from htc_gym.taxonomy import Taxonomy


class KeptDocuments:
    """A corpus as arrays. Predicting needs none of it, so its texts are decoded only when `corpus` is first used."""

    def __init__(self, state: State, taxonomy: Taxonomy) -> None:
        self.state = state
        self._taxonomy = taxonomy

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        state: State = {}
        for name in SPLITS:
            split = corpus.split(name)
            state[name] = _pack(split.documents) | {"gold": split.gold}
        state["unlabelled"] = _pack(corpus.unlabelled_documents) if corpus.unlabelled_documents else None
        state["text_columns"] = list(corpus.text_columns)
        kept = cls(state, corpus.taxonomy)
        kept.corpus = corpus
        return kept

    def gold(self, split: str) -> sparse.csr_array:
        """Return a split's bool `(N, L)` labels, without decoding its texts."""
        return self.state[split]["gold"]

    @cached_property
    def corpus(self) -> Corpus:
        train, dev, test = (Split(_unpack(self.state[name]), self.gold(name)) for name in SPLITS)
        unlabelled = _unpack(self.state["unlabelled"]) if self.state["unlabelled"] else None
        return Corpus(self._taxonomy, train, dev, test, self.state["text_columns"], unlabelled)


def _pack(documents: Documents) -> State:
    return {
        "ids": _pack_strings(documents.ids),
        "texts": _pack_strings(documents.texts),
        "text_pairs": _pack_strings(documents.text_pairs),
        "numbered": np.array([isinstance(name, RowNumber) for name in documents.ids], bool),
        "vectors": documents.vectors,
        "gaps": documents.gaps,
    }


def _unpack(state: State) -> Documents:
    ids = _unpack_strings(state["ids"])
    for row in np.flatnonzero(state["numbered"]).tolist():
        ids[row] = RowNumber(ids[row])
    texts = None if state["texts"] is None else _unpack_strings(state["texts"])
    text_pairs = None if state["text_pairs"] is None else _unpack_strings(state["text_pairs"])
    return Documents(ids, texts, text_pairs, state["vectors"], state["gaps"])


def _pack_strings(strings: list[str] | None) -> State | None:
    if strings is None:
        return None
    encoded = [string.encode(errors="surrogatepass") for string in strings]
    return {"utf8": np.frombuffer(b"".join(encoded), np.uint8), "starts": np.cumsum([0, *map(len, encoded)])}


def _unpack_strings(packed: State) -> list[str]:
    utf8 = packed["utf8"].tobytes()
    return [utf8[start:end].decode(errors="surrogatepass") for start, end in pairwise(packed["starts"].tolist())]
