"""Each label's chance from what the taxonomy says of it. It needs no labelled documents."""

import numpy as np
import scipy
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.evidence.change import Change
from htc_gym.evidence.featurizer import Points
from htc_gym.evidence.matching import Matcher, describe_labels, searched_terms
from htc_gym.evidence.signals.base import FAIRLY_COVERED, Batch, Columns, Signal, TrainingSet
from htc_gym.runs.store import State
from htc_gym.sparse.products import SparseRows, dense_product, largest
from htc_gym.taxonomy import leaves
from htc_gym.utils.arrays import chunks
from htc_gym.utils.progress import log

# The weight of each measure of a match before any labelled document, without a sentence encoder and with one.
_LEXICAL = {"terms": 14.0, "best_phrase": 6.0}
_WITH_MODEL = {"terms": 7.0, "best_phrase": 1.0, "meaning": 12.0, "best_meaning": 3.0}
_OF_THE_TREE = {"branch": 0.5, "leaf": 2.5}
_OF_UNLABELLED = {"prior": 0.7, "alike": 3.0}
# A label counts as having this many times its fair share of the unlabelled texts before any is seen.
_PRIOR_SHARES = 3.0
# Past this many labels, a logit falls this much faster.
_CONTENDERS, _BEHIND = 50, 3.0
# The cosine at which the nearest labelled document counts as much as the match, and how steeply that rises.
_NEAR_COPY, _NEAR_COPY_POWER = 0.6, 6
_GUESSES_A_TEXT, _TERMS_A_LABEL = 3, 300
# How firmly the weights stay near those above, as the inverse variance of a relative change.
_STIFFNESS = 16.0
_CELLS, _TUNING_CELLS, _FEWEST_TUNED_ON = 4_000_000, 1_000_000, 100
_LEAST_CHANCE, _LOOKED_UP_A_CANDIDATE = 1e-6, 3
_FULLY_COVERED, _MANY_A_LABEL = 0.99, 20
_MOST_PAIRS = 300_000_000
_CPU = torch.device("cpu")


class TaxonomyMatch(Signal):
    """A softmax over the labels of how well a text matches each. A label's chance includes its descendants'.

    Unlabelled texts add each label's prior, and one round of self-training. Labelled documents set only the handful of
    weights that all labels share, and lend their labels to near copies. A document is never its own near copy.
    """

    name = "taxonomy"
    uses_labels = False
    needs_documents = False

    def __init__(self, train: TrainingSet) -> None:
        super().__init__(train)
        lineage = train.taxonomy.lineage.astype(np.float32)
        above = lineage - sparse.diags_array((train.taxonomy.levels > 1).astype(np.float32))
        self._total_below = SparseRows(lineage.T.tocsr(), _CPU)
        self._mean_below, self._mean_above = (SparseRows(row_shares(part), _CPU) for part in (lineage.T, above))
        self._is_leaf = torch.as_tensor(leaves(train.taxonomy)).float()

    def applies(self) -> bool:
        """Once the labels have many documents each, a match of words adds too little to be worth its time."""
        train = self.train
        is_well_known = train.coverage > _FULLY_COVERED and train.gold.shape[0] > _MANY_A_LABEL * len(train.taxonomy)
        is_well_known &= train.uncovered_share() <= FAIRLY_COVERED
        is_idle = is_well_known and not train.candidates and not train.featurizer.embedder
        # It scores every label, which `mentions` does not.
        is_too_slow = train.index.is_inverted and train.gold.shape[0] * len(train.taxonomy) > _MOST_PAIRS
        return train.featurizer.vectorisers[0].reads_texts and not is_idle and not is_too_slow

    def prior_weights(self) -> dict[str, float]:
        return {"logit": 1 - self.train.coverage}

    def fit(self, batch: Batch) -> None:
        train = self.train
        weights = self._starting_weights
        self.set_state({"labels": describe_labels(train.taxonomy, train.featurizer), "weights": weights})
        # Before any tuning, so that what it learns does not depend on which documents were labelled.
        learned = {} if train.unlabelled is None else self._learn_from_unlabelled(train.unlabelled)
        if len(batch.rows):
            self._tune(batch.points, train.gold, list(weights))
        if learned:
            self._state = self._state | learned | {"weights": self._state["weights"] | _OF_UNLABELLED}
            if len(batch.rows):
                self._tune(batch.points, train.gold, list(_OF_UNLABELLED))
            elif train.dev is not None:
                self._tune(*train.dev, list(_OF_UNLABELLED))
            found = self._state["weights"]
            log.info("Unlabelled texts weigh %.2f as priors and %.2f in self-training", found["prior"], found["alike"])

    def update(self, old: Signal, change: Change) -> None:
        state = old.get_state()
        tables = {key: change.widen_rows(state["labels"][key]) for key in ("terms", "phrases")}
        centroids = {"centroids": change.widen_rows(state["centroids"])} if "centroids" in state else {}
        self.set_state(state | centroids | {"labels": state["labels"] | tables})

    def nominate(self, batch: Batch) -> None:
        count, levels = self.train.candidates or 0, torch.as_tensor(self.train.taxonomy.levels)
        size, labels, values = min(_LOOKED_UP_A_CANDIDATE * count, len(levels)), [], []
        for rows in self._parts(batch.points):
            # A parent comes before a child of the same chance, so that the best few always hold their ancestors.
            best = (self._probabilities(batch, rows).double() * (1 - 1e-5 * levels)).topk(size)
            labels.append(best.indices.numpy())
            values.append(best.values.float().numpy())
        starts, shape = np.arange(len(batch.rows) + 1) * size, (len(batch.rows), len(levels))
        parts = np.vstack(values).ravel(), np.vstack(labels).ravel(), starts
        batch.nominations[self.name] = sparse.csr_array(parts, shape)
        batch.candidates = np.sort(np.vstack(labels)[:, :count])

    def score(self, batch: Batch) -> Columns:
        if batch.candidates is None or (nominated := batch.nominations.get(self.name)) is None:
            probabilities = torch.as_tensor(self.probabilities(batch))
        else:
            probabilities = torch.as_tensor(nominated[np.arange(len(batch.rows))[:, None], batch.candidates].toarray())
        return {"logit": probabilities.logit(_LEAST_CHANCE)}

    score_held_out = score

    def probabilities(self, batch: Batch) -> np.ndarray:
        return torch.cat([self._probabilities(batch, rows) for rows in self._parts(batch.points)]).numpy()

    def untuned(self, points: Points) -> Tensor:
        """Return `(N, L)`: the chance of being filed directly under each label, by the weights before any tuning.

        Only the bonus of a leaf is the tuned one. How deep documents are filed is a custom, which any sample shows.
        """
        weights = self._starting_weights | _OF_UNLABELLED | {"leaf": self._state["weights"]["leaf"]}
        return torch.cat([self._filed_under(points.take(rows), weights) for rows in self._parts(points)])

    def with_descendants(self, filed: Tensor) -> Tensor:
        """Add to each of the `(N, L)` chances those of the labels below it."""
        return (self._total_below @ filed.T.contiguous()).T

    def set_state(self, state: State) -> None:
        self._state, self._matcher = state, Matcher(self.train.taxonomy, state["labels"])

    @property
    def _starting_weights(self) -> dict[str, float]:
        return (_WITH_MODEL if self.train.featurizer.embedder else _LEXICAL) | _OF_THE_TREE

    def _parts(self, points: Points) -> list[np.ndarray]:
        return chunks(np.arange(points.vectors.shape[0]), max(1, _CELLS // self._matcher.width))

    def _measures(self, points: Points) -> dict[str, Tensor]:
        """Return an `(N, L)` measure for each weight."""
        state, measures = self._state, self._matcher(points)
        starting = _WITH_MODEL if "meaning" in measures else _LEXICAL
        own = sum((measures[key] * weight for key, weight in starting.items()), torch.zeros(()))
        # A label's place in the tree: how well the text matches the branches that it is on.
        measures["branch"] = (self._mean_above @ (self._mean_below @ own.T.contiguous())).T
        measures["leaf"] = self._is_leaf.expand_as(own)
        if "priors" in state:
            measures["prior"] = torch.as_tensor(state["priors"]).expand_as(own)
            measures["alike"] = torch.as_tensor(dense_product(searched_terms(points), state["centroids"]))
        return measures

    def _filed_under(self, points: Points, weights: dict[str, float]) -> Tensor:
        """Return `(N, L)`: the chance that each label is the one that a text is filed under directly."""
        logits = sum((part * weights[key] for key, part in self._measures(points).items()), torch.zeros(()))
        # Thousands of poor matches would together outweigh a good one.
        least = logits.topk(min(_CONTENDERS, logits.shape[1]), sorted=False).values.amin(1, keepdim=True)
        return (logits + _BEHIND * (logits - least).clamp(max=0)).softmax(1)

    def _probabilities(self, batch: Batch, rows: np.ndarray) -> Tensor:
        probabilities = self.with_descendants(self._filed_under(batch.points.take(rows), self._state["weights"]))
        return self.with_near_copies(probabilities, batch, rows)

    def with_near_copies(self, probabilities: Tensor, batch: Batch, rows: np.ndarray) -> Tensor:
        """Move the `(rows, L)` chances towards the labels of each text's nearest document, if that is much like it."""
        train = self.train
        if train.keeps_documents and train.gold.shape[0] and train.coverage < 1:
            # Until the other signals can be trusted, this is how a correction carries over to texts much like it.
            closeness, nearest = (part[rows, 0] for part in batch.nearest()[0])
            odds = torch.as_tensor(closeness[:, None] / _NEAR_COPY) ** _NEAR_COPY_POWER
            share = (1 - train.coverage) * odds / (1 + odds)
            probabilities = probabilities.lerp(torch.as_tensor(train.gold[nearest].toarray()), share)
        return probabilities.clamp(1e-30, 1)

    def _learn_from_unlabelled(self, points: Points) -> State:
        """Return each label's prior, and the centroid of the texts that it draws."""
        counts, guesses = torch.zeros(len(self._is_leaf)), []
        for rows in self._parts(points):
            probabilities = self._filed_under(points.take(rows), self._state["weights"])
            counts += probabilities.sum(0)
            guesses.append(best_guesses(probabilities))
        fair = (self._state["weights"]["leaf"] * self._is_leaf).softmax(0) * max(counts.sum(), len(counts))
        return {
            "priors": (counts / fair / _PRIOR_SHARES).log1p().numpy(),
            "centroids": centroids_of(guesses, points),
        }

    def _tune(self, points: Points, gold: sparse.csr_array, keys: list[str]) -> None:
        """Fit these weights to the first few labelled documents, by a softmax regression."""
        taxonomy, weights = self.train.taxonomy, self._state["weights"]
        rows = np.arange(min(gold.shape[0], max(_FEWEST_TUNED_ON, _TUNING_CELLS // len(taxonomy))))
        targets = torch.as_tensor(row_shares(taxonomy.deepest(gold[rows] >= 0.5)).toarray())
        measures, start = self._measures(points.take(rows)), torch.tensor([weights[key] for key in keys])
        fixed = sum((part * weights[key] for key, part in measures.items() if key not in keys), torch.zeros(()))
        inputs = torch.stack([measures[key] for key in keys]).flatten(1) * start[:, None]

        def loss(factors: np.ndarray) -> tuple[float, np.ndarray]:
            logs = (fixed + (torch.as_tensor(factors).float() @ inputs).view_as(targets)).log_softmax(1)
            gradient = inputs @ (logs.exp() * targets.sum(1, keepdim=True) - targets).flatten()
            value = _STIFFNESS * np.square(factors - 1).sum() / 2 - float((logs * targets).sum())
            return value / len(rows), (gradient.numpy() + _STIFFNESS * (factors - 1)) / len(rows)

        bounds = [(None if key == "leaf" else 0, None) for key in keys]
        factors = scipy.optimize.minimize(loss, np.ones(len(keys)), jac=True, bounds=bounds, tol=1e-4).x
        # Rounded, so that the last bits of a sum, which depend on the number of threads, change nothing.
        self._state["weights"] = weights | dict(zip(keys, (factors * start.numpy()).round(2).tolist(), strict=True))


def best_guesses(probabilities: Tensor) -> sparse.csr_array:
    """Return the few largest of each text's `(N, L)` chances."""
    least = probabilities.topk(min(_GUESSES_A_TEXT, probabilities.shape[1])).values[:, -1:]
    return largest(sparse.csr_array((probabilities * (probabilities >= least)).numpy()), _GUESSES_A_TEXT)


def centroids_of(guesses: list[sparse.csr_array], points: Points) -> sparse.csr_array:
    """Return `(terms, L)`: the heaviest terms of the texts that each label draws, given their `best_guesses`."""
    by_label = sparse.vstack(guesses).T.tocsr()
    means = sparse.diags_array(1 / (by_label.sum(axis=1) + 1)) @ by_label @ points.vectors
    return largest(means.tocsr().astype(np.float32), _TERMS_A_LABEL).T.tocsr()


def row_shares(matrix: sparse.csr_array) -> sparse.csr_array:
    """Scale each row to add up to 1, unless it is empty."""
    return sparse.csr_array(sparse.diags_array(1 / matrix.sum(axis=1).clip(min=1)) @ matrix, dtype=np.float32)
