"""What the signals for given vectors of few columns share."""

import numpy as np
from scipy import sparse

from htc_gym.evidence.scaling import MOST_COLUMNS, Scaler
from htc_gym.evidence.signals.base import Signal

_FEWEST_DOCUMENTS = 200


class NarrowSignal(Signal):
    """A signal that reads vectors as the rows of a dense table, and scores all labels."""

    def applies(self) -> bool:
        train, vectoriser = self.train, self.train.featurizer.vectorisers[0]
        is_narrow = not vectoriser.reads_texts and vectoriser.width <= MOST_COLUMNS
        return is_narrow and train.candidates is None and train.gold.shape[0] >= _FEWEST_DOCUMENTS

    def table(self, vectors: sparse.csr_array, size: float = 1.0) -> np.ndarray:
        """Return the scaled measurements of these points, or if they are weights of terms, rows of length `size`."""
        scaler = self.train.featurizer.vectorisers[0]
        dense = scaler.scaled(vectors) if isinstance(scaler, Scaler) else size * vectors.toarray()
        return dense.astype(np.float32, copy=False)
