"""The documents that a run keeps, so that it can be updated without its data."""

from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from htc_gym.corpus import SPLITS, Corpus, Documents, RowNumber, Split
from htc_gym.runs.store import State
from htc_gym.taxonomy import Taxonomy


class KeptDocuments:
    """A corpus as arrays. Predicting needs none of it, so its texts are decoded only when `corpus` is first used."""

    def __init__(self, state: State, taxonomy: Taxonomy) -> None:
        self.state, self._taxonomy = state, taxonomy

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        state: State = {
            name: _pack(corpus.split(name).documents) | {"gold": corpus.split(name).gold} for name in SPLITS
        }
        state["unlabelled"] = corpus.unlabelled_documents and _pack(corpus.unlabelled_documents)
        kept = cls(state | {"text_columns": list(corpus.text_columns)}, corpus.taxonomy)
        kept.corpus = corpus
        return kept

    @cached_property
    def corpus(self) -> Corpus:
        train, dev, test = (Split(_unpack(self.state[name]), self.state[name]["gold"]) for name in SPLITS)
        unlabelled = self.state["unlabelled"] and _unpack(self.state["unlabelled"])
        return Corpus(self._taxonomy, train, dev, test, self.state["text_columns"], unlabelled)


def _pack(documents: Documents) -> State:
    strings = {"ids": documents.ids, "texts": documents.texts, "text_pairs": documents.text_pairs}
    numbered = np.array([isinstance(name, RowNumber) for name in documents.ids], bool)
    packed = {key: None if part is None else _pack_strings(part) for key, part in strings.items()}
    return packed | {"numbered": numbered, "vectors": documents.vectors, "gaps": documents.gaps}


def _unpack(state: State) -> Documents:
    ids, texts, pairs = (state[key] and _unpack_strings(**state[key]) for key in ("ids", "texts", "text_pairs"))
    ids = [RowNumber(name) if numbered else name for name, numbered in zip(ids, state["numbered"], strict=True)]
    return Documents(ids, texts, pairs, state["vectors"], state.get("gaps"))


def _pack_strings(strings: list[str]) -> State:
    encoded = [string.encode(errors="surrogatepass") for string in strings]
    return {"utf8": np.frombuffer(b"".join(encoded), np.uint8), "starts": np.cumsum([0, *map(len, encoded)])}


def _unpack_strings(utf8: np.ndarray, starts: np.ndarray) -> list[str]:
    whole = utf8.tobytes()
    return [whole[start:end].decode(errors="surrogatepass") for start, end in pairwise(starts.tolist())]
