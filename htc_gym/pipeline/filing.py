"""Which labels a document is filed under directly, as against those that only lie above these."""

import numpy as np
from scipy import sparse

from htc_gym.taxonomy import Taxonomy


def filing_labels(taxonomy: Taxonomy, gold: list[sparse.csr_array]) -> np.ndarray:
    """Return bool `(L,)`: the leaves, and the inner labels at which some document's gold labels end."""
    filing = np.diff(taxonomy.children.indptr)[:-1] == 0
    for labels in gold:
        filing[taxonomy.deepest(labels).indices] = True
    return filing
