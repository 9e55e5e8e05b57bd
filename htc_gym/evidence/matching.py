"""How well texts match what the taxonomy says of each label. Shapes use N for texts and L for labels."""

from itertools import chain

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.corpus import Documents
from htc_gym.encoders.tokens import tokenize
from htc_gym.encoders.transformer.embedder import Embedder
from htc_gym.evidence.featurizer import Featurizer, Points
from htc_gym.runs.store import State
from htc_gym.sparse.products import dense_product
from htc_gym.sparse.rows import largest, row_lengths, row_numbers, with_values
from htc_gym.taxonomy import Taxonomy

# BM25's saturation of a term's count, and how far it allows for the length of a label's texts.
_BM25_K1 = 1.2
_BM25_B = 0.5
# Parts of words match across endings and compounds, which short label texts need more than they need whole words.
_TERM_WEIGHTS = {"words": 0.4, "characters": 1.6}
# These bound the work for each text, however long it is and however many labels there are.
_MOST_TERMS = 200
_MOST_POSTINGS = 1000
# A vector with this many terms counts half.
_FEW_TERMS = 2
# A model reads this many words of a description.
_DESCRIPTION_WORDS = 60


def spoken_names(taxonomy: Taxonomy) -> list[str]:
    """Return the labels' names as a text would have them. `freeze_account` would be one word, which no text has."""
    return [name.replace("_", " ") for name in taxonomy.names]


def label_texts(taxonomy: Taxonomy) -> list[str]:
    """Return all that the taxonomy says of each label."""
    parts = zip(spoken_names(taxonomy), taxonomy.synonyms, taxonomy.descriptions, strict=True)
    return ["\n".join([name, *synonyms, description]) for name, synonyms, description in parts]


def describe_labels(taxonomy: Taxonomy, featurizer: Featurizer) -> State:
    """Return the state of a `Matcher`. Its P phrases are the labels' names, followed by their synonyms."""
    vectorisers = featurizer.vectorisers
    term_weights = np.concatenate([np.full(part.width, _TERM_WEIGHTS[part.state["terms"]]) for part in vectorisers])

    def by_term(table: sparse.csr_array) -> sparse.csr_array:
        return largest((table * term_weights).T.tocsr().astype(np.float32), _MOST_POSTINGS)

    words = [tokenize(text, vectorisers[0].token_rules) for text in label_texts(taxonomy)]
    counts = sparse.hstack([_saturated(vectoriser.count(words)) for vectoriser in vectorisers], format="csr")
    phrases = [*spoken_names(taxonomy), *chain.from_iterable(taxonomy.synonyms)]
    phrase_vectors = featurizer.transform(Documents(phrases, phrases), None).vectors
    state: State = {"terms": by_term(counts), "phrases": by_term(phrase_vectors)}
    if featurizer.embedder:
        state |= _embed_labels(taxonomy, phrases, featurizer.embedder)
    return state


def _embed_labels(taxonomy: Taxonomy, phrases: list[str], embedder: Embedder) -> State:
    """Return the phrases' embeddings, and each label's profile: the mean direction of its phrases and description."""
    described = [label for label, text in enumerate(taxonomy.descriptions) if text]
    descriptions = []
    for label in described:
        words = f"{phrases[label]}. {taxonomy.descriptions[label]}".split()
        descriptions.append(" ".join(words[:_DESCRIPTION_WORDS]))
    texts = phrases + descriptions
    embeddings = embedder.embed_cached(Documents(texts, texts))
    of_names, of_synonyms, of_descriptions = np.split(embeddings, [len(taxonomy), len(phrases)])

    totals = of_names.copy()
    np.add.at(totals, _synonym_labels(taxonomy), of_synonyms)
    totals[described] += 2 * of_descriptions
    profiles = totals / np.linalg.norm(totals, axis=1, keepdims=True).clip(min=1e-9)
    return {"profiles": profiles, "phrase_embeddings": embeddings[: len(phrases)]}


class Matcher:
    """Measures the match in several ways. It works on the CPU, as the sparse products do.

    Attributes:
        width: The most numbers that it holds for one text at a time, which is the number of phrases.
    """

    def __init__(self, taxonomy: Taxonomy, state: State) -> None:
        self._state = state
        self._label_count = len(taxonomy)
        self._synonym_labels = _synonym_labels(taxonomy)
        self.width = len(taxonomy) + len(self._synonym_labels)

    def __call__(self, points: Points) -> dict[str, Tensor]:
        """Return `(N, L)` measures, each from about 0 to 1."""
        state = self._state
        vectors = searched_terms(points)
        measures = {
            # The share of the text that is found anywhere in the label's texts.
            "terms": torch.as_tensor(dense_product(vectors.power(2), state["terms"])),
            "best_phrase": self._best_phrase(torch.as_tensor(dense_product(vectors, state["phrases"]))),
        }
        if points.embeddings is not None:
            embeddings = torch.as_tensor(points.embeddings)
            measures["meaning"] = embeddings @ torch.as_tensor(state["profiles"]).T
            measures["best_meaning"] = self._best_phrase(embeddings @ torch.as_tensor(state["phrase_embeddings"]).T)
        return measures

    def best_phrase(self, points: Points) -> Tensor:
        """Return that one measure."""
        return self._best_phrase(torch.as_tensor(dense_product(searched_terms(points), self._state["phrases"])))

    def _best_phrase(self, by_phrase: Tensor) -> Tensor:
        """Return `(N, L)`: the best of the `(N, P)` scores among each label's name and synonyms."""
        names = by_phrase[:, : self._label_count]
        synonyms = by_phrase[:, self._label_count :]
        labels = torch.as_tensor(self._synonym_labels).expand_as(synonyms)
        return names.scatter_reduce(1, labels, synonyms, "amax")


def searched_terms(points: Points) -> sparse.csr_array:
    """Return the heaviest terms of each vector.

    A vector has unit length even if only a scrap of its text is known, so one with few terms is scaled down.
    """
    vectors = largest(points.vectors, _MOST_TERMS)
    sizes = row_lengths(vectors).astype(np.float32)
    values = vectors.data * (sizes / (sizes + _FEW_TERMS))[row_numbers(vectors)]
    return with_values(vectors, values)


def _synonym_labels(taxonomy: Taxonomy) -> np.ndarray:
    """Return the label of each synonym."""
    return np.arange(len(taxonomy)).repeat([len(synonyms) for synonyms in taxonomy.synonyms])


def _saturated(counts: sparse.csr_array) -> sparse.csr_array:
    """Replace the counts of terms by BM25's term frequencies, in place."""
    lengths = counts.sum(axis=1)
    damping = _BM25_K1 * (1 - _BM25_B + _BM25_B * lengths / max(lengths.mean(), 1))
    counts.data = (counts.data / (counts.data + damping[row_numbers(counts)])).astype(np.float32)
    return counts
