"""Small networks, shared by all labels, that correct the blended logits from the rest of the shortlist."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, silu

from htc_gym.encoders.evidence.shortlist import CHILD, PARENT, SIBLING, Shortlists
from htc_gym.progress import track

FOLDS = 4
_HIDDEN, _MESSAGE, _COMPANY = 64, 16, 32
_EPOCHS, _FEWEST_STEPS, _LARGEST_BATCH = 5, 300, 64
# Document-label pairs that one network trains on at most, which bounds the time whatever the corpus.
_MOST_PAIRS = 1_600_000
_LEARNING_RATE, _WEIGHT_DECAY = 7e-3, 0.05
# With fewer documents there is nothing for a network to learn but noise, and the blend stands as it is.
_FEWEST_DOCUMENTS = 200


class _Network(nn.Module):
    def __init__(self, labels: int, features: int) -> None:
        super().__init__()
        self.first = nn.Linear(features, _HIDDEN)
        self.second = nn.Linear(_HIDDEN + 3 * _MESSAGE, _HIDDEN)
        self.summary = nn.Linear(_HIDDEN, _HIDDEN)
        self.last = nn.Linear(_HIDDEN, 1)
        self.labels = nn.Embedding(labels, _HIDDEN + 2 * _COMPANY)
        with torch.no_grad():
            # Untrained, a network leaves the logits as they are.
            self.labels.weight[:, : _HIDDEN + _COMPANY] = 0
            self.labels.weight *= 0.1
            self.last.weight.zero_()
            self.last.bias.zero_()

    def forward(self, lists: Shortlists) -> Tensor:
        chances = lists.logits.sigmoid()[..., None]  # (N, K, 1)
        own, seeks, offers = self.labels(lists.labels).split([_HIDDEN, _COMPANY, _COMPANY], -1)
        hidden = silu(self.first(lists.features) + own / 2)  # (N, K, H)
        messages = []
        for relation, part in zip((PARENT, CHILD, SIBLING), hidden.split(_MESSAGE, -1), strict=False):
            weights = torch.where(lists.relations == relation, chances.mT + 0.05, 0)  # (N, K, K)
            messages.append(weights @ part / (weights.sum(2, keepdim=True) + 0.5))
        summary = chances.mT @ hidden / (chances.sum(1, keepdim=True) + 1)  # (N, 1, H)
        hidden = silu(self.second(torch.cat([hidden, *messages], -1)) + self.summary(summary))
        company = seeks @ (offers.mT @ chances)  # Which labels tend to come together.
        return lists.logits + (self.last(hidden) + company)[..., 0]


class Calibrator(nn.Module):
    """One network for each fold. A training document is scored by the one that never saw it, a new one by all."""

    centre: Tensor
    spread: Tensor

    def __init__(self, labels: int, features: int) -> None:
        super().__init__()
        self.networks = nn.ModuleList(_Network(labels, features) for _ in range(FOLDS))
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))

    def forward(self, lists: Shortlists) -> Tensor:
        lists = self._standardise(lists)
        return torch.stack([network(lists) for network in self.networks]).mean(0)

    def fit(self, lists: Shortlists, gold: Tensor) -> Tensor:
        """Train on `(N, K)` gold for the shortlists, and return their out-of-fold logits."""
        if len(gold) < _FEWEST_DOCUMENTS:
            return lists.logits
        self.centre, self.spread = lists.features.mean((0, 1)), lists.features.std((0, 1)) + 1e-3
        lists = self._standardise(lists)
        rows, logits = torch.arange(len(gold)), torch.empty_like(lists.logits)
        for fold, network in enumerate(self.networks):
            _train(network, lists, gold, rows[rows % FOLDS != fold], f"calibrating {fold + 1}/{FOLDS}")
            with torch.no_grad():
                for part in rows[fold::FOLDS].split(256):
                    logits[part] = network(_take(lists, part))
        return logits

    def _standardise(self, lists: Shortlists) -> Shortlists:
        return lists._replace(features=(lists.features - self.centre) / self.spread)


def _train(network: nn.Module, lists: Shortlists, gold: Tensor, rows: Tensor, title: str) -> None:
    order = torch.cat([rows[torch.randperm(len(rows))] for _ in range(_EPOCHS)])[: _MOST_PAIRS // gold.shape[1]]
    batches = order.split(min(_LARGEST_BATCH, max(16, len(order) // _FEWEST_STEPS)))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, len(batches), pct_start=0.1)
    for batch in track(batches, title):
        optimizer.zero_grad()
        binary_cross_entropy_with_logits(network(_take(lists, batch)), gold[batch]).backward()
        optimizer.step()
        schedule.step()


def _take(lists: Shortlists, rows: Tensor) -> Shortlists:
    return Shortlists(*(part[rows] for part in lists))
