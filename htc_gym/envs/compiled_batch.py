"""`EpisodeBatch` with its bookkeeping in compiled loops. Importing this loads numba.

A step of the plain batch is over a hundred NumPy calls, which together cost several times what its observations do.
A property test holds the two equal. The arguments of the loops are named after the attributes that they are.
"""

import numpy as np
from numba.extending import register_jitable
from scipy import sparse

from htc_gym.envs.batch import EpisodeBatch
from htc_gym.envs.rewards import f_score, less_costs
from htc_gym.envs.task import Task
from htc_gym.utils.arrays import NUMPY, Array
from htc_gym.utils.compiling import compiled

Ragged = tuple[np.ndarray, np.ndarray]
"""The `indptr` and the `indices` of a CSR matrix."""


register_jitable(f_score)
register_jitable(less_costs)


class CompiledBatch(EpisodeBatch):
    """A batch on NumPy, for the built-in rewards."""

    def __init__(self, task: Task, split: str) -> None:
        super().__init__(task, split, NUMPY)
        taxonomy = task.taxonomy
        # Row i is what choosing label i places, as far as it is not placed yet.
        if self.rules.lineage is None:
            self._places = _ragged(sparse.eye_array(len(taxonomy), format="csr"))
        else:
            self._places = _ragged(taxonomy.lineage)
        self._children = _ragged(taxonomy.children)

    def restart(self, rows: Array, document_rows: Array, keys: Array = None) -> None:
        self.document_rows[rows] = document_rows
        self.gold[rows] = self.all_gold.dense(document_rows)
        state = self.state
        _restart_states(rows, self.rules.first_mask, state.placed, state.mask, state.current, state.count, state.done)
        _clear(rows, (self._hits, self._true_positives, self._false_positives, self._paid))

    def step(self, actions: Array) -> tuple[Array, Array]:
        state = self.state
        reward = self.reward
        is_due, illegal = _act(
            np.ascontiguousarray(actions),
            self._places,
            self._children,
            self.rules.limits.paths == "one",
            state.placed,
            state.mask,
            state.current,
            state.count,
            state.done,
            self.gold,
            reward.worth,
            reward.penalty,
            self._hits,
            self._true_positives,
            self._false_positives,
        )
        if self.rules.is_limited:
            self.rules.apply_limits(state, np.flatnonzero(~state.done))
        if not reward.stepwise:
            is_due &= state.done
        rewards = _pay(
            is_due,
            self._true_positives,
            self._false_positives,
            self._gold_worth.take(self.document_rows),
            state.count,
            self._paid,
            reward.beta_squared,
            reward.cost,
            reward.budget,
        )
        return rewards, illegal

    def f1(self, rows: Array) -> Array:
        return _f1(rows, self._hits, self.state.count, self._gold_count, self.document_rows)


def _ragged(matrix: sparse.csr_array) -> Ragged:
    return matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32)  # An unsigned index needs no check.


@compiled
def _act(
    actions: Array,
    places: Ragged,
    children: Ragged,
    one_path: bool,
    placed: Array,
    mask: Array,
    current: Array,
    count: Array,
    done: Array,
    gold: Array,
    worth: Array,
    penalty: Array,
    hits: Array,
    true_positives: Array,
    false_positives: Array,
) -> tuple[Array, Array]:
    """Take one action a row. Return which unfinished rows took a legal one, and which an illegal one."""
    stop = placed.shape[1]
    place_starts, place_labels = places
    child_starts, child_labels = children
    took_legal = np.zeros_like(done)
    took_illegal = np.zeros_like(done)
    for row in range(len(actions)):
        if done[row]:
            continue
        action = actions[row]
        is_legal = 0 <= action <= stop and mask[row, action]
        took_legal[row] = is_legal
        took_illegal[row] = not is_legal
        if action == stop or not is_legal:
            for label in range(stop):
                mask[row, label] = False
            mask[row, stop] = True
            done[row] = True
            continue

        if one_path:
            for at in range(child_starts[current[row]], child_starts[current[row] + 1]):
                mask[row, child_labels[at]] = False
        current[row] = action
        for at in range(place_starts[action], place_starts[action + 1]):
            label = place_labels[at]
            if placed[row, label]:
                continue
            placed[row, label] = True
            mask[row, label] = False
            count[row] += 1
            if gold[row, label]:
                hits[row] += 1
                true_positives[row] += worth[label]
            else:
                false_positives[row] += penalty[label]
            if label == action or not one_path:
                for below in range(child_starts[label], child_starts[label + 1]):
                    child = child_labels[below]
                    mask[row, child] = not placed[row, child]
    return took_legal, took_illegal


@compiled
def _restart_states(
    rows: Array, first_mask: Array, placed: Array, mask: Array, current: Array, count: Array, done: Array
) -> None:
    stop = placed.shape[1]
    for turn in range(len(rows)):
        row = np.uint64(rows[turn])
        for label in range(stop):  # numba fills a slice far more slowly than it runs such loops.
            placed[row, label] = False
        for action in range(stop + 1):
            mask[row, action] = first_mask[action]
        current[row] = stop
        count[row] = 0
        done[row] = False


@compiled
def _clear(rows: Array, all_totals: tuple[Array, ...]) -> None:
    for totals in all_totals:
        for row in rows:
            totals[row] = 0


@compiled
def _pay(
    is_due: Array,
    true_positives: Array,
    false_positives: Array,
    positives: Array,
    count: Array,
    paid: Array,
    beta_squared: float,
    cost: float,
    budget: int | None,
) -> Array:
    """Return what the rows that are due have earned since they were last paid."""
    rewards = np.empty(len(is_due))
    for row in range(len(is_due)):
        score = f_score(true_positives[row], false_positives[row], positives[row], beta_squared)
        score = less_costs(score, count[row], cost, budget)
        total = score if is_due[row] else paid[row]
        rewards[row] = total - paid[row]
        paid[row] = total
    return rewards


@compiled
def _f1(rows: Array, hits: Array, count: Array, gold_count: Array, document_rows: Array) -> Array:
    scores = np.empty(len(rows))
    for turn, row in enumerate(rows):
        scores[turn] = 2 * hits[row] / max(count[row] + gold_count[document_rows[row]], 1)
    return scores
