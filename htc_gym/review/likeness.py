"""How alike documents are, judged from the documents alone."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.encoders.evidence.featurizer import join_vectors
from htc_gym.encoders.vectoriser import Vectoriser

_VOCABULARY = 100_000


def copy_keys(documents: Documents) -> np.ndarray:
    """Return uint64 `(N,)` keys that are equal for copies. Like the evidence encoder, this ignores case and spacing."""
    if documents.texts is None:
        return documents.hashes()
    return replace(documents, texts=[text.casefold() for text in documents.full_texts()], text_pairs=None).hashes()


def unit_vectors(documents: Documents) -> sparse.csr_array:
    """Return `(N, terms)` vectors whose products are cosines: tf-idf of words and characters, or the given vectors.

    The vocabulary is these documents' own, since a run that has seen few documents knows few of their words.
    """
    kinds = ("words", "characters") if documents.kind == "texts" else ("words",)
    return join_vectors([Vectoriser.fit(documents, terms, _VOCABULARY)[1] for terms in kinds])
