"""The default policy. It acts on a shortlist of evidence, and takes account of the labels placed so far.

Shapes are those of `base.py`. The functions below the class compute on torch or on NumPy alike.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, pad

from htc_gym.agents.policies.base import Actor, Encoded, Policy, View
from htc_gym.corpus import coverage
from htc_gym.encoders.base import Encoder, Features, Observer
from htc_gym.envs.task import Task
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.arrays import NUMPY, Array, Backend, NumpyViews, RaggedRows, take_flat

_HIDDEN_SIZE = 32
_TRAITS = 4
_LABEL_FACTS = 6
# The quantities that are summed over labels to describe a state: probability, expected reward and variance
_MASSES = 3
# Logits start as this multiple of the evidence's, so that sampled episodes stay close to the greedy one.
_SHARPNESS = 3.0
# The starting threshold is this far below 0.5 where the training documents cover none of the taxonomy.
_THRESHOLD_DROP = 0.25
_EPSILON = 1e-4


class _Layers(NamedTuple):
    """The parameters of a network with one hidden layer."""

    hidden_weight: Array
    hidden_bias: Array
    output_weight: Array
    output_bias: Array


class _Weights(NamedTuple):
    """The policy's parameters and tables on one backend."""

    backend: Backend
    lineage: RaggedRows
    facts: Array
    sharpness: Array
    label: _Layers
    state: _Layers


class PlacementPolicy(Policy):
    """Chooses among the likeliest labels with weights that all labels share. Untrained, it thresholds them at 0.5.

    One small network gives each label a base logit and a few traits. Another reads a summary of the state: how many
    labels are placed, how much probability they hold and how much is left. It gives STOP's logit and a weight for each
    trait. A label's logit is its base logit plus its weighted traits.
    """

    # The evidence encoder is quicker in large batches, and nothing here is as wide as the taxonomy.
    documents_per_batch = 2048
    facts: Tensor  # (L, label facts): fixed inputs that describe each label

    def __init__(self, taxonomy: Taxonomy, candidates: int, backend: Backend) -> None:
        super().__init__()
        self._shortlist_size = candidates
        self._backend = backend
        self._views = NumpyViews()
        self._lineage = RaggedRows(taxonomy.lineage, backend)
        self._numpy_lineage = RaggedRows(taxonomy.lineage, NUMPY)
        self.register_buffer("facts", torch.zeros(len(taxonomy), _LABEL_FACTS))
        self.label = _network(_LABEL_FACTS + 4 + _MASSES, zeroed_outputs=1)
        self.state = _network(2 * _MASSES + 3, zeroed_outputs=1 + _TRAITS)
        self.log_sharpness = nn.Parameter(torch.tensor(_SHARPNESS).log())

    def prepare(self, task: Task) -> None:
        self.facts.copy_(_label_facts(task))
        # The best threshold for F1 is half of that F1. Training finds it, but not on a few documents or none.
        uncovered = 1 - coverage(task.taxonomy, task.gold("train"))
        self.set_threshold(0.5 - _THRESHOLD_DROP * uncovered)

    @torch.no_grad()
    def set_threshold(self, probability: float) -> None:
        """Make the untrained policy stop once no legal label has this probability."""
        self.state.get_parameter("2.bias")[0] = torch.tensor(probability).logit()

    def reader(self, encoder: Encoder, features: Features, backend: Backend) -> Observer:
        """Give each document's `(K,)` labels and probabilities, so that no array is as wide as the taxonomy."""
        labels, probabilities = map(backend.array, self._shortlists(features))

        def read(rows: Array) -> dict[str, Array]:
            return {"labels": backend.take(labels, rows), "probabilities": backend.take(probabilities, rows)}

        return read

    def encode(self, observations: dict[str, Tensor]) -> Encoded:
        if "document" in observations:  # An env's observation, with a probability for every label
            evidence = observations["document"]
            labels = evidence.topk(self._shortlist_size).indices.sort().values
            probabilities = evidence.gather(1, labels)
        else:
            labels = observations["labels"]
            probabilities = observations["probabilities"]
        return _encode(self.weights_on(self._backend), labels, probabilities)

    def action_logits(self, encoded: Encoded, view: View) -> Tensor:
        return _action_logits(self.weights_on(self._backend), encoded, view)

    def as_actor(self, encoded: Encoded) -> Actor:
        return _actor(self, self.weights_on(self._backend), encoded)

    def numpy_actor(self, features: Features) -> Actor:
        """An episode is hundreds of calls on small arrays, and one in NumPy costs a fraction of one in torch."""
        weights = self.weights_on(NUMPY)
        labels, probabilities = self._shortlists(features)
        return _actor(self, weights, _encode(weights, labels, probabilities))

    def weights_on(self, backend: Backend) -> _Weights:
        """Return the weights as the policy's own tensors, or as NumPy arrays that share their memory."""
        parts: list[Array] = [self.facts, self.log_sharpness, *_layers_of(self.label), *_layers_of(self.state)]
        lineage = self._lineage
        if backend is NUMPY:
            parts = self._views.of(parts)
            lineage = self._numpy_lineage
        return _Weights(
            backend,
            lineage,
            facts=parts[0],
            sharpness=backend.xp.exp(parts[1]),
            label=_Layers(*parts[2:6]),
            state=_Layers(*parts[6:]),
        )

    def _shortlists(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        """Return the `(B, K)` labels and probabilities of the evidence."""
        assert not isinstance(features, np.ndarray)
        labels = features.indices.astype(np.int64)
        probabilities = features.data.astype(np.float32, copy=False)
        return labels.reshape(-1, self._shortlist_size), probabilities.reshape(-1, self._shortlist_size)


@dataclass
class PlacementLogits:
    """An actor's `action_logits`. It is a class so that a rollout on a CPU can ask for quicker forms of it."""

    policy: PlacementPolicy
    weights: _Weights
    encoded: Encoded

    def __call__(self, view: View) -> Array:
        return _action_logits(self.weights, self.encoded, view)

    def numpy_actor(self) -> Actor:
        """Return the same actor on NumPy. This one must be on CPU tensors."""
        to_numpy = self.weights.backend.to_numpy
        masses, totals = self.encoded.context
        encoded = Encoded(
            features=to_numpy(self.encoded.features),  # type: ignore[arg-type]
            label_logits=None,
            candidates=to_numpy(self.encoded.candidates),  # type: ignore[arg-type]
            context=(to_numpy(masses), to_numpy(totals)),
        )
        return _actor(self.policy, self.policy.weights_on(NUMPY), encoded)

    def of_only_document(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from bool `(K,)` placed labels to `(K + 1,)` logits, for one document on NumPy.

        It computes what `_action_logits` does in a third of the time, since a state's summary is a few plain numbers.
        """
        all_masses, all_totals = self.encoded.context
        masses = all_masses[0]
        total_probability, total_gain, total_variance, _ = all_totals[0].tolist()
        layers = self.weights.state
        # With STOP as one more column, a single product turns the network's outputs into all the logits.
        features = self.encoded.features[0]
        base_logits = np.zeros(features.shape[1] + 1, np.float32)
        base_logits[:-1] = features[0]
        traits = np.zeros((1 + _TRAITS, len(base_logits)), np.float32)
        traits[0, -1] = self.weights.sharpness
        traits[1:, :-1] = features[1:]

        def action_logits(placed: np.ndarray) -> np.ndarray:
            probability, gain, variance, count = masses.dot(placed).tolist()
            summary = [
                math.log1p(probability),
                math.log1p(gain),
                math.log1p(variance),
                math.log1p(total_probability - probability),
                math.log1p(max(total_gain - gain, 0)),  # Rounding could take a huge gain's remainder below -1.
                math.log1p(total_variance - variance),
                math.log1p(count),
                count == 0,
                _centred_f1(probability, total_probability, count),
            ]
            hidden = np.tanh(layers.hidden_weight.dot(np.array(summary, np.float32)) + layers.hidden_bias)
            outputs = layers.output_weight.dot(hidden) + layers.output_bias
            return base_logits + outputs.dot(traits)

        return action_logits


def _actor(policy: PlacementPolicy, weights: _Weights, encoded: Encoded) -> Actor:
    logits = PlacementLogits(policy, weights, encoded)
    return Actor(len(encoded.features), logits, encoded.label_logits, encoded.candidates)


def _label_facts(task: Task) -> Tensor:
    """Return the `(L, label facts)` inputs that describe each label, scaled to lie near 0."""
    reward = task.reward()
    gold = task.gold("train")
    documents = gold.shape[0]
    evidence = task.features("train") if documents else gold
    frequency = gold.sum(axis=0)
    # The F1 that the evidence expects on each label: a hard label is worth placing at a lower probability.
    expected_f1 = (2 * (gold * evidence).sum(axis=0) + 0.3) / (frequency + evidence.sum(axis=0) + 1)
    child_count = task.taxonomy.children[:-1].sum(axis=1)

    def tensor(values: np.ndarray) -> Tensor:
        return torch.tensor(values).float()

    log_share = ((tensor(frequency) + 1) / max(documents, 1)).log()
    facts = [
        (tensor(reward.worth) + _EPSILON).log(),  # `_encode` reads this one by its position.
        (tensor(reward.penalty) + _EPSILON).log(),
        log_share / 2 + 2,
        4 * tensor(expected_f1) - 2,
        tensor(task.taxonomy.levels).log(),
        tensor(child_count).log1p(),
    ]
    return torch.stack(facts, 1)


def _encode(weights: _Weights, labels: Array, probabilities: Array) -> Encoded:
    """From `(B, K)` shortlists, make each label's base logit and traits, `(B, 1 + traits, K)`.

    The context is the candidates' `(B, masses + 1, K)` masses, of which the last is 1, and their totals over K.
    """
    xp = weights.backend.xp
    probabilities = probabilities[:, None]
    facts = weights.backend.take(weights.facts, labels.reshape(-1)).reshape(*labels.shape, -1).mT  # (B, facts, K)
    logits = _logit(probabilities.clip(_EPSILON, 1 - _EPSILON))
    gains = probabilities * xp.exp(facts[:, :1])  # The expected reward: the probability times the label's worth
    best_below, sum_below = _log_gains_below(weights, labels, gains)

    ones = xp.ones_like(probabilities)
    masses = xp.concatenate([probabilities, gains, probabilities * (1 - probabilities), ones], 1)
    totals = masses.sum(2)
    log_totals = xp.log1p(totals[:, :_MASSES, None]) * ones

    inputs = xp.concatenate([logits / 3, 2 * probabilities - 1, best_below, sum_below, facts, log_totals], 1)
    outputs = _forward(weights.label, inputs)
    outputs[:, :1] += logits
    return Encoded(weights.sharpness * outputs, _logit(probabilities[:, 0]), labels, context=(masses, totals))


def _log_gains_below(weights: _Weights, labels: Array, gains: Array) -> Array:
    """Return `(2, B, 1, K)`: the log of the largest and of the summed gain of each candidate and its descendants.

    A doubtful parent may be the way to a valuable child.
    """
    backend = weights.backend
    descendants, ancestors = weights.lineage.among(labels, labels)
    descendant_gains = take_flat(gains, descendants)
    below = backend.zeros((2, labels.shape[0] * labels.shape[1]), gains.dtype)
    backend.max_at(below[0], ancestors, descendant_gains)
    backend.add_at(below[1], ancestors, descendant_gains)
    return backend.xp.log(below + 0.01).reshape(2, *gains.shape)


def _action_logits(weights: _Weights, encoded: Encoded, view: View) -> Array:
    outputs = _forward(weights.state, _summarise(weights.backend, encoded, view)).T  # (S, 1 + traits)
    label_logits = _weighted_traits(encoded.features, view.documents, outputs[:, 1:])
    stop_logits = weights.sharpness * outputs[:, :1]
    return weights.backend.xp.concatenate([label_logits, stop_logits], 1)


def _summarise(backend: Backend, encoded: Encoded, view: View) -> Array:
    """Return the `(summary, S)` inputs of the network of states."""
    xp = backend.xp
    all_masses, all_totals = encoded.context
    masses = backend.take(all_masses, view.documents)
    totals = backend.take(all_totals, view.documents).T
    placed = backend.array(view.placed, masses.dtype)
    held = (masses @ placed[..., None])[..., 0].T  # (masses + 1, S): the sums over the placed labels
    left = totals - held
    count = held[_MASSES:]
    sizes = xp.log1p(xp.concatenate([held[:_MASSES], left[:_MASSES], count]))
    return xp.concatenate([sizes, count == 0, _centred_f1(held[:1], totals[:1], count)])


def _centred_f1(held: Array, total: Array, count: Array) -> Array:
    """Return the expected F1, scaled to (-1, 1), of `count` labels that hold `held` of the `total` probability."""
    return 4 * held / (count + total + _EPSILON) - 1


def _weighted_traits(features: Array, documents: Array, weights: Array) -> Array:
    """Return `(S, K)`: the base logits of each state's document, plus its traits by the `(S, traits)` weights."""
    if isinstance(features, np.ndarray):
        own = features.take(documents, 0)
        return own[:, 0] + (weights[:, None] @ own[:, 1:])[:, 0]
    # embedding_bag does not copy a document's rows for each of its states.
    rows = documents[:, None] * features.shape[1] + torch.arange(features.shape[1], device=features.device)
    return embedding_bag(rows, features.flatten(0, 1), mode="sum", per_sample_weights=pad(weights, (1, 0), value=1))


def _forward(layers: _Layers, inputs: Array) -> Array:
    """Apply one of the networks to `(..., inputs, N)` columns."""
    hidden = layers.hidden_weight @ inputs
    hidden += layers.hidden_bias[:, None]
    if isinstance(hidden, np.ndarray):
        np.tanh(hidden, out=hidden)
    else:
        hidden.tanh_()
    return layers.output_weight @ hidden + layers.output_bias[:, None]


def _logit(probabilities: Array) -> Array:
    if isinstance(probabilities, np.ndarray):
        return special.logit(probabilities)
    return probabilities.logit()


def _network(inputs: int, zeroed_outputs: int) -> nn.Sequential:
    """Return a network that gives a logit and traits. Some outputs start at 0, so training starts at the evidence."""
    hidden = nn.Linear(inputs, _HIDDEN_SIZE)
    output = nn.Linear(_HIDDEN_SIZE, 1 + _TRAITS)
    with torch.no_grad():
        output.weight[:zeroed_outputs] = 0
        output.bias[:zeroed_outputs] = 0
    return nn.Sequential(hidden, nn.Tanh(), output)


def _layers_of(network: nn.Sequential) -> _Layers:
    hidden, _, output = network
    return _Layers(hidden.weight, hidden.bias, output.weight, output.bias)
