"""Whole episodes of the placement policy in one compiled loop. Importing this loads numba.

A property test holds its logits equal to the policy's own. Shapes are those of `policies/base.py`, with E episodes.
"""

from functools import partial

import numpy as np
from numpy import float32

from htc_gym.agents.policies.placement import TINY
from htc_gym.utils.compiling import compiled

Arrays = tuple[np.ndarray, ...]


@compiled
def play(
    tables: Arrays, one_path: bool, most: int, encoded: Arrays, network: Arrays, draws: np.ndarray, played: Arrays
) -> int:
    """Play E episodes, of which the first B are greedy. Return the number of choices in the others.

    Args:
        tables: `places`, `opens` and `first` of `ShortlistRules`.
        most: The most labels that an episode may place.
        encoded: The policy's `features`, and the two parts of its `context`.
        network: The weights and the biases of its network of states, with STOP's scaled by the sharpness.
        draws: `(E - B, K + 1)` numbers in (0, 1], one for each choice that an episode might make.
        played: To be filled in. Bool `(E, K + 1)` zeros, for what each episode places. Then for each sampled choice:
            its episode, the columns chosen before it and now, its state's `placed` and `mask`, and its probability.
    """
    (places, opens, first), (features, masses, totals) = tables, encoded
    final, episodes, previous, columns, placed_then, masks, probabilities = played
    documents, size, made = len(features), features.shape[2], 0
    opened, legal, logits = np.empty(size + 1, np.bool_), np.empty(size + 1, np.int64), np.empty(size + 1, float32)
    held, summary = np.empty(masses.shape[1], float32), np.empty(network[0].shape[1], float32)
    hidden, outputs = np.empty(len(network[0]), float32), np.empty(len(network[2]), float32)
    for episode in range(len(final)):
        document, placed, last = episode % documents, final[episode], size
        for action in range(size + 1):
            opened[action] = first[document, action]
        for kind in range(len(held)):
            held[kind] = 0
        for step in range(size + 1):
            _score_state(held, totals[document], network, summary, hidden, outputs)
            options, best, room = 0, 0, most - int(held[-1])
            for action in range(size + 1):
                if opened[action] <= placed[action]:
                    continue
                if action < size and most < size:
                    added = 0
                    for other in range(size):
                        added += places[document * size + action, other] > placed[other]
                    if added > room:
                        continue
                logit = outputs[0]
                if action < size:
                    logit = features[document, 0, action]
                    for trait in range(1, len(outputs)):
                        logit += outputs[trait] * features[document, trait, action]
                legal[options], logits[options] = action, logit
                best = options if logit > logits[best] else best
                options += 1
            if not options:
                break

            if episode >= documents:
                highest, total = logits[best], 0.0
                for at in range(options):
                    logits[at] = np.exp(logits[at] - highest)
                    total += logits[at]
                best, left = 0, draws[episode - documents, step] * total - logits[0]
                while left > 0 and best < options - 1:
                    best += 1
                    left -= logits[best]
                for action in range(size + 1):
                    placed_then[made, action], masks[made, action] = placed[action], False
                for at in range(options):
                    masks[made, legal[at]] = True
                episodes[made], previous[made], columns[made] = episode, last, legal[best]
                probabilities[made] = logits[best] / total
                made += 1

            last = legal[best]
            if last == size:
                break
            row = document * size + last
            for action in range(size + 1):
                opened[action] = opens[row, action] | (opened[action] > one_path)
                if places[row, action] > placed[action]:
                    placed[action] = True
                    for kind in range(len(held)):
                        held[kind] += masses[document, kind, action]
    return made


@partial(compiled, fastmath={"reassoc", "contract"}, error_model="numpy")
def _score_state(
    held: np.ndarray, totals: np.ndarray, network: Arrays, summary: np.ndarray, hidden: np.ndarray, outputs: np.ndarray
) -> None:
    """Fill in `outputs` as the policy's `_summarise` and `_run` would."""
    (first, first_bias, last, last_bias), kinds, count = network, len(held) - 1, held[-1]
    for kind in range(kinds):
        summary[kind], summary[kinds + kind] = np.log1p(held[kind]), np.log1p(totals[kind] - held[kind])
    summary[-3], summary[-2], summary[-1] = np.log1p(count), count == 0, 4 * held[0] / (count + totals[0] + TINY) - 1
    for unit in range(len(hidden)):
        total = first_bias[unit]
        for place in range(len(summary)):
            total += first[unit, place] * summary[place]
        hidden[unit] = float32(1) - float32(2) / (np.exp(total + total) + float32(1))  # tanh, in a third of the time
    for output in range(len(outputs)):
        total = last_bias[output]
        for unit in range(len(hidden)):
            total += last[output, unit] * hidden[unit]
        outputs[output] = total
