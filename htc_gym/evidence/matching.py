"""How well texts match what the taxonomy says of each label. Shapes use N for texts and L for labels."""

from itertools import chain

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.corpus import Documents
from htc_gym.encoders.tokens import tokenize
from htc_gym.evidence.featurizer import Featurizer, Points
from htc_gym.runs.store import State
from htc_gym.sparse.products import dense_product, largest, row_numbers
from htc_gym.taxonomy import Taxonomy

# BM25's saturation of a term's count, and how far it allows for the length of a label's texts.
_SATURATION, _LENGTH_SHARE = 1.2, 0.5
# Parts of words match across endings and compounds, which short label texts need more than they need whole words.
_TERM_WEIGHTS = {"words": 0.4, "characters": 1.6}
# These bound the work for each text, however long it is and however many labels there are.
_MOST_TERMS, _MOST_POSTINGS = 200, 1000
_FEW_TERMS, _DESCRIPTION_WORDS = 2, 60


def label_texts(taxonomy: Taxonomy) -> list[str]:
    """Return all that the taxonomy says of each label."""
    parts = zip(taxonomy.names, taxonomy.synonyms, taxonomy.descriptions, strict=True)
    return ["\n".join([name, *synonyms, description]) for name, synonyms, description in parts]


def describe_labels(taxonomy: Taxonomy, featurizer: Featurizer) -> State:
    """Return the state of a `Matcher`. Its P phrases are the labels' names, followed by their synonyms."""
    phrases = [*taxonomy.names, *chain.from_iterable(taxonomy.synonyms)]
    weights = np.concatenate([np.full(v.width, _TERM_WEIGHTS[v.state["terms"]]) for v in featurizer.vectorisers])
    words = [tokenize(text, featurizer.vectorisers[0].token_rules) for text in label_texts(taxonomy)]
    tables = {
        "terms": sparse.hstack([_saturated(v.count(words)) for v in featurizer.vectorisers], format="csr"),
        "phrases": featurizer.transform(Documents(phrases, phrases), None).vectors,
    }
    state: State = {
        key: largest((table * weights).T.tocsr().astype(np.float32), _MOST_POSTINGS) for key, table in tables.items()
    }
    if featurizer.embedder:
        described = [label for label, text in enumerate(taxonomy.descriptions) if text]
        texts = phrases + [
            " ".join(f"{taxonomy.names[label]}. {taxonomy.descriptions[label]}".split()[:_DESCRIPTION_WORDS])
            for label in described
        ]
        embeddings = featurizer.embedder.embed_cached(Documents(texts, texts))
        totals = embeddings[: len(taxonomy)].copy()
        np.add.at(totals, _owners(taxonomy)[len(taxonomy) :], embeddings[len(taxonomy) : len(phrases)])
        totals[described] += 2 * embeddings[len(phrases) :]
        profiles = totals / np.linalg.norm(totals, axis=1, keepdims=True).clip(min=1e-9)
        state |= {"profiles": profiles, "phrase_embeddings": embeddings[: len(phrases)]}
    return state


class Matcher:
    """Measures the match in several ways. It works on the CPU, as the sparse products do.

    Attributes:
        width: The most numbers that it holds for one text at a time.
    """

    def __init__(self, taxonomy: Taxonomy, state: State) -> None:
        self._state, self._labels, self._owners = state, len(taxonomy), _owners(taxonomy)
        self.width = len(self._owners)

    def __call__(self, points: Points) -> dict[str, Tensor]:
        """Return `(N, L)` measures, each from about 0 to 1."""
        state, vectors = self._state, searched_terms(points)
        measures = {
            # The share of the text that is found anywhere in the label's texts.
            "terms": torch.as_tensor(dense_product(vectors.power(2), state["terms"])),
            "best_phrase": self._best(torch.as_tensor(dense_product(vectors, state["phrases"]))),
        }
        if points.embeddings is not None:
            embeddings = torch.as_tensor(points.embeddings)
            measures["meaning"] = embeddings @ torch.as_tensor(state["profiles"]).T
            measures["best_meaning"] = self._best(embeddings @ torch.as_tensor(state["phrase_embeddings"]).T)
        return measures

    def _best(self, by_phrase: Tensor) -> Tensor:
        names, synonyms = by_phrase[:, : self._labels], by_phrase[:, self._labels :]
        owners = torch.as_tensor(self._owners[self._labels :]).expand_as(synonyms)
        return names.scatter_reduce(1, owners, synonyms, "amax")


def searched_terms(points: Points) -> sparse.csr_array:
    """A vector has unit length even if only a scrap of its text is known, so one with few terms is scaled down."""
    vectors = largest(points.vectors, _MOST_TERMS)
    sizes = np.diff(vectors.indptr).astype(np.float32)
    values = vectors.data * (sizes / (sizes + _FEW_TERMS))[row_numbers(vectors)]
    return sparse.csr_array((values, vectors.indices, vectors.indptr), vectors.shape)


def _owners(taxonomy: Taxonomy) -> np.ndarray:
    labels = np.arange(len(taxonomy))
    return np.r_[labels, labels.repeat([len(synonyms) for synonyms in taxonomy.synonyms])]


def _saturated(counts: sparse.csr_array) -> sparse.csr_array:
    lengths = counts.sum(axis=1)
    damping = _SATURATION * (1 - _LENGTH_SHARE + _LENGTH_SHARE * lengths / max(lengths.mean(), 1))
    counts.data = (counts.data / (counts.data + damping[row_numbers(counts)])).astype(np.float32)
    return counts
