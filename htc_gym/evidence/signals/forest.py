"""Extremely randomised trees on given vectors of few columns. Training documents are scored out of bag."""

import numpy as np
from scipy import sparse

from htc_gym.evidence.change import Change
from htc_gym.evidence.signals.base import Batch, Columns, Signal
from htc_gym.evidence.signals.narrow import NarrowSignal
from htc_gym.runs.store import State
from htc_gym.utils.threads import map_in_threads

_TREES, _SMALLEST_LEAF, _TRIED_COLUMNS = 120, 3, 100
_BAG_SHARE, _LARGEST_BAG = 0.7, 5000
# The cost of a split grows with its targets, so each tree learns this many random mixtures of the labels.
_TARGETS = 16


class Forest(NarrowSignal):
    """Finds the thresholds and the few telling columns that distances and networks blur.

    Each tree splits on all labels at once, as a predictive clustering tree does. A leaf holds training rows and not
    labels, so its size does not grow with the taxonomy, and it follows any correction.

    The state has the nodes of all trees end to end. Both children of a leaf are that leaf itself.
    """

    name = "forest"

    def fit(self, batch: Batch) -> None:
        trees = map_in_threads(self._grow, range(_TREES), self.device)
        sizes = [len(tree["columns"]) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
        state = {key: np.concatenate([tree[key] for tree in trees]) for key in ("columns", "thresholds", "children")}
        state["children"] += roots.repeat(sizes)[:, None]
        members = sparse.vstack([tree["members"] for tree in trees], format="csr")
        self.set_state(state | {"roots": roots, "members": members})

    def update(self, old: Signal, change: Change) -> None:
        """The splits stay as they are, and new documents join the leaves that they reach."""
        self._state = old.get_state()
        members = self._state["members"]
        leaves = self._leaves(self.train.index.points.vectors[members.shape[1] :])
        joined = sparse.hstack([members, self._reached(leaves, np.ones(leaves.shape, bool)).T], format="csr")
        self.set_state(self._state | {"members": joined})

    def score_held_out(self, batch: Batch) -> Columns:
        leaves = self._leaves(batch.points.vectors)
        in_bag = self._state["members"][leaves.ravel(), batch.rows.repeat(leaves.shape[1])]
        return self._votes(self._reached(leaves, ~in_bag.reshape(leaves.shape)))

    def score(self, batch: Batch) -> Columns:
        leaves = self._leaves(batch.points.vectors)
        return self._votes(self._reached(leaves, np.ones(leaves.shape, bool)))

    def set_state(self, state: State) -> None:
        self._state, members = state, state["members"]
        sizes = np.diff(members.indptr)
        shares = (1 / sizes.clip(min=1)).astype(np.float32).repeat(sizes)
        self._shares = sparse.csr_array((shares, members.indices, members.indptr), members.shape)

    def _grow(self, seed: int) -> State:
        from sklearn.tree import ExtraTreeRegressor  # Predicting need not wait for this import.

        gold, random = self.train.gold, np.random.default_rng(seed)
        count, labels = gold.shape
        bag = random.choice(count, min(int(_BAG_SHARE * count), _LARGEST_BAG), replace=False)
        mixtures = np.eye(labels) if labels <= _TARGETS else random.standard_normal((labels, _TARGETS))
        table = self.table(self.train.index.points.vectors[bag])
        tried = min(table.shape[1], _TRIED_COLUMNS)
        model = ExtraTreeRegressor(min_samples_leaf=_SMALLEST_LEAF, max_features=tried, random_state=seed)
        tree = model.fit(table, gold[bag] @ mixtures).tree_
        children, nodes = np.c_[tree.children_left, tree.children_right], np.arange(tree.node_count)
        places = model.apply(table).astype(np.int32), bag.astype(np.int32)
        return {
            "columns": tree.feature.clip(min=0).astype(np.int16),
            # In float64, or a training row might reach another leaf than it did here, and seem out of bag.
            "thresholds": tree.threshold,
            "children": np.where(children < 0, nodes[:, None], children).astype(np.int32),
            "members": sparse.csr_array((np.ones(len(bag), bool), places), (len(nodes), count)),
        }

    def _leaves(self, vectors: sparse.csr_array) -> np.ndarray:
        """Return the `(N, trees)` leaves that the documents reach."""
        state, table = self._state, self.table(vectors)
        nodes = np.tile(state["roots"], len(table))
        moving = np.arange(len(nodes))
        while len(moving):
            at = nodes[moving]
            goes_right = table[moving // len(state["roots"]), state["columns"][at]] > state["thresholds"][at]
            nodes[moving] = state["children"][at, goes_right.astype(np.int8)]
            moving = moving[nodes[moving] != at]
        return nodes.reshape(len(table), len(state["roots"]))

    def _reached(self, leaves: np.ndarray, counted: np.ndarray) -> sparse.csr_array:
        """Return bool `(N, nodes)`, marking those of the `(N, trees)` leaves that are counted."""
        starts, shape = np.r_[0, counted.sum(1).cumsum()], (len(leaves), len(self._state["columns"]))
        return sparse.csr_array((np.ones(starts[-1], bool), leaves[counted], starts), shape)

    def _votes(self, reached: sparse.csr_array) -> Columns:
        totals = (reached.astype(np.float32) @ self._shares @ self.train.gold).toarray()
        return {"vote": np.sqrt(totals / np.diff(reached.indptr).clip(min=1)[:, None], dtype=np.float32)}
