"""Each label's probability from what the taxonomy says of it. It needs no labelled documents."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.evidence.change import Change
from htc_gym.evidence.featurizer import Points
from htc_gym.evidence.matching import Matcher, describe_labels, searched_terms
from htc_gym.evidence.signals.base import FAIRLY_COVERED, Batch, Columns, Signal, TrainingSet
from htc_gym.runs.store import State
from htc_gym.sparse.products import SparseRows, dense_product
from htc_gym.sparse.rows import fixed_length_rows, largest, values_at
from htc_gym.taxonomy import leaves
from htc_gym.utils.arrays import chunks
from htc_gym.utils.progress import log

# The weight of each measure of a match before any labelled document, without a sentence encoder and with one.
_LEXICAL = {"terms": 14.0, "best_phrase": 6.0}
_WITH_MODEL = {"terms": 7.0, "best_phrase": 1.0, "meaning": 12.0, "best_meaning": 3.0}
_OF_THE_TREE = {"branch": 0.5, "leaf": 2.5}
_OF_UNLABELLED = {"prior": 0.7, "alike": 3.0, "alike_in_meaning": 12.0}
# A bare name may be so vague that it is near every text. So among such labels, each loses this share of its mean cosine
# with the unlabelled texts. That mean is estimated as if there were so many more texts, all unrelated to it.
_CENTRING = 0.5
_UNRELATED_TEXTS = 50
# A label counts as having this many times its fair share of the unlabelled texts before any is seen.
_PRIOR_SHARES = 3.0
# Below that of the best few labels, a logit falls faster by this factor.
_CONTENDERS = 50
_EXTRA_SLOPE = 3.0
# The cosine at which the nearest labelled document counts as much as the match, and how steeply that rises.
_NEAR_COPY = 0.6
_NEAR_COPY_POWER = 6
# In self-training, each text counts towards this many labels, whose centroids keep this many terms.
_GUESSES_A_TEXT = 3
_TERMS_A_LABEL = 300
# How firmly the weights stay near those above, as the inverse variance of a relative change.
_STIFFNESS = 16.0
# About this many pairs of a text and a label are scored at once, or tuned on, unless that leaves too few texts.
_CELLS = 1_000_000
_FEWEST_AT_ONCE = 32
_FEWEST_TUNED_ON = 100
_LEAST_PROBABILITY = 1e-6
# For each candidate it keeps this many labels' probabilities, since other signals nominate candidates too.
_LOOKED_UP_A_CANDIDATE = 3
# Above this coverage, and with this many documents a label, the taxonomy is well known.
_FULLY_COVERED = 0.99
_MANY_A_LABEL = 20
# With an inverted index it is left out above this many pairs of a training document and a label.
_MOST_PAIRS = 300_000_000
_CPU = torch.device("cpu")


class TaxonomyMatch(Signal):
    """A softmax over the labels of how well a text matches each. A label's probability includes its descendants'.

    Unlabelled texts add each label's prior and usual cosine, and one round of self-training. Labelled documents set
    only the handful of weights that all labels share, and lend their labels to near copies. A document is never its own
    near copy.
    """

    name = "taxonomy"
    uses_labels = False
    needs_documents = False

    def __init__(self, train: TrainingSet) -> None:
        super().__init__(train)
        lineage = train.taxonomy.lineage.astype(np.float32)
        # A label's ancestors, or the label itself if it is at the top.
        above = lineage - sparse.diags_array((train.taxonomy.levels > 1).astype(np.float32))
        self._total_below = SparseRows(lineage.T.tocsr(), _CPU)
        self._mean_below = SparseRows(row_shares(lineage.T), _CPU)
        self._mean_above = SparseRows(row_shares(above), _CPU)
        self._is_leaf = torch.as_tensor(leaves(train.taxonomy)).float()
        label_texts = zip(train.taxonomy.descriptions, train.taxonomy.synonyms, strict=True)
        self._centring = _CENTRING * float(np.mean([not any(texts) for texts in label_texts]))

    def applies(self) -> bool:
        """Once the labels have many documents each, a match of words adds too little to be worth its time."""
        train = self.train
        if not train.featurizer.vectorisers[0].reads_texts:
            return False
        # It scores every label, which `mentions` does not.
        if train.index.is_inverted and train.gold.shape[0] * len(train.taxonomy) > _MOST_PAIRS:
            return False
        if train.candidates or train.featurizer.embedder:
            return True
        is_well_known = (
            train.coverage > _FULLY_COVERED
            and train.gold.shape[0] > _MANY_A_LABEL * len(train.taxonomy)
            and train.uncovered_share() <= FAIRLY_COVERED
        )
        return not is_well_known

    def prior_weights(self) -> dict[str, float]:
        return {"logit": 1 - self.train.coverage}

    def fit(self, batch: Batch) -> None:
        train = self.train
        weights = self._starting_weights
        self.set_state({"labels": describe_labels(train.taxonomy, train.featurizer), "weights": weights})
        learned = None
        if train.unlabelled is not None:
            # Before any tuning, so that what it learns does not depend on which documents were labelled.
            if train.unlabelled.embeddings is not None:
                embeddings = train.unlabelled.embeddings
                self._state["mean_embedding"] = embeddings.sum(0) / (len(embeddings) + _UNRELATED_TEXTS)
            learned = self._learn_from_unlabelled(train.unlabelled)
        if len(batch.rows):
            self._tune(batch.points, train.gold, list(weights))
        if learned is None:
            return

        self._state = self._state | learned | {"weights": self._state["weights"] | _OF_UNLABELLED}
        if len(batch.rows):
            self._tune(batch.points, train.gold, list(_OF_UNLABELLED))
        elif train.dev is not None:
            dev_points, dev_gold = train.dev
            self._tune(dev_points, dev_gold, list(_OF_UNLABELLED))
        tuned = self._state["weights"]
        log.info("Unlabelled texts weigh %.2f as priors and %.2f in self-training", tuned["prior"], tuned["alike"])

    def update(self, old: Signal, change: Change) -> None:
        state = dict(old.get_state())
        widened = {key: change.widen_rows(state["labels"][key]) for key in ("terms", "phrases")}
        state["labels"] = state["labels"] | widened
        if "centroids" in state:
            state["centroids"] = change.widen_rows(state["centroids"])
        self.set_state(state)

    def nominate(self, batch: Batch) -> None:
        count = self.train.candidates or 0
        levels = torch.as_tensor(self.train.taxonomy.levels)
        looked_up = min(_LOOKED_UP_A_CANDIDATE * count, len(levels))
        label_parts = []
        value_parts = []
        for rows in self._parts(batch.points):
            # A parent comes before a child of the same probability, so that the best few always hold their ancestors.
            best = (self._probabilities(batch, rows).double() * (1 - 1e-5 * levels)).topk(looked_up)
            label_parts.append(best.indices.numpy())
            value_parts.append(best.values.float().numpy())
        labels = np.vstack(label_parts)
        batch.nominations[self.name] = fixed_length_rows(np.vstack(value_parts), labels, len(levels))
        batch.candidates = np.sort(labels[:, :count])

    def score(self, batch: Batch) -> Columns:
        if batch.candidates is not None and self.name in batch.nominations:
            probabilities = values_at(batch.nominations[self.name], batch.candidates)
        else:
            probabilities = self.probabilities(batch)
        return {"logit": torch.as_tensor(probabilities).logit(_LEAST_PROBABILITY)}

    score_held_out = score

    def probabilities(self, batch: Batch) -> np.ndarray:
        return torch.cat([self._probabilities(batch, rows) for rows in self._parts(batch.points)]).numpy()

    def untuned(self, points: Points) -> Tensor:
        """Return `(N, L)`: the probability of being filed directly under each label, by the untuned weights.

        Only the bonus of a leaf is the tuned one. How deep documents are filed is a custom, which any sample shows.
        """
        weights = self._starting_weights | _OF_UNLABELLED | {"leaf": self._state["weights"]["leaf"]}
        return torch.cat([self._filed_under(points.take(rows), weights) for rows in self._parts(points)])

    def softened(self, logits: Tensor, points: Points, power: float, phrase_weight: float) -> Tensor:
        """Scale `(N, L)` logits by `power`, except for the bonus of a leaf, and add the match with the best phrase."""
        leaf_bonus = (1 - power) * self._state["weights"]["leaf"] * self._is_leaf
        best_phrase = torch.cat([self._matcher.best_phrase(points.take(rows)) for rows in self._parts(points)])
        return power * logits + leaf_bonus + phrase_weight * best_phrase

    def with_descendants(self, filed: Tensor) -> Tensor:
        """Add to each of the `(N, L)` probabilities those of the labels below it."""
        return (self._total_below @ filed.T.contiguous()).T

    def set_state(self, state: State) -> None:
        self._state = state
        self._matcher = Matcher(self.train.taxonomy, state["labels"])

    @property
    def _starting_weights(self) -> dict[str, float]:
        of_matches = _WITH_MODEL if self.train.featurizer.embedder else _LEXICAL
        return of_matches | _OF_THE_TREE

    def _parts(self, points: Points) -> list[np.ndarray]:
        return chunks(np.arange(points.vectors.shape[0]), max(_FEWEST_AT_ONCE, _CELLS // self._matcher.width))

    def _measures(self, points: Points) -> dict[str, Tensor]:
        """Return an `(N, L)` measure for each weight."""
        state = self._state
        measures = self._matcher(points)
        if "mean_embedding" in state:
            usual = torch.as_tensor(self._centring * (state["labels"]["profiles"] @ state["mean_embedding"]))
            measures["meaning"] -= usual
            measures["best_meaning"] -= usual
        starting = _WITH_MODEL if "meaning" in measures else _LEXICAL
        own = _weighted_sum(measures, starting)
        # A label's place in the tree: how well the text matches the branches that it is on.
        measures["branch"] = (self._mean_above @ (self._mean_below @ own.T.contiguous())).T
        measures["leaf"] = self._is_leaf.expand_as(own)
        if "priors" in state:
            measures["prior"] = torch.as_tensor(state["priors"]).expand_as(own)
            measures["alike"] = torch.as_tensor(dense_product(searched_terms(points), state["centroids"]))
        if "meanings" in state:
            measures["alike_in_meaning"] = self._directions(points) @ torch.as_tensor(state["meanings"]).T
        return measures

    def _directions(self, points: Points) -> Tensor:
        """Return unit vectors that say how each text's embedding differs from the mean one."""
        return torch.nn.functional.normalize(torch.as_tensor(points.embeddings - self._state["mean_embedding"]))

    def _filed_under(self, points: Points, weights: dict[str, float]) -> Tensor:
        """Return `(N, L)`: the probability that a text is filed directly under each label."""
        logits = _weighted_sum(self._measures(points), weights)
        # Thousands of poor matches would together outweigh a good one.
        least = logits.topk(min(_CONTENDERS, logits.shape[1]), sorted=False).values.amin(1, keepdim=True)
        return (logits + _EXTRA_SLOPE * (logits - least).clamp(max=0)).softmax(1)

    def _probabilities(self, batch: Batch, rows: np.ndarray) -> Tensor:
        probabilities = self.with_descendants(self._filed_under(batch.points.take(rows), self._state["weights"]))
        return self.with_near_copies(probabilities, batch, rows)

    def with_near_copies(self, probabilities: Tensor, batch: Batch, rows: np.ndarray) -> Tensor:
        """Move the `(rows, L)` probabilities towards the labels of each text's nearest document, if much like it."""
        train = self.train
        if train.keeps_documents and train.gold.shape[0] and train.coverage < 1:
            # Until the other signals can be trusted, this is how a correction carries over to texts much like it.
            near = batch.nearest()[0]
            closeness = near.closeness[rows, 0]
            nearest = near.rows[rows, 0]
            odds = torch.as_tensor(closeness[:, None] / _NEAR_COPY) ** _NEAR_COPY_POWER
            share = (1 - train.coverage) * odds / (1 + odds)
            probabilities = probabilities.lerp(torch.as_tensor(train.gold[nearest].toarray()), share)
        return probabilities.clamp(1e-30, 1)

    def _learn_from_unlabelled(self, points: Points) -> State:
        """Return each label's prior, and the centroid of the texts that are guessed to have it."""
        counts = torch.zeros(len(self._is_leaf))
        guesses = []
        for rows in self._parts(points):
            probabilities = self._filed_under(points.take(rows), self._state["weights"])
            counts += probabilities.sum(0)
            guesses.append(best_guesses(probabilities))
        fair_counts = (self._state["weights"]["leaf"] * self._is_leaf).softmax(0) * max(counts.sum(), len(counts))
        learned = {
            "priors": (counts / fair_counts / _PRIOR_SHARES).log1p().numpy(),
            "centroids": centroids_of(guesses, points),
        }
        # With fewer texts than labels, a centroid would mostly repeat one text's own guess.
        if points.embeddings is not None and len(points.embeddings) >= len(counts):
            learned["meanings"] = (_mean_by_label(guesses) @ self._directions(points).numpy()).astype(np.float32)
        return learned

    def _tune(self, points: Points, gold: sparse.csr_array, keys: list[str]) -> None:
        """Fit the weights with these keys to the first few labelled documents."""
        taxonomy = self.train.taxonomy
        weights = self._state["weights"]
        rows = np.arange(min(gold.shape[0], max(_FEWEST_TUNED_ON, _CELLS // len(taxonomy))))
        targets = torch.as_tensor(row_shares(taxonomy.deepest(gold[rows] >= 0.5)).toarray())
        measures = self._measures(points.take(rows))
        keys = [key for key in keys if key in measures]
        fixed = _weighted_sum(measures, {key: weight for key, weight in weights.items() if key not in keys})
        start = torch.tensor([weights[key] for key in keys])
        inputs = torch.stack([measures[key] for key in keys]).flatten(1) * start[:, None]
        # Only the bonus of a leaf may turn negative.
        lowest = [None if key == "leaf" else 0 for key in keys]
        tuned = _fit_factors(fixed, inputs, targets, lowest) * start.numpy()
        # Rounded, so that the last bits of a sum, which depend on the number of threads, change nothing.
        self._state["weights"] = weights | dict(zip(keys, tuned.round(2).tolist(), strict=True))


def _weighted_sum(measures: dict[str, Tensor], weights: dict[str, float]) -> Tensor:
    """Add up those of the measures that have a weight, each times its weight."""
    total = torch.zeros(())
    for key, measure in measures.items():
        if key in weights:
            total = total + measure * weights[key]
    return total


def _fit_factors(fixed: Tensor, inputs: Tensor, targets: Tensor, lowest: list[int | None]) -> np.ndarray:
    """Fit a softmax regression whose `(N, L)` logits are `fixed + factors @ inputs`, with a pull towards factors of 1.

    The `inputs` are `(factors, N * L)`, and `lowest` holds any lower bound of each factor.
    """
    from scipy.optimize import minimize  # Predicting need not wait for this import.

    def loss_and_gradient(factors: np.ndarray) -> tuple[float, np.ndarray]:
        logits = fixed + (torch.as_tensor(factors).float() @ inputs).view_as(targets)
        log_probabilities = logits.log_softmax(1)
        errors = log_probabilities.exp() * targets.sum(1, keepdim=True) - targets
        loss = _STIFFNESS * np.square(factors - 1).sum() / 2 - float((log_probabilities * targets).sum())
        gradient = (inputs @ errors.flatten()).numpy() + _STIFFNESS * (factors - 1)
        return loss / len(targets), gradient / len(targets)

    bounds = [(bound, None) for bound in lowest]
    return minimize(loss_and_gradient, np.ones(len(inputs)), jac=True, bounds=bounds, tol=1e-4).x


def best_guesses(probabilities: Tensor) -> sparse.csr_array:
    """Return the few largest of each text's `(N, L)` probabilities."""
    least = probabilities.topk(min(_GUESSES_A_TEXT, probabilities.shape[1])).values[:, -1:]
    return largest(sparse.csr_array((probabilities * (probabilities >= least)).numpy()), _GUESSES_A_TEXT)


def centroids_of(guesses: list[sparse.csr_array], points: Points) -> sparse.csr_array:
    """Return `(terms, L)`: the heaviest terms of the texts that have each label among their `best_guesses`."""
    means = _mean_by_label(guesses) @ points.vectors
    return largest(means.tocsr().astype(np.float32), _TERMS_A_LABEL).T.tocsr()


def _mean_by_label(guesses: list[sparse.csr_array]) -> sparse.csr_array:
    """Return `(L, N)` weights that average over each label's texts, as if it had one more, which is all 0."""
    by_label = sparse.vstack(guesses).T.tocsr()
    return sparse.diags_array(1 / (by_label.sum(axis=1) + 1)) @ by_label


def row_shares(matrix: sparse.csr_array) -> sparse.csr_array:
    """Scale each row to add up to 1, unless it is empty."""
    return sparse.csr_array(sparse.diags_array(1 / matrix.sum(axis=1).clip(min=1)) @ matrix, dtype=np.float32)
