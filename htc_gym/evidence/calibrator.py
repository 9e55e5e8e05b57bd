"""A small network, shared by all labels, that corrects the blended logits from the rest of the shortlist."""

import copy
import math
from functools import cached_property

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, silu

from htc_gym.encoders.networks.base import load_weights, weights_of
from htc_gym.evidence.shortlist import CHILD, PARENT, SIBLING, Shortlists
from htc_gym.utils.adamw import AdamW
from htc_gym.utils.arrays import take_flat
from htc_gym.utils.devices import seeded
from htc_gym.utils.threads import map_in_threads

# The pairs of a document and a label that are kept to learn from, which bounds the memory whatever the corpus.
MOST_PAIRS = 2_000_000
# The pairs that the final network and each half's are trained on, repeats included, which bounds the time.
# A large corpus gets more, so that each pair is seen this many times.
_FINAL_PAIRS, _FOLD_PAIRS, _FEWEST_EPOCHS = 2_500_000, 1_250_000, 2
_WIDTH, _CO_OCCURRENCE, _SLOPE = 32, 32, 0.1
# A small corpus can afford a network twice as wide, which fits it better.
_MOST_FOR_WIDE = 4096
_EPOCHS, _FEWEST_STEPS, _LARGEST_BATCH = 10, 300, 96
_WARM_UP, _WEIGHT_DECAY = 0.1, 0.3
# The learning rate grows with the number of documents, within these bounds, since a high one overfits a small corpus.
_RATE_A_DOCUMENT, _LOWEST_RATE, _HIGHEST_RATE = 1.4e-6, 5e-3, 1.6e-2
# Only this many labels have weights of their own. Every step updates all of those, and most labels of more are rare.
_MOST_SLOTS = 4096
# With fewer documents there is nothing for a network to learn but noise, and the blend stands as it is.
FEWEST_DOCUMENTS = 200
_KINDS = np.array([PARENT, CHILD, SIBLING], np.uint8)[:, None, None]


class Calibrator(nn.Module):
    centre: Tensor
    spread: Tensor
    bounds: Tensor  # (2, features): the range of each in training, beyond which the network would only be guessing
    slots: Tensor  # (L,): the row of each label in the tables of weights
    kinds: Tensor

    def __init__(self, labels: int, features: int, width: int = _WIDTH, most_slots: int = _MOST_SLOTS) -> None:
        super().__init__()
        rows = min(labels, most_slots)
        self.register_buffer("slots", torch.arange(labels).clamp(max=rows - 1))
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.register_buffer("bounds", torch.tensor([[-torch.inf], [torch.inf]]).repeat(1, features))
        self.register_buffer("kinds", torch.tensor(_KINDS).float(), persistent=False)
        self.first = nn.Linear(features, width)
        self.second = nn.Linear(width, width)
        self.messages = nn.Linear(3 * (width // 4), width, bias=False)
        self.summary = nn.Linear(width, width)
        self.last = nn.Linear(width, 1)
        self.own, self.seeks, self.offers, self.slopes = (
            nn.Embedding(rows, size) for size in (width, _CO_OCCURRENCE, _CO_OCCURRENCE, features)
        )
        with torch.no_grad():
            # Untrained, it leaves the logits as they are.
            for weights in (self.own.weight, self.seeks.weight, self.slopes.weight, self.last.weight, self.last.bias):
                weights.zero_()
            self.offers.weight *= 0.1

    @classmethod
    def for_lists(cls, labels: int, lists: Shortlists) -> "Calibrator":
        """Return an untrained network of the size that suits these training shortlists."""
        count, _, features = lists.features.shape
        return cls(labels, features, 2 * _WIDTH if FEWEST_DOCUMENTS <= count <= _MOST_FOR_WIDE else _WIDTH)

    @classmethod
    def restore(cls, weights: dict[str, np.ndarray]) -> "Calibrator":
        rows, width = weights["own.weight"].shape
        with seeded(0, torch.device("cpu")):
            network = cls(len(weights.get("slots", range(rows))), len(weights["centre"]), width, rows)
        # A run of format 1 has no bounds, slots or slopes.
        load_weights(network, weights_of(network) | weights)
        return network

    def forward(self, lists: Shortlists) -> Tensor:
        """Return corrected `(N, K)` logits."""
        labels, (count, size) = take_flat(self.slots, lists.labels), lists.logits.shape
        probabilities = lists.logits.sigmoid()[:, None]  # (N, 1, K)
        inputs = lists.features.clamp(self.bounds[0], self.bounds[1]).sub_(self.centre).div_(self.spread)
        hidden = silu(self.first(inputs).add_(self.own(labels), alpha=0.5))  # (N, K, H)
        weights = hidden.new_empty(count, 3, size, size)
        torch.eq(lists.relations[:, None].float(), self.kinds, out=weights).mul_(probabilities[:, None] + 0.05)
        sent = hidden[..., : self.messages.in_features].view(count, size, 3, -1).transpose(1, 2)
        messages = (weights @ sent / weights.sum(3, keepdim=True).add_(0.5)).transpose(1, 2).flatten(2)
        summary = self.summary(probabilities / probabilities.sum(2, keepdim=True).add_(1) @ hidden)  # (N, 1, H)
        hidden = silu(self.second(hidden).add_(self.messages(messages)).add_(summary))
        # `seeks` and `offers` are the two factors of a low-rank table of which labels tend to occur together.
        co_occurrence = (self.seeks(labels) * (probabilities @ self.offers(labels))).sum(2)
        # Each label also weighs the features in its own way: one is found by its name, and another by its neighbours.
        own_blend = (self.slopes(labels) * inputs).sum(2)
        return (lists.logits + self.last(hidden).squeeze(2) + co_occurrence).add(own_blend, alpha=_SLOPE)

    def correct(self, lists: Shortlists) -> np.ndarray:
        """Return what `forward` does. For one list on a CPU, torch's calls would take longer than their work."""
        if len(lists.logits) == 1 and lists.logits.is_cpu:
            return _correct_one(self._arrays, *(part.numpy()[0] for part in lists))[None]
        with torch.inference_mode():
            return self(lists).cpu().numpy()

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy() for name, tensor in self.state_dict().items()}

    def fit(self, lists: Shortlists, gold: Tensor, hidden: slice | None = None) -> Tensor:
        """Train on the shortlists' `(N, K)` gold.

        `hidden` are features to ignore. With them it also learns nothing about single labels.

        Returns held-out logits for them: each half is scored by a network that had seen only the other half.
        """
        if len(gold) < FEWEST_DOCUMENTS:
            return lists.logits
        vars(self).pop("_arrays", None)
        # A CPU reduces long rows far faster than short ones, so the documents are reduced first.
        features = lists.features
        self.centre = features.mean(0).mean(0)
        self.spread = (features - self.centre).square_().mean(0).mean(0).sqrt() + 1e-3
        self.bounds = torch.stack([features.amin(0).amin(0), features.amax(0).amax(0)])
        if len(self.slots) > (rows_in_tables := self.own.num_embeddings):
            # The labels that are shortlisted most get a slot each, and the rest share the last.
            listed = np.bincount(lists.labels.cpu().numpy().ravel(), minlength=len(self.slots))
            ranks = torch.as_tensor(np.argsort(-listed, kind="stable").argsort(), device=gold.device)
            self.slots = ranks.clamp(max=rows_in_tables - 1)
        if hidden is not None:
            self.spread[hidden] = torch.inf
            for table in (self.own, self.seeks, self.offers, self.slopes):
                table.requires_grad_(False)
        rows, logits = torch.arange(len(gold)), torch.empty_like(lists.logits)
        halves = [copy.deepcopy(self) for _ in range(2)]
        lessons = [(self, _batches(rows, _FINAL_PAIRS, gold.shape[1]))]
        lessons += [(halves[half], _batches(rows[1 - half :: 2], _FOLD_PAIRS, gold.shape[1])) for half in range(2)]
        rate = min(max(_RATE_A_DOCUMENT * len(gold), _LOWEST_RATE), _HIGHEST_RATE)
        # The final network takes as long as the other two together, so two threads end at the same time.
        map_in_threads(lambda lesson: _train(*lesson, lists, gold, rate), lessons, gold.device, "calibrating")

        @torch.no_grad()
        def score(half: int) -> None:
            for part in rows[half::2].split(128):
                logits[part] = halves[half](lists.take(part))

        map_in_threads(score, range(2), gold.device)
        return logits


def _correct_one(
    weights: dict[str, np.ndarray], labels: np.ndarray, logits: np.ndarray, features: np.ndarray, relations: np.ndarray
) -> np.ndarray:
    """`Calibrator.forward` on one shortlist, in NumPy. A test holds the two equal."""

    def linear(name: str, inputs: np.ndarray) -> np.ndarray:
        return inputs @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    slots, probabilities, (lowest, highest) = weights["slots"].take(labels), expit(logits), weights["bounds"]
    tables = (weights[f"{name}.weight"] for name in ("own", "seeks", "offers", "slopes"))
    own, seeks, offers, slopes = (table.take(slots, 0) for table in tables)
    inputs = (np.minimum(np.maximum(features, lowest), highest) - weights["centre"]) / weights["spread"]
    hidden = linear("first", inputs) + 0.5 * own
    hidden *= expit(hidden)
    shares, mixing = (relations == _KINDS) * (probabilities + 0.05), weights["messages.weight"].T
    sent = hidden[:, : len(mixing)].reshape(len(labels), 3, -1).transpose(1, 0, 2)
    messages = (shares @ sent / (shares.sum(2, keepdims=True) + 0.5)).transpose(1, 0, 2).reshape(len(labels), -1)
    hidden = (
        linear("second", hidden)
        + messages @ mixing
        + linear("summary", probabilities @ hidden / (probabilities.sum() + 1))
    )
    hidden *= expit(hidden)
    return logits + linear("last", hidden)[:, 0] + seeks @ (probabilities @ offers) + _SLOPE * (slopes * inputs).sum(1)


def _batches(rows: Tensor, pairs: int, size: int) -> tuple[Tensor, ...]:
    """Return shuffled batches that hold about `pairs` labels in all, for shortlists of this `size`."""
    count = max(pairs // size, _FEWEST_EPOCHS * len(rows))
    order = torch.cat([rows[torch.randperm(len(rows))] for _ in range(_EPOCHS)])[:count]
    return order.split(min(_LARGEST_BATCH, max(16, len(order) // _FEWEST_STEPS)))


@torch.enable_grad()
def _train(network: nn.Module, batches: tuple[Tensor, ...], lists: Shortlists, gold: Tensor, rate: float) -> None:
    optimizer = AdamW(network.parameters(), _WEIGHT_DECAY)
    for step, batch in enumerate(batches):
        binary_cross_entropy_with_logits(network(lists.take(batch)), gold[batch]).backward()
        # One cycle: the rate rises and then falls along cosines, and the momentum does the opposite.
        done = (step + 0.5) / len(batches)
        height = math.sin(math.pi / 2 * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))) ** 2
        optimizer.step(rate * height, 0.95 - 0.1 * height)
        optimizer.zero_grad()
