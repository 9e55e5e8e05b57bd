"""`lsa`: latent semantic analysis, a document's sparse vector projected to a few dense dimensions."""

import numpy as np
from gymnasium import spaces
from pydantic import PositiveInt
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from htc_gym.corpus import Documents, Split
from htc_gym.encoders.base import Encoder, Features
from htc_gym.encoders.vectoriser import Vectoriser
from htc_gym.runs.store import State
from htc_gym.utils.validation import Settings


class LsaEncoder(Encoder):
    class Options(Settings):
        dimensions: PositiveInt = 256
        vocabulary: PositiveInt = 50_000

    cached = True
    vectoriser: Vectoriser
    _vectoriser = property(lambda self: self.vectoriser)

    def fit(self, train: Split) -> Features:
        self.vectoriser, vectors = Vectoriser.fit(
            train.documents, "words", self.options.vocabulary, self.token_rules, fewest=self.fewest_documents
        )
        rank = min(self.options.dimensions, *vectors.shape)
        *_, components = randomized_svd(vectors, rank, n_iter=4, random_state=0)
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
        self.vectoriser, self._projection = Vectoriser(state["vectoriser"]), state["projection"]

    def _project(self, vectors: sparse.csr_array) -> np.ndarray:
        dense = vectors @ self._projection
        dense /= np.linalg.norm(dense, axis=1, keepdims=True).clip(min=1e-12)
        return dense.clip(-1, 1, out=dense)
