"""The default policy. It acts on a shortlist of evidence, and takes account of the labels placed so far."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, pad

from htc_gym.corpus import coverage
from htc_gym.encoders.base import Encoder, Features, Observer
from htc_gym.envs.task import Task
from htc_gym.policies.base import Encoded, Policy, View
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.arrays import Backend, RaggedRows, take_flat

_HIDDEN, _TRAITS = 32, 4
# Logits start as this multiple of the evidence's, so that sampled episodes stay close to the greedy one.
_SHARPNESS = 3.0
_LABEL_FACTS, _MASSES = 6, 3
_TINY = 1e-4
_LOWER_CUT = 0.25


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
        self._candidates = candidates
        self._lineage = RaggedRows(taxonomy.lineage, backend)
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
            (worth + _TINY).log(),
            (penalty + _TINY).log(),
            share / 2 + 2,
            4 * expected_f1 - 2,
            levels.log(),
            child_count.log1p(),
        ]
        self.facts.copy_(torch.stack(facts, 1))
        # F1 is best with a cut at half of itself. Training finds that, but not on a few documents or none.
        cut = 0.5 - _LOWER_CUT * (1 - coverage(task.taxonomy, gold))
        with torch.no_grad():
            self.state.get_parameter("2.bias")[0] = torch.tensor(cut).logit()

    def reader(self, encoder: Encoder, features: Features, backend: Backend) -> Observer:
        """Give each document's `(K,)` labels and probabilities, so that no array is as wide as the taxonomy."""
        assert not isinstance(features, np.ndarray)
        parts = {"labels": features.indices.astype(np.int64), "chances": features.data}
        tables = {key: backend.array(part.reshape(-1, self._candidates)) for key, part in parts.items()}
        return lambda rows: {key: backend.take(table, rows) for key, table in tables.items()}

    def encode(self, observations: dict[str, Tensor]) -> Encoded:
        if (evidence := observations.get("document")) is None:
            candidates, chances = observations["labels"], observations["chances"]  # (B, K)
        else:
            candidates = evidence.topk(self._candidates).indices.sort().values
            chances = evidence.gather(1, candidates)
        facts = self.facts[candidates]
        logits, gain = chances.logit(_TINY), chances * facts[..., 0].exp()
        # What a label leads to: a doubtful parent may be the way to a valuable child.
        owners, above = self._lineage.among(candidates, candidates)
        gains = take_flat(gain, owners)
        below = [
            gain.new_zeros(gain.numel()).scatter_reduce_(0, above, gains, way).view_as(gain) for way in ("amax", "sum")
        ]
        masses = torch.stack([chances, gain, chances * (1 - chances)], -1)  # (B, K, masses)
        totals = masses.sum(1, keepdim=True).log1p().expand_as(masses)
        own = torch.stack([logits / 3, 2 * chances - 1, *((part + 0.01).log() for part in below)], -1)
        base_logit, traits = self.label(torch.cat([own, facts, totals], -1)).split([1, _TRAITS], -1)
        scaled = self.log_sharpness.exp() * torch.cat([base_logit + logits[..., None], traits], -1)
        return Encoded(torch.cat([scaled, masses], -1).mT.contiguous(), chances.logit(), candidates)

    def action_logits(self, encoded: Encoded, view: View) -> Tensor:
        features = encoded.features  # (B, 1 + traits + masses, K)
        summary = _summarise(features[:, -_MASSES:].detach(), view)
        stop, trait_weights = self.state(summary).split([1, _TRAITS], -1)
        # A weighted sum of the document's rows, which embedding_bag takes without copying them for each state.
        rows = view.documents[:, None] * features.shape[1] + torch.arange(1 + _TRAITS, device=features.device)
        logits = embedding_bag(
            rows, features.flatten(0, 1), mode="sum", per_sample_weights=pad(trait_weights, (1, 0), value=1)
        )
        return torch.cat([logits, self.log_sharpness.exp() * stop], 1)


def _summarise(masses: Tensor, view: View) -> Tensor:
    """Return `(S, summary)` from the candidates' `(B, masses, K)`: probability, expected reward and variance."""
    chosen = view.placed.float()
    count = chosen.sum(1, keepdim=True)
    placed = (masses.index_select(0, view.documents) * chosen[:, None]).sum(2)
    total = masses.sum(2).index_select(0, view.documents)
    half_f1 = placed[:, :1] / (count + total[:, :1]).add_(_TINY)
    sizes = torch.cat([placed, total - placed, count], 1).log1p_()
    return torch.cat([sizes, count.logical_not(), half_f1.mul_(4).sub_(1)], 1)


def _network(inputs: int, zeroed_outputs: int) -> nn.Sequential:
    """Return a network that gives a logit and traits. Some outputs start at 0, so training starts at the evidence."""
    first, last = nn.Linear(inputs, _HIDDEN), nn.Linear(_HIDDEN, 1 + _TRAITS)
    with torch.no_grad():
        last.weight[:zeroed_outputs] = last.bias[:zeroed_outputs] = 0
    return nn.Sequential(first, nn.Tanh(), last)
