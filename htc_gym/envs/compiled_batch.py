"""`EpisodeBatch` with its bookkeeping in compiled loops. Importing this loads numba.

A step of the plain batch is over a hundred NumPy calls, which together cost several times what its observations do.
A property test holds the two equal.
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
    """It serves NumPy and the built-in rewards."""

    def __init__(self, task: Task, split: str) -> None:
        super().__init__(task, split, NUMPY)
        taxonomy = task.taxonomy
        # Row i is what choosing label i places, as far as it is not placed yet.
        places = sparse.eye_array(len(taxonomy), format="csr") if self.rules.lineage is None else taxonomy.lineage
        self._places, self._children, self._golds = (
            (matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32))  # An unsigned index needs no check.
            for matrix in (places, taxonomy.children, self.sparse_gold)
        )

    def restart(self, rows: Array, document_rows: Array, keys: Array = None) -> None:
        state, totals = self.state, (self._hits, self._found, self._wrong, self._paid)
        arrays = state.placed, state.mask, state.current, state.count, state.done, self.gold, self.document_rows
        _restart(rows, document_rows, self.rules.first_mask, self._golds, *arrays, *totals)

    def step(self, actions: Array) -> tuple[Array, Array]:
        state, reward, one_path = self.state, self.reward, self.rules.limits.paths == "one"
        arrays = state.placed, state.mask, state.current, state.count, state.done, self.gold
        weighing = reward.worth, reward.penalty, self._hits, self._found, self._wrong
        moved, illegal = _act(np.ascontiguousarray(actions), self._places, self._children, one_path, *arrays, *weighing)
        if self.rules.is_limited:
            self.rules.apply_limits(state, np.flatnonzero(~state.done))
        totals = self._found, self._wrong, self._all_wanted, self.document_rows, state.count, self._paid
        due = moved if reward.stepwise else moved & state.done
        return _pay(due, *totals, reward.beta_squared, reward.cost, reward.budget), illegal

    def f1(self, rows: Array) -> Array:
        return _f1(rows, self._hits, self.state.count, self._all_sizes, self.document_rows)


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
    found: Array,
    wrong: Array,
) -> tuple[Array, Array]:
    """Take one action a row. Return which unfinished rows took a legal one, and which an illegal one."""
    stop, moved, illegal = placed.shape[1], np.empty_like(done), np.empty_like(done)
    (place_starts, place_labels), (child_starts, child_labels) = places, children
    for row in range(len(actions)):
        action = actions[row]
        legal = 0 <= action <= stop and mask[row, action]
        moved[row], illegal[row] = legal > done[row], not (legal | done[row])
        if action == stop or not legal:
            if not done[row]:
                for other in range(stop):
                    mask[row, other] = False
                done[row] = mask[row, stop] = True
            continue
        if one_path:
            for at in range(child_starts[current[row]], child_starts[current[row] + 1]):
                mask[row, child_labels[at]] = False
        current[row] = action
        for at in range(place_starts[action], place_starts[action + 1]):
            label = place_labels[at]
            if placed[row, label]:
                continue
            placed[row, label], mask[row, label] = True, False
            count[row] += 1
            if gold[row, label]:
                hits[row] += 1
                found[row] += worth[label]
            else:
                wrong[row] += penalty[label]
            if label == action or not one_path:
                for below in range(child_starts[label], child_starts[label + 1]):
                    mask[row, child_labels[below]] = not placed[row, child_labels[below]]
    return moved, illegal


@compiled
def _restart(
    rows: Array,
    documents: Array,
    first_mask: Array,
    golds: Ragged,
    placed: Array,
    mask: Array,
    current: Array,
    count: Array,
    done: Array,
    gold: Array,
    document_rows: Array,
    hits: Array,
    found: Array,
    wrong: Array,
    paid: Array,
) -> None:
    stop, (gold_starts, gold_labels) = placed.shape[1], golds
    for turn in range(len(rows)):
        row = np.uint64(rows[turn])
        document = document_rows[row] = documents[turn]
        for label in range(stop):  # numba fills a slice far more slowly than it runs such loops.
            placed[row, label] = False
        for label in range(stop):
            gold[row, label] = False
        for action in range(stop + 1):
            mask[row, action] = first_mask[action]
        for at in range(gold_starts[document], gold_starts[document + 1]):
            gold[row, gold_labels[at]] = True
        current[row], count[row], done[row] = stop, 0, False
        hits[row] = found[row] = wrong[row] = paid[row] = 0


@compiled
def _pay(
    due: Array,
    found: Array,
    wrong: Array,
    all_wanted: Array,
    document_rows: Array,
    count: Array,
    paid: Array,
    beta_squared: float,
    cost: float,
    budget: int | None,
) -> Array:
    """Return what the rows that are `due` have earned since they were last paid."""
    rewards = np.empty(len(due))
    for row in range(len(due)):
        score = f_score(found[row], wrong[row], all_wanted[document_rows[row]], beta_squared)
        total = less_costs(score, count[row], cost, budget) if due[row] else paid[row]
        rewards[row], paid[row] = total - paid[row], total
    return rewards


@compiled
def _f1(rows: Array, hits: Array, count: Array, all_sizes: Array, document_rows: Array) -> Array:
    scores = np.empty(len(rows))
    for turn, row in enumerate(rows):
        scores[turn] = 2 * hits[row] / max(count[row] + all_sizes[document_rows[row]], 1)
    return scores
