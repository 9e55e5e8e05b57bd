"""Compiled choices among the few actions that are legal. Importing this loads numba."""

import numpy as np
from numba import njit

# An action this far below the best has a chance that float32 cannot add to the best one's.
_NEGLIGIBLE = 17.0


@njit(cache=True, nogil=True)
def choose(
    table: np.ndarray, slots: np.ndarray, mask: np.ndarray, draws: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Choose a legal action in each of S states. The last D are sampled from the softmax, and the others are greedy.

    Args:
        table: Logits, with A columns.
        slots: `(S,)`: each state's row of the table.
        mask: Bool `(S, A)`: the legal actions, of which each state has at least one.
        draws: `(D,)` numbers in (0, 1].

    Returns:
        The `(S,)` actions, and the `(D,)` probabilities of the sampled ones. Then the gradient of each one's log
        probability, as `(D,)` counts of entries, their positions in the flattened table, and their values.
    """
    states, width = mask.shape
    greedy, room, end = states - len(draws), np.count_nonzero(mask) + 1, 0
    actions, chances = np.empty(states, np.int64), np.empty(len(draws), np.float32)
    counts, positions, values = np.empty(len(draws), np.int64), np.empty(room, np.uint32), np.empty(room, np.float32)
    for state in range(states):
        # The lists are packed without a branch, which would often be mispredicted. An unsigned index needs no check.
        logits, legal, listed, weights = table[slots[state]], mask[state], positions[end:], values[end:]
        count = kept = np.uint32(0)
        for action in range(width):
            listed[count] = action
            count = np.uint32(count + legal[action])
        highest = logits[listed[0]]
        for at in range(count):
            weights[at] = logits[listed[at]]
            highest = max(highest, weights[at])
        if state < greedy:
            actions[state] = listed[weights[:count].argmax()]
            continue

        for at in range(count):
            listed[kept], weights[kept] = listed[at], weights[at] - highest
            kept = np.uint32(kept + (not weights[kept] < -_NEGLIGIBLE))  # NaN stays, so that the loss reports it.
        total = 0.0
        for at in range(kept):
            weights[at] = np.exp(weights[at])
            total += weights[at]
        drawn, left = 0, draws[state - greedy] * total - weights[0]
        while left > 0 and drawn < kept - 1:
            drawn += 1
            left -= weights[drawn]
        actions[state], chances[state - greedy], counts[state - greedy] = listed[drawn], weights[drawn] / total, kept

        scale, offset = np.float32(-1 / total), np.uint32(slots[state] * width)
        for at in range(kept):
            listed[at] += offset
            weights[at] *= scale
        weights[drawn] += 1
        end += kept
    return actions, chances, counts, positions[:end], values[:end]


@njit(cache=True, nogil=True)
def add_gradients(
    totals: np.ndarray, weights: np.ndarray, counts: np.ndarray, positions: np.ndarray, values: np.ndarray
) -> None:
    """Add to the flattened `totals` the gradients that `choose` gave, each times its weight."""
    start = 0
    for choice in range(len(counts)):
        if weights[choice] != 0:
            for at in range(start, start + counts[choice]):
                totals[positions[at]] += weights[choice] * values[at]
        start += counts[choice]
