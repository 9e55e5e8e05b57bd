"""The default policy: it acts on evidence, and knows what it has placed."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from htc_gym.agents.policy import Encoded, Policy, View
from htc_gym.arrays import Backend, Ragged
from htc_gym.envs.task import Task
from htc_gym.taxonomy import Taxonomy

_HIDDEN, _TRAITS = 32, 4
# Logits start as this multiple of the evidence's, so that sampled episodes stay close to the greedy one.
_SHARPNESS = 3.0
_LABEL_FACTS, _MASSES = 6, 3
_TINY = 1e-4


class PlacementPolicy(Policy):
    """Chooses among the likeliest labels with weights that all labels share. Untrained, it cuts the evidence at 0.5.

    A label's logit is its own appeal plus its traits times what the state calls for. The state is summed up by how
    many labels are placed, how much probability they hold and how much is left, and it also gives STOP's logit.
    """

    supervised = False
    facts: Tensor

    def __init__(self, taxonomy: Taxonomy, candidates: int, backend: Backend) -> None:
        super().__init__()
        self._candidates = candidates
        self._lineage = Ragged(taxonomy.lineage, backend)
        self.register_buffer("facts", torch.zeros(len(taxonomy), _LABEL_FACTS))
        self.label = _network(_LABEL_FACTS + 7, 1 + _TRAITS)
        self.state = _network(3 * _MASSES + 3, 1 + _TRAITS)
        with torch.no_grad():
            self.label[-1].weight[0] = self.label[-1].bias[0] = 0
            self.state[-1].weight[:] = self.state[-1].bias[:] = 0
        self.log_sharpness = nn.Parameter(torch.tensor(_SHARPNESS).log())

    def prepare(self, task: Task) -> None:
        reward, gold, children = task.reward(), task.gold("train"), task.taxonomy.children[:-1]
        frequency, evidence = gold.sum(axis=0), task.features("train")
        # The F1 that the evidence expects on each label: a hard label is worth placing at a lower chance.
        ease = (2 * (gold * evidence).sum(axis=0) + 0.3) / (frequency + evidence.sum(axis=0) + 1)
        columns = (reward.worth, reward.penalty, frequency, ease, task.taxonomy.levels, children.sum(axis=1))
        worth, penalty, frequency, ease, levels, fan = (torch.tensor(column).float() for column in columns)
        share = ((frequency + 1) / gold.shape[0]).log()
        facts = [(worth + _TINY).log(), (penalty + _TINY).log(), share / 2 + 2, 4 * ease - 2, levels.log(), fan.log1p()]
        self.facts.copy_(torch.stack(facts, 1))

    def encode(self, observations: dict[str, Tensor]) -> Encoded:
        evidence = observations["document"]  # (B, L)
        chances, candidates = evidence.topk(self._candidates)  # (B, K)
        facts = self.facts[candidates]
        logits, gain = chances.logit(_TINY), chances * facts[..., 0].exp()
        # What a label leads to: a doubtful parent may be the way to a valuable child.
        owners, above = self._lineage.pairs(candidates.flatten())
        places, gains = owners // self._candidates * evidence.shape[1] + above, gain.flatten()[owners]
        below = [
            torch.zeros_like(evidence)
            .view(-1)
            .scatter_reduce_(0, places, gains, way)
            .view_as(evidence)
            .gather(1, candidates)
            for way in ("amax", "sum")
        ]
        masses = torch.stack([chances, gain, chances * (1 - chances)], -1)  # (B, K, masses)
        totals = masses.sum(1, keepdim=True).log1p().expand_as(masses)
        own = torch.stack([logits / 3, 2 * chances - 1, *((part + 0.01).log() for part in below)], -1)
        appeal, traits = self.label(torch.cat([own, facts, totals], -1)).split([1, _TRAITS], -1)
        features = torch.cat([appeal + logits[..., None], traits, masses], -1)
        return Encoded(features, chances.double().logit(), candidates)

    def action_logits(self, encoded: Encoded, view: View) -> Tensor:
        appeal, traits, masses = (
            part.index_select(0, view.documents) for part in encoded.features.split([1, _TRAITS, _MASSES], -1)
        )
        stop, wanted = self.state(_summarise(masses.detach(), view)).split([1, _TRAITS], -1)
        logits = appeal[..., 0] + (traits * wanted[:, None]).sum(-1)
        return self.log_sharpness.exp() * (pad(logits, (0, 1)) + pad(stop, (logits.shape[1], 0)))


def _summarise(masses: Tensor, view: View) -> Tensor:
    """`(S, summary)` from the `(S, K, masses)` of the candidates: chance, worth times chance, and doubt."""
    count = view.placed.sum(1, keepdim=True).float()
    chosen = torch.stack([view.placed, ~view.placed, view.mask[:, :-1]], 1).float()
    placed, left, open_now = (chosen @ masses).unbind(1)
    expected_f1 = 2 * placed[:, :1] / (count + placed[:, :1] + left[:, :1] + _TINY)
    return torch.cat(
        [placed.log1p(), left.log1p(), open_now.log1p(), count.log1p(), (count == 0).float(), 2 * expected_f1 - 1], 1
    )


def _network(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, _HIDDEN), nn.Tanh(), nn.Linear(_HIDDEN, outputs))
