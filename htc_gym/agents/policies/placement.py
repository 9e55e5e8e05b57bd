"""The default policy. It acts on a shortlist of evidence, and takes account of the labels placed so far."""

from collections.abc import Sequence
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

_HIDDEN, _TRAITS = 32, 4
# Logits start as this multiple of the evidence's, so that sampled episodes stay close to the greedy one.
_SHARPNESS = 3.0
_LABEL_FACTS, _MASSES = 6, 3
TINY = 1e-4
_LOWER_CUT = 0.25


class _Weights(NamedTuple):
    """All that the functions below compute with, on torch or on NumPy."""

    backend: Backend
    lineage: RaggedRows
    facts: Array
    sharpness: Array
    label: Sequence[Array]  # The weights and the bias of each of the network's two layers
    state: Sequence[Array]


class PlacementPolicy(Policy):
    """Chooses among the likeliest labels with weights that all labels share. Untrained, it cuts the evidence at 0.5.

    One small network gives each label a base logit and a few traits. Another reads a summary of the state: how many
    labels are placed, how much probability they hold and how much is left. It gives STOP's logit and a weight for each
    trait. A label's logit is its base logit plus its weighted traits.
    """

    # The evidence encoder is quicker in large batches, and nothing here is as wide as the taxonomy.
    documents_per_batch = 2048
    facts: Tensor  # (L, label facts): fixed inputs that describe each label

    def __init__(self, taxonomy: Taxonomy, candidates: int, backend: Backend) -> None:
        super().__init__()
        self._candidates, self._backend, self._views = candidates, backend, NumpyViews()
        self._lineage, self._numpy_lineage = (RaggedRows(taxonomy.lineage, each) for each in (backend, NUMPY))
        self.register_buffer("facts", torch.zeros(len(taxonomy), _LABEL_FACTS))
        self.label = _network(_LABEL_FACTS + 4 + _MASSES, zeroed_outputs=1)
        self.state = _network(2 * _MASSES + 3, zeroed_outputs=1 + _TRAITS)
        self.log_sharpness = nn.Parameter(torch.tensor(_SHARPNESS).log())

    def prepare(self, task: Task) -> None:
        reward, gold, children = task.reward(), task.gold("train"), task.taxonomy.children[:-1]
        frequency, evidence = gold.sum(axis=0), task.features("train") if gold.shape[0] else gold
        # The F1 that the evidence expects on each label: a hard label is worth placing at a lower chance.
        expected_f1 = (2 * (gold * evidence).sum(axis=0) + 0.3) / (frequency + evidence.sum(axis=0) + 1)
        columns = (reward.worth, reward.penalty, frequency, expected_f1, task.taxonomy.levels, children.sum(axis=1))
        worth, penalty, frequency, expected_f1, levels, child_count = (
            torch.tensor(column).float() for column in columns
        )
        share = ((frequency + 1) / max(gold.shape[0], 1)).log()
        facts = [
            (worth + TINY).log(),
            (penalty + TINY).log(),
            share / 2 + 2,
            4 * expected_f1 - 2,
            levels.log(),
            child_count.log1p(),
        ]
        self.facts.copy_(torch.stack(facts, 1))
        # F1 is best with a cut at half of itself. Training finds that, but not on a few documents or none.
        self.set_cut(0.5 - _LOWER_CUT * (1 - coverage(task.taxonomy, gold)))

    @torch.no_grad()
    def set_cut(self, probability: float) -> None:
        """Make the untrained policy stop once no legal label has this chance."""
        self.state.get_parameter("2.bias")[0] = torch.tensor(probability).logit()

    def reader(self, encoder: Encoder, features: Features, backend: Backend) -> Observer:
        """Give each document's `(K,)` labels and probabilities, so that no array is as wide as the taxonomy."""
        tables = {key: backend.array(part) for key, part in self._shortlists(features).items()}
        return lambda rows: {key: backend.take(table, rows) for key, table in tables.items()}

    def encode(self, observations: dict[str, Tensor]) -> Encoded:
        if (evidence := observations.get("document")) is not None:
            labels = evidence.topk(self._candidates).indices.sort().values
            observations = {"labels": labels, "probabilities": evidence.gather(1, labels)}
        return _encode(self._weights(self._backend), **observations)

    def action_logits(self, encoded: Encoded, view: View) -> Tensor:
        return _action_logits(self._weights(self._backend), encoded, view)

    def as_actor(self, encoded: Encoded) -> Actor:
        return _actor(self._weights(self._backend), encoded)

    def numpy_actor(self, features: Features) -> Actor:
        """An episode is some 500 calls on small arrays, and one in NumPy costs a fraction of one in torch."""
        weights = self._weights(NUMPY)
        return _actor(weights, _encode(weights, **self._shortlists(features)))

    def _shortlists(self, features: Features) -> dict[str, np.ndarray]:
        assert not isinstance(features, np.ndarray)
        parts = {
            "labels": features.indices.astype(np.int64),
            "probabilities": features.data.astype(np.float32, copy=False),
        }
        return {key: part.reshape(-1, self._candidates) for key, part in parts.items()}

    def _weights(self, backend: Backend) -> _Weights:
        layers = [layer for first, _, last in (self.label, self.state) for layer in (first, last)]
        parts: list[Array] = [self.facts, self.log_sharpness]
        parts += (part for layer in layers for part in (layer.weight, layer.bias))
        facts, log_sharpness, *rest = self._views.of(parts) if backend is NUMPY else parts
        lineage = self._numpy_lineage if backend is NUMPY else self._lineage
        return _Weights(backend, lineage, facts, backend.xp.exp(log_sharpness), rest[:4], rest[4:])


@dataclass
class PlacementLogits:
    """An actor's `action_logits`, open to a rollout that computes them in a compiled loop."""

    weights: _Weights
    encoded: Encoded

    def __call__(self, view: View) -> Array:
        return _action_logits(self.weights, self.encoded, view)

    def as_arrays(self) -> tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...]]:
        """Return what is encoded, and the network of states with the sharpness folded into STOP's output."""
        weights, encoded = self.weights, self.encoded
        parts = (encoded.features, *encoded.context, weights.sharpness, *weights.state)
        *inputs, sharpness, first, first_bias, last, last_bias = map(weights.backend.to_numpy, parts)
        last, last_bias = last.copy(), last_bias.copy()
        last[0] *= sharpness
        last_bias[0] *= sharpness
        return tuple(map(np.ascontiguousarray, inputs)), (first, first_bias, last, last_bias)


def _actor(weights: _Weights, encoded: Encoded) -> Actor:
    return Actor(len(encoded.features), PlacementLogits(weights, encoded), encoded.label_logits, encoded.candidates)


def _encode(weights: _Weights, labels: Array, probabilities: Array) -> Encoded:
    """From `(B, K)` shortlists, make each label's base logit and traits, `(B, 1 + traits, K)`."""
    backend, xp, probabilities = weights.backend, weights.backend.xp, probabilities[:, None]
    facts = backend.take(weights.facts, labels.reshape(-1)).reshape(*labels.shape, -1).mT  # (B, label facts, K)
    logits, gain = _logit(probabilities.clip(TINY, 1 - TINY)), probabilities * xp.exp(facts[:, :1])
    # What a label leads to: a doubtful parent may be the way to a valuable child.
    owners, above = weights.lineage.among(labels, labels)
    gains, below = take_flat(gain, owners), backend.zeros((2, labels.shape[0] * labels.shape[1]), gain.dtype)
    backend.max_at(below[0], above, gains)
    backend.add_at(below[1], above, gains)
    most, summed = xp.log(below + 0.01).reshape(2, *probabilities.shape)

    ones = xp.ones_like(probabilities)
    masses = xp.concatenate([probabilities, gain, probabilities * (1 - probabilities), ones], 1)
    totals = masses.sum(2)
    inputs = [logits / 3, 2 * probabilities - 1, most, summed, facts, xp.log1p(totals[:, :_MASSES, None]) * ones]
    outputs = _run(weights.label, xp.concatenate(inputs, 1))
    outputs[:, :1] += logits
    return Encoded(weights.sharpness * outputs, _logit(probabilities[:, 0]), labels, context=(masses, totals))


def _action_logits(weights: _Weights, encoded: Encoded, view: View) -> Array:
    backend, xp = weights.backend, weights.backend.xp
    masses, totals = encoded.context
    summary = _summarise(backend, backend.take(masses, view.documents), backend.take(totals, view.documents), view)
    outputs = _run(weights.state, summary).T  # (S, 1 + traits)
    logits = _weighted_traits(encoded.features, view.documents, outputs[:, 1:])
    return xp.concatenate([logits, weights.sharpness * outputs[:, :1]], 1)


def _summarise(backend: Backend, masses: Array, totals: Array, view: View) -> Array:
    """Return `(summary, S)` from the candidates' `(S, masses + 1, K)`: probability, expected reward, variance and 1."""
    xp = backend.xp
    held, totals = (masses @ backend.array(view.placed, masses.dtype)[..., None])[..., 0].T, totals.T
    count = held[_MASSES:]
    sizes = xp.log1p(xp.concatenate([held[:_MASSES], (totals - held)[:_MASSES], count]))
    return xp.concatenate([sizes, count == 0, 4 * held[:1] / (count + totals[:1] + TINY) - 1])


def _run(layers: Sequence[Array], inputs: Array) -> Array:
    """Apply one of the networks to `(..., inputs, N)` columns."""
    first, first_bias, last, last_bias = layers
    hidden = first @ inputs
    hidden += first_bias[:, None]
    hidden = np.tanh(hidden, out=hidden) if isinstance(hidden, np.ndarray) else hidden.tanh_()
    return last @ hidden + last_bias[:, None]


def _weighted_traits(features: Array, documents: Array, weights: Array) -> Array:
    """Return `(S, K)`: the base logits of each state's document, plus its traits by the `(S, traits)` weights."""
    if isinstance(features, np.ndarray):
        own = features.take(documents, 0)
        return own[:, 0] + (weights[:, None] @ own[:, 1:])[:, 0]
    # embedding_bag does not copy a document's rows for each of its states.
    rows = documents[:, None] * features.shape[1] + torch.arange(features.shape[1], device=features.device)
    return embedding_bag(rows, features.flatten(0, 1), mode="sum", per_sample_weights=pad(weights, (1, 0), value=1))


def _logit(probabilities: Array) -> Array:
    return special.logit(probabilities) if isinstance(probabilities, np.ndarray) else probabilities.logit()


def _network(inputs: int, zeroed_outputs: int) -> nn.Sequential:
    """Return a network that gives a logit and traits. Some outputs start at 0, so training starts at the evidence."""
    first, last = nn.Linear(inputs, _HIDDEN), nn.Linear(_HIDDEN, 1 + _TRAITS)
    with torch.no_grad():
        last.weight[:zeroed_outputs] = last.bias[:zeroed_outputs] = 0
    return nn.Sequential(first, nn.Tanh(), last)
