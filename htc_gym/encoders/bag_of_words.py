"""`sparse` and `lsa`: a document's tf-idf or given vector, as it is or projected to a few dense dimensions."""

import numpy as np
from gymnasium import spaces
from pydantic import PositiveInt
from scipy import sparse

from htc_gym.corpus import Documents, Split
from htc_gym.encoders.base import Encoder, Features, Observer, keeps_word
from htc_gym.encoders.vectoriser import Vectoriser
from htc_gym.runs.store import State
from htc_gym.sparse.rows import kept, row_lengths
from htc_gym.utils.arrays import Array, Backend, RaggedRows
from htc_gym.utils.validation import Settings


class _BagOfWordsEncoder(Encoder):
    vectoriser: Vectoriser

    def _fit_vectoriser(self, train: Split) -> sparse.csr_array:
        """Return the vectors of the training documents."""
        self.vectoriser, vectors = Vectoriser.fit(
            train.documents, "words", self.options.vocabulary, self.token_rules, fewest=self.fewest_documents
        )
        return vectors


class SparseEncoder(_BagOfWordsEncoder):
    """A vector's largest entries, which are observed as padded indices and values."""

    class Options(Settings):
        vocabulary: PositiveInt = 100_000
        max_entries: PositiveInt = 512

    def fit(self, train: Split) -> Features:
        return self._keep_largest(self._fit_vectoriser(train))

    def transform(self, documents: Documents) -> Features:
        return self._keep_largest(self.vectoriser.transform(documents))

    def spaces(self) -> dict[str, spaces.Box]:
        shape = (self.options.max_entries,)
        return {
            "indices": spaces.Box(0, self.vectoriser.width, shape, np.int64),
            "values": spaces.Box(-1, 1, shape, np.float32),
        }

    def drop_words(self, features: Features, half_count: float) -> Features:
        from sklearn.preprocessing import normalize  # Slow to import, and only training needs it

        assert isinstance(features, sparse.csr_array)
        document_counts = np.bincount(features.indices)[features.indices]
        return normalize(kept(features, keeps_word(document_counts, half_count)), copy=False)

    def observer(self, features: Features, backend: Backend) -> Observer:
        ragged = RaggedRows(features, backend)

        def observe(rows: Array) -> dict[str, Array]:
            indices, values = ragged.padded(rows, self.options.max_entries)
            return {"indices": indices, "values": values}

        return observe

    def get_state(self) -> State:
        return self.vectoriser.state

    def set_state(self, state: State) -> None:
        self.vectoriser = Vectoriser(state)

    def _keep_largest(self, vectors: sparse.csr_array) -> sparse.csr_array:
        max_entries = self.options.max_entries
        for row in np.flatnonzero(row_lengths(vectors) > max_entries):
            values = vectors.data[vectors.indptr[row] : vectors.indptr[row + 1]]
            largest_first = np.argsort(-np.abs(values), kind="stable")
            values[largest_first[max_entries:]] = 0
        vectors.eliminate_zeros()
        return vectors


class LsaEncoder(_BagOfWordsEncoder):
    """Latent semantic analysis: a vector's projection on the training vectors' top singular vectors, at unit length."""

    class Options(Settings):
        dimensions: PositiveInt = 256
        vocabulary: PositiveInt = 50_000

    cached = True

    def fit(self, train: Split) -> Features:
        from sklearn.utils.extmath import randomized_svd  # Slow to import, and only fitting needs it

        vectors = self._fit_vectoriser(train)
        rank = min(self.options.dimensions, *vectors.shape)
        _, _, components = randomized_svd(vectors, rank, n_iter=4, random_state=0)
        # A corpus too small to fill the dimensions leaves the rest at 0, so the shape never depends on the data.
        self._projection = np.zeros((vectors.shape[1], self.options.dimensions), np.float32)
        self._projection[:, :rank] = components.T
        return self._project(vectors)

    def transform(self, documents: Documents) -> Features:
        return self._project(self.vectoriser.transform(documents))

    def spaces(self) -> dict[str, spaces.Box]:
        return {"document": spaces.Box(-1, 1, (self.options.dimensions,), np.float32)}

    def get_state(self) -> State:
        return {"vectoriser": self.vectoriser.state, "projection": self._projection}

    def set_state(self, state: State) -> None:
        self.vectoriser = Vectoriser(state["vectoriser"])
        self._projection = state["projection"]

    def _project(self, vectors: sparse.csr_array) -> np.ndarray:
        dense = vectors @ self._projection
        dense /= np.linalg.norm(dense, axis=1, keepdims=True).clip(min=1e-12)
        return dense.clip(-1, 1, out=dense)
