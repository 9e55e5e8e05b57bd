"""A small network, shared by all labels, that corrects the blended logits from the rest of the shortlist."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, silu

from htc_gym.encoders.evidence.shortlist import CHILD, PARENT, SIBLING, Shortlists
from htc_gym.utils.progress import track

# The document-label pairs that the network trains on at most, which bounds the time whatever the corpus.
MOST_PAIRS = 2_000_000
_FOLD_PAIRS = 700_000
_HIDDEN, _MESSAGE, _CO_OCCURRENCE = 64, 16, 32
_EPOCHS, _FEWEST_STEPS, _LARGEST_BATCH = 5, 300, 96
_LEARNING_RATE, _WEIGHT_DECAY = 7e-3, 0.05
# With fewer documents there is nothing for a network to learn but noise, and the blend stands as it is.
FEWEST_DOCUMENTS = 200


class Calibrator(nn.Module):
    centre: Tensor
    spread: Tensor
    bounds: Tensor  # (2, features): the range of each in training, beyond which the network would only be guessing

    def __init__(self, labels: int, features: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.register_buffer("bounds", torch.tensor([[-torch.inf], [torch.inf]]).repeat(1, features))
        self.first = nn.Linear(features, _HIDDEN)
        self.second = nn.Linear(_HIDDEN, _HIDDEN)
        self.messages = nn.Linear(3 * _MESSAGE, _HIDDEN, bias=False)
        self.summary = nn.Linear(_HIDDEN, _HIDDEN)
        self.last = nn.Linear(_HIDDEN, 1)
        self.own, self.seeks, self.offers = (
            nn.Embedding(labels, size) for size in (_HIDDEN, _CO_OCCURRENCE, _CO_OCCURRENCE)
        )
        with torch.no_grad():
            # Untrained, it leaves the logits as they are.
            for weights in (self.own.weight, self.seeks.weight, self.last.weight, self.last.bias):
                weights.zero_()
            self.offers.weight *= 0.1

    def forward(self, lists: Shortlists) -> Tensor:
        """Return corrected `(N, K)` logits."""
        chances, (count, size) = lists.logits.sigmoid()[:, None], lists.logits.shape  # (N, 1, K)
        inputs = lists.features.clamp(*self.bounds).sub_(self.centre).div_(self.spread)
        hidden = silu(self.first(inputs).add_(self.own(lists.labels), alpha=0.5))  # (N, K, H)
        kinds = torch.tensor([PARENT, CHILD, SIBLING], dtype=torch.uint8, device=hidden.device)[:, None, None]
        weights = (lists.relations[:, None] == kinds).float().mul_(chances[:, None] + 0.05)  # (N, 3, K, K)
        sent = hidden[..., : 3 * _MESSAGE].view(count, size, 3, _MESSAGE).transpose(1, 2)
        messages = (weights @ sent / (weights.sum(3, keepdim=True) + 0.5)).transpose(1, 2).flatten(2)
        summary = self.summary(chances @ hidden / (chances.sum(2, keepdim=True) + 1))  # (N, 1, H)
        hidden = silu(self.second(hidden).add_(self.messages(messages)).add_(summary))
        # `seeks` and `offers` are the two factors of a low-rank table of which labels tend to occur together.
        co_occurrence = (self.seeks(lists.labels) * (chances @ self.offers(lists.labels))).sum(2)
        return lists.logits + self.last(hidden)[..., 0] + co_occurrence

    def fit(self, lists: Shortlists, gold: Tensor, hidden: slice | None = None) -> Tensor:
        """Train on the shortlists' `(N, K)` gold.

        `hidden` are features to ignore. With them it also learns nothing about single labels.

        Returns held-out logits for them: each half is scored by a network that had seen only the other half.
        """
        if len(gold) < FEWEST_DOCUMENTS:
            return lists.logits
        self.centre, self.spread = lists.features.mean((0, 1)), lists.features.std((0, 1)) + 1e-3
        self.bounds = torch.stack([lists.features.amin((0, 1)), lists.features.amax((0, 1))])
        if hidden is not None:
            self.spread[hidden] = torch.inf
            self.own.weight.requires_grad = self.seeks.weight.requires_grad = False
        rows, logits = torch.arange(len(gold)), torch.empty_like(lists.logits)
        for half, network in enumerate([copy.deepcopy(self), self]):
            _train(network, lists, gold, rows[1 - half :: 2], _FOLD_PAIRS, f"calibrating {half + 1}/3")
            with torch.no_grad():
                for part in rows[half::2].split(128):
                    logits[part] = network(lists.take(part))
        _train(self, lists, gold, rows, MOST_PAIRS, "calibrating 3/3")
        return logits


def _train(network: nn.Module, lists: Shortlists, gold: Tensor, rows: Tensor, pairs: int, title: str) -> None:
    order = torch.cat([rows[torch.randperm(len(rows))] for _ in range(_EPOCHS)])[: pairs // gold.shape[1]]
    batches = order.split(min(_LARGEST_BATCH, max(16, len(order) // _FEWEST_STEPS)))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, len(batches), pct_start=0.1)
    for batch in track(batches, title):
        optimizer.zero_grad()
        binary_cross_entropy_with_logits(network(lists.take(batch)), gold[batch]).backward()
        optimizer.step()
        schedule.step()
    optimizer.zero_grad()
