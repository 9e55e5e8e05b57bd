"""The compiled loops of `memoryless.py`. Importing this loads numba.

Shapes use E for the episodes of a batch, and A for the L + 1 actions. A state is `document * A + current`.
"""

from typing import NamedTuple

import numpy as np

from htc_gym.utils.compiling import compiled

# An action this far below the best has a chance that float32 cannot add to the best one's.
_NEGLIGIBLE = 17.0


class Board(NamedTuple):
    """E episodes under the tables of `ShortlistRules`, and the states that they have visited."""

    places: np.ndarray  # bool (L, A)
    opens: np.ndarray  # bool (L, A)
    one_path: bool
    placed: np.ndarray  # bool (E, A)
    opened: np.ndarray  # bool (E, A)
    slots: np.ndarray  # (E,): the position of each episode's state in `states`
    states: np.ndarray  # The states, in the order of their first visits
    slot_of: np.ndarray  # Each state's position in `states`, or -1


@compiled
def choose(
    board: Board, logits: np.ndarray, rows: np.ndarray, draws: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Choose a legal action in S episodes. The last D are sampled from the softmax, and the others are greedy.

    Args:
        logits: A row for each of the board's `states`.
        rows: The `(S,)` episodes.
        draws: `(D,)` numbers in (0, 1].

    Returns:
        The `(S,)` actions, and the `(D,)` probabilities of the sampled ones. Then the gradient of each one's log
        probability, as `(D,)` counts of entries, their positions in the flattened `logits`, and their values.
    """
    width, greedy, end = logits.shape[1], len(rows) - len(draws), 0
    actions, probabilities = np.empty(len(rows), np.int64), np.empty(len(draws), np.float32)
    counts, room = np.empty(len(draws), np.int64), len(rows) * width + 1
    positions, values = np.empty(room, np.uint32), np.empty(room, np.float32)
    for turn, row in enumerate(rows):
        own, placed, opened = logits[board.slots[row]], board.placed[row], board.opened[row]
        # The lists are packed without a branch, which would often be mispredicted. An unsigned index needs no check.
        listed, weights = positions[end:], values[end:]
        count = kept = np.uint64(0)
        for action in range(width):
            listed[count] = action
            count += np.uint64(opened[action] & ~placed[action])
        highest = own[listed[0]]
        for at in range(count):
            weights[at] = own[listed[at]]
            highest = max(highest, weights[at])
        if turn < greedy:
            actions[turn] = listed[weights[:count].argmax()]
            continue

        for at in range(count):
            listed[kept], weights[kept] = listed[at], weights[at] - highest
            kept += np.uint64(not weights[kept] < -_NEGLIGIBLE)  # NaN stays, so that the loss reports it.
        total, size = 0.0, np.int64(kept)
        for at in range(size):
            weights[at] = np.exp(weights[at])
            total += weights[at]
        drawn, left = 0, draws[turn - greedy] * total - weights[0]
        while left > 0 and drawn < size - 1:
            drawn += 1
            left -= weights[drawn]
        actions[turn], probabilities[turn - greedy], counts[turn - greedy] = listed[drawn], weights[drawn] / total, size

        scale, offset = np.float32(-1 / total), np.uint32(board.slots[row] * width)
        for at in range(size):
            listed[at] += offset
            weights[at] *= scale
        weights[drawn] += 1
        end += int(size)
    return actions, probabilities, counts, positions[:end].copy(), values[:end].copy()


@compiled
def advance(board: Board, rows: np.ndarray, actions: np.ndarray, documents: int, visited: int) -> int:
    """Place a label in each of `rows`. Return how many states have been visited now, given how many had been."""
    width = board.placed.shape[1]
    for turn, row in enumerate(rows):
        placed, places = board.placed[row], board.places[actions[turn]]
        opened, opens = board.opened[row], board.opens[actions[turn]]
        if board.one_path:
            opened[:] = False
        for action in range(width):
            placed[action] |= places[action]
        for action in range(width):
            opened[action] |= opens[action]
        state = row % documents * width + actions[turn]
        if board.slot_of[state] < 0:
            board.slot_of[state], board.states[visited] = visited, state
            visited += 1
        board.slots[row] = board.slot_of[state]
    return visited


@compiled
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
