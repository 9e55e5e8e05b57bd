"""Documents as the unit vectors that the signals compare."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.encoders.terms import TERMS, Tokenized
from htc_gym.encoders.transformer.embedder import Embedder
from htc_gym.encoders.vectoriser import Vectoriser, fit_joined, fit_vocabularies, tf_idf, transform_joined, unit_rows
from htc_gym.evidence.index.nearest import find_neighbours, postings_of
from htc_gym.evidence.scaling import Scaler
from htc_gym.runs.store import State
from htc_gym.sparse.rows import largest, row_lengths
from htc_gym.utils.progress import log

# In an inverted index, a vector keeps this many terms, and a pair of words has this share of its idf.
_MOST_TERMS = 400
_WORD_PAIR_WEIGHT = 0.6
# A text's first 4 words count 19 times, the next 4 count 10 times, and so on.
_OPENINGS = [[4, 9], [8, 5], [14, 3], [28, 1]]
# Whether that helps is tried on an index of this many documents, with this many of them as queries.
_TRIAL_DOCUMENTS = 8000
_TRIAL_QUERIES = 2000
_ROWS_AT_ONCE = 4096
# An embedding is moved by this multiple of the weighted mean of so many landmarks.
_SMOOTHING = 1.5
_LANDMARKS_A_TEXT = 10
# The weight of staying put, so that a text with only distant neighbours hardly moves.
_FAR_WEIGHT = 0.25
_SAME_TEXT = 0.999
_SMOOTHED_AT_ONCE = 512


class Points(NamedTuple):
    """N documents, or label names, as vectors of unit length."""

    vectors: sparse.csr_array  # (N, terms)
    embeddings: np.ndarray | None  # (N, dimensions), if a pretrained model is in use

    def take(self, rows: np.ndarray) -> "Points":
        embeddings = None if self.embeddings is None else self.embeddings[rows]
        return Points(self.vectors[rows], embeddings)


class Featurizer(NamedTuple):
    """Makes the points of new documents.

    Attributes:
        landmarks: The embeddings of the corpus's texts, if many are unlabelled. Each document's is `smoothed` by them.
    """

    vectorisers: list[Vectoriser]
    embedder: Embedder | None
    landmarks: np.ndarray | None = None

    def transform(self, documents: Documents, embeddings: np.ndarray | None) -> Points:
        """The caller embeds the documents, because that is quicker in larger batches than the signals take."""
        vectors = transform_joined(self.vectorisers, documents)
        return Points(_heaviest_terms(self.vectorisers, vectors), smoothed(embeddings, self.landmarks))


def smoothed(embeddings: np.ndarray | None, landmarks: np.ndarray | None) -> np.ndarray | None:
    """Move each embedding towards its nearest landmarks, which draws the texts of one subject together.

    This is one step of a graph convolution, and uses no labels. A text is not its own neighbour, so it gets the same
    result whether or not it is among the landmarks.
    """
    if embeddings is None or landmarks is None:
        return embeddings
    table = torch.as_tensor(landmarks)
    parts = []
    for part in torch.as_tensor(embeddings).split(_SMOOTHED_AT_ONCE):
        cosines = part @ table.T
        nearest = cosines.masked_fill_(cosines > _SAME_TEXT, 0).topk(_LANDMARKS_A_TEXT)
        weights = nearest.values.clamp(min=0).square()
        weights /= weights.sum(1, keepdim=True) + _FAR_WEIGHT
        pull = (weights[:, None] @ table[nearest.indices])[:, 0]
        parts.append(torch.nn.functional.normalize(part + _SMOOTHING * pull))
    return torch.cat(parts).numpy()


def restore_vectoriser(state: State) -> Vectoriser:
    return Scaler(state) if "spreads" in state else Vectoriser(state)


def fit_vectorisers(
    documents: Documents,
    max_width: int,
    token_rules: int,
    unlabelled: Sequence[str],
    label_texts: Sequence[str],
    fewest: int = 1,
) -> tuple[list[Vectoriser], sparse.csr_array]:
    """As `fit_joined` with every kind of term, except that the columns of a table of measurements are scaled."""
    scaler = Scaler.of_table(documents, fewest)
    if scaler is not None and scaler.width <= max_width:
        return [scaler], scaler.transform(documents)
    return fit_joined(documents, list(TERMS), max_width, token_rules, unlabelled, label_texts, fewest)


def fit_salient(
    documents: Documents,
    gold: sparse.csr_array,
    max_width: int,
    token_rules: int,
    unlabelled: Sequence[str],
    label_texts: Sequence[str],
    fewest: int = 1,
) -> tuple[list[Vectoriser], sparse.csr_array]:
    """As `fit_vectorisers`, for texts in an inverted index: a vector keeps only its heaviest terms.

    Many texts begin with a title or a summary. Their first words weigh more if that makes neighbours agree better on
    the `gold`. The documents must come in random order.
    """
    fitted, texts = fit_vocabularies(documents, list(TERMS), max_width, token_rules, unlabelled, label_texts, fewest)
    states = [_salient_state(vectoriser.state) for vectoriser in fitted]
    plain = [Vectoriser(state) for state in states]
    with_openings = [Vectoriser(state | {"openings": _OPENINGS}) for state in states]

    sample = texts.between(0, min(texts.size, _TRIAL_DOCUMENTS))
    chosen = plain
    if _neighbour_agreement(with_openings, sample, gold) > _neighbour_agreement(plain, sample, gold):
        log.info("The first words of a text weigh more than the rest, which suits these documents")
        chosen = with_openings
    return chosen, _heaviest_terms(chosen, tf_idf(chosen, texts))


def _salient_state(state: State) -> State:
    is_pair = np.array([" " in term.strip() for term in state["vocabulary"]])
    idf = np.where(is_pair, _WORD_PAIR_WEIGHT * state["idf"], state["idf"])
    return state | {"idf": idf, "most_terms": _MOST_TERMS}


def _neighbour_agreement(vectorisers: list[Vectoriser], texts: Tokenized, gold: sparse.csr_array) -> float:
    """Return the votes that the first documents' own labels get from their 5 nearest neighbours."""
    vectors = tf_idf(vectorisers, texts)
    rows = np.arange(min(texts.size, _TRIAL_QUERIES))
    neighbours = find_neighbours(vectors, postings_of(vectors), vectors[rows], rows).first(5)
    votes = neighbours.mixture(gold.shape[0]) @ gold
    return float((votes * gold[rows]).sum())


def _heaviest_terms(vectorisers: list[Vectoriser], vectors: sparse.csr_array) -> sparse.csr_array:
    """Keep as many terms of each vector as the vectorisers allow. The rest would only take time and memory."""
    most_terms = vectorisers[0].state.get("most_terms")  # Only those of `fit_salient` have a limit.
    if most_terms is None or row_lengths(vectors).max(initial=0) <= most_terms:
        return vectors
    parts = []
    for start in range(0, vectors.shape[0], _ROWS_AT_ONCE):
        part = vectors[start : start + _ROWS_AT_ONCE]
        parts.append(unit_rows(largest(part, most_terms)))
    return sparse.vstack(parts, format="csr")
