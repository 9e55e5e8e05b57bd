"""`sparse`: a document's tf-idf or given vector, as padded indices and values."""

import numpy as np
from gymnasium import spaces
from pydantic import PositiveInt
from scipy import sparse

from htc_gym.corpus import Documents, Split
from htc_gym.encoders.base import Encoder, Features, Observer
from htc_gym.encoders.vectoriser import Vectoriser
from htc_gym.runs.store import State
from htc_gym.utils.arrays import Backend, RaggedRows
from htc_gym.utils.validation import Settings


class SparseEncoder(Encoder):
    class Options(Settings):
        vocabulary: PositiveInt = 100_000
        max_entries: PositiveInt = 512

    vectoriser: Vectoriser
    _vectoriser = property(lambda self: self.vectoriser)

    def fit(self, train: Split) -> Features:
        self.vectoriser, vectors = Vectoriser.fit(
            train.documents, "words", self.options.vocabulary, self.token_rules, fewest=self.fewest_documents
        )
        return self._keep_largest(vectors)

    def transform(self, documents: Documents) -> Features:
        return self._keep_largest(self.vectoriser.transform(documents))

    def spaces(self) -> dict[str, spaces.Box]:
        shape = (self.options.max_entries,)
        return {
            "indices": spaces.Box(0, self.vectoriser.width, shape, np.int64),
            "values": spaces.Box(-1, 1, shape, np.float32),
        }

    def observer(self, features: Features, backend: Backend) -> Observer:
        ragged = RaggedRows(features, backend)
        return lambda rows: dict(zip(("indices", "values"), ragged.padded(rows, self.options.max_entries), strict=True))

    def get_state(self) -> State:
        return self.vectoriser.state

    def set_state(self, state: State) -> None:
        self.vectoriser = Vectoriser(state)

    def _keep_largest(self, vectors: sparse.csr_array) -> sparse.csr_array:
        for row in np.flatnonzero(np.diff(vectors.indptr) > self.options.max_entries):
            values = vectors.data[vectors.indptr[row] : vectors.indptr[row + 1]]
            values[np.argsort(-np.abs(values), kind="stable")[self.options.max_entries :]] = 0
        vectors.eliminate_zeros()
        return vectors
