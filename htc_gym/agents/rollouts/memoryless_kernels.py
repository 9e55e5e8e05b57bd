"""The compiled loops of `memoryless.py`. Importing this loads numba.

Shapes use E for the episodes of a batch, and A for the L + 1 actions. A state is `document * A + current`.
Lists are packed without a branch, which would often be mispredicted, and by an unsigned index, which needs no check.
"""

from typing import NamedTuple

import numpy as np

from htc_gym.utils.compiling import compiled

# An action whose logit is this far below the best has a probability that float32 cannot add to the best one's.
_NEGLIGIBLE = 17.0


class EpisodeArrays(NamedTuple):
    """E episodes under the tables of `ShortlistRules`, and the states that they have visited."""

    places: np.ndarray  # bool (L, A)
    opens: np.ndarray  # bool (L, A)
    one_path: bool
    placed: np.ndarray  # bool (E, A)
    opened: np.ndarray  # bool (E, A)
    slots: np.ndarray  # (E,): the position of each episode's state in `states`
    states: np.ndarray  # The states, in the order of their first visits
    slot_of: np.ndarray  # Each state's position in `states`, or -1


class Gradients(NamedTuple):
    """The sparse gradients of D choices' log probabilities by the table of logits, end to end."""

    counts: np.ndarray  # (D,): how many entries each choice has
    positions: np.ndarray  # In the flattened table
    values: np.ndarray


class Step(NamedTuple):
    """One choice in each of S episodes, of which the last D were sampled."""

    actions: np.ndarray  # (S,)
    probabilities: np.ndarray  # (D,)
    gradients: Gradients


@compiled
def choose(arrays: EpisodeArrays, logits: np.ndarray, rows: np.ndarray, draws: np.ndarray) -> Step:
    """Choose a legal action in S episodes. The last D are sampled from the softmax, and the others are greedy.

    Args:
        logits: A row for each of the `states`.
        rows: The `(S,)` episodes.
        draws: `(D,)` numbers in (0, 1].
    """
    width = logits.shape[1]
    greedy_count = len(rows) - len(draws)
    actions = np.empty(len(rows), np.int64)
    probabilities = np.empty(len(draws), np.float32)
    counts = np.empty(len(draws), np.int64)
    positions = np.empty(len(rows) * width + 1, np.uint32)
    values = np.empty(len(rows) * width + 1, np.float32)
    end = 0
    for turn, row in enumerate(rows):
        # The lists of this choice are made at the free end of the gradients, and become its own gradient there.
        legal = positions[end:]
        weights = values[end:]
        slot = arrays.slots[row]
        legal_count = _list_legal(arrays.opened[row], arrays.placed[row], logits[slot], legal, weights)
        if turn < greedy_count:
            actions[turn] = legal[weights[:legal_count].argmax()]
            continue

        sample = turn - greedy_count
        count, total = _exponentiate(legal, weights, legal_count)
        drawn = _find_cumulative(weights, count, draws[sample] * total)
        actions[turn] = legal[drawn]
        probabilities[sample] = weights[drawn] / total

        # The gradient of a log softmax is 1 at the choice, less the probabilities.
        scale = np.float32(-1 / total)
        offset = np.uint32(slot * width)
        for at in range(count):
            legal[at] += offset
            weights[at] *= scale
        weights[drawn] += 1
        counts[sample] = count
        end += count
    return Step(actions, probabilities, Gradients(counts, positions[:end].copy(), values[:end].copy()))


@compiled
def advance(arrays: EpisodeArrays, rows: np.ndarray, actions: np.ndarray, documents: int, visited_count: int) -> int:
    """Place a label in each of `rows`. Return how many states have been visited now, given how many had been."""
    width = arrays.placed.shape[1]
    for turn, row in enumerate(rows):
        label = actions[turn]
        placed = arrays.placed[row]
        places = arrays.places[label]
        for action in range(width):
            placed[action] |= places[action]

        opened = arrays.opened[row]
        opens = arrays.opens[label]
        if arrays.one_path:
            opened[:] = False
        for action in range(width):
            opened[action] |= opens[action]

        state = row % documents * width + label
        if arrays.slot_of[state] < 0:
            arrays.slot_of[state] = visited_count
            arrays.states[visited_count] = state
            visited_count += 1
        arrays.slots[row] = arrays.slot_of[state]
    return visited_count


@compiled
def add_gradients(totals: np.ndarray, weights: np.ndarray, gradients: Gradients) -> None:
    """Add each choice's gradient, times its weight, to the flattened `totals`."""
    counts, positions, values = gradients
    start = 0
    for choice in range(len(counts)):
        if weights[choice] != 0:
            for at in range(start, start + counts[choice]):
                totals[positions[at]] += weights[choice] * values[at]
        start += counts[choice]


@compiled
def _list_legal(
    opened: np.ndarray, placed: np.ndarray, logits: np.ndarray, legal: np.ndarray, legal_logits: np.ndarray
) -> np.int64:
    """Write the legal actions and their logits at the start of the last two arrays. Return how many there are."""
    count = np.uint64(0)
    for action in range(len(logits)):
        legal[count] = action
        count += np.uint64(opened[action] & ~placed[action])
    for at in range(count):
        legal_logits[at] = logits[legal[at]]
    return np.int64(count)


@compiled
def _exponentiate(actions: np.ndarray, weights: np.ndarray, count: int) -> tuple[np.int64, float]:
    """Turn the first `count` logits into unnormalised probabilities, and drop the negligible actions from both lists.

    Returns how many are kept, and their sum.
    """
    highest = weights[0]
    for at in range(count):
        highest = max(highest, weights[at])
    kept = np.uint64(0)
    for at in range(count):
        actions[kept] = actions[at]
        weights[kept] = weights[at] - highest
        kept += np.uint64(not weights[kept] < -_NEGLIGIBLE)  # NaN stays, so that the loss reports it.
    total = 0.0
    for at in range(kept):
        weights[at] = np.exp(weights[at])
        total += weights[at]
    return np.int64(kept), total


@compiled
def _find_cumulative(weights: np.ndarray, count: int, target: float) -> int:
    """Return the first position at which the running sum of `weights` reaches `target`, or else the last."""
    position = 0
    remaining = target - weights[0]
    while remaining > 0 and position < count - 1:
        position += 1
        remaining -= weights[position]
    return position
