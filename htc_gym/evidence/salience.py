"""Vectors of texts for an inverted index: the terms that tell thousands of labels apart, and no others."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.encoders.terms import TERMS, Tokenized
from htc_gym.encoders.vectoriser import Vectoriser, fit_vocabularies, tf_idf, unit_rows
from htc_gym.evidence.index.nearest import find_neighbours, postings_of
from htc_gym.runs.store import State
from htc_gym.sparse.products import largest
from htc_gym.utils.progress import log

# A text's first 4 words count 19 times, the next 4 count 10 times, and so on.
_OPENINGS = [[4, 9], [8, 5], [14, 3], [28, 1]]
_PAIR_WEIGHT, _MOST_TERMS = 0.6, 400
_TRIED_ON, _TRIED_WITH, _ROWS_AT_ONCE = 8000, 2000, 4096


def fit_salient(
    documents: Documents,
    gold: sparse.csr_array,
    max_width: int,
    token_rules: int,
    unlabelled: Sequence[str],
    label_texts: Sequence[str],
    fewest: int = 1,
) -> tuple[list[Vectoriser], sparse.csr_array]:
    """Return vectorisers and the documents' vectors, which must come in random order.

    Many texts begin with a title or a summary. Their first words weigh more if that makes neighbours agree better.
    """
    fitted, texts = fit_vocabularies(documents, list(TERMS), max_width, token_rules, unlabelled, label_texts, fewest)
    states: list[State] = [vectoriser.state | {"most_terms": _MOST_TERMS} for vectoriser in fitted]
    for state in states:
        is_pair = np.array([" " in term.strip() for term in state["vocabulary"]])
        state["idf"] = np.where(is_pair, _PAIR_WEIGHT * state["idf"], state["idf"])
    plain, opening = ([Vectoriser(state | more) for state in states] for more in ({}, {"openings": _OPENINGS}))
    sample = texts.between(0, min(texts.size, _TRIED_ON))
    chosen = max(plain, opening, key=lambda vectorisers: _agreement(vectorisers, sample, gold))
    if chosen is opening:
        log.info("The first words of a text weigh more than the rest, which suits these documents")
    return chosen, heaviest_terms(chosen, tf_idf(chosen, texts))


def heaviest_terms(vectorisers: list[Vectoriser], vectors: sparse.csr_array) -> sparse.csr_array:
    """Keep as many terms of each vector as the vectorisers allow. The rest would only take time and memory."""
    if (most := vectorisers[0].state.get("most_terms")) is None or np.diff(vectors.indptr).max(initial=0) <= most:
        return vectors
    parts = (vectors[start : start + _ROWS_AT_ONCE] for start in range(0, vectors.shape[0], _ROWS_AT_ONCE))
    return sparse.vstack([unit_rows(largest(part, most)) for part in parts], format="csr")


def _agreement(vectorisers: list[Vectoriser], texts: Tokenized, gold: sparse.csr_array) -> float:
    """Return the votes that the first documents' own labels get from the other documents."""
    vectors, rows = tf_idf(vectorisers, texts), np.arange(min(texts.size, _TRIED_WITH))
    near = find_neighbours(vectors, postings_of(vectors), vectors[rows], rows).first(5)
    return float((near.mixture(gold.shape[0]) @ gold * gold[rows]).sum())
