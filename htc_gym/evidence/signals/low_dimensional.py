"""The signals for given vectors of few columns: neural networks, and a forest. Both read the vectors as a table."""

import math

import numpy as np
from scipy import sparse, special
from torch import Tensor
from torch.nn.functional import pad

from htc_gym.evidence.change import Change
from htc_gym.evidence.scaling import MOST_COLUMNS, Scaler
from htc_gym.evidence.signals.base import Batch, Columns, Signal
from htc_gym.evidence.solvers.perceptrons import forward, new_weights, trained
from htc_gym.runs.store import State
from htc_gym.sparse.rows import row_lengths, with_values
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.threads import map_in_threads

_FEWEST_DOCUMENTS = 200

# The networks
_FOLDS = 5
_EPOCHS = 50
_BATCH = 64
_MOST_STEPS = 3000
_LEARNING_RATE = 3e-3
_UPDATE_EPOCHS = 5
_FEWEST_UPDATE_STEPS = 20
_UPDATE_RATE = 5e-4
# Beyond this many of the commonest labels, a label gets an output of its own only if it has enough documents.
_ALWAYS_LEARNED = 512
_FEWEST_EXAMPLES = 4
_PRIOR_COUNT = 0.2
_LEAST_PROBABILITY = 1e-5

# The forest
_TREES = 120
_SMALLEST_LEAF = 3
_TRIED_COLUMNS = 100
_BAG_SHARE = 0.7
_LARGEST_BAG = 5000
# The cost of a split grows with its targets, so each tree learns this many random mixtures of the labels.
_TARGETS = 16


class LowDimensionalSignal(Signal):
    """A signal that reads vectors as the rows of a dense table, and scores all labels."""

    def applies(self) -> bool:
        vectoriser = self.train.featurizer.vectorisers[0]
        if vectoriser.reads_texts or vectoriser.width > MOST_COLUMNS:
            return False
        return self.train.candidates is None and self.train.gold.shape[0] >= _FEWEST_DOCUMENTS

    def table(self, vectors: sparse.csr_array, norm: float = 1.0) -> np.ndarray:
        """Return the scaled measurements of these points, or if they are weights of terms, rows of this `norm`."""
        vectoriser = self.train.featurizer.vectorisers[0]
        dense = vectoriser.scaled(vectors) if isinstance(vectoriser, Scaler) else norm * vectors.toarray()
        return dense.astype(np.float32, copy=False)


class Networks(LowDimensionalSignal):
    """Five neural networks, each trained without one fold of the documents.

    All labels share the hidden layers, so a label of few documents gains from what the others teach. A training
    document is scored by the network that never saw it, and a new one by the mean of all five. A label that is too rare
    for an output keeps its usual share of the probability of its rarest ancestor that has one.

    The state holds the labels that have `outputs`, each fold's `(folds, L)` logits of the labels' `priors`, the norm
    of an input as `size`, the output that each label follows as `leaders`, and the networks' `weights`.
    """

    name = "networks"
    needs_documents = False

    def prior_weights(self) -> dict[str, float]:
        return {"logit": 0.5}

    def fit(self, batch: Batch) -> None:
        gold = self.train.gold
        vectors = batch.points.vectors
        counts = gold.sum(axis=0)
        output_count = max(_ALWAYS_LEARNED, (counts >= _FEWEST_EXAMPLES).sum())
        commonest = np.argsort(-counts, kind="stable")[:output_count]
        outputs = np.sort(commonest)
        rows_by_fold = [batch.rows[batch.rows % _FOLDS != fold] for fold in range(_FOLDS)]
        priors = np.stack([_prior_logits(gold[rows]) for rows in rows_by_fold])
        # A term that a document has is then about as large as a scaled measurement that stands out.
        norm = 2 * math.sqrt(vectors.nnz / vectors.shape[0])
        leaders = _leaders(self.train.taxonomy, commonest)
        self.set_state({"outputs": outputs, "priors": priors, "size": norm, "leaders": leaders, "weights": []})

        random = np.random.default_rng(0)
        steps = min(_EPOCHS * len(rows_by_fold[0]) // _BATCH, _MOST_STEPS)
        batches = np.stack([_shuffled(rows, steps, _BATCH, random) for rows in rows_by_fold], 1)
        width = self._inputs(vectors[:1]).shape[1]
        self._learn(new_weights(width, priors[:, outputs], random), batches, _LEARNING_RATE, random)

    def update(self, old: Signal, change: Change) -> None:
        """Take a few more steps, in which the changed documents are a quarter of each batch."""
        state = old.get_state()
        gold = self.train.gold
        priors = np.tile(_prior_logits(gold), (_FOLDS, 1))
        priors[:, state["outputs"]] = state["priors"][:, state["outputs"]]
        self.set_state(state | {"priors": priors})

        random = np.random.default_rng(0)
        changed_a_batch = min(len(change.rows), _BATCH // 4)
        steps = _UPDATE_EPOCHS * len(change.rows) // max(changed_a_batch, 1)
        steps = min(max(steps, _FEWEST_UPDATE_STEPS), _MOST_STEPS)
        replayed = random.integers(gold.shape[0], size=(steps, _FOLDS, _BATCH - changed_a_batch))
        changed = np.stack([_shuffled(change.rows, steps, changed_a_batch, random) for _ in range(_FOLDS)], 1)
        self._learn(state["weights"], np.concatenate([changed, replayed], 2), _UPDATE_RATE, random)

    def score_held_out(self, batch: Batch) -> Columns:
        inputs = self._inputs(batch.points.vectors)
        logits = inputs.new_empty(len(inputs), len(self.train.taxonomy))
        for fold in range(_FOLDS):
            rows = self.tensor(np.flatnonzero(batch.rows % _FOLDS == fold))
            logits[rows] = self._logits(inputs[rows], slice(fold, fold + 1))
        return {"logit": logits}

    def score(self, batch: Batch) -> Columns:
        return {"logit": self._logits(self._inputs(batch.points.vectors), slice(None))}

    def set_state(self, state: State) -> None:
        self._state = state
        self._weights = [self.tensor(part) for part in state["weights"]]
        self._priors = self.tensor(state["priors"])
        self._outputs = self.tensor(state["outputs"])
        self._leaders = self.tensor(state["leaders"])

    def _learn(self, start: list[np.ndarray], batches: np.ndarray, rate: float, random: np.random.Generator) -> None:
        """Train from these weights on `(steps, folds, B)` training rows, and keep the result."""
        vectors = self.train.index.points.vectors
        gold = self.train.gold[:, self._state["outputs"]]

        def examples(rows: np.ndarray) -> tuple[Tensor, Tensor]:
            inputs = self._inputs(vectors[rows.ravel()])
            targets = self.tensor(gold[rows.ravel()].toarray())
            return inputs.view(*rows.shape, -1), targets.view(*rows.shape, -1)

        weights = trained([self.tensor(part) for part in start], examples, batches, rate, random)
        self.set_state(self._state | {"weights": [part.cpu().numpy() for part in weights]})

    def _inputs(self, vectors: sparse.csr_array) -> Tensor:
        return self.tensor(self.table(vectors, self._state["size"]))

    def _logits(self, inputs: Tensor, folds: slice) -> Tensor:
        """Return the `(N, L)` mean logits of these folds' networks."""
        weights = [part[folds] for part in self._weights]
        priors = self._priors[folds].mean(0)
        logits = forward(weights, inputs.expand(len(weights[0]), -1, -1)).mean(0)
        # Ratios of probabilities, since the logit of a label that every document has grows without limit.
        ratios = logits.sigmoid() / priors[self._outputs].sigmoid()
        ratios = pad(ratios, (0, 1), value=1.0)  # For the labels that follow no output
        return (priors.sigmoid() * ratios.index_select(1, self._leaders)).logit(_LEAST_PROBABILITY)


def _prior_logits(gold: sparse.csr_array) -> np.ndarray:
    """Return the logit of each label's smoothed frequency."""
    frequencies = (gold.sum(axis=0) + _PRIOR_COUNT) / (gold.shape[0] + 2 * _PRIOR_COUNT)
    return special.logit(frequencies).astype(np.float32)


def _leaders(taxonomy: Taxonomy, commonest: np.ndarray) -> np.ndarray:
    """Return `(L,)`: the output that each label follows, or the number of outputs if it has no ancestor with one.

    `commonest` are the labels that have outputs, from the commonest down. The outputs are in the labels' order.
    """
    ranks = np.zeros(len(taxonomy), np.int64)  # From 1, or 0 for a label with no output
    ranks[commonest] = 1 + np.arange(len(commonest))
    rarest_ancestors = np.maximum.reduceat(ranks[taxonomy.lineage.indices], taxonomy.lineage.indptr[:-1])
    followed_ranks = np.where(ranks > 0, ranks, rarest_ancestors)
    outputs_by_rank = np.r_[len(commonest), np.argsort(np.argsort(commonest))]
    return outputs_by_rank[followed_ranks]


def _shuffled(rows: np.ndarray, steps: int, size: int, random: np.random.Generator) -> np.ndarray:
    """Return `(steps, size)` rows, from as many passes over them as that takes."""
    passes = [random.permutation(rows) for _ in range(1 + steps * size // max(len(rows), 1))]
    return np.concatenate(passes)[: steps * size].reshape(steps, size)


class Forest(LowDimensionalSignal):
    """Extremely randomised trees. Training documents are scored out of bag.

    They find the thresholds and the few informative columns that distances and networks miss. Each tree splits on all
    labels at once, as a predictive clustering tree does. A leaf holds training rows and not labels, so its size does
    not grow with the taxonomy, and it follows any correction.

    The state has the nodes of all trees end to end: their `columns`, `thresholds`, `children` and `members`, and each
    tree's first node as `roots`. Both children of a leaf are that leaf itself.
    """

    name = "forest"

    def fit(self, batch: Batch) -> None:
        trees = map_in_threads(self._grow, range(_TREES), self.device)
        sizes = [len(tree["columns"]) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
        state = {
            "columns": np.concatenate([tree["columns"] for tree in trees]),
            "thresholds": np.concatenate([tree["thresholds"] for tree in trees]),
            "children": np.concatenate([tree["children"] for tree in trees]) + roots.repeat(sizes)[:, None],
            "roots": roots,
            "members": sparse.vstack([tree["members"] for tree in trees], format="csr"),
        }
        self.set_state(state)

    def update(self, old: Signal, change: Change) -> None:
        """The splits stay as they are, and new documents join the leaves that they reach."""
        self._state = old.get_state()
        members = self._state["members"]
        new_vectors = self.train.index.points.vectors[members.shape[1] :]
        new_members = self._reached(self._leaves(new_vectors)).T
        self.set_state(self._state | {"members": sparse.hstack([members, new_members], format="csr")})

    def score_held_out(self, batch: Batch) -> Columns:
        leaves = self._leaves(batch.points.vectors)
        in_bag = self._state["members"][leaves.ravel(), batch.rows.repeat(leaves.shape[1])]
        return self._votes(self._reached(leaves, ~in_bag.reshape(leaves.shape)))

    def score(self, batch: Batch) -> Columns:
        return self._votes(self._reached(self._leaves(batch.points.vectors)))

    def set_state(self, state: State) -> None:
        self._state = state
        sizes = row_lengths(state["members"])
        shares = (1 / sizes.clip(min=1)).astype(np.float32)
        self._shares = with_values(state["members"], shares.repeat(sizes))  # Each member's share of its leaf

    def _grow(self, seed: int) -> State:
        """Return the state of one tree."""
        from sklearn.tree import ExtraTreeRegressor  # Predicting need not wait for this import.

        random = np.random.default_rng(seed)
        documents, labels = self.train.gold.shape
        bag = random.choice(documents, min(int(_BAG_SHARE * documents), _LARGEST_BAG), replace=False)
        mixtures = np.eye(labels) if labels <= _TARGETS else random.standard_normal((labels, _TARGETS))
        table = self.table(self.train.index.points.vectors[bag])
        tried = min(table.shape[1], _TRIED_COLUMNS)
        model = ExtraTreeRegressor(min_samples_leaf=_SMALLEST_LEAF, max_features=tried, random_state=seed)
        tree = model.fit(table, self.train.gold[bag] @ mixtures).tree_

        nodes = np.arange(tree.node_count)
        children = np.c_[tree.children_left, tree.children_right]
        memberships = (model.apply(table).astype(np.int32), bag.astype(np.int32))
        return {
            "columns": tree.feature.clip(min=0).astype(np.int16),
            # In float64, or a training row might reach another leaf than it did here, and seem out of bag.
            "thresholds": tree.threshold,
            "children": np.where(children < 0, nodes[:, None], children).astype(np.int32),
            "members": sparse.csr_array((np.ones(len(bag), bool), memberships), (len(nodes), documents)),
        }

    def _leaves(self, vectors: sparse.csr_array) -> np.ndarray:
        """Return the `(N, trees)` leaves that the documents reach."""
        state = self._state
        table = self.table(vectors)
        trees = len(state["roots"])
        nodes = np.tile(state["roots"], len(table))  # Where each document is in each tree
        moving = np.arange(len(nodes))
        while len(moving):
            current = nodes[moving]
            goes_right = table[moving // trees, state["columns"][current]] > state["thresholds"][current]
            nodes[moving] = state["children"][current, goes_right.astype(np.int8)]
            moving = moving[nodes[moving] != current]
        return nodes.reshape(len(table), trees)

    def _reached(self, leaves: np.ndarray, mask: np.ndarray | None = None) -> sparse.csr_array:
        """Return bool `(N, nodes)`, marking the `(N, trees)` leaves, or only those of them in the `mask`."""
        if mask is None:
            mask = np.ones(leaves.shape, bool)
        indptr = np.r_[0, mask.sum(1).cumsum()]
        shape = (len(leaves), len(self._state["columns"]))
        return sparse.csr_array((np.ones(indptr[-1], bool), leaves[mask], indptr), shape)

    def _votes(self, reached: sparse.csr_array) -> Columns:
        totals = (reached.astype(np.float32) @ self._shares @ self.train.gold).toarray()
        trees = row_lengths(reached).clip(min=1)
        return {"vote": np.sqrt(totals / trees[:, None], dtype=np.float32)}
