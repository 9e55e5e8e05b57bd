"""A custom reward: the share of all labels, placed or gold, that are both."""

import numpy as np


def score(placed: np.ndarray, gold: np.ndarray) -> np.ndarray:
    """Takes two bool `(N, L)` arrays, and returns `(N,)` scores."""
    return (placed & gold).sum(axis=1) / np.maximum((placed | gold).sum(axis=1), 1)
