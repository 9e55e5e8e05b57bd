"""A custom reward, the Jaccard index: the share of all labels, placed or gold, that are both."""

import numpy as np


def score(placed: np.ndarray, gold: np.ndarray) -> np.ndarray:
    """Takes two bool `(N, L)` arrays, and returns `(N,)` scores."""
    intersection = (placed & gold).sum(axis=1)
    union = (placed | gold).sum(axis=1)
    return intersection / np.maximum(union, 1)
